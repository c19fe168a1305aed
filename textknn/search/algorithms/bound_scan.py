"""A scan that computes an upper bound on every doc's score, with SIMD, a block of docs at a time.

A bound is the doc's accumulator plus the dense lists' bytes, in low precision and rounded up. Only
the docs whose bounds reach the threshold get exact scores.
"""

import numpy as np
from numba import float32, int64

from textknn.kernels import simd
from textknn.kernels.arrays import fill
from textknn.kernels.jit import inlined
from textknn.kernels.simd import FLOATS
from textknn.search.algorithms.buffers import EMPTY, VISITED, Scorer
from textknn.search.algorithms.rescore import (
    MIN_SCORE,
    PENDING_STEP,
    dense_offset,
    has_k_hits,
    rescore,
    should_rescore,
    term_size,
    threshold,
    upper_bound,
)
from textknn.segments.postings import DENSE_PADDING, DENSE_STEPS

_TILE = (4 if simd.HAS_AVX512 else 2) * FLOATS  # The docs whose sums fit in the CPU's registers.
assert DENSE_PADDING % _TILE == 0
_BLOCK = 2048  # The docs whose bounds fit in the CPU's first-level cache.
_FIRST_BLOCK_PER_HIT = 3 * DENSE_PADDING  # A large first block gives a good first threshold.
_PEAKS_PER_HIT = 4
_LOOSENESS = 0.005  # A bound usually lies less than this share above its score.
_SKIPPED_SHARE = 0.12  # Dense lists that can add at most this share of the threshold are skipped.
_PREFETCH_BYTES = 512  # The CPU's own prefetcher cannot follow so many lists at once.
_GROUP = 32  # The number of dense lists that are added into one 16-bit sum.
_ROUNDING = 7  # Adding this to a 16-bit weight makes up for the bits that its product drops.


@inlined
def _skip_light_lists(scorer: Scorer, allowance: float) -> tuple[int, float]:
    """How many dense lists to add, and the most that the lighter ones could add to any score."""
    kept, size, max_size = scorer.num_dense, 0.0, term_size(allowance * scorer.units, scorer)
    while kept and scorer.mode.unit_sized and not scorer.mode.count_candidates:
        larger = size + term_size(scorer.buffers.dense.weights[kept - 1], scorer)
        if larger >= max_size:
            break
        kept, size = kept - 1, larger
    return kept, upper_bound(size, scorer)


@inlined
def _round_weights(scorer: Scorer, margin: float) -> None:
    """Give the dense lists low-precision weights that are never below the true ones."""
    weights, bounds = scorer.buffers.dense.weights[: scorer.num_dense], scorer.buffers.bounds
    if scorer.mode.manhattan:
        for term, weight in enumerate(weights):
            bounds.weights32[term] = weight / scorer.units * margin
        return
    for first in range(0, scorer.num_dense, _GROUP):
        total = 0.0
        for weight in weights[first : first + _GROUP]:
            total += weight
        scale = (0xFFFF - _ROUNDING * _GROUP) / total
        for term, weight in enumerate(weights[first : first + _GROUP]):
            bounds.weights16[first + term] = weight * scale + _ROUNDING
        bounds.weights32[first] = 256 / DENSE_STEPS / (scale * scorer.units) * margin


@inlined
def _add_sums(values: np.ndarray, at: int, sums: int, weight: float, is_first: bool) -> None:
    before = simd.floats(0.0) if is_first else simd.load(values, at)
    simd.store(values, at, simd.multiply_add(simd.sums_as_floats(sums), weight, before))


