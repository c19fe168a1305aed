"""SSTables: immutable maps from 64-bit hashes to byte strings, sorted by hash.

Posting lists, the forward index and count deltas are each stored as one. Hashes are evenly
spread, so lookups use interpolation search.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.engine.kernels import arrays
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.storage.chunks import CHUNK_BYTES, ChunkedArray, ChunkedArrayWriter, ChunkStore

_PER_CHUNK = CHUNK_BYTES // 8
_HALF = np.uint64(32)


class SSTable(NamedTuple):
    """A reference to the four stored arrays of an SSTable."""

    hashes: ChunkedArray  # uint64, ascending
    fences: ChunkedArray  # the first hash in each chunk of `hashes`
    offsets: ChunkedArray  # int64: where each value starts in `payload`, and where the last ends
    payload: ChunkedArray

    @property
    def length(self) -> int:
        return self.hashes.size // 8

    @property
    def size(self) -> int:
        return sum(array.size for array in self)


class MemTable(NamedTuple):
    """The content of an SSTable, or of a range of its hashes, before it is written."""

    hashes: np.ndarray
    offsets: np.ndarray
    payload: np.ndarray

    @classmethod
    def with_capacity(cls, hashes: np.ndarray, size: int) -> "MemTable":
        """Room for `size` bytes of values, for a kernel to fill in with their offsets."""
        return cls(hashes, np.zeros(len(hashes) + 1, np.int64), arrays.empty(size, np.uint8))

    def trimmed(self) -> "MemTable":
        return self._replace(payload=arrays.first(self.payload, self.offsets[-1]))


class ByteRanges(NamedTuple):
    """Values of an SSTable. Value `i` is `payload[starts[i]:ends[i]]`: empty, or within bounds."""

    payload: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


@inlined
def _last_not_above(values: np.ndarray, start: int, end: int, guess: int, wanted: np.uint64) -> int:
    """Step from a guess to the position of the last of `values[start:end]` that is <= `wanted`."""
    while guess + 1 < end and values[np.uint64(guess + 1)] <= wanted:
        guess += 1
    while guess > start and values[np.uint64(guess)] > wanted:
        guess -= 1
    return guess


@kernel
def _chunk_starts(fences: np.ndarray, wanted: np.ndarray, positions: np.ndarray) -> None:
    for at, value in enumerate(wanted):
        guess = int64(value >> _HALF) * len(fences) >> 32
        positions[at] = _last_not_above(fences, 0, len(fences), guess, value) * _PER_CHUNK


@kernel
def _find_in_chunks(
    hashes: np.ndarray, length: int, wanted: np.ndarray, firsts: np.ndarray, positions: np.ndarray
) -> None:
    """Each wanted hash's chunk starts at `firsts` in the table, and at `positions` in `hashes`."""
    # Each round refines the guesses for all hashes, so that their cache misses overlap.
    for _ in range(3):
        for at, value in enumerate(wanted):
            start = positions[at] // _PER_CHUNK * _PER_CHUNK
            gap = int64(value >> _HALF) - int64(hashes[np.uint64(positions[at])] >> _HALF)
            guess = positions[at] + (gap * length + 2**31 >> 32)
            positions[at] = max(start, min(guess, start + _PER_CHUNK - 1, len(hashes) - 1))
    for at, value in enumerate(wanted):
        start = positions[at] // _PER_CHUNK * _PER_CHUNK
        end = min(start + _PER_CHUNK, len(hashes))
        position = _last_not_above(hashes, start, end, positions[at], value)
        positions[at] = firsts[at] + position - start if hashes[position] == value else -1


@kernel
def _read_bounds(offsets: np.ndarray, positions: np.ndarray, size: int, bounds: np.ndarray) -> bool:
    valid = True
    for at, position in enumerate(positions):
        start, end = (offsets[position], offsets[position + 1]) if position >= 0 else (0, 0)
        bounds[0, at], bounds[1, at] = start, end
        valid &= 0 <= start <= end <= size
    return valid


def find(chunks: ChunkStore, table: SSTable, wanted: np.ndarray) -> np.ndarray:
    """Each hash's position in the table, or -1 if it is absent."""
    if not table.length:
        return np.full(len(wanted), -1)
    firsts = np.zeros(len(wanted), np.int64)
    if table.length > _PER_CHUNK:
        _chunk_starts(chunks.load(table.fences, np.uint64), wanted, firsts)
    hashes, positions = chunks.gather(table.hashes, np.uint64, firsts, firsts + 1)
    # `positions` may be `firsts` itself, and the kernel overwrites it.
    _find_in_chunks(hashes, table.length, wanted, firsts.copy(), positions)
    return positions


def _chunks_between(
    chunks: ChunkStore, table: SSTable, low: np.uint64, high: np.uint64
) -> tuple[int, int]:
    """The range of positions, in whole chunks, that has every hash from `low` to `high`."""
    fences = chunks.load(table.fences, np.uint64)
    start = max(int(fences.searchsorted(low, "right")) - 1, 0) * _PER_CHUNK
    return start, min(int(fences.searchsorted(high, "right")) * _PER_CHUNK, table.length)


