"""An open-addressing hash table of 64-bit hashes, used to number the distinct ones."""

import numpy as np

from textknn.kernels import arrays
from textknn.kernels.arrays import fill
from textknn.kernels.jit import inlined, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def slot_for(table: np.ndarray, bits: int, known: np.ndarray, value: np.uint64) -> np.uint64:
    """The slot of a hash table that holds the value's place in `known` plus one, or else 0."""
    slot = (value * _GOLDEN) >> np.uint64(64 - bits)
    while table[slot] and known[np.uint32(table[slot] - 1)] != value:
        slot = (slot + np.uint64(1)) & np.uint64((1 << bits) - 1)
    return slot


@inlined
def make_room(table: np.ndarray, bits: int, known: np.ndarray, held: int, coming: int) -> int:
    """Widen the part of a hash table in use. Starting small keeps it in the CPU's cache."""
    if 4 * (held + coming) <= 1 << bits or 1 << bits == len(table):
        return bits
    while 4 * (held + coming) > 1 << bits and 1 << bits < len(table):
        bits += 1
    fill(table, 0, 1 << bits, 0)
    for position in range(held):
        table[slot_for(table, bits, known, known[position])] = position + 1
    return bits


def hash_table(most: int) -> np.ndarray:
    """Room for `most` values. `make_room` clears what it uses; the rest is never touched."""
    return arrays.empty(2 << most.bit_length(), np.uint32)


@kernel
def _factorize(
    values: np.ndarray, table: np.ndarray, known: np.ndarray, positions: np.ndarray
) -> int:
    held = bits = 0
    for at, value in enumerate(values):
        if at % 1024 == 0:
            bits = make_room(table, bits, known, held, 1024 + len(values) // 16)
        slot = slot_for(table, bits, known, value)
        if not table[slot]:
            known[held] = value
            held += 1
            table[slot] = held
        positions[at] = table[slot] - 1
    return held


def factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct uint64 values in order of first appearance, and each value's place there."""
    known, positions = arrays.empty(len(values), np.uint64), arrays.empty(len(values), np.uint32)
    return known[: _factorize(values, hash_table(len(values)), known, positions)], positions


def positions_in(distinct: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted value among distinct ones; `len(distinct)` for one not there."""
    positions = factorize(np.concatenate((distinct, wanted)))[1][len(distinct) :]
    return np.minimum(positions, np.uint32(len(distinct)))