@inlined
def _bound_products(scorer: Scorer, start: int, values: np.ndarray, kept: int) -> None:
    """Bound what the first `kept` dense lists add to the overlaps of the docs from `start` on."""
    payload, bounds = scorer.payload, scorer.buffers.bounds
    for group in range(0, kept, _GROUP):
        terms = range(np.uint64(group), np.uint64(min(group + _GROUP, kept)))
        weight = bounds.weights32[group]
        for tile in range(0, len(values), _TILE):
            one = two = three = four = simd.no_sums()
            for term in terms:
                at, share = dense_offset(scorer, term) + start + tile, bounds.weights16[term]
                for line in range(_TILE // FLOATS):
                    simd.prefetch(payload, at + _PREFETCH_BYTES + line * FLOATS)
                one = simd.add_bytes(payload, at, share, one)
                two = simd.add_bytes(payload, at + FLOATS, share, two)
                if _TILE > 2 * FLOATS:
                    three = simd.add_bytes(payload, at + 2 * FLOATS, share, three)
                    four = simd.add_bytes(payload, at + 3 * FLOATS, share, four)
            _add_sums(values, tile, one, weight, not group)
            _add_sums(values, tile + FLOATS, two, weight, not group)
            if _TILE > 2 * FLOATS:
                _add_sums(values, tile + 2 * FLOATS, three, weight, not group)
                _add_sums(values, tile + 3 * FLOATS, four, weight, not group)


@inlined
def _bound_minima(scorer: Scorer, start: int, values: np.ndarray, kept: int, margin: float) -> None:
    """The same as `_bound_products`, for Manhattan distance."""
    weights = scorer.buffers.bounds.weights32
    for at in range(0, len(values), FLOATS):
        step = simd.multiply(simd.load(scorer.scales.scale32, start + at), margin / DENSE_STEPS)
        bound = simd.floats(0.0)
        for term in range(kept):
            simd.prefetch(scorer.payload, dense_offset(scorer, term) + start + at + _TILE)
            codes = simd.load(scorer.payload, dense_offset(scorer, term) + start + at)
            bound = simd.add(bound, simd.minimum(simd.multiply(codes, step), weights[term]))
        simd.store(values, at, bound)


@inlined
def _bound(scorer: Scorer, start: int, values: np.ndarray, kept: int, margin: float) -> None:
    """Bound the scores of the docs from `start` on, leaving out the skipped dense lists."""
    scales, high_unit = scorer.scales, float32(2.0**32 / scorer.units * margin)
    if scorer.mode.manhattan:
        _bound_minima(scorer, start, values, kept, margin)
    else:
        _bound_products(scorer, start, values, kept)
    for at in range(0, len(values), FLOATS):
        sparse = simd.load_high(scorer.buffers.accumulators, start + at)
        dense = simd.load(values, at) if kept else simd.floats(0.0)
        bound = simd.multiply_add(sparse, high_unit, dense)
        simd.store(values, at, simd.multiply(bound, simd.load(scales.factor32, start + at)))
    if scorer.mode.count_candidates:
        for at in range(0, len(values), FLOATS):
            shares_a_term = simd.at_least(simd.load(values, at), MIN_SCORE)
            scorer.hits.candidates[scorer.query] += simd.count_bits(shares_a_term)
    if not scorer.mode.unit_sized:
        for at in range(0, len(values), FLOATS):
            offsets = simd.load(scales.offset32, start + at)
            simd.store(values, at, simd.add(simd.load(values, at), offsets))


@inlined
def _estimate_kth(values: np.ndarray, peaks: np.ndarray, k: int, lowest: float) -> float:
    """A number that at least k of the values reach, and not many more; or else `lowest`.

    It is found by a binary search among the maxima of interleaved groups of the values.
    """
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
        middle, reaching = float32(0.5) * (low + high), 0
        for group in range(0, count, FLOATS):
            reaching += simd.count_bits(simd.at_least(simd.load(peaks, group), middle))
        found, low, high = (middle, middle, high) if reaching >= k else (found, low, middle)
    return found


@inlined
def _mask_vectors(scorer: Scorer, values: np.ndarray, low: float) -> int:
    """Record the SIMD vectors in which some value reaches `low`, and return how many there are."""
    bounds, count = scorer.buffers.bounds, np.uint64(0)
    for at in range(0, len(values), FLOATS):
        mask = simd.at_least(simd.load(values, at), low)
        bounds.masks[count], bounds.mask_starts[count] = mask, at
        count += np.uint64(mask != 0)
    return int64(count)


@inlined
def _score_range(
    scorer: Scorer,
    num_pending: int,
    start: int,
    values: np.ndarray,
    low: float,
    high: float,
    slack: float,
) -> int:
    """Score the docs whose bounds lie from `low` up to `high`. Returns how many remain pending."""
    bounds, pending = scorer.buffers.bounds, scorer.buffers.pending
    vector, num_vectors = 0, _mask_vectors(scorer, values, low)
    is_last = not has_k_hits(scorer) or start + len(values) == len(scorer.scales.scale)
    while True:
        while vector < num_vectors and num_pending < PENDING_STEP:  # This loop has no branches.
            mask = bounds.masks[np.uint64(vector)]
            at = np.uint64(bounds.mask_starts[np.uint64(vector)] + simd.lowest_bit(mask))
            bounds.masks[np.uint64(vector)] = mask = mask & mask - np.uint64(1)
            vector += mask == 0
            doc_id = np.uint64(start) + at
            accumulator = scorer.buffers.accumulators[doc_id]
            pending.doc_ids[np.uint64(num_pending)] = doc_id
            pending.overlaps[np.uint64(num_pending)] = accumulator - EMPTY
            num_pending += (values[at] >= low) & (values[at] < high) & (accumulator != VISITED)
        if should_rescore(scorer, num_pending) or is_last:
            rescore(scorer, num_pending, is_last and vector == num_vectors)
            num_pending, low = 0, max(low, threshold(scorer) - slack)
        if vector == num_vectors:
            return num_pending


@inlined
def bound_scan(scorer: Scorer) -> None:
    """Complete the hits, and leave the accumulators empty."""
    width, wanted = len(scorer.scales.scale), scorer.hits.scores.shape[1] + len(scorer.excluded)
    margin = 1 + 2e-7 * (scorer.num_dense + 8)  # This allows for the rounding of float32.
    _round_weights(scorer, margin)
    start = num_pending = 0
    while start < width:
        size = _BLOCK if has_k_hits(scorer) else _FIRST_BLOCK_PER_HIT * wanted
        values = scorer.buffers.bounds.values[: min(size, width - start)]
        kept, slack = _skip_light_lists(scorer, _SKIPPED_SHARE * threshold(scorer))
        for at in range(0, len(values), _BLOCK):
            _bound(scorer, start + at, values[at : at + _BLOCK], kept, margin)
        low, high = float32(threshold(scorer) - slack), float32(np.inf)
        if not has_k_hits(scorer):  # Scoring the best bounds first spares most of the others.
            likely = _estimate_kth(values, scorer.buffers.bounds.peaks, wanted, low)
            low = max(low, float32(likely - _LOOSENESS * abs(likely)))
        while low < high:
            num_pending = _score_range(scorer, num_pending, start, values, low, high, slack)
            low, high = float32(threshold(scorer) - slack), low
        fill(scorer.buffers.accumulators, start, start + len(values), EMPTY)
        start += len(values)
