"""Finding the best texts by going down the heaviest sparse lists, as MaxScore does.

It pays where the lists are short and the dense terms weigh little, as with short texts.
"""

import numpy as np
from numba import float32

from textknn.compiled.jit import inlined
from textknn.search.shortlist import (
    LEAST_SCORE,
    STEP,
    is_due,
    is_full,
    level,
    reach,
    score_shortlist,
    size_of,
)
from textknn.search.workspace import Task

_RARITY = 8  # with under one posting for this many texts, a walk beats a sweep
_DENSE_SHARE = 0.6  # of the k-th score: the most that the dense lists may be able to add
_USUAL_LEVEL = 0.25  # stands in for the k-th score while there are fewer hits


@inlined
def _pick(task: Task, listed: int, texts: np.ndarray, step: int, slack: float) -> int:
    """Shortlist those of `texts[::step]` that come within the slack of the level."""
    overlaps, shortlist = task.scratch.overlaps, task.scratch.shortlist
    needed = float32(max(level(task) - slack, LEAST_SCORE) * task.units)
    at, last = 0, np.uint16(len(task.keys) - 1)
    while at < len(texts):
        text = min(texts[np.uint64(at)], last)
        overlap = overlaps[text] - task.floor
        if float32(overlap) * task.scales.rough_factor[text] >= needed:
            shortlist.texts[np.uint64(listed)] = text
            shortlist.overlaps[np.uint64(listed)] = overlap
            overlaps[text] = task.floor - 1
            listed += 1
        at += step
    return listed


@inlined
def walk(task: Task) -> bool:
    """True if the hits are then complete. Otherwise a sweep must do the rest."""
    sparse, dense = task.scratch.sparse, task.scratch.dense
    dense_size = 0.0
    for weight in dense.weights[: task.dense]:
        dense_size += size_of(weight, task)
    slack, expected = reach(dense_size, task), level(task) if is_full(task) else _USUAL_LEVEL
    if slack > _DENSE_SHARE * expected:
        return False
    # A text in none but the lightest lists cannot reach the level.
    rest, size, postings = task.scratch.rest, dense_size, 0
    for term in range(task.sparse - 1, -1, -1):
        size += size_of(sparse.weights[term], task)
        rest[term] = reach(size, task)
        postings += (sparse.last[term] - sparse.first[term]) * (rest[term] >= expected)
    if postings * _RARITY > len(task.scales.scale):
        return False
    listed = term = 0
    at = sparse.first[0]
    while True:
        goes_on = term < task.sparse and rest[term] >= level(task)
        if is_due(task, listed) or (listed and not goes_on):
            score_shortlist(task, listed)
            listed = 0
        if not goes_on:
            return slack < level(task)
        # The words of a very large count are taken for one more text, which does no harm.
        step, end = (1, sparse.middle[term]) if at < sparse.middle[term] else (2, sparse.last[term])
        end = min(end, at + step * (STEP if is_full(task) else STEP // 4))
        listed, at = _pick(task, listed, task.words[at:end], step, slack), end
        if at == sparse.last[term]:
            term += 1
            at = sparse.first[term]
