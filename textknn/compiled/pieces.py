"""Small pieces and constants that kernels in several files share."""

import math

import numpy as np
from numba import int64

from textknn.compiled.jit import inlined, kernel

DAMPED = np.array([0.0, *(1 + math.log(count) for count in range(1, 256))])

# A dense posting list has one byte a text: its damped count in steps of 1/48, rounded up. That is
# at once a bound to add with SIMD and, up to a count of 48, a code for the count itself.
DENSE_STEPS = 48
DENSE_CODES = np.ceil(DAMPED[: DENSE_STEPS + 1] * DENSE_STEPS).astype(np.uint8)
DENSE_VALUES = np.zeros(256)
DENSE_VALUES[DENSE_CODES] = DAMPED[: DENSE_STEPS + 1]
DENSE_MARK = 0xFFFF

# Characters are folded to units: a code point, with one of these kinds in the top byte.
BREAK, LETTER, MARK, UNSPACED, SYMBOL, FLAG_HALF = range(6)
KIND_SHIFT = 24

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def damped(count: int) -> float:
    """`1 + ln(count)`, and 0 for a term that is absent."""
    return DAMPED[count] if count < 256 else 1 + math.log(count)


@kernel
def _damp(counts: np.ndarray, values: np.ndarray) -> None:
    for at, count in enumerate(counts):
        values[at] = damped(count)


def damp(counts: np.ndarray) -> np.ndarray:
    values = np.empty(len(counts))
    _damp(counts, values)
    return values


@inlined
def fill(array: np.ndarray, start: int, end: int, value: float) -> None:
    for at in range(np.uint64(start), np.uint64(end)):
        array[at] = value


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
    for place in range(held):
        table[slot_for(table, bits, known, known[place])] = place + 1
    return bits


@inlined
def put_varint(data: np.ndarray, at: int, number: int) -> int:
    rest = np.uint64(number)
    while rest >= 128:
        data[np.uint64(at)] = rest | np.uint64(128)
        rest >>= np.uint64(7)
        at += 1
    data[np.uint64(at)] = rest
    return at + 1


@inlined
def get_varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The number at `at` and the place after it. Never reads at or past `end`."""
    if at + 1 < end:  # nearly all take one byte or two, and no branch could foresee which
        low, high = int64(data[np.uint64(at)]), int64(data[np.uint64(at + 1)])
        if low & high < 128:
            return low & 127 | high << 7 & -(low >> 7), at + 1 + (low >> 7)
    number = shift = 0
    while at < end:
        byte = int64(data[np.uint64(at)])
        at += 1
        number |= (byte & 127) << (shift & 63)
        if byte < 128:
            break
        shift += 7
    return number, at
