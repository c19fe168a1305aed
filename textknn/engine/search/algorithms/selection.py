"""Choosing, from the upper bounds of some docs, those that are worth an exact score."""

from typing import NamedTuple

import numpy as np
from numba import float32, int64

from textknn.engine.kernels import simd
from textknn.engine.kernels.jit import inlined
from textknn.engine.kernels.simd import FLOATS, Lanes
from textknn.engine.search.algorithms.buffers import EMPTY, Scorer
from textknn.engine.search.algorithms.rescore import (
    MIN_SCORE,
    PENDING_STEP,
    has_k_hits,
    rescore,
    should_rescore,
    threshold,
)

_PEAKS_PER_HIT = 4
_LOOSENESS = 0.005  # A bound usually lies less than this share above its score.


class Block(NamedTuple):
    """Some docs of a segment. No doc's score is above its value plus the slack."""

    values: np.ndarray  # Their number is a multiple of `FLOATS`.
    slack: float
    accumulators: np.ndarray
    start: int  # The first of consecutive doc ids, or -1 if they are in `Gathered.doc_ids`.


@inlined
def num_wanted(scorer: Scorer) -> int:
    """How many of the best docs are sure to include the top k."""
    return scorer.hits.scores.shape[1] + len(scorer.excluded)


@inlined
def min_value(scorer: Scorer, slack: float) -> float:
    """What a doc's value must reach. A value of 0 is never enough."""
    return float32(max(threshold(scorer) - slack, MIN_SCORE))


@inlined
def estimate_kth(scorer: Scorer, values: np.ndarray, lowest: float) -> float:
    """A number that the wanted number of values reach, and not many more; or else `lowest`.

    It is found by a binary search among the maxima of interleaved groups of the values.
    """
    peaks, k = scorer.buffers.bounds.peaks, num_wanted(scorer)
    count = min(-(-_PEAKS_PER_HIT * k // FLOATS) * FLOATS, len(values))
    top, bottom = simd.floats(lowest), simd.floats(np.inf)
    for group in range(0, count, FLOATS):
        peak = simd.load(values, group)
        for at in range(group + count, len(values), count):
            peak = simd.maximum(peak, simd.load(values, at))
        simd.store(peaks, group, peak)
        top, bottom = simd.maximum(top, peak), simd.minimum(bottom, peak)
    low, high = max(simd.lowest(bottom), float32(lowest)), simd.highest(top)
    found = float32(lowest)
    for _ in range(9):
        middle = float32(0.5) * (low + high)
        is_reached = count_reaching(peaks[:count], middle) >= k
        found, low, high = (middle, middle, high) if is_reached else (found, low, middle)
    return found


@inlined
def count_reaching(values: np.ndarray, low: float) -> int:
    count = 0
    for at in range(0, len(values), FLOATS):
        count += simd.count_bits(simd.at_least(simd.load(values, at), low))
    return count


@inlined
def mark(scorer: Scorer, num_marked: int, at: int, vector: Lanes, low: float) -> int:
    """Record which of a SIMD vector's values reach `low`, if any. Returns the new `num_marked`."""
    bounds, mask = scorer.buffers.bounds, simd.at_least(vector, low)
    bounds.masks[np.uint64(num_marked)], bounds.mask_starts[np.uint64(num_marked)] = mask, at
    return num_marked + (mask != 0)


@inlined
def _score_marked(
    scorer: Scorer, block: Block, num_marked: int, low: float, high: float, is_last: bool
) -> None:
    """Score the marked docs whose values lie from `low` up to `high`."""
    bounds, pending = scorer.buffers.bounds, scorer.buffers.pending
    vector, num_pending = 0, pending.num_pending[0]
    while True:
        while vector < num_marked and num_pending < PENDING_STEP:
            mask = bounds.masks[np.uint64(vector)]
            at = np.uint64(bounds.mask_starts[np.uint64(vector)] + simd.lowest_bit(mask))
            bounds.masks[np.uint64(vector)] = mask = mask & mask - np.uint64(1)
            vector += mask == 0
            pending.doc_ids[np.uint64(num_pending)] = (
                scorer.buffers.gathered.doc_ids[at] if block.start < 0 else block.start + int64(at)
            )
            pending.overlaps[np.uint64(num_pending)] = block.accumulators[at] - EMPTY
            num_pending += (block.values[at] >= low) & (block.values[at] < high)
        if should_rescore(scorer, num_pending) or is_last:
            rescore(scorer, num_pending, is_last and vector == num_marked)
            num_pending, low = 0, max(low, min_value(scorer, block.slack))
        if vector == num_marked:
            pending.num_pending[0] = num_pending
            return


@inlined
def score_block(scorer: Scorer, block: Block, num_marked: int, is_last: bool) -> None:
    """Score the block's docs that could be hits. Some may stay pending, unless it is the last.

    `num_marked` is what `mark` last returned, or -1 if the caller has left the marking to this
    function. It must do so until there are k hits. The docs with the best values are then scored
    first, which gives a high threshold and spares most of the others.
    """
    low, high = min_value(scorer, block.slack), float32(np.inf)
    if not has_k_hits(scorer):
        likely = estimate_kth(scorer, block.values, low)
        low, is_last = max(low, float32(likely - _LOOSENESS * abs(likely))), True
    while low < high:
        if num_marked < 0:
            num_marked = 0
            for at in range(0, len(block.values), FLOATS):
                num_marked = mark(scorer, num_marked, at, simd.load(block.values, at), low)
        _score_marked(scorer, block, num_marked, low, high, is_last)
        low, high, num_marked = min_value(scorer, block.slack), low, -1
