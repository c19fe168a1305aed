"""A scan that computes an upper bound on every doc's score, with SIMD, a block of docs at a time.

A bound is the doc's accumulator plus the dense lists' bytes, in low precision and rounded up. Only
the docs whose bounds reach the threshold get exact scores.
"""

from typing import NamedTuple

import numpy as np
from numba import float32

from textknn.engine.kernels import simd
from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.jit import inlined
from textknn.engine.kernels.simd import FLOATS, Lanes
from textknn.engine.search.algorithms.buffers import EMPTY, Scorer
from textknn.engine.search.algorithms.rescore import (
    MIN_SCORE,
    dense_offset,
    has_k_hits,
    high_unit,
    threshold,
    upper_bound,
)
from textknn.engine.search.algorithms.selection import (
    Block,
    mark,
    min_value,
    num_wanted,
    score_block,
)
from textknn.engine.segments.postings import DENSE_PADDING, DENSE_STEPS

_TILE = (4 if simd.HAS_AVX512 else 2) * FLOATS  # The docs whose sums fit in the CPU's registers.
assert DENSE_PADDING % _TILE == 0
_BLOCK = 2048  # The docs whose bounds fit in the CPU's first-level cache.
_FIRST_BLOCK_PER_HIT = 3 * DENSE_PADDING  # A large first block gives a good first threshold.
_SKIPPED_SHARE = 0.12  # Dense lists that can add at most this share of the threshold are skipped.
_PREFETCH_BYTES = 512  # The CPU's own prefetcher cannot follow so many lists at once.
_GROUP = 32  # The number of dense lists that are added into one 16-bit sum.
_ROUNDING = 7  # Adding this to a 16-bit weight makes up for the bits that its product drops.


@inlined
def _skip_light_lists(scorer: Scorer, allowance: float) -> tuple[int, float]:
    """How many dense lists to add, and the most that the lighter ones could add to any score."""
    kept, size, max_size = scorer.num_dense, 0.0, (allowance * scorer.units) ** 2
    while kept and not scorer.count_candidates:
        larger = size + scorer.buffers.dense.weights[kept - 1] ** 2
        if larger >= max_size:
            break
        kept, size = kept - 1, larger
    return kept, upper_bound(size, scorer)


@inlined
def _round_weights(scorer: Scorer, margin: float) -> None:
    """Give the dense lists low-precision weights that are never below the true ones."""
    weights, bounds = scorer.buffers.dense.weights[: scorer.num_dense], scorer.buffers.bounds
    for first in range(0, scorer.num_dense, _GROUP):
        total = 0.0
        for weight in weights[first : first + _GROUP]:
            total += weight
        scale = (0xFFFF - _ROUNDING * _GROUP) / total
        for term, weight in enumerate(weights[first : first + _GROUP]):
            bounds.weights16[first + term] = weight * scale + _ROUNDING
        bounds.weights32[first] = 256 / DENSE_STEPS / (scale * scorer.units) * margin


class _Scan(NamedTuple):
    """What the bounds of one block are worked out with."""

    start: int  # The block's first doc id.
    values: np.ndarray
    kept: int  # How many of the dense lists are added.
    margin: float  # The factor that makes up for float32's rounding.
    marks: bool  # Whether to mark the vectors in which a bound reaches `low`.
    low: float


@inlined
def _finish(scorer: Scorer, scan: _Scan, at: int, dense: Lanes, num_marked: int) -> int:
    """Complete a vector of bounds, given the dense lists' part. Returns the new `num_marked`."""
    scales, unit = scorer.scales, float32(high_unit(scorer) * scan.margin)
    sparse = simd.load_high(scorer.buffers.accumulators, scan.start + at)
    overlap = simd.multiply_add(sparse, unit, dense)
    bound = simd.multiply(overlap, simd.load(scales.scale32, scan.start + at))
    if scorer.count_candidates:
        scorer.hits.candidates[scorer.query] += simd.count_bits(simd.at_least(bound, MIN_SCORE))
    simd.store(scan.values, at, bound)
    return mark(scorer, num_marked, at, bound, scan.low) if scan.marks else -1


@inlined
def _add_sums(
    scorer: Scorer, scan: _Scan, at: int, sums: Lanes, group: int, num_marked: int
) -> int:
    """Add a group's sums to a vector of bounds, and complete those if it is the last group."""
    before = simd.load(scan.values, at) if group else simd.floats(0.0)
    weight = scorer.buffers.bounds.weights32[np.uint64(group)]
    dense = simd.multiply_add(simd.sums_as_floats(sums), weight, before)
    if group + _GROUP >= scan.kept:
        return _finish(scorer, scan, at, dense, num_marked)
    simd.store(scan.values, at, dense)
    return num_marked


@inlined
def _bound_block(scorer: Scorer, scan: _Scan) -> int:
    """Bound a block's scores, without the skipped lists. Returns `score_block`'s `num_marked`."""
    payload, bounds, marked = scorer.payload, scorer.buffers.bounds, 0
    for group in range(0, max(scan.kept, 1), _GROUP):
        terms = range(np.uint64(group), np.uint64(min(group + _GROUP, scan.kept)))
        for tile in range(0, len(scan.values), _TILE):
            one = two = three = four = simd.no_sums()
            for term in terms:
                at, share = dense_offset(scorer, term) + scan.start + tile, bounds.weights16[term]
                for line in range(_TILE // FLOATS):
                    simd.prefetch(payload, at + _PREFETCH_BYTES + line * FLOATS)
                one = simd.add_bytes(payload, at, share, one)
                two = simd.add_bytes(payload, at + FLOATS, share, two)
                if _TILE > 2 * FLOATS:
                    three = simd.add_bytes(payload, at + 2 * FLOATS, share, three)
                    four = simd.add_bytes(payload, at + 3 * FLOATS, share, four)
            marked = _add_sums(scorer, scan, tile, one, group, marked)
            marked = _add_sums(scorer, scan, tile + FLOATS, two, group, marked)
            if _TILE > 2 * FLOATS:
                marked = _add_sums(scorer, scan, tile + 2 * FLOATS, three, group, marked)
                marked = _add_sums(scorer, scan, tile + 3 * FLOATS, four, group, marked)
    return marked


@inlined
def bound_scan(scorer: Scorer) -> None:
    """Complete the hits, and leave the accumulators empty."""
    width, accumulators = len(scorer.scales.scale), scorer.buffers.accumulators
    margin = 1 + 2e-7 * (scorer.num_dense + 8)  # This allows for the rounding of float32.
    _round_weights(scorer, margin)
    start = 0
    while start < width:
        is_first = not has_k_hits(scorer)
        size = _FIRST_BLOCK_PER_HIT * num_wanted(scorer) if is_first else _BLOCK
        end = min(start + size, width)
        values = scorer.buffers.bounds.values[: end - start]
        kept, slack = _skip_light_lists(scorer, _SKIPPED_SHARE * threshold(scorer))
        scan = _Scan(start, values, kept, margin, not is_first, min_value(scorer, slack))
        marked = _bound_block(scorer, scan)
        block = Block(values, slack, accumulators[start:], start)
        score_block(scorer, block, marked, end == width)
        fill(accumulators, start, end, EMPTY)
        start = end
