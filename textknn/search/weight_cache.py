"""Recently computed term weights, in one fixed table for the whole process.

An entry is a weight's bits, and those XOR its term and a salt that is new with every state of every
index. A stale entry, or one that two threads wrote at once, then fails to match: no lock is needed,
and nothing is ever cleared.
"""

from collections.abc import Callable

import numpy as np

from textknn.kernels.jit import kernel

_BUCKET_BITS = 17
_WORDS = 8  # four entries, which is a cache line
_SHIFT = np.uint64(64 - _BUCKET_BITS)
_table = np.zeros((1 << _BUCKET_BITS, _WORDS), np.uint64)


@kernel
def _recall(table: np.ndarray, terms: np.ndarray, version: np.uint64, bits: np.ndarray) -> None:
    for at, term in enumerate(terms):
        bucket, found = table[term >> _SHIFT], np.uint64(0)
        for word in range(0, _WORDS, 2):
            value = bucket[word]
            found = value if value ^ bucket[word + 1] == term ^ version else found
        bits[at] = found


@kernel
def _remember(table: np.ndarray, terms: np.ndarray, version: np.uint64, bits: np.ndarray) -> None:
    for at, term in enumerate(terms):
        bucket = table[term >> _SHIFT]
        for word in range(_WORDS - 1, 1, -1):
            bucket[word] = bucket[word - 2]
        bucket[0], bucket[1] = bits[at], bits[at] ^ term ^ version


def memoized(
    terms: np.ndarray, version: int, compute: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`compute(terms)`, which gives float64s other than 0."""
    values, mixed = np.empty(len(terms)), np.uint64(version)
    _recall(_table, terms, mixed, values.view(np.uint64))
    missing = np.flatnonzero(values == 0)
    if len(missing):
        values[missing] = computed = compute(terms[missing])
        _remember(_table, terms[missing], mixed, computed.view(np.uint64))
    return values
