"""Keeping each query's best k texts, by falling score and then by rising hash."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.search.searcher import Hits

_SCORE_GRID = 2.0**36
_MERGED_AT_ONCE = 128
_BUCKETS_PER_CANDIDATE = 2
_ONE = np.uint64(1)


@inlined
def round_score(score: float) -> float:
    """Scores that differ only by rounding error become equal, so that their hashes decide."""
    return np.rint(score * _SCORE_GRID) / _SCORE_GRID


class CandidateBuffer(NamedTuple):
    """Scored texts that may join a query's hits, and the working memory for sorting them."""

    scores: np.ndarray
    hashes: np.ndarray
    buckets: np.ndarray  # The bucket of each candidate.
    cursors: np.ndarray  # Where each bucket's next candidate goes.
    sorted_scores: np.ndarray
    sorted_hashes: np.ndarray

    @classmethod
    def sized(cls, candidates: int) -> "CandidateBuffer":
        scores, hashes = np.empty((2, candidates)), np.empty((2, candidates), np.uint64)
        buckets, cursors = np.empty((2, _BUCKETS_PER_CANDIDATE * candidates + 1), np.uint32)
        return cls(scores[0], hashes[0], buckets, cursors, scores[1], hashes[1])


@inlined
def _beats(score: float, text_hash: int, other_score: float, other_hash: int) -> bool:
    return (score > other_score) | (score == other_score) & (text_hash < other_hash)


@inlined
def _sort(buffer: CandidateBuffer, count: int) -> None:
    """Sort the candidates, best first: into buckets by score, and then by insertion.

    A comparison sort would mispredict half of its branches. Here few candidates share a bucket, and
    those that tie mostly come in the order of their hashes already.
    """
    scores, hashes, cursors = buffer.sorted_scores, buffer.sorted_hashes, buffer.cursors
    lowest = highest = buffer.scores[0]
    for score in buffer.scores[:count]:
        lowest, highest = min(lowest, score), max(highest, score)
    last = np.float32(_BUCKETS_PER_CANDIDATE * count)
    scale = last * last / max(highest - lowest, 1 / _SCORE_GRID)
    for at, score in enumerate(buffer.scores[:count]):
        # Most scores lie near the lowest, and the square root spreads those out.
        height = math.sqrt(np.float32((score - lowest) * scale))
        buffer.buckets[at] = np.int32(last - height if height < last else np.float32(0))
    fill(cursors, 0, np.int64(last) + 1, 0)
    for bucket in buffer.buckets[:count]:
        cursors[bucket] += 1
    position = 0
    for bucket, size in enumerate(cursors[: np.int64(last) + 1]):
        cursors[bucket], position = position, position + size
    for at, bucket in enumerate(buffer.buckets[:count]):
        slot = cursors[bucket]
        cursors[bucket], scores[slot], hashes[slot] = slot + 1, buffer.scores[at], buffer.hashes[at]
    for at in range(1, count):
        score, text_hash, hole = scores[at], hashes[at], np.uint64(at)
        while hole and _beats(score, text_hash, scores[hole - _ONE], hashes[hole - _ONE]):
            scores[hole], hashes[hole], hole = scores[hole - _ONE], hashes[hole - _ONE], hole - _ONE
        scores[hole], hashes[hole] = score, text_hash


@inlined
def _put(scores: np.ndarray, hashes: np.ndarray, rank: int, score: float, text_hash: int) -> None:
    if rank < len(scores):
        scores[np.uint64(rank)], hashes[np.uint64(rank)] = score, text_hash


@inlined
def merge_candidates(hits: Hits, query: int, buffer: CandidateBuffer, count: int) -> None:
    """Merge the first `count` candidates into a query's hits."""
    if not count:
        return
    _sort(buffer, count)
    scores, hashes, found = hits.scores[query], hits.hashes[query], hits.found[query]
    hits.found[query] = min(found + count, len(scores))
    new_scores, new_hashes = buffer.sorted_scores, buffer.sorted_hashes
    # From the worst candidate up, the hits that it beats move down to make room for it.
    while count and found:
        count -= 1
        score, text_hash = new_scores[np.uint64(count)], new_hashes[np.uint64(count)]
        while found:
            old = np.uint64(found - 1)
            if not _beats(score, text_hash, scores[old], hashes[old]):
                break
            _put(scores, hashes, found + count, scores[old], hashes[old])
            found -= 1
        _put(scores, hashes, found + count, score, text_hash)
    for rank in range(np.uint64(min(count, len(scores)))):
        scores[rank], hashes[rank] = new_scores[rank], new_hashes[rank]


@kernel
def _merge(best: Hits, other: Hits, buffer: CandidateBuffer) -> None:
    k = best.scores.shape[1]
    for query, found in enumerate(other.found):
        hit = 0
        while hit < found:
            count, kth = 0, best.scores[query, k - 1] if best.found[query] == k else -np.inf
            while hit < found and count < _MERGED_AT_ONCE:
                score = other.scores[query, hit]
                if score > -np.inf and score >= kth - 1 / _SCORE_GRID:
                    buffer.scores[count] = round_score(score)
                    buffer.hashes[count] = other.hashes[query, hit]
                    count += 1
                hit += 1
            merge_candidates(best, query, buffer, count)
        best.candidates[query] += other.candidates[query]


def merge_into(best: Hits, other: Hits) -> None:
    """Merge in other texts, in any order and number. A score of minus infinity is left out."""
    _merge(best, other, CandidateBuffer.sized(_MERGED_AT_ONCE))


def merged(lists: Iterable[Hits]) -> Hits:
    """The top k of several top k that have no text in common."""
    first, *others = lists
    best = Hits(*map(np.array, first))
    for other in others:
        merge_into(best, other)
    return best
