"""The exact top k of one segment, for a batch of queries.

Each term adds a whole number to a text's overlap, so sums are exact and the same in any order and
any layout. Sparse lists are added for every text they name. Dense lists are added roughly, with
SIMD, to give a bound; only a text whose bound could reach the top k has them added exactly.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, int64

from textknn.compiled import simd
from textknn.compiled.jit import inlined, kernel
from textknn.compiled.pieces import DENSE_MARK, DENSE_STEPS, DENSE_VALUES, damped, fill
from textknn.compiled.simd import FLOATS
from textknn.search.corpus import Hits, Queries
from textknn.store.tables import Slices

_QUERY_UNITS = 2.0**46  # the whole number that a query's own length stands for
_COARSE_BITS = 30  # bounds drop this many low bits, rounding up
_SCORE_GRID = 2.0**36  # scores that round to the same multiple of its inverse are a tie
_SKIPPED_SHARE = 0.08  # dense lists that can add at most this share of the k-th score are skipped
_WALKED_SHARE = 0.5  # and all of them, if that allows a walk
_WALK_SHARE = 4  # with under one posting for this many texts, walking the lists beats a sweep
_LANES_PER_HIT = 4
_AHEAD = 192  # bytes; a CPU cannot foresee so many lists being read side by side
_BUNDLE = 32  # dense lists that share one 16-bit sum
_ROUNDING = 7  # added to a 16-bit weight, it makes up for what the product's rounding drops
_STRETCH = 4096  # texts swept at a time: their overlaps fit the CPU's nearest cache
_FIRST_STRETCH_PER_HIT = 192


class Scales(NamedTuple):
    """For each text, score = overlap * scale + offset. Padded to whole vectors."""

    scale: np.ndarray
    offset: np.ndarray
    rough_scale: np.ndarray  # float32
    rough_factor: np.ndarray  # that, or 1 under Manhattan; 0 for a text that is not there
    rough_offset: np.ndarray  # rounded up; minus infinity for a text that is not there


class Mode(NamedTuple):
    manhattan: bool
    unit_sized: bool  # there are no offsets, and only a text that shares a term can be a hit
    count_candidates: bool


class Scratch(NamedTuple):
    overlaps: np.ndarray  # int64 for each text; all zero between queries
    bounds: np.ndarray  # float32 for each text
    peaks: np.ndarray  # float32: the highest bound in each of some interleaved groups of texts
    met_at: np.ndarray  # where the bytes of the query's dense lists start
    met_weight: np.ndarray  # their weights, in query units
    dense_at: np.ndarray  # the same two, heaviest first
    dense_weight: np.ndarray
    rough_weight: np.ndarray  # float32: for each list under Manhattan, else for each bundle of them
    short_weight: np.ndarray  # uint16: a list's share of its bundle

    @classmethod
    def sized(cls, texts: int, terms: int) -> "Scratch":
        rough = (np.empty(size, np.float32) for size in (texts, texts))
        kinds = np.int64, np.float64, np.int64, np.float64, np.float32, np.uint16
        dense = (np.empty(terms, kind) for kind in kinds)
        return cls(np.zeros(texts, np.int64), *rough, *dense)


class _Task(NamedTuple):
    """One query against one segment."""

    query: int
    units: float  # whole numbers to 1 of overlap
    dense: int  # how many of its lists are dense
    mode: Mode
    payload: np.ndarray
    keys: np.ndarray
    excluded: np.ndarray
    scales: Scales
    scratch: Scratch
    hits: Hits


@inlined
def _product(weight: float, value: float) -> int:
    """What one term adds to one text's overlap."""
    return int64(weight * value + 0.5)


@inlined
def _least(weight: float, value: float, task: _Task, text: int) -> int:
    """The same under Manhattan."""
    return int64(min(weight, value * task.scales.scale[text] * task.units) + 0.5)


@inlined
def _list_parts(words: np.ndarray, start: int, end: int, width: int) -> tuple[bool, int, int]:
    """Whether the list at these bytes is dense; where, in words, its first part starts and ends."""
    head, last = start >> 1, end >> 1
    if words[head] == DENSE_MARK and head + 1 + width // 2 <= last:
        return True, head + 1, head + 1 + width // 2
    return False, head + 1, min(head + 1 + int64(words[head]), last)


