"""An open-addressing hash table of 64-bit hashes, used to number the distinct ones."""

from typing import NamedTuple

import numpy as np

from textknn.engine.kernels import arrays, simd
from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.jit import inlined, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SPARE_SLOTS = 2**18  # A large table has two slots for each value, and this many more.
_AHEAD = 16  # A large table misses the CPU's cache, so slots are prefetched this many values ahead.


@inlined
def _home(value: np.uint64, bits: int) -> np.uint64:
    return (value * _GOLDEN) >> np.uint64(64 - bits)


@inlined
def slot_for(table: np.ndarray, bits: int, known: np.ndarray, value: np.uint64) -> np.uint64:
    """The value's slot. A slot holds a position in `known` plus one, or 0 if it is free."""
    slot = _home(value, bits)
    while table[slot] and known[np.uint32(table[slot] - 1)] != value:
        slot = (slot + np.uint64(1)) & np.uint64((1 << bits) - 1)
    return slot


@inlined
def _prefetch_slot(table: np.ndarray, bits: int, values: np.ndarray, at: int) -> None:
    """Prefetch the slot of a value that comes a little after `values[at]`."""
    simd.prefetch(table, _home(values[np.uint64(min(at + _AHEAD, len(values) - 1))], bits))


@inlined
def make_room(table: np.ndarray, bits: int, known: np.ndarray, count: int, coming: int) -> int:
    """Grow the part of the table that is in use, so that `coming` more values fit.

    Returns the new `bits`, the logarithm of its size. Starting small keeps it in the CPU's cache.
    """
    # A sparse table is quicker, but a large one must be fuller to save memory.
    slots = min(4 * (count + coming), 2 * (count + coming) + _SPARE_SLOTS)
    if slots <= 1 << bits or 1 << bits == len(table):
        return bits
    while slots > 1 << bits and 1 << bits < len(table):
        bits += 1
    fill(table, 0, 1 << bits, 0)
    for position in range(count):
        _prefetch_slot(table, bits, known[:count], position)
        table[slot_for(table, bits, known, known[position])] = position + 1
    return bits


def hash_table(most: int) -> np.ndarray:
    """A table for up to `most` values. `make_room` clears each part before it is used."""
    return arrays.empty(2 << most.bit_length(), np.uint32)


@kernel
def number_values(
    values: np.ndarray,
    table: np.ndarray,
    bits: int,
    known: np.ndarray,
    count: int,
    positions: np.ndarray,
) -> tuple[int, int]:
    """Find each value's position among the `count` known ones, and append those that are new.

    Returns the new `bits` and `count`. Pass 0 for `bits` with a table that is not in use yet.
    """
    for at, value in enumerate(values):
        if at % 1024 == 0:
            bits = make_room(table, bits, known, count, 1024 + len(values) // 16)
        _prefetch_slot(table, bits, values, at)
        simd.prefetch(known, table[_home(values[min(at + _AHEAD // 2, len(values) - 1)], bits)])
        slot = slot_for(table, bits, known, value)
        if not table[slot]:
            known[count] = value
            count += 1
            table[slot] = count
        positions[at] = table[slot] - 1
    return bits, count


def factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct uint64 values in order of first appearance, and each value's position there."""
    known, positions = arrays.empty(len(values), np.uint64), arrays.empty(len(values), np.uint32)
    _, count = number_values(values, hash_table(len(values)), 0, known, 0, positions)
    return known[:count], positions


@kernel
def _fill(table: np.ndarray, known: np.ndarray) -> int:
    return make_room(table, 0, known, len(known), len(table))


@kernel
def _look_up(
    table: np.ndarray, bits: int, known: np.ndarray, values: np.ndarray, positions: np.ndarray
) -> None:
    for at, value in enumerate(values):
        _prefetch_slot(table, bits, values, at)
        found = table[slot_for(table, bits, known, value)]
        positions[at] = found - 1 if found else len(known)


class HashTable(NamedTuple):
    """Distinct uint64 values, ready for look-ups. The table is sparse, so that a miss is quick."""

    table: np.ndarray
    bits: int
    known: np.ndarray

    @classmethod
    def of(cls, distinct: np.ndarray) -> "HashTable":
        table = hash_table(4 * len(distinct))
        return cls(table, _fill(table, distinct), distinct)

    def positions(self, values: np.ndarray) -> np.ndarray:
        """Each value's position among the known ones, or their number if it is absent."""
        positions = arrays.empty(len(values), np.uint32)
        _look_up(*self, values, positions)
        return positions


def positions_in(distinct: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each wanted value's position among the distinct ones, or `len(distinct)` if it is absent."""
    # The table holds the wanted values, which are often far fewer. The last item takes the misses.
    wanted, inverse = factorize(wanted)
    positions = np.full(len(wanted) + 1, len(distinct), np.uint32)
    positions[HashTable.of(wanted).positions(distinct)] = np.arange(len(distinct), dtype=np.uint32)
    return positions.take(inverse)
