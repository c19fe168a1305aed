"""A cache of term weights: one fixed-size, lock-free hash table for the whole process.

An entry has two 64-bit words: the weight's bits, and those bits XOR the term's hash XOR a random id
of the index version. A look-up checks that relation. An entry from another version fails the check,
and so does one that two threads wrote at once, so the table needs no lock and is never cleared.
"""

from collections.abc import Callable

import numpy as np

from textknn.engine.kernels import simd
from textknn.engine.kernels.jit import kernel

_BUCKET_BITS = 17
_WORDS = 8  # A bucket has four entries, and fills one cache line.
_AHEAD = 16  # Buckets are prefetched this many terms ahead.
_SHIFT = np.uint64(64 - _BUCKET_BITS)
_table = np.zeros((1 << _BUCKET_BITS, _WORDS), np.uint64)


@kernel
def _get(table: np.ndarray, terms: np.ndarray, version: np.uint64, bits: np.ndarray) -> None:
    for at, term in enumerate(terms):
        coming = terms[min(at + _AHEAD, len(terms) - 1)]
        simd.prefetch(table, (coming >> _SHIFT) * np.uint64(_WORDS))
        bucket, found = table[term >> _SHIFT], np.uint64(0)
        for word in range(0, _WORDS, 2):
            value = bucket[word]
            found = value if value ^ bucket[word + 1] == term ^ version else found
        bits[at] = found


@kernel
def _put(table: np.ndarray, terms: np.ndarray, version: np.uint64, bits: np.ndarray) -> None:
    for at, term in enumerate(terms):
        bucket = table[term >> _SHIFT]
        for word in range(_WORDS - 1, 1, -1):
            bucket[word] = bucket[word - 2]
        bucket[0], bucket[1] = bits[at], bits[at] ^ term ^ version


def cached_by_term(
    terms: np.ndarray, version: int, compute: Callable[[np.ndarray], np.ndarray], step: int
) -> np.ndarray:
    """`compute(terms)`, called only for those not cached. It must give nonzero float64 values.

    It gets `step` terms at a time, in ascending order, which is how the index stores them.
    """
    values, seed = np.empty(len(terms)), np.uint64(version)
    _get(_table, terms, seed, values.view(np.uint64))
    missing = np.flatnonzero(values == 0).astype(np.uint32)
    missing = missing[np.argsort(terms[missing])]
    for start in range(0, len(missing), step):
        some = missing[start : start + step]
        values[some] = computed = compute(terms[some])
        _put(_table, terms[some], seed, computed.view(np.uint64))
    return values
