"""Arrays that live in the file as checksummed chunks, and come into memory a chunk at a time.

A column never changes once written. So every snapshot, in every thread, shares one cache.
"""

import mmap
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from textknn.compiled import arrays
from textknn.compiled.jit import kernel
from textknn.store.connection import IN_LIST, Connection, as_list, checksum
from textknn.store.schema import PAGE_BYTES

CHUNK_BYTES = PAGE_BYTES - 64  # with its row's header, a chunk fills one page
_CHUNK_BITS = 24  # a chunk's row number is its column's number, then this many bits
_CHUNKS_PER_READ = 64
_ENTRY_BYTES = 1024  # what Python spends on a cache entry, however small


class Column(NamedTuple):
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

    def __init__(self, column: Column) -> None:
        large = column.size > 4 * CHUNK_BYTES
        self.memory = arrays.address_space(column.size) if large else bytearray(column.size)
        self.data = np.frombuffer(self.memory, np.uint8)
        self.loaded = np.zeros(column.chunks, np.bool_)
        self.complete = False

    def make_room(self, coming: np.ndarray) -> int:
        """The bytes that will be resident once these chunks are loaded too."""
        resident = int(np.count_nonzero(coming | self.loaded)) * (CHUNK_BYTES + mmap.PAGESIZE)
        if 2 * resident < len(self.data):
            return resident
        if isinstance(self.memory, mmap.mmap):
            arrays.use_large_pages(self.memory)
        return len(self.data)


class Cache:
    """Drops what was used least recently. A kernel at work keeps its own arrays alive."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size = 0
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy a held lock

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def get(self, key: Hashable) -> Any:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def put(self, key: Hashable, value: Any, size: int) -> None:
        with self._lock():
            self._size += size + _ENTRY_BYTES - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size + _ENTRY_BYTES
            self._shrink()

    def resize(self, limit: int) -> None:
        with self._lock():
            self.limit = limit
            self._shrink()

    def _shrink(self) -> None:
        while self._size > self.limit:
            self._size -= self._entries.popitem(last=False)[1][1]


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


class Columns:
    """The columns in one table of chunks, as one connection sees them."""

    def __init__(self, connection: Connection, cache: Cache, table: str = "chunks") -> None:
        self.connection = connection
        self.cache = cache
        self.table = table

    def _chunks(self, column: Column, chunks: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        query = f"SELECT checksum, data FROM {self.table} WHERE number {IN_LIST} ORDER BY number"
        for at in range(0, len(chunks), _CHUNKS_PER_READ):
            wanted = chunks[at : at + _CHUNKS_PER_READ]
            rows = self.connection.run(query, [as_list([column.first_row + c for c in wanted])])
            if len(rows) != len(wanted):
                raise self.connection.damaged(f"column {column.number} lacks a chunk")
            for chunk, (stored, data) in zip(wanted, rows, strict=True):
                size = min(CHUNK_BYTES, column.size - chunk * CHUNK_BYTES)
                whole = isinstance(data, bytes) and len(data) == size
                if not whole or checksum(data, column.seed + chunk) != stored:
                    raise self.connection.damaged(f"column {column.number} fails its checksum")
                yield chunk * CHUNK_BYTES, data

    def load(
        self, column: Column, dtype: type, ranges: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """The whole column as an array, in which at least these (starts, ends) hold its data."""
        pages = self.cache.get(column) or _Pages(column)
        array: np.ndarray = pages.data.view(dtype)
        if pages.complete:
            return array
        if ranges is None:
            missing = ~pages.loaded
        else:
            missing = np.zeros(len(pages.loaded), np.bool_)
            if not _missing_chunks(*ranges, array.itemsize, pages.loaded, missing):
                return array
        self.cache.put(column, pages, pages.make_room(missing))
        for start, data in self._chunks(column, np.flatnonzero(missing).tolist()):
            pages.memory[start : start + len(data)] = data
            pages.loaded[start // CHUNK_BYTES] = True
        pages.complete = bool(pages.loaded.all())
        return array

    def read(
        self, column: Column, dtype: type, start: int = 0, end: int | None = None
    ) -> np.ndarray:
        """`column[start:end]`, past the cache."""
        item_bytes = np.dtype(dtype).itemsize
        start, end = start * item_bytes, column.size if end is None else end * item_bytes
        chunks = range(start // CHUNK_BYTES, -(-end // CHUNK_BYTES))
        data = bytearray().join(data for _, data in self._chunks(column, chunks))
        skipped = chunks.start * CHUNK_BYTES
        return np.frombuffer(data, np.uint8)[start - skipped : end - skipped].view(dtype)

    def derived(
        self, key: Hashable, compute: Callable[..., Sequence[np.ndarray]], *args: Any
    ) -> Any:
        """Arrays worked out from columns, kept in the cache beside them."""
        found = self.cache.get(key)
        if found is None:
            found = compute(*args)
            self.cache.put(key, found, sum({id(array): array.nbytes for array in found}.values()))
        return found

    def write(self, number: int, array: np.ndarray) -> Column:
        writer = ColumnWriter(self, number)
        writer.append(array)
        return writer.finish()

    def delete(self, column: Column) -> None:
        rows = column.first_row, column.first_row + column.chunks
        self.connection.run(f"DELETE FROM {self.table} WHERE number >= ? AND number < ?", rows)


class ColumnWriter:
    def __init__(self, columns: Columns, number: int) -> None:
        self._columns = columns
        self._written = Column(number, 0, int.from_bytes(os.urandom(6)))
        self._tail = np.empty(0, np.uint8)

    def _insert(self, data: np.ndarray) -> None:
        column, view = self._written, data.data
        for start in range(0, len(data), _CHUNKS_PER_READ * CHUNK_BYTES):
            rows = []
            for at in range(start, len(data), CHUNK_BYTES)[:_CHUNKS_PER_READ]:
                chunk, piece = column.chunks + at // CHUNK_BYTES, view[at : at + CHUNK_BYTES]
                rows.append((column.first_row + chunk, checksum(piece, column.seed + chunk), piece))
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

    def finish(self) -> Column:
        self._insert(self._tail)
        return self._written