@inlined
def _pair(pairs: np.ndarray, at: int, last: np.uint16) -> tuple[np.uint16, np.uint32, int]:
    """The text and count at `at`, and the place of the next pair."""
    text, count = min(pairs[np.uint64(at)], last), np.uint32(pairs[np.uint64(at + 1)])
    if count or at + 3 >= len(pairs):
        return text, count, at + 2
    return text, np.uint32(pairs[at + 2] | pairs[at + 3] << 16), at + 4


@inlined
def _add_list(singles: np.ndarray, pairs: np.ndarray, weight: float, task: _Task) -> None:
    """Add a sparse list, in loops that are free of the choice of metric."""
    overlaps, last, at = task.scratch.overlaps, np.uint16(len(task.keys) - 1), 0
    if task.mode.manhattan:
        for text in singles:
            overlaps[min(text, last)] += _least(weight, 1.0, task, min(text, last))
        while at + 1 < len(pairs):
            text, count, at = _pair(pairs, at, last)
            overlaps[text] += _least(weight, damped(count), task, text)
    else:
        share = _product(weight, 1.0)
        for text in singles:
            overlaps[min(text, last)] += share
        while at + 1 < len(pairs):
            text, count, at = _pair(pairs, at, last)
            overlaps[text] += _product(weight, damped(count))


@inlined
def _heaviest_first(scratch: Scratch, dense: int) -> None:
    """Sort by counting, which has no branch to mispredict."""
    weights = scratch.met_weight
    for term in range(dense):
        place = 0
        for other in range(term):
            place += weights[other] >= weights[term]
        for other in range(np.uint64(term), np.uint64(dense)):
            place += weights[other] > weights[term]
        scratch.dense_at[place], scratch.dense_weight[place] = scratch.met_at[term], weights[term]


@inlined
def _level(task: _Task) -> float:
    """What a bound must reach for its text to be worth scoring, allowing for float32."""
    hits, k = task.hits, task.hits.scores.shape[1]
    if hits.found[task.query] < k:
        return 1e-30 if task.mode.unit_sized else -1e30
    score = hits.scores[task.query, k - 1]
    level = score - 1e-6 * abs(score) - 1e-9
    return max(level, 1e-30) if task.mode.unit_sized else level


@kernel
def _offer(task: _Task, text: int) -> None:
    """Score a text exactly, and put it among the hits if it belongs there."""
    scratch = task.scratch
    overlap = scratch.overlaps[text]
    for term in range(task.dense):
        value = DENSE_VALUES[task.payload[np.uint64(scratch.dense_at[term] + text)]]
        weight = scratch.dense_weight[term]
        overlap += (
            _least(weight, value, task, text) if task.mode.manhattan else _product(weight, value)
        )
    score = overlap / task.units * (1.0 if task.mode.manhattan else task.scales.scale[text])
    if not task.mode.unit_sized:
        score += task.scales.offset[text]
    score, key = np.rint(score * _SCORE_GRID) / _SCORE_GRID, task.keys[text]
    for excluded in task.excluded:
        if excluded == key:
            return
    scores, keys = task.hits.scores[task.query], task.hits.keys[task.query]
    place = np.uint64(task.hits.found[task.query])
    if place == len(scores):
        place -= np.uint64(1)
        if score < scores[place] or (score == scores[place] and key > keys[place]):
            return
    else:
        task.hits.found[task.query] += 1
    while place:
        above = place - np.uint64(1)
        if score < scores[above] or (score == scores[above] and key > keys[above]):
            break
        scores[place], keys[place] = scores[above], keys[above]
        place = above
    scores[place], keys[place] = score, key


@inlined
def _skip_dense(task: _Task, allowance: float) -> tuple[int, float]:
    """How many dense lists to add, and the most that the lighter rest could add to any score."""
    kept, size, slack = task.dense, 0.0, 0.0
    while kept and task.mode.unit_sized and not task.mode.count_candidates:
        weight = task.scratch.dense_weight[kept - 1] / task.units
        size += weight if task.mode.manhattan else weight * weight
        most = size if task.mode.manhattan else math.sqrt(size)  # by Cauchy-Schwarz
        if most >= allowance:
            break
        kept, slack = kept - 1, most
    return kept, slack


