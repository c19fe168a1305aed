"""Keeping the best k: by falling score, then by rising key."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from textknn.compiled import simd
from textknn.compiled.jit import inlined, kernel
from textknn.compiled.simd import DOUBLES
from textknn.search.corpus import Hits


class Pool(NamedTuple):
    """Entries that may join a query's hits, with room after them for the hits themselves."""

    scores: np.ndarray
    keys: np.ndarray
    places: np.ndarray

    @classmethod
    def sized(cls, entries: int, k: int) -> "Pool":
        room = entries + k + DOUBLES
        return cls(np.zeros(room), np.zeros(room, np.uint64), np.zeros(room))


@inlined
def _count_ahead(pool: Pool, start: int, end: int, rivals: int) -> None:
    """For each of some entries, count how many of the pool's first ones come before it."""
    for first in range(start, end, DOUBLES):
        ahead = simd.doubles(0.0)
        scores, keys = simd.load(pool.scores, first), simd.load(pool.keys, first)
        for rival in range(rivals):
            ahead = simd.count_beaten(scores, keys, pool.scores[rival], pool.keys[rival], ahead)
        simd.store(pool.places, first, ahead)


@inlined
def merge_best(hits: Hits, query: int, pool: Pool, new: int) -> None:
    """Merge the pool's first entries into a query's hits, by counting: it has no branches."""
    if not new:
        return
    scores, keys, held = hits.scores[query], hits.keys[query], hits.found[query]
    for old in range(held):
        pool.scores[np.uint64(new + old)], pool.keys[np.uint64(new + old)] = scores[old], keys[old]
    _count_ahead(pool, 0, new, new + held)
    _count_ahead(pool, new, new + held, new)
    for entry in range(new + held):
        place = np.uint64(np.int64(pool.places[entry]) + max(entry - new, 0))
        if place < len(scores):
            scores[place], keys[place] = pool.scores[entry], pool.keys[entry]
    hits.found[query] = min(held + new, len(scores))


@kernel
def _merge(best: Hits, other: Hits, pool: Pool) -> None:
    for query, found in enumerate(other.found):
        for hit in range(found):
            pool.scores[hit], pool.keys[hit] = other.scores[query, hit], other.keys[query, hit]
        merge_best(best, query, pool, found)
        best.candidates[query] += other.candidates[query]


def merged(lists: Iterable[Hits]) -> Hits:
    """The top k of several top k that have no text in common."""
    first, *others = lists
    best, k = Hits(*map(np.array, first)), first.keys.shape[1]
    for other in others:
        _merge(best, other, Pool.sized(k, k))
    return best
