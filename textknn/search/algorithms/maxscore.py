"""Finding the best texts by going down the heaviest sparse lists, as MaxScore does.

It pays where the lists are short and the dense terms weigh little, as with short texts.
"""

import numpy as np

from textknn.kernels import simd
from textknn.kernels.jit import inlined
from textknn.kernels.simd import FLOATS
from textknn.search.algorithms.buffers import NO_OVERLAP, WALKED, Lists, Task
from textknn.search.algorithms.rescore import (
    LEAST_SCORE,
    STEP,
    is_due,
    is_full,
    level,
    reach,
    score_shortlist,
    size_of,
)

_RARITY = 8  # with under one posting for this many texts, a walk beats a sweep
_DENSE_SHARE = 0.6  # of the k-th score: the most that the dense lists may be able to add
_USUAL_LEVEL = 0.25  # stands in for the k-th score while there are fewer hits


@inlined
def _pick(task: Task, listed: int, texts: np.ndarray, step: int, slack: float) -> int:
    """Shortlist those of `texts[::step]` that come within the slack of the level; clear all."""
    overlaps, shortlist = task.scratch.overlaps, task.scratch.shortlist
    factors, passed = task.scratch.bounds.values, task.scratch.passed
    count, last = (len(texts) + step - 1) // step, np.uint64(len(task.hashes) - 1)
    for at in range(np.uint64(count)):
        text = np.uint64(texts[at * np.uint64(step)])
        passed[at], overlaps[text] = overlaps[text], NO_OVERLAP
        factors[at] = task.scales.rough_factor[min(text, last)]
    simd.store(factors, count, simd.floats(0.0))
    needed = max(level(task) - slack, LEAST_SCORE) * task.units / 2**32
    for first in range(0, count, FLOATS):
        rough = simd.multiply(simd.load_high(passed, first), simd.load(factors, first))
        flags = simd.at_least(rough, needed)
        while flags:
            position, flags = (
                np.uint64(first + simd.lowest_bit(flags)),
                flags & flags - np.uint64(1),
            )
            shortlist.texts[np.uint64(listed)] = min(texts[position * np.uint64(step)], last)
            shortlist.overlaps[np.uint64(listed)] = passed[position] - NO_OVERLAP
            listed += 1
    return listed


@inlined
def _reset(task: Task, lists: Lists, start: int, end: int, value: int) -> None:
    """Set the overlap of every text that some lists name."""
    overlaps, words = task.scratch.overlaps, task.words
    for term in range(start, end):
        for text in words[lists.first[term] : lists.middle[term]]:
            overlaps[text] = value
        for at in range(np.uint64(lists.middle[term]), np.uint64(lists.last[term]), np.uint64(2)):
            overlaps[words[at]] = value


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
        if is_due(task, listed) or not goes_on:
            score_shortlist(task, listed, not goes_on)
            listed = 0
        if not goes_on:
            break
        step, end = (1, sparse.middle[term]) if at < sparse.middle[term] else (2, sparse.last[term])
        end = min(end, at + step * (STEP if is_full(task) else STEP // 4))
        listed, at = _pick(task, listed, task.words[at:end], step, slack), end
        if at == sparse.last[term]:
            term += 1
            at = sparse.first[term]
    if slack >= level(task):  # a text with dense terms alone could still be a hit
        _reset(task, sparse, 0, task.sparse, WALKED)
        return False
    _reset(task, sparse, term, task.sparse, NO_OVERLAP)
    _reset(task, dense, 0, task.dense, NO_OVERLAP)
    return True