@inlined
def _round_weights(task: _Task, kept: int, margin: float) -> None:
    scratch = task.scratch
    if task.mode.manhattan:
        for term in range(kept):
            scratch.rough_weight[term] = scratch.dense_weight[term] / task.units * margin
        return
    for first in range(0, kept, _BUNDLE):
        weights, total = scratch.dense_weight[first : min(first + _BUNDLE, kept)], 0.0
        for weight in weights:
            total += weight
        scale = (0xFFFF - _ROUNDING * _BUNDLE) / total
        for term, weight in enumerate(weights):
            scratch.short_weight[first + term] = weight * scale + _ROUNDING
        scratch.rough_weight[first] = 256 / DENSE_STEPS / (scale * task.units) * margin


@inlined
def _bound(task: _Task, start: int, end: int, kept: int, groups: int) -> None:
    """Bound these texts' scores, but for the skipped lists, and note the peak of each group."""
    scratch, scales, mode = task.scratch, task.scales, task.mode
    margin = 1 + 2e-7 * (kept + 8)  # for the rounding of float32
    _round_weights(task, kept, margin)
    coarse = 2.0**_COARSE_BITS / task.units * margin
    fill(scratch.peaks, 0, groups, -np.inf)
    group = 0
    for first in range(start, end, FLOATS):
        bound = simd.multiply(simd.load_shifted(scratch.overlaps, first, _COARSE_BITS), coarse)
        if mode.manhattan:
            step = simd.multiply(simd.load(scales.rough_scale, first), margin / DENSE_STEPS)
            for term in range(kept):
                codes = simd.load(task.payload, scratch.dense_at[term] + first)
                least = simd.minimum(simd.multiply(codes, step), scratch.rough_weight[term])
                bound = simd.add(bound, least)
        else:
            for bundle in range(0, kept, _BUNDLE):
                sums = simd.no_sums()
                for term in range(np.uint64(bundle), np.uint64(min(bundle + _BUNDLE, kept))):
                    at = scratch.dense_at[term] + first
                    simd.prefetch(task.payload, at + _AHEAD)
                    sums = simd.add_bytes(task.payload, at, scratch.short_weight[term], sums)
                weight = scratch.rough_weight[np.uint64(bundle)]
                bound = simd.multiply_add(simd.sums_as_floats(sums), weight, bound)
        bound = simd.multiply(bound, simd.load(scales.rough_factor, first))
        if mode.count_candidates:
            task.hits.candidates[task.query] += simd.count_bits(simd.at_least(bound, 1e-30))
        if not mode.unit_sized:
            bound = simd.add(bound, simd.load(scales.rough_offset, first))
        simd.store(scratch.bounds, first - start, bound)
        if groups:
            simd.store(scratch.peaks, group, simd.maximum(bound, simd.load(scratch.peaks, group)))
            group = group + FLOATS if group + FLOATS < groups else 0


@inlined
def _about_kth(peaks: np.ndarray, k: int, floor: float) -> float:
    """A level that at least k of the peaks reach, and not many more; else the floor."""
    low, high = np.inf, floor
    for peak in peaks:
        low, high = min(low, peak if peak > floor else np.inf), max(high, peak)
    level = floor
    for step in range(12):
        middle, count = float32((low + high) / 2 if step else low), 0
        for first in range(0, len(peaks), FLOATS):
            count += simd.count_bits(simd.at_least(simd.load(peaks, first), middle))
        if count >= k:
            level = low = middle
        elif step:
            high = middle
        else:
            break
    return level


@inlined
def _offer_between(
    task: _Task, start: int, end: int, low: float, high: float, slack: float
) -> None:
    """Offer the texts of a stretch whose bounds lie from low up to high."""
    bounds = task.scratch.bounds
    level = max(low, _level(task) - slack)
    for first in range(0, end - start, FLOATS):
        chosen = simd.at_least(simd.load(bounds, first), level)
        while chosen:
            place = first + simd.lowest_bit(chosen)
            chosen &= chosen - np.uint64(1)
            if float32(level) <= bounds[np.uint64(place)] < high:
                _offer(task, start + place)
                level = max(low, _level(task) - slack)


