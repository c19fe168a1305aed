"""Finding the best texts by bounding every text's score, with SIMD, a stretch at a time."""

import numpy as np
from numba import float32, int64

from textknn.kernels import simd
from textknn.kernels.arrays import fill
from textknn.kernels.jit import inlined
from textknn.kernels.simd import FLOATS
from textknn.search.algorithms.buffers import NO_OVERLAP, WALKED, Task
from textknn.search.algorithms.rescore import (
    LEAST_SCORE,
    STEP,
    bytes_at,
    is_due,
    is_full,
    level,
    reach,
    score_shortlist,
    size_of,
)
from textknn.segments.postings import DENSE_STEPS, TILE

_SKIPPED_SHARE = 0.12  # dense lists that can add at most this share of the k-th score are skipped
_STRETCH = 2048  # texts at a time: their bounds stay in the CPU's nearest cache
_FIRST_STRETCH_PER_HIT = 3 * TILE
_PEAKS_PER_HIT = 4
_LOOSENESS = 0.005  # how far a bound usually lies above its score, at most
_AHEAD = 2 * TILE  # bytes to prefetch; a CPU cannot foresee so many lists being read side by side
_BUNDLE = 32  # dense lists that share one 16-bit sum
_ROUNDING = 7  # added to a 16-bit weight, it makes up for what the product's rounding drops


@inlined
def _skip_dense(task: Task, allowance: float) -> tuple[int, float]:
    """How many dense lists to add, and the most that the lighter rest could add to any score."""
    kept, size, most = task.dense, 0.0, size_of(allowance * task.units, task)
    while kept and task.mode.unit_sized and not task.mode.count_candidates:
        more = size + size_of(task.scratch.dense.weights[kept - 1], task)
        if more >= most:
            break
        kept, size = kept - 1, more
    return kept, reach(size, task)


@inlined
def _round_weights(task: Task, margin: float) -> None:
    weights, bounds = task.scratch.dense.weights[: task.dense], task.scratch.bounds
    if task.mode.manhattan:
        for term, weight in enumerate(weights):
            bounds.rough_weights[term] = weight / task.units * margin
        return
    for first in range(0, task.dense, _BUNDLE):
        total = 0.0
        for weight in weights[first : first + _BUNDLE]:
            total += weight
        scale = (0xFFFF - _ROUNDING * _BUNDLE) / total
        for term, weight in enumerate(weights[first : first + _BUNDLE]):
            bounds.short_weights[first + term] = weight * scale + _ROUNDING
        bounds.rough_weights[first] = 256 / DENSE_STEPS / (scale * task.units) * margin


@inlined
def _add_sums(values: np.ndarray, at: int, sums: int, weight: float, is_first: bool) -> None:
    before = simd.floats(0.0) if is_first else simd.load(values, at)
    simd.store(values, at, simd.multiply_add(simd.sums_as_floats(sums), weight, before))


@inlined
def _bound_products(task: Task, start: int, values: np.ndarray, kept: int) -> None:
    """The most that the first dense lists add to the overlaps of the texts from `start` on."""
    payload, bounds = task.payload, task.scratch.bounds
    for bundle in range(0, kept, _BUNDLE):
        terms = range(np.uint64(bundle), np.uint64(min(bundle + _BUNDLE, kept)))
        weight = bounds.rough_weights[bundle]
        for tile in range(0, len(values), TILE):
            one = two = three = four = simd.no_sums()
            for term in terms:
                at, share = bytes_at(task, term) + start + tile, bounds.short_weights[term]
                for line in range(4):
                    simd.prefetch(payload, at + _AHEAD + line * FLOATS)
                one = simd.add_bytes(payload, at, share, one)
                two = simd.add_bytes(payload, at + FLOATS, share, two)
                three = simd.add_bytes(payload, at + 2 * FLOATS, share, three)
                four = simd.add_bytes(payload, at + 3 * FLOATS, share, four)
            _add_sums(values, tile, one, weight, not bundle)
            _add_sums(values, tile + FLOATS, two, weight, not bundle)
            _add_sums(values, tile + 2 * FLOATS, three, weight, not bundle)
            _add_sums(values, tile + 3 * FLOATS, four, weight, not bundle)


@inlined
def _bound_minima(task: Task, start: int, values: np.ndarray, kept: int, margin: float) -> None:
    """The same under Manhattan."""
    weights = task.scratch.bounds.rough_weights
    for at in range(0, len(values), FLOATS):
        step = simd.multiply(simd.load(task.scales.rough_scale, start + at), margin / DENSE_STEPS)
        bound = simd.floats(0.0)
        for term in range(kept):
            simd.prefetch(task.payload, bytes_at(task, term) + start + at + TILE)
            codes = simd.load(task.payload, bytes_at(task, term) + start + at)
            bound = simd.add(bound, simd.minimum(simd.multiply(codes, step), weights[term]))
        simd.store(values, at, bound)


