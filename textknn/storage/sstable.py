"""A map from 64-bit hashes to byte strings, as four columns.

Posting lists, texts' records and term counts are each such a table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.kernels.jit import inlined, kernel
from textknn.storage.chunks import CHUNK_BYTES, ChunkedArray, ChunkedArrayWriter, ChunkStore

_PER_CHUNK = CHUNK_BYTES // 8
_HALF = np.uint64(32)


class SSTable(NamedTuple):
    hashes: ChunkedArray  # uint64, ascending
    fences: ChunkedArray  # the first hash of each chunk of those
    offsets: ChunkedArray  # int64: where each hash's bytes start, and where the last end
    payload: ChunkedArray

    @property
    def length(self) -> int:
        return self.hashes.size // 8

    @property
    def size(self) -> int:
        return sum(column.size for column in self)


class Entries(NamedTuple):
    """A table, or a stretch of one, in memory."""

    hashes: np.ndarray
    offsets: np.ndarray
    payload: np.ndarray


class Slices(NamedTuple):
    """Some of a table's byte strings: `payload[starts[i]:ends[i]]`, checked to lie within it."""

    payload: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


@inlined
def _last_not_above(
    values: np.ndarray, start: int, end: int, position: int, wanted: np.uint64
) -> int:
    """Step from a good guess to the last of `values[start:end]` that is not above the wanted."""
    while position + 1 < end and values[np.uint64(position + 1)] <= wanted:
        position += 1
    while position > start and values[np.uint64(position)] > wanted:
        position -= 1
    return position


@inlined
def _steps(wanted: np.uint64, seen: np.uint64, count: int) -> int:
    """How far past one hash another should lie, among `count` that are evenly spread."""
    return ((int64(wanted >> _HALF) - int64(seen >> _HALF)) * count + 2**31) >> 32


@kernel
def _chunk_starts(fences: np.ndarray, wanted: np.ndarray, positions: np.ndarray) -> None:
    for at, value in enumerate(wanted):
        guess = int64(value >> _HALF) * len(fences) >> 32
        positions[at] = _last_not_above(fences, 0, len(fences), guess, value) * _PER_CHUNK


@kernel
def _find_in_chunks(hashes: np.ndarray, wanted: np.ndarray, positions: np.ndarray) -> None:
    # Guesses are refined for all hashes in turn, so that their waits for memory overlap.
    for _ in range(3):
        for at, value in enumerate(wanted):
            start = positions[at] // _PER_CHUNK * _PER_CHUNK
            guess = positions[at] + _steps(value, hashes[np.uint64(positions[at])], len(hashes))
            positions[at] = max(start, min(guess, start + _PER_CHUNK - 1, len(hashes) - 1))
    for at, value in enumerate(wanted):
        start = positions[at] // _PER_CHUNK * _PER_CHUNK
        position = _last_not_above(
            hashes, start, min(start + _PER_CHUNK, len(hashes)), positions[at], value
        )
        positions[at] = position if hashes[position] == value else -1


@kernel
def _read_offsets(
    offsets: np.ndarray, positions: np.ndarray, size: int, bounds: np.ndarray
) -> bool:
    valid = True
    for at, position in enumerate(positions):
        start, end = (offsets[position], offsets[position + 1]) if position >= 0 else (0, 0)
        bounds[0, at], bounds[1, at] = start, end
        valid &= 0 <= start <= end <= size
    return valid


def find(columns: ChunkStore, table: SSTable, wanted: np.ndarray) -> np.ndarray:
    """Each hash's place in the table, or -1."""
    if not table.length:
        return np.full(len(wanted), -1)
    positions = np.zeros(len(wanted), np.int64)
    if table.length > _PER_CHUNK:
        _chunk_starts(columns.load(table.fences, np.uint64), wanted, positions)
    _find_in_chunks(
        columns.load(table.hashes, np.uint64, (positions, positions + 1)), wanted, positions
    )
    return positions


def slices(columns: ChunkStore, table: SSTable, positions: np.ndarray) -> Slices:
    """The byte strings at these places; an empty one for -1."""
    offsets = columns.load(table.offsets, np.int64, (positions, positions + 2))
    bounds = np.empty((2, len(positions)), np.int64)
    if len(offsets) != table.length + 1 or not _read_offsets(
        offsets, positions, table.payload.size, bounds
    ):
        raise columns.connection.damaged(f"column {table.offsets.number} points nowhere")
    starts, ends = bounds
    return Slices(columns.load(table.payload, np.uint8, (starts, ends)), starts, ends)


def hash_ranges(count: int) -> Iterator[tuple[np.uint64, np.uint64]]:
    """Equal parts of all hashes, as (lowest, highest)."""
    for part in range(count):
        yield np.uint64((part << 64) // count), np.uint64((part + 1 << 64) // count - 1)


def stretch(
    columns: ChunkStore, table: SSTable, low: np.uint64, high: np.uint64
) -> tuple[np.ndarray, Slices]:
    """The hashes from low to high and their byte strings, read past the cache."""
    fences = columns.load(table.fences, np.uint64)
    start = max(int(fences.searchsorted(low, "right")) - 1, 0) * _PER_CHUNK
    end = min(int(fences.searchsorted(high, "right")) * _PER_CHUNK, table.length)
    hashes = columns.read(table.hashes, np.uint64, start, max(start, end))
    first, last = int(hashes.searchsorted(low)), int(hashes.searchsorted(high, "right"))
    offsets = columns.read(table.offsets, np.int64, start + first, start + last + 1)
    if len(offsets) != last - first + 1 or (np.diff(offsets, prepend=0) < 0).any():
        raise columns.connection.damaged(f"column {table.offsets.number} points nowhere")
    payload = columns.read(table.payload, np.uint8, int(offsets[0]), int(offsets[-1]))
    offsets = np.minimum(offsets - offsets[0], len(payload))
    return hashes[first:last], Slices(payload, offsets[:-1], offsets[1:])


class SSTableWriter:
    """Takes entries in ascending order of hash."""

    def __init__(self, columns: ChunkStore, numbers: Iterator[int]) -> None:
        self._writers = [ChunkedArrayWriter(columns, next(numbers)) for _ in SSTable._fields]
        self._length = self._size = 0

    def append(self, entries: Entries) -> "SSTableWriter":
        fences = entries.hashes[-self._length % _PER_CHUNK :: _PER_CHUNK]
        arrays = entries.hashes, fences, entries.offsets[:-1] + self._size, entries.payload
        for writer, array in zip(self._writers, arrays, strict=True):
            writer.append(array)
        self._length += len(entries.hashes)
        self._size += entries.payload.nbytes
        return self

    def finish(self) -> SSTable:
        self._writers[SSTable._fields.index("offsets")].append(np.array([self._size], np.int64))
        return SSTable(*(writer.finish() for writer in self._writers))
