"""Keeping the best k: by falling score, then by rising key."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.kernels import simd
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.simd import DOUBLES
from textknn.search.searcher import Hits


class CandidateBuffer(NamedTuple):
    """Entries that may join a query's hits."""

    scores: np.ndarray
    hashes: np.ndarray
    positions: np.ndarray  # each one's among the hits
    comers: np.ndarray  # for each of those places: the entry that takes it, or -1

    @classmethod
    def sized(cls, entries: int, k: int) -> "CandidateBuffer":
        room = entries + DOUBLES
        return cls(np.zeros(room), np.zeros(room, np.uint64), np.zeros(room), np.full(k + 1, -1))


@inlined
def _count_ahead(pool: CandidateBuffer, new: int, scores: np.ndarray, hashes: np.ndarray) -> None:
    """For each new entry, count the others, and the hits, that come before it."""
    for first in range(0, new, DOUBLES):
        ours, our_keys = simd.load(pool.scores, first), simd.load(pool.hashes, first)
        ahead = simd.doubles(0.0)
        for rival in range(new):
            ahead = simd.count_beaten(ours, our_keys, pool.scores[rival], pool.hashes[rival], ahead)
        for rival, score in enumerate(scores):
            ahead = simd.count_beaten(ours, our_keys, score, hashes[rival], ahead)
        simd.store(pool.positions, first, ahead)


@inlined
def merge_best(hits: Hits, query: int, pool: CandidateBuffer, new: int) -> None:
    """Merge the pool's first entries into a query's hits, with no branch to mispredict."""
    scores, hashes, held = hits.scores[query], hits.hashes[query], hits.found[query]
    _count_ahead(pool, new, scores[:held], hashes)
    hits.found[query] = size = min(held + new, len(scores))
    highest, coming = size, 0
    for entry in range(new):
        position = min(int64(pool.positions[entry]), size)
        highest = min(highest, position)
        coming += (position < size) & (pool.comers[np.uint64(position)] < 0)
        pool.comers[np.uint64(position)] = entry
    pool.comers[size] = -1
    for position in range(size - 1, highest - 1, -1):
        at, old = np.uint64(position), np.uint64(max(position - coming, 0))
        comer, pool.comers[at] = pool.comers[at], -1
        entry_at, score, text_hash = np.uint64(max(comer, 0)), scores[old], hashes[old]
        new_score, new_key = pool.scores[entry_at], pool.hashes[entry_at]
        scores[at], hashes[at] = (
            score if comer < 0 else new_score,
            text_hash if comer < 0 else new_key,
        )
        coming -= comer >= 0


@kernel
def _merge(best: Hits, other: Hits, pool: CandidateBuffer) -> None:
    for query, found in enumerate(other.found):
        for hit in range(found):
            pool.scores[hit], pool.hashes[hit] = other.scores[query, hit], other.hashes[query, hit]
        merge_best(best, query, pool, found)
        best.candidates[query] += other.candidates[query]


def merged(lists: Iterable[Hits]) -> Hits:
    """The top k of several top k that have no text in common."""
    first, *others = lists
    best, k = Hits(*map(np.array, first)), first.hashes.shape[1]
    for other in others:
        _merge(best, other, CandidateBuffer.sized(k, k))
    return best
