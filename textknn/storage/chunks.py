"""Arrays that live in the file as checksummed chunks, and come into memory a chunk at a time.

A column never changes once written. So every snapshot, in every thread, shares one cache.
"""

import itertools
import mmap
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from textknn.kernels import arrays
from textknn.kernels.jit import kernel
from textknn.storage.cache import Cache
from textknn.storage.connection import IN_LIST, Connection, as_list, checksum
from textknn.storage.schema import PAGE_BYTES

CHUNK_BYTES = PAGE_BYTES - 64  # with its row's header, a chunk fills one page
_CHUNK_BITS = 24  # a chunk's row number is its column's number, then this many bits
_CHUNKS_PER_READ = 64


class ChunkedArray(NamedTuple):
    """Where a column is. The random seed ties its chunks' checksums to this very column."""

    number: int
    size: int
    seed: int

    @property
    def first_row(self) -> int:
        return self.number << _CHUNK_BITS

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_BYTES)


class _Pages:
    """Address space for a whole column. Only the chunks that are loaded take memory."""

    def __init__(self, column: ChunkedArray, memory: mmap.mmap | None = None) -> None:
        large = column.size > 4 * CHUNK_BYTES
        self.memory = memory or (
            arrays.address_space(column.size) if large else bytearray(column.size)
        )
        self.data = np.frombuffer(self.memory, np.uint8, column.size)
        self.loaded = np.zeros(column.chunks, np.bool_)
        self.complete = False
        self.loads = itertools.count()

    def make_room(self, coming: np.ndarray) -> int:
        """The bytes that will be resident once these chunks are loaded too."""
        resident = int(np.count_nonzero(coming | self.loaded)) * (CHUNK_BYTES + mmap.PAGESIZE)
        if 2 * resident < len(self.data):
            return resident
        if isinstance(self.memory, mmap.mmap):
            arrays.use_large_pages(self.memory)
        return len(self.data)


