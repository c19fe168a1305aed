"""Arrays that are stored as checksummed chunks, one to a row, and loaded a chunk at a time.

A stored array never changes, so every snapshot and every thread can share one cache.
"""

import itertools
import mmap
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from textknn.kernels import arrays
from textknn.kernels.jit import kernel
from textknn.storage.cache import Cache
from textknn.storage.connection import IN_LIST, Connection, as_list, checksum
from textknn.storage.schema import PAGE_BYTES

CHUNK_BYTES = PAGE_BYTES - 64  # With its row's header, a chunk fills one SQLite page.
_CHUNK_BITS = 24  # A chunk's row number is its array's number followed by this many bits.
_CHUNKS_PER_QUERY = 64

_Memory = mmap.mmap | bytearray


class ChunkedArray(NamedTuple):
    """A reference to a stored array. The seed makes another array's chunk fail its checksum."""

    number: int
    size: int  # in bytes
    seed: int

    @property
    def first_row(self) -> int:
        return self.number << _CHUNK_BITS

    @property
    def chunks(self) -> int:
        return -(-self.size // CHUNK_BYTES)


def _allocate(size: int) -> _Memory:
    return arrays.address_space(size) if size > 4 * CHUNK_BYTES else bytearray(size)


class _Buffer:
    """Address space for a whole array. Only the chunks that are loaded take memory."""

    def __init__(self, array: ChunkedArray, memory: _Memory) -> None:
        self.memory = memory
        self.data = np.frombuffer(memory, np.uint8, array.size)
        self.loaded = np.zeros(array.chunks, np.bool_)
        self.complete = False
        self.loads = itertools.count()

    def reserve(self, missing: np.ndarray) -> int:
        """The bytes that will be resident once the missing chunks are loaded too."""
        resident = int(np.count_nonzero(missing | self.loaded)) * (CHUNK_BYTES + mmap.PAGESIZE)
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
    """Reads and writes the arrays in one SQL table of chunks, through one connection."""

    def __init__(
        self,
        connection: Connection,
        cache: Cache,
        table: str = "chunks",
        allocate: Callable[[int], _Memory] = _allocate,
    ) -> None:
        self.connection, self.cache, self.table, self._allocate = connection, cache, table, allocate

    def _copy(self, array: ChunkedArray, chunks: Sequence[int], memory: Any, base: int = 0) -> None:
        """Verify chunks and copy them into memory that holds the array from byte `base` on."""
        query = f"SELECT checksum, data FROM {self.table} WHERE number {IN_LIST} ORDER BY number"
        first, size, seed = array.first_row, array.size, array.seed
        rows = self.connection.run(query, [as_list([first + chunk for chunk in chunks])])
        if len(rows) != len(chunks):
            raise self.connection.damaged(f"array {array.number} lacks a chunk")
        for chunk, (stored, data) in zip(chunks, rows, strict=True):
            start = chunk * CHUNK_BYTES
            end = start + CHUNK_BYTES if start + CHUNK_BYTES < size else size
            whole = type(data) is bytes and len(data) == end - start
            if not whole or checksum(data, seed + chunk) != stored:
                raise self.connection.damaged(f"array {array.number} fails its checksum")
            memory[start - base : end - base] = data

    def load(
        self, array: ChunkedArray, dtype: type, ranges: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """The array, through the cache. With `ranges` of (starts, ends), only those are valid."""
        buffer = self.cache.get(array) or _Buffer(array, self._allocate(array.size))
        items: np.ndarray = buffer.data.view(dtype)
        if buffer.complete:
            return items
        missing = ~buffer.loaded if ranges is None else np.zeros(array.chunks, np.bool_)
        if ranges and not _missing_chunks(*ranges, items.itemsize, buffer.loaded, missing):
            return items
        self.cache.put(array, buffer, buffer.reserve(missing))
        # Two threads often want the same chunks at once, so they start from opposite ends.
        wanted, direction = missing.nonzero()[0], (-1) ** next(buffer.loads)
        for at in range(0, len(wanted), _CHUNKS_PER_QUERY)[::direction]:
            chunks = wanted[at : at + _CHUNKS_PER_QUERY]
            if len(chunks := chunks[~buffer.loaded[chunks]]):
                self._copy(array, chunks.tolist(), buffer.memory)
                buffer.loaded[chunks] = True
        buffer.complete = bool(buffer.loaded.all())
        return items

    def take(self, array: ChunkedArray, dtype: type, positions: np.ndarray) -> np.ndarray:
        """`array[positions]`, through the cache."""
        return self.load(array, dtype, (positions, positions + 1)).take(positions)

    def read(
        self, array: ChunkedArray, dtype: type, start: int = 0, end: int | None = None
    ) -> np.ndarray:
        """`array[start:end]`, bypassing the cache."""
        item_bytes = np.dtype(dtype).itemsize
        start, end = start * item_bytes, array.size if end is None else end * item_bytes
        chunks = range(start // CHUNK_BYTES, -(-end // CHUNK_BYTES))
        base = chunks.start * CHUNK_BYTES
        data = np.empty(max(min(chunks.stop * CHUNK_BYTES, array.size) - base, 0), np.uint8)
        for at in range(0, len(chunks), _CHUNKS_PER_QUERY):
            self._copy(array, chunks[at : at + _CHUNKS_PER_QUERY], data.data, base)
        return data[start - base : end - base].view(dtype)

    def derived(self, key: Hashable, compute: Callable[..., Any], *args: Any) -> Any:
        """The tuple of arrays that `compute(*args)` returns, cached beside the stored arrays."""
        found = self.cache.get(key)
        if found is None:
            found = compute(*args)
            self.cache.put(key, found, sum({id(array): array.nbytes for array in found}.values()))
        return found

    def write(self, number: int, items: np.ndarray) -> ChunkedArray:
        return ChunkedArrayWriter(self, number).append(items).finish()

    def delete(self, *stored: ChunkedArray) -> None:
        for array in stored:
            rows = array.first_row, array.first_row + array.chunks
            self.connection.run(f"DELETE FROM {self.table} WHERE number >= ? AND number < ?", rows)


class ChunkStream:
    """Makes stores for a pass over more data than the cache holds, such as one for each segment.

    They leave the cache alone and reuse one set of buffers, because the page faults of fresh
    memory cost more than the reading does.
    """

    def __init__(self, chunks: ChunkStore) -> None:
        self._chunks = chunks
        self._memories: dict[int, mmap.mmap] = {}

    def next_store(self) -> ChunkStore:
        """A new store. It overwrites the arrays that the previous one loaded."""
        slots = itertools.count()

        def reuse(size: int) -> mmap.mmap:
            slot = next(slots)
            if len(self._memories.get(slot, ())) <= size:
                self._memories[slot] = arrays.address_space(2 * size + 1)
                arrays.use_large_pages(self._memories[slot])
            return self._memories[slot]

        return ChunkStore(self._chunks.connection, Cache(sys.maxsize), self._chunks.table, reuse)


class ChunkedArrayWriter:
    """Stores an array that arrives in parts."""

    def __init__(self, chunks: ChunkStore, number: int) -> None:
        self._chunks = chunks
        self._written = ChunkedArray(number, 0, int.from_bytes(os.urandom(6)))
        self._tail = np.empty(0, np.uint8)  # the bytes that do not fill a chunk yet

    def _insert(self, data: np.ndarray) -> None:
        array, view, rows = self._written, data.data, []
        for chunk, at in enumerate(range(0, len(data), CHUNK_BYTES), array.chunks):
            part = view[at : at + CHUNK_BYTES]
            rows.append((array.first_row + chunk, checksum(part, array.seed + chunk), part))
        for at in range(0, len(rows), _CHUNKS_PER_QUERY):
            self._chunks.connection.insert(self._chunks.table, rows[at : at + _CHUNKS_PER_QUERY])
        self._written = array._replace(size=array.size + len(data))

    def append(self, items: np.ndarray) -> "ChunkedArrayWriter":
        data = np.ascontiguousarray(items).reshape(-1).view(np.uint8)
        if len(self._tail):
            data = np.concatenate((self._tail, data))
        whole = len(data) - len(data) % CHUNK_BYTES
        self._insert(data[:whole])
        self._tail = data[whole:].copy()
        return self

    def finish(self) -> ChunkedArray:
        self._insert(self._tail)
        return self._written
