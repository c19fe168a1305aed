"""Arrays that are stored as checksummed chunks, one to a row, and loaded a chunk at a time.

A stored array never changes, so every snapshot and every thread can share one cache.
"""

import functools
import itertools
import mmap
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from textknn.engine.kernels import arrays
from textknn.engine.kernels.csr import offsets_of
from textknn.engine.kernels.jit import kernel
from textknn.engine.storage.cache import Cache
from textknn.engine.storage.connection import Connection, checksum
from textknn.engine.storage.schema import PAGE_BYTES

CHUNK_BYTES = PAGE_BYTES - 64  # With its row's header, a chunk fills one SQLite page.
_CHUNK_BITS = 24  # A chunk's row number is its array's number followed by this many bits.
_CHUNKS_PER_QUERY = 32
# More look-ups than this mean a large batch of queries. The cache then gives up `_LENT_SHARE` of
# its memory, because the batch needs it for the neighbours' bags.
_MANY_LOOKUPS = 8192
_LENT_SHARE = 0.3
_SMALL_PASSES = 4  # A pass is small if the cache has room for this many like it.
_NO_CHUNKS = (b"",) * _CHUNKS_PER_QUERY  # numba would compile a kernel for each length of a tuple.
_EVERYTHING = np.array([0]), np.array([2**48])  # The start and end of a range past any array.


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


def evict_others(cache: Cache, live: Iterable[ChunkedArray]) -> None:
    """Free the cache of all other arrays. Streamed passes evict nothing, so they would stay.

    A key of the cache is an array, or a tuple that starts with the array that it derives from.
    """
    kept = set(live)
    cache.retain(lambda key: key in kept or key[0] in kept)


class _Buffer:
    """Address space for a whole array. Only the chunks that are loaded take memory."""

    def __init__(self, array: ChunkedArray) -> None:
        is_large = array.size > 4 * CHUNK_BYTES
        self.memory = arrays.address_space(array.size) if is_large else bytearray(array.size)
        self.data = np.frombuffer(self.memory, np.uint8, array.size)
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


@kernel
def _fill_slots(chunks: tuple[bytes, ...], memory: np.ndarray, slots: np.ndarray) -> None:
    for number in range(min(len(chunks), len(slots))):
        chunk, slot = chunks[number], memory[slots[number] * CHUNK_BYTES :]
        for at in range(np.uint64(len(chunk))):
            slot[at] = chunk[at]


@functools.cache
def _select_chunks(table: str, count: int) -> str:
    """A query that gives several chunks as one row.

    sqlite3 releases the GIL for each row. Between two threads, that costs more than the reading.
    """
    columns = ", ".join(f"c{n}.checksum, c{n}.data" for n in range(count))
    joins = " ".join(f"LEFT JOIN {table} AS c{n} ON c{n}.number = ?" for n in range(count))
    return f"SELECT {columns} FROM (SELECT 1) {joins}"


