"""Exact scores for the texts that a walk or a sweep has picked out."""

import math

import numpy as np
from numba import int64

from textknn.kernels.jit import inlined
from textknn.search.algorithms.buffers import SHORTLIST, Task
from textknn.search.algorithms.topk import merge_best
from textknn.segments.postings import DENSE_VALUES

STEP = SHORTLIST // 2  # the most texts that join the shortlist between two looks at its length
LEAST_SCORE = 1e-30
_SCORE_GRID = 2.0**36  # scores that round to the same multiple of its inverse are a tie


@inlined
def product(weight: float, value: float) -> int:
    return int64(weight * value + 0.5)


@inlined
def share(task: Task, text: int, weight: float, value: float) -> int:
    """What one term adds to one text's overlap."""
    if task.mode.manhattan:
        return int64(min(weight, value * task.scales.scale[text] * task.units) + 0.5)
    return product(weight, value)


@inlined
def bytes_at(task: Task, term: int) -> int:
    """Where in the payload a dense list's bytes start."""
    return 2 * task.scratch.dense.first[term] - len(task.scales.scale)


@inlined
def size_of(weight: float, task: Task) -> float:
    """A term's part in the size of its query."""
    return weight if task.mode.manhattan else weight * weight


@inlined
def reach(size: float, task: Task) -> float:
    """The most that terms of this size can add to a unit-sized text's score (Cauchy-Schwarz)."""
    return (size if task.mode.manhattan else math.sqrt(size)) / task.units


@inlined
def is_full(task: Task) -> bool:
    return task.hits.found[task.query] == task.hits.scores.shape[1]


@inlined
def level(task: Task) -> float:
    """What a bound must reach for its text to be worth scoring, allowing for float32."""
    lowest = LEAST_SCORE if task.mode.unit_sized else -1e30
    score = task.hits.scores[task.query, -1]
    return max(score - 1e-6 * abs(score) - 1e-9, lowest) if is_full(task) else lowest


@inlined
def is_due(task: Task, listed: int) -> bool:
    """Scoring the shortlist sooner raises the level sooner; scoring it later costs less."""
    k, found = task.hits.scores.shape[1], task.hits.found[task.query]
    return listed >= min(max(k // 2 + 4, k - found), STEP)


@inlined
def score_shortlist(task: Task, listed: int, is_last: bool) -> None:
    """Add the dense lists to these texts' overlaps, and pool the texts that may join the hits.

    Done for several at once, their waits for memory overlap. The last call empties the pool.
    """
    shortlist, dense, mode, hits = task.scratch.shortlist, task.scratch.dense, task.mode, task.hits
    texts, overlaps = shortlist.texts[:listed], shortlist.overlaps
    for term in range(task.dense):
        codes, weight = task.payload[bytes_at(task, term) :], dense.weights[term]
        for at, text in enumerate(texts):
            overlaps[at] += share(task, text, weight, DENSE_VALUES[codes[text]])
    # Most fall short, and the rough factors are nearer to hand than the scales and the keys.
    if mode.unit_sized and is_full(task):
        needed, kept = np.float32(level(task) * task.units), np.uint64(0)
        for at, text in enumerate(texts):
            texts[kept], overlaps[kept] = text, overlaps[at]
            kept += np.uint64(np.float32(overlaps[at]) * task.scales.rough_factor[text] >= needed)
        texts = texts[: np.int64(kept)]
    worst = hits.scores[task.query, -1] if is_full(task) else -np.inf
    scored, size = shortlist.scored, shortlist.pooled[0]
    for at, text in enumerate(texts):
        score = overlaps[at] / task.units * (1.0 if mode.manhattan else task.scales.scale[text])
        if not mode.unit_sized:
            score += task.scales.offset[text]
        score, text_hash = np.rint(score * _SCORE_GRID) / _SCORE_GRID, task.hashes[text]
        scored.scores[np.uint64(size)], scored.hashes[np.uint64(size)] = score, text_hash
        stays = score >= worst
        for excluded in task.excluded:
            stays &= excluded != text_hash
        size += stays
    if is_last or not is_full(task) or size >= min(hits.scores.shape[1] // 2, STEP):
        merge_best(hits, task.query, scored, size)
        size = 0
    shortlist.pooled[0] = size
