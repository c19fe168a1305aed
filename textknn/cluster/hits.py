"""Merging the shards' nearest texts."""

import functools
from collections.abc import Iterable

from textknn.compiled.jit import kernel
from textknn.search.corpus import Hits


@kernel
def _merge(one: Hits, other: Hits, best: Hits) -> None:
    for query in range(len(best.found)):
        ours = theirs = 0
        best.found[query] = min(one.found[query] + other.found[query], best.keys.shape[1])
        best.candidates[query] = one.candidates[query] + other.candidates[query]
        for place in range(best.found[query]):
            is_ours = theirs == other.found[query]
            if not is_ours and ours < one.found[query]:
                lead = one.scores[query, ours] - other.scores[query, theirs]
                is_ours = lead > 0 or (
                    lead == 0 and one.keys[query, ours] < other.keys[query, theirs]
                )
            if is_ours:
                best.scores[query, place] = one.scores[query, ours]
                best.keys[query, place] = one.keys[query, ours]
                ours += 1
            else:
                best.scores[query, place] = other.scores[query, theirs]
                best.keys[query, place] = other.keys[query, theirs]
                theirs += 1


def merged(lists: Iterable[Hits]) -> Hits:
    """The top k of several top k, from shards that have no text in common."""

    def merge(one: Hits, other: Hits) -> Hits:
        best = Hits.none(*one.keys.shape)
        _merge(one, other, best)
        return best

    return functools.reduce(merge, lists)