@kernel
def _merge_join(many: np.ndarray, few: np.ndarray, both: np.ndarray) -> int:
    """Note the positions of the values that two ascending arrays share, and return their number."""
    at = count = 0
    for position, value in enumerate(few):
        while at + 1 < len(many) and many[np.uint64(at)] < value:
            at += 1
        both[0, count], both[1, count] = at, position
        count += many[np.uint64(at)] == value
    return count


def intersect(
    chunks: ChunkStore, table: SSTable, wanted: np.ndarray, ascending: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The positions, in `wanted` and in the table, of the hashes that are in both.

    If the wanted are distinct and `ascending`, and outnumber the table's hashes in their range,
    then the two are read side by side. That is usual when many segments are searched.
    """
    if ascending and len(wanted) > _PER_CHUNK:
        start, end = _chunks_between(chunks, table, wanted[0], wanted[-1])
        if end - start < len(wanted):
            hashes, (at,) = chunks.gather(table.hashes, np.uint64, *np.array([[start], [end]]))
            both = np.empty((2, end - start), np.int64)
            count = _merge_join(wanted, hashes[at : at + end - start], both)
            return both[0, :count], both[1, :count] + start
    positions = find(chunks, table, wanted)
    found = (positions >= 0).nonzero()[0]
    return found, positions[found]


def values_at(chunks: ChunkStore, table: SSTable, positions: np.ndarray) -> ByteRanges:
    """The values at these positions. Position -1 gives an empty value."""
    offsets, positions = chunks.gather(table.offsets, np.int64, positions, positions + 2)
    bounds = np.empty((2, len(positions)), np.int64)
    if not _read_bounds(offsets, positions, table.payload.size, bounds):
        raise chunks.connection.damaged(f"array {table.offsets.number} has a bad offset")
    payload, starts = chunks.gather(table.payload, np.uint8, bounds[0], bounds[1])
    return ByteRanges(payload, starts, bounds[1] - bounds[0] + starts)


def hash_ranges(count: int) -> Iterator[tuple[np.uint64, np.uint64]]:
    """Cut the 64-bit hashes into equal ranges, as (lowest, highest)."""
    for part in range(count):
        yield np.uint64((part << 64) // count), np.uint64((part + 1 << 64) // count - 1)


def range_numbers(hashes: np.ndarray, count: int) -> np.ndarray:
    """For each hash, the number of its range, if all hashes are cut into `count` equal ranges."""
    return ((hashes >> _HALF) * count >> _HALF).view(np.int64)


def read_range(
    chunks: ChunkStore, table: SSTable, low: np.uint64, high: np.uint64
) -> tuple[np.ndarray, ByteRanges]:
    """The hashes from `low` to `high` inclusive, and their values, bypassing the cache."""
    start, end = _chunks_between(chunks, table, low, high)
    hashes = chunks.read(table.hashes, np.uint64, start, max(start, end))
    first, last = int(hashes.searchsorted(low)), int(hashes.searchsorted(high, "right"))
    offsets = chunks.read(table.offsets, np.int64, start + first, start + last + 1)
    if len(offsets) != last - first + 1 or (np.diff(offsets, prepend=0) < 0).any():
        raise chunks.connection.damaged(f"array {table.offsets.number} has a bad offset")
    payload = chunks.read(table.payload, np.uint8, int(offsets[0]), int(offsets[-1]))
    offsets = np.minimum(offsets - offsets[0], len(payload))
    return hashes[first:last], ByteRanges(payload, offsets[:-1], offsets[1:])


def is_ordered(chunks: ChunkStore, table: SSTable) -> bool:
    """Whether the hashes ascend and the fences match them, as lookups assume."""
    fences, step = chunks.read(table.fences, np.uint64), 64 * _PER_CHUNK
    for start in range(0, table.length, step):
        hashes = chunks.read(table.hashes, np.uint64, start, min(start + step + 1, table.length))
        firsts = hashes[::_PER_CHUNK]
        if (firsts != fences[start // _PER_CHUNK :][:65]).any() or (
            hashes[1:] <= hashes[:-1]
        ).any():
            return False
    return True


def write(chunks: ChunkStore, numbers: Iterator[int], parts: Iterable[MemTable]) -> SSTable:
    """Store parts that come in ascending order of hash. `numbers` gives unused array numbers."""
    writers = [ChunkedArrayWriter(chunks, next(numbers)) for _ in SSTable._fields]
    hashes, fences, offsets, payload = writers
    length = size = 0
    for part in parts:
        hashes.append(part.hashes)
        fences.append(part.hashes[-length % _PER_CHUNK :: _PER_CHUNK])
        offsets.append(part.offsets[:-1] + size)
        payload.append(part.payload)
        length, size = length + len(part.hashes), size + part.payload.nbytes
    offsets.append(np.array([size], np.int64))
    return SSTable(*(writer.finish() for writer in writers))