@inlined
def _sweep(task: _Task, start: int) -> int:
    """Deal with a stretch of texts, and say where it ended."""
    k, size, groups = task.hits.scores.shape[1], _STRETCH, 0
    wanted = k + len(task.excluded)
    if task.hits.found[task.query] < k:
        size, groups = (
            _FIRST_STRETCH_PER_HIT * wanted,
            -(-_LANES_PER_HIT * wanted // FLOATS) * FLOATS,
        )
    end = min(start + size, len(task.scales.scale))
    groups = min(groups, end - start)
    kept, slack = _skip_dense(task, _SKIPPED_SHARE * _level(task))
    _bound(task, start, end, kept, groups)
    # Offering the likeliest texts first spares most of the others their exact score.
    likely = _about_kth(task.scratch.peaks[:groups], wanted, _level(task)) if groups else np.inf
    high = np.inf
    for low in (np.float64(float32(likely)), -np.inf):
        if max(low, _level(task) - slack) < high:
            _offer_between(task, start, end, low, high, slack)
        high = low
    fill(task.scratch.overlaps, start, end, 0)
    return end


@inlined
def _clear_until(texts: np.ndarray, at: int, step: int, level: float, task: _Task) -> int:
    """Clear the overlaps of `texts[at::step]` up to the first that reaches the level."""
    overlaps, factors = task.scratch.overlaps, task.scales.rough_factor
    last, rough_level = np.uint16(len(task.keys) - 1), float32(level * task.units)
    while at < len(texts):
        text = min(texts[np.uint64(at)], last)
        if float32(overlaps[text]) * factors[text] >= rough_level:
            break
        overlaps[text] = 0
        at += step
    return at


@inlined
def _walk(task: _Task, terms: np.ndarray, lists: Slices, words: np.ndarray, slack: float) -> None:
    """Go down the sparse lists again: no text outside them can reach the top k.

    The words of a very large count are taken for one more text, which does no harm.
    """
    for term in terms:
        start, end = lists.starts[term], lists.ends[term]
        if start + 1 < end:
            is_dense, first, middle = _list_parts(words, start, end, len(task.scales.scale))
            singles, pairs = words[middle if is_dense else first : middle], words[middle : end >> 1]
            for texts, step in ((singles, 1), (pairs, 2)):
                at = _clear_until(texts, 0, step, _level(task) - slack, task)
                while at < len(texts):
                    text = min(int64(texts[at]), len(task.keys) - 1)
                    _offer(task, text)
                    task.scratch.overlaps[text] = 0
                    at = _clear_until(texts, at + step, step, _level(task) - slack, task)


@kernel
def score_segment(
    queries: Queries,
    lists: Slices,
    words: np.ndarray,
    keys: np.ndarray,
    scales: Scales,
    mode: Mode,
    scratch: Scratch,
    hits: Hits,
) -> None:
    """Merge a segment's texts into the hits. `words` is the lists' payload as uint16."""
    vectors, width = queries.vectors, len(scales.scale)
    for query in range(len(hits.found)):
        span = slice(vectors.offsets[query], vectors.offsets[query + 1])
        terms, weights = vectors.columns[span], vectors.values[span]
        size = 0.0
        for place, weight in enumerate(weights):
            simd.prefetch(lists.payload, lists.starts[terms[place]])
            size += weight if mode.manhattan else weight * weight
        if size == 0:
            continue
        units = _QUERY_UNITS / (size if mode.manhattan else math.sqrt(size))
        span = slice(queries.excluded_offsets[query], queries.excluded_offsets[query + 1])
        rest = mode, lists.payload, keys, queries.excluded_keys[span], scales, scratch, hits
        task = _Task(query, units, 0, *rest)
        dense = postings = 0
        for place, term in enumerate(terms):
            start, end, weight = lists.starts[term], lists.ends[term], weights[place] * units
            if start + 1 < end and weight > 0:
                is_dense, first, middle = _list_parts(words, start, end, width)
                if is_dense:
                    scratch.met_at[dense], scratch.met_weight[dense] = 2 * first, weight
                    dense, first = dense + 1, middle
                _add_list(words[first:middle], words[middle : end >> 1], weight, task)
                postings += (end >> 1) - first
        if mode.unit_sized and not dense and not postings:
            continue
        _heaviest_first(scratch, dense)
        task = _Task(query, units, dense, *rest)
        swept = 0
        while swept < width:
            if postings * _WALK_SHARE < width - swept and not mode.count_candidates:
                kept, slack = _skip_dense(task, _WALKED_SHARE * _level(task))
                if not kept and mode.unit_sized and hits.found[query] == hits.scores.shape[1]:
                    _walk(task, terms, lists, words, slack)
                    break
            swept = _sweep(task, swept)