@kernel
def _missing_chunks(
    starts: np.ndarray, ends: np.ndarray, item_bytes: int, loaded: np.ndarray, missing: np.ndarray
) -> bool:
    found = False
    for at in range(len(starts)):
        if starts[at] < ends[at]:
            first = max(starts[at] * item_bytes // CHUNK_BYTES, 0)
            last = min((ends[at] * item_bytes - 1) // CHUNK_BYTES, len(loaded) - 1)
            for chunk in range(first, last + 1):
                if not loaded[chunk]:
                    missing[chunk] = found = True
    return found


class ChunkStore:
    """The columns in one table of chunks, as one connection sees them."""

    def __init__(self, connection: Connection, cache: Cache, table: str = "chunks") -> None:
        self.connection = connection
        self.cache = cache
        self.table = table

    def _copy(
        self, column: ChunkedArray, chunks: Sequence[int], memory: Any, skipped: int = 0
    ) -> None:
        """Put a few chunks in their places in memory that starts `skipped` bytes in."""
        query = f"SELECT checksum, data FROM {self.table} WHERE number {IN_LIST} ORDER BY number"
        first, size, seed = column.first_row, column.size, column.seed
        rows = self.connection.run(query, [as_list([first + chunk for chunk in chunks])])
        if len(rows) != len(chunks):
            raise self.connection.damaged(f"column {column.number} lacks a chunk")
        for chunk, (stored, data) in zip(chunks, rows, strict=True):
            start = chunk * CHUNK_BYTES
            end = start + CHUNK_BYTES if start + CHUNK_BYTES < size else size
            whole = type(data) is bytes and len(data) == end - start
            if not whole or checksum(data, seed + chunk) != stored:
                raise self.connection.damaged(f"column {column.number} fails its checksum")
            memory[start - skipped : end - skipped] = data

    def _pages(self, column: ChunkedArray) -> _Pages:
        return self.cache.get(column) or _Pages(column)

    def _keep(self, column: ChunkedArray, pages: _Pages, coming: np.ndarray) -> None:
        self.cache.put(column, pages, pages.make_room(coming))

    def load(
        self, column: ChunkedArray, dtype: type, ranges: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """The whole column as an array, in which at least these (starts, ends) hold its data."""
        pages = self._pages(column)
        array: np.ndarray = pages.data.view(dtype)
        if pages.complete:
            return array
        if ranges is None:
            missing = ~pages.loaded
        else:
            missing = np.zeros(len(pages.loaded), np.bool_)
            if not _missing_chunks(*ranges, array.itemsize, pages.loaded, missing):
                return array
        self._keep(column, pages, missing)
        # Two threads often want the same chunks at once, so they start from opposite ends.
        wanted, direction = np.flatnonzero(missing), (-1) ** next(pages.loads)
        for at in range(0, len(wanted), _CHUNKS_PER_READ)[::direction]:
            chunks = wanted[at : at + _CHUNKS_PER_READ]
            if len(chunks := chunks[~pages.loaded[chunks]]):
                self._copy(column, chunks.tolist(), pages.memory)
                pages.loaded[chunks] = True
        pages.complete = bool(pages.loaded.all())
        return array

    def read(
        self, column: ChunkedArray, dtype: type, start: int = 0, end: int | None = None
    ) -> np.ndarray:
        """`column[start:end]`, past the cache."""
        item_bytes = np.dtype(dtype).itemsize
        start, end = start * item_bytes, column.size if end is None else end * item_bytes
        chunks = range(start // CHUNK_BYTES, -(-end // CHUNK_BYTES))
        skipped = chunks.start * CHUNK_BYTES
        data = np.empty(max(min(chunks.stop * CHUNK_BYTES, column.size) - skipped, 0), np.uint8)
        for at in range(0, len(chunks), _CHUNKS_PER_READ):
            self._copy(column, chunks[at : at + _CHUNKS_PER_READ], data.data, skipped)
        return data[start - skipped : end - skipped].view(dtype)

    def derived(
        self, key: Hashable, compute: Callable[..., Sequence[np.ndarray]], *args: Any
    ) -> Any:
        """Arrays worked out from columns, kept in the cache beside them."""
        found = self.cache.get(key)
        if found is None:
            found = compute(*args)
            self.cache.put(key, found, sum({id(array): array.nbytes for array in found}.values()))
        return found

    def write(self, number: int, array: np.ndarray) -> ChunkedArray:
        writer = ChunkedArrayWriter(self, number)
        writer.append(array)
        return writer.finish()

    def delete(self, column: ChunkedArray) -> None:
        rows = column.first_row, column.first_row + column.chunks
        self.connection.run(f"DELETE FROM {self.table} WHERE number >= ? AND number < ?", rows)


class StreamingChunks(ChunkStore):
    """For a pass over more than the cache could hold. Each step loads into the last one's memory.

    That spares the cache, and the page faults of fresh memory, which cost more than the reading.
    """

    def __init__(self, columns: ChunkStore) -> None:
        super().__init__(columns.connection, Cache(0), columns.table)
        self._memories: dict[int, mmap.mmap] = {}
        self._in_use: dict[ChunkedArray, _Pages] = {}

    def step(self) -> None:
        """Every array that was loaded before is void after this."""
        self._in_use.clear()

    def _pages(self, column: ChunkedArray) -> _Pages:
        if column not in self._in_use:
            turn = len(self._in_use)
            if len(self._memories.get(turn, ())) < column.size + 1:
                self._memories[turn] = arrays.address_space(2 * column.size + 1)
                arrays.use_large_pages(self._memories[turn])
            self._in_use[column] = _Pages(column, self._memories[turn])
        return self._in_use[column]

    def _keep(self, column: ChunkedArray, pages: _Pages, coming: np.ndarray) -> None:
        pass


class ChunkedArrayWriter:
    def __init__(self, columns: ChunkStore, number: int) -> None:
        self._columns = columns
        self._written = ChunkedArray(number, 0, int.from_bytes(os.urandom(6)))
        self._tail = np.empty(0, np.uint8)

    def _insert(self, data: np.ndarray) -> None:
        column, view = self._written, data.data
        for start in range(0, len(data), _CHUNKS_PER_READ * CHUNK_BYTES):
            rows = []
            for at in range(start, len(data), CHUNK_BYTES)[:_CHUNKS_PER_READ]:
                chunk, batch = column.chunks + at // CHUNK_BYTES, view[at : at + CHUNK_BYTES]
                rows.append((column.first_row + chunk, checksum(batch, column.seed + chunk), batch))
            self._columns.connection.insert(self._columns.table, rows)
        self._written = column._replace(size=column.size + len(data))

    def append(self, array: np.ndarray) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if len(self._tail):
            data = np.concatenate((self._tail, data))
        whole = len(data) - len(data) % CHUNK_BYTES
        if whole:
            self._insert(data[:whole])
        self._tail = data[whole:].copy()

    def finish(self) -> ChunkedArray:
        self._insert(self._tail)
        return self._written
