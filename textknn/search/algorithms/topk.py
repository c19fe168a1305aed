"""Keeping each query's best k texts, by falling score and then by rising hash."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from textknn.kernels import simd
from textknn.kernels.arrays import fill
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.simd import COMPARED_DOUBLES, DOUBLES
from textknn.search.searcher import Hits

_SCORE_GRID = 2.0**36
_MERGED_AT_ONCE = 32


@inlined
def round_score(score: float) -> float:
    """Scores that differ only by rounding error become equal, so that their hashes decide."""
    return np.rint(score * _SCORE_GRID) / _SCORE_GRID


class CandidateBuffer(NamedTuple):
    """Scored texts that may join a query's hits."""

    scores: np.ndarray
    hashes: np.ndarray
    ranks: np.ndarray  # The rank that each would have among the hits.
    incoming: np.ndarray  # For each rank, the candidate that takes it, or -1.

    @classmethod
    def sized(cls, candidates: int, k: int) -> "CandidateBuffer":
        room = candidates + DOUBLES
        return cls(
            np.zeros(room), np.zeros(room, np.uint64), np.zeros(room, np.int64), np.full(k + 1, -1)
        )


@inlined
def _rank(buffer: CandidateBuffer, count: int, scores: np.ndarray, hashes: np.ndarray) -> None:
    """For each candidate, count the other candidates and the hits that come before it."""
    for first in range(0, count, COMPARED_DOUBLES):
        own_scores = simd.load_compared(buffer.scores, first)
        own_hashes = simd.load_compared(buffer.hashes, first)
        fill(buffer.ranks, first, first + COMPARED_DOUBLES, 0)
        ahead = simd.load_compared(buffer.ranks, first)
        for other in range(count):
            ahead = simd.count_beaten(
                own_scores, own_hashes, buffer.scores[other], buffer.hashes[other], ahead
            )
        for other, score in enumerate(scores):
            ahead = simd.count_beaten(own_scores, own_hashes, score, hashes[other], ahead)
        simd.store(buffer.ranks, first, ahead)


@inlined
def merge_candidates(hits: Hits, query: int, buffer: CandidateBuffer, count: int) -> None:
    """Merge the first `count` candidates into a query's hits.

    Ranking by counting does more comparisons than a heap, but has no branches to mispredict.
    """
    scores, hashes, found = hits.scores[query], hits.hashes[query], hits.found[query]
    _rank(buffer, count, scores[:found], hashes)
    hits.found[query] = size = min(found + count, len(scores))
    best_rank, shift = size, 0
    for candidate in range(count):
        rank = min(buffer.ranks[candidate], size)
        best_rank = min(best_rank, rank)
        shift += (rank < size) & (buffer.incoming[np.uint64(rank)] < 0)
        buffer.incoming[np.uint64(rank)] = candidate
    buffer.incoming[size] = -1
    # From the last rank up, each slot takes its new candidate, or an old hit that is moved down.
    for rank in range(size - 1, best_rank - 1, -1):
        at, old = np.uint64(rank), np.uint64(max(rank - shift, 0))
        incoming, buffer.incoming[at] = buffer.incoming[at], -1
        new, old_score, old_hash = np.uint64(max(incoming, 0)), scores[old], hashes[old]
        new_score, new_hash = buffer.scores[new], buffer.hashes[new]
        scores[at] = old_score if incoming < 0 else new_score
        hashes[at] = old_hash if incoming < 0 else new_hash
        shift -= incoming >= 0


@kernel
def _merge(best: Hits, other: Hits, buffer: CandidateBuffer) -> None:
    k = best.scores.shape[1]
    for query, found in enumerate(other.found):
        hit = 0
        while hit < found:
            count, kth = 0, best.scores[query, k - 1] if best.found[query] == k else -np.inf
            while hit < found and count < _MERGED_AT_ONCE:
                score = other.scores[query, hit]
                if score > kth - 1 / _SCORE_GRID:
                    buffer.scores[count] = round_score(score)
                    buffer.hashes[count] = other.hashes[query, hit]
                    count += 1
                hit += 1
            merge_candidates(best, query, buffer, count)
        best.candidates[query] += other.candidates[query]


def merge_into(best: Hits, other: Hits) -> None:
    """Merge in other texts, in any order and number. A score of minus infinity is left out."""
    _merge(best, other, CandidateBuffer.sized(_MERGED_AT_ONCE, best.hashes.shape[1]))


def merged(lists: Iterable[Hits]) -> Hits:
    """The top k of several top k that have no text in common."""
    first, *others = lists
    best = Hits(*map(np.array, first))
    for other in others:
        merge_into(best, other)
    return best