@inlined
def _bound(task: Task, start: int, values: np.ndarray, kept: int, margin: float) -> None:
    """Bound the scores of the texts from `start` on, but for the skipped lists."""
    scales, coarse = task.scales, float32(2.0**32 / task.units * margin)
    if task.mode.manhattan:
        _bound_minima(task, start, values, kept, margin)
    else:
        _bound_products(task, start, values, kept)
    for at in range(0, len(values), FLOATS):
        overlaps = simd.load_high(task.scratch.overlaps, start + at)
        dense = simd.load(values, at) if kept else simd.floats(0.0)
        bound = simd.multiply_add(overlaps, coarse, dense)
        simd.store(values, at, simd.multiply(bound, simd.load(scales.rough_factor, start + at)))
    if task.mode.count_candidates:
        for at in range(0, len(values), FLOATS):
            sharing = simd.at_least(simd.load(values, at), LEAST_SCORE)
            task.hits.candidates[task.query] += simd.count_bits(sharing)
    if not task.mode.unit_sized:
        for at in range(0, len(values), FLOATS):
            offsets = simd.load(scales.rough_offset, start + at)
            simd.store(values, at, simd.add(simd.load(values, at), offsets))


@inlined
def _about_kth(values: np.ndarray, peaks: np.ndarray, k: int, lowest: float) -> float:
    """A level that at least k of the values reach, and not many more; else the lowest."""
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
def _flag(task: Task, values: np.ndarray, low: float) -> int:
    """Note the vectors in which some value reaches `low`. Gives how many there are."""
    bounds, flagged = task.scratch.bounds, np.uint64(0)
    for at in range(0, len(values), FLOATS):
        flags = simd.at_least(simd.load(values, at), low)
        bounds.flags[flagged], bounds.flagged[flagged] = flags, at
        flagged += np.uint64(flags != 0)
    return int64(flagged)


@inlined
def _score_between(
    task: Task, listed: int, start: int, values: np.ndarray, low: float, high: float, slack: float
) -> int:
    """Shortlist the texts whose bounds lie from low up to high. Gives how many are left waiting."""
    bounds, shortlist = task.scratch.bounds, task.scratch.shortlist
    vector, flagged = 0, _flag(task, values, low)
    is_last = not is_full(task) or start + len(values) == len(task.scales.scale)
    while True:
        while vector < flagged and listed < STEP:  # no branch in here depends on a value
            flags = bounds.flags[np.uint64(vector)]
            at = np.uint64(bounds.flagged[np.uint64(vector)] + simd.lowest_bit(flags))
            bounds.flags[np.uint64(vector)] = flags = flags & flags - np.uint64(1)
            vector += flags == 0
            text = np.uint64(start) + at
            overlap = task.scratch.overlaps[text]
            shortlist.texts[np.uint64(listed)] = text
            shortlist.overlaps[np.uint64(listed)] = overlap - NO_OVERLAP
            listed += (values[at] >= low) & (values[at] < high) & (overlap != WALKED)
        if is_due(task, listed) or is_last:
            score_shortlist(task, listed, is_last and vector == flagged)
            listed, low = 0, max(low, level(task) - slack)
        if vector == flagged:
            return listed


@inlined
def sweep(task: Task) -> None:
    """Complete the hits, and leave the overlaps clear."""
    width, wanted = len(task.scales.scale), task.hits.scores.shape[1] + len(task.excluded)
    margin = 1 + 2e-7 * (task.dense + 8)  # for the rounding of float32
    _round_weights(task, margin)
    start = listed = 0
    while start < width:
        size = _STRETCH if is_full(task) else _FIRST_STRETCH_PER_HIT * wanted
        values = task.scratch.bounds.values[: min(size, width - start)]
        kept, slack = _skip_dense(task, _SKIPPED_SHARE * level(task))
        for at in range(0, len(values), _STRETCH):
            _bound(task, start + at, values[at : at + _STRETCH], kept, margin)
        low, high = float32(level(task) - slack), float32(np.inf)
        if not is_full(task):  # scoring the likeliest texts first spares most of the others
            likely = _about_kth(values, task.scratch.bounds.peaks, wanted, low)
            low = max(low, float32(likely - _LOOSENESS * abs(likely)))
        while low < high:
            listed = _score_between(task, listed, start, values, low, high, slack)
            low, high = float32(level(task) - slack), low
        fill(task.scratch.overlaps, start, start + len(values), NO_OVERLAP)
        start += len(values)