class ChunkStore:
    """Reads and writes the arrays in one SQL table of chunks, through one connection.

    A streaming store, which `for_pass` makes, caches nothing. It reuses one buffer for each dtype,
    so what `gather` returns is valid only until it is next called with that dtype.
    """

    def __init__(
        self, connection: Connection, cache: Cache, table: str = "chunks", streams: bool = False
    ) -> None:
        self.connection, self.cache, self.table, self._streams = connection, cache, table, streams
        self._reused: dict[type, np.ndarray] = {}

    def for_pass(self, stored: Sequence[ChunkedArray], lookups: int) -> "ChunkStore":
        """The store for one pass: about `lookups` reads from each of the `stored` arrays.

        The page faults of the cache's fresh memory cost several times as much as the reading, and
        pay only if it is used again. So a large pass streams, unless it is a repeat and it fits.
        """
        needed = sum(min(array.size, lookups * CHUNK_BYTES) for array in stored)
        lent = int(self.cache.limit * _LENT_SHARE) if lookups > _MANY_LOOKUPS else 0
        if lent:
            self.cache.trim(self.cache.limit - lent)
        if needed * _SMALL_PASSES <= self.cache.limit - lent:
            return self
        pass_key = stored[0], "pass"
        if self.cache.get(pass_key) and needed <= self.cache.room_for(stored) - lent:
            return self
        self.cache.put(pass_key, True, 0)
        return ChunkStore(self.connection, Cache(0), self.table, streams=True)

    def _copy(
        self, array: ChunkedArray, chunks: np.ndarray, memory: np.ndarray, slots: np.ndarray
    ) -> None:
        """Verify chunks, and copy each into its slot of the memory. A slot is a chunk long."""
        for at in range(0, len(chunks), _CHUNKS_PER_QUERY):
            some = chunks[at : at + _CHUNKS_PER_QUERY].tolist()
            query, first = _select_chunks(self.table, len(some)), array.first_row
            row = self.connection.run(query, [first + chunk for chunk in some])[0]
            stored, found = row[::2], row[1::2]
            size = min(array.size - some[-1] * CHUNK_BYTES, CHUNK_BYTES)
            lengths = [CHUNK_BYTES] * (len(some) - 1) + [size]
            if set(map(type, found)) != {bytes} or [*map(len, found)] != lengths:
                raise self.connection.damaged(f"array {array.number} lacks a chunk")
            if tuple(map(checksum, found, [array.seed + chunk for chunk in some])) != stored:
                raise self.connection.damaged(f"array {array.number} fails its checksum")
            _fill_slots((found + _NO_CHUNKS)[:_CHUNKS_PER_QUERY], memory, slots[at:])

    def _cached(
        self, array: ChunkedArray, dtype: type, starts: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        buffer = self.cache.get(array) or _Buffer(array)
        items: np.ndarray = buffer.data.view(dtype)
        if buffer.complete:
            return items
        missing = np.zeros(array.chunks, np.bool_)
        if not _missing_chunks(starts, ends, items.itemsize, buffer.loaded, missing):
            return items
        self.cache.put(array, buffer, buffer.reserve(missing))
        # Two threads often want the same chunks at once, so they start from opposite ends.
        wanted, direction = missing.nonzero()[0], (-1) ** next(buffer.loads)
        for at in range(0, len(wanted), _CHUNKS_PER_QUERY)[::direction]:
            chunks = wanted[at : at + _CHUNKS_PER_QUERY]
            chunks = chunks[~buffer.loaded[chunks]]
            self._copy(array, chunks, buffer.data, chunks)
            buffer.loaded[chunks] = True
        buffer.complete = bool(buffer.loaded.all())
        return items

    def _streamed(
        self, array: ChunkedArray, dtype: type, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Only the chunks that are needed, one after another."""
        item_bytes = np.dtype(dtype).itemsize
        loaded, needed = np.zeros((2, array.chunks), np.bool_)
        _missing_chunks(starts, ends, item_bytes, loaded, needed)
        chunks = needed.nonzero()[0]
        size = len(chunks) * CHUNK_BYTES
        if needed[-1:].any():  # The array's last chunk may be short.
            size -= -array.size % CHUNK_BYTES
        if len(self._reused.get(dtype, ())) <= size:
            self._reused[dtype] = arrays.empty(2 * size + 1, np.uint8)
        self._copy(array, chunks, self._reused[dtype], np.arange(len(chunks)))
        per_chunk = CHUNK_BYTES // item_bytes
        left_out = offsets_of(~needed) * per_chunk  # The items skipped before each chunk.
        items: np.ndarray = self._reused[dtype][:size].view(dtype)
        return items, starts - left_out.take(starts // per_chunk, mode="clip")

    def gather(
        self, array: ChunkedArray, dtype: type, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Items that include these ranges of the array, and where each range starts among them."""
        if self._streams:
            return self._streamed(array, dtype, starts, ends)
        return self._cached(array, dtype, starts, ends), starts

    def load(self, array: ChunkedArray, dtype: type) -> np.ndarray:
        """The whole array."""
        if self._streams:
            return self.read(array, dtype)
        return self._cached(array, dtype, *_EVERYTHING)

    def take(self, array: ChunkedArray, dtype: type, positions: np.ndarray) -> np.ndarray:
        """`array[positions]`."""
        items, moved = self.gather(array, dtype, positions, positions + 1)
        return items.take(moved)

    def read(
        self, array: ChunkedArray, dtype: type, start: int = 0, end: int | None = None
    ) -> np.ndarray:
        """`array[start:end]` in new memory, bypassing the cache."""
        item_bytes = np.dtype(dtype).itemsize
        start, end = start * item_bytes, array.size if end is None else end * item_bytes
        chunks = np.arange(start // CHUNK_BYTES, -(-min(end, array.size) // CHUNK_BYTES))
        base, data = start - start % CHUNK_BYTES, np.empty(len(chunks) * CHUNK_BYTES, np.uint8)
        self._copy(array, chunks, data, np.arange(len(chunks)))
        return data[start - base : min(end, array.size) - base].view(dtype)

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
