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
_SKIPPED_SHARE = 0.1  # dense lists that can add at most this share of the k-th score are skipped
_WALK_SHARE = 4  # with under one posting for this many texts, walking the lists beats a sweep
_LANES_PER_HIT = 4


class Scales(NamedTuple):
    """For each text, score = overlap * scale + offset. Padded to whole vectors."""

    scale: np.ndarray
    offset: np.ndarray
    rough_scale: np.ndarray  # float32, and 0 for a text that is not there
    rough_offset: np.ndarray  # float32, rounded up, and minus infinity for a text that is not there


class Mode(NamedTuple):
    manhattan: bool
    unit_sized: bool  # there are no offsets, and only a text that shares a term can be a hit
    count_candidates: bool


class Scratch(NamedTuple):
    overlaps: np.ndarray  # int64 for each text; all zero between queries
    bounds: np.ndarray  # float32 for each text
    peaks: np.ndarray  # float32: the highest bound in each of some interleaved groups of texts
    dense_at: np.ndarray  # where the bytes of the query's dense lists start, heaviest first
    dense_weight: np.ndarray  # their weights, in query units
    rough_weight: np.ndarray

    @classmethod
    def sized(cls, texts: int, terms: int) -> "Scratch":
        rough = (np.empty(size, np.float32) for size in (texts, texts))
        dense = (np.empty(terms, dtype) for dtype in (np.int64, np.float64, np.float32))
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
def _share(weight: float, value: float, task: _Task, text: int) -> int:
    """What one term adds to one text's overlap."""
    if task.mode.manhattan:
        return int64(min(weight, value * task.scales.scale[text] * task.units) + 0.5)
    return int64(weight * value + 0.5)


@inlined
def _list_parts(words: np.ndarray, start: int, end: int, width: int) -> tuple[bool, int, int]:
    """Whether the list at these bytes is dense; where, in words, its first part starts and ends."""
    head, last = start >> 1, end >> 1
    if words[head] == DENSE_MARK and head + 1 + width // 2 <= last:
        return True, head + 1, head + 1 + width // 2
    return False, head + 1, min(head + 1 + int64(words[head]), last)


@inlined
def _add_singles(singles: np.ndarray, weight: float, task: _Task) -> None:
    overlaps, last = task.scratch.overlaps, np.uint16(len(task.keys) - 1)
    if task.mode.manhattan:
        for text in singles:
            overlaps[min(text, last)] += _share(weight, 1.0, task, min(text, last))
    else:
        share = _share(weight, 1.0, task, 0)
        for text in singles:
            overlaps[min(text, last)] += share


@inlined
def _pair(pairs: np.ndarray, at: int, last: np.uint16) -> tuple[np.uint16, np.uint32, int]:
    """The text and count at `at`, and the place of the next pair."""
    text, count = min(pairs[np.uint64(at)], last), np.uint32(pairs[np.uint64(at + 1)])
    if count or at + 3 >= len(pairs):
        return text, count, at + 2
    return text, np.uint32(pairs[at + 2] | pairs[at + 3] << 16), at + 4


@inlined
def _add_pairs(pairs: np.ndarray, weight: float, task: _Task) -> None:
    at, last = 0, np.uint16(len(task.keys) - 1)
    while at + 1 < len(pairs):
        text, count, at = _pair(pairs, at, last)
        task.scratch.overlaps[text] += _share(weight, damped(count), task, text)


@inlined
def _note_dense(scratch: Scratch, place: int, at: int, weight: float) -> None:
    while place and scratch.dense_weight[place - 1] < weight:
        scratch.dense_at[place] = scratch.dense_at[place - 1]
        scratch.dense_weight[place] = scratch.dense_weight[place - 1]
        place -= 1
    scratch.dense_at[place], scratch.dense_weight[place] = at, weight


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
        overlap += _share(scratch.dense_weight[term], value, task, text)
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
def _bound_all(task: _Task, kept: int, groups: int) -> None:
    """Bound every text's score, but for the skipped lists, and note the peak of each group."""
    scratch, scales, mode = task.scratch, task.scales, task.mode
    margin = 1 + 2e-7 * (kept + 8)
    for term in range(kept):
        steps = 1 if mode.manhattan else DENSE_STEPS
        scratch.rough_weight[term] = scratch.dense_weight[term] / task.units / steps * margin
    coarse = 2.0**_COARSE_BITS / task.units * margin
    fill(scratch.peaks, 0, groups, -np.inf)
    group = 0
    for first in range(0, len(scales.scale), FLOATS):
        bound = simd.multiply(simd.load_shifted(scratch.overlaps, first, _COARSE_BITS), coarse)
        scale = simd.load(scales.rough_scale, first)
        if mode.manhattan:
            step = simd.multiply(scale, margin / DENSE_STEPS)
            for term in range(kept):
                values = simd.multiply(
                    simd.load(task.payload, scratch.dense_at[term] + first), step
                )
                bound = simd.add(bound, simd.minimum(values, scratch.rough_weight[term]))
        else:
            for term in range(kept):
                codes = simd.load(task.payload, scratch.dense_at[term] + first)
                bound = simd.multiply_add(codes, scratch.rough_weight[term], bound)
            bound = simd.multiply(bound, scale)
        if mode.count_candidates:
            sharing = simd.at_least(bound, 1e-30) & simd.at_least(scale, 1e-30)
            task.hits.candidates[task.query] += simd.count_bits(sharing)
        if mode.manhattan or not mode.unit_sized:
            bound = simd.add(bound, simd.load(scales.rough_offset, first))
        simd.store(scratch.bounds, first, bound)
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
def _offer_between(task: _Task, low: float, high: float, slack: float) -> None:
    bounds = task.scratch.bounds
    level = max(low, _level(task) - slack)
    for first in range(0, len(task.scales.scale), FLOATS):
        chosen = simd.at_least(simd.load(bounds, first), level)
        while chosen:
            text = first + simd.lowest_bit(chosen)
            chosen &= chosen - np.uint64(1)
            if float32(level) <= bounds[text] < high:
                _offer(task, text)
                level = max(low, _level(task) - slack)


@inlined
def _sweep(task: _Task) -> None:
    width, k = len(task.scales.scale), task.hits.scores.shape[1]
    kept, slack = _skip_dense(task, _SKIPPED_SHARE * _level(task))
    wanted = k + len(task.excluded)
    groups = 0
    if task.hits.found[task.query] < k:
        groups = min(width, (_LANES_PER_HIT * wanted + FLOATS - 1) // FLOATS * FLOATS)
    _bound_all(task, kept, groups)
    # Offering the likeliest texts first spares most of the others their exact score.
    likely = _about_kth(task.scratch.peaks[:groups], wanted, _level(task)) if groups else np.inf
    high = np.inf
    for low in (np.float64(float32(likely)), -np.inf):
        if max(low, _level(task) - slack) < high:
            _offer_between(task, low, high, slack)
        high = low
    fill(task.scratch.overlaps, 0, width, 0)


@inlined
def _visit(task: _Task, text: int, level: float, slack: float) -> float:
    """Offer a text if it is worth it, and clear its overlap. Levels here are in query units."""
    scale = task.scales.rough_scale[text]
    if task.scratch.overlaps[text] * (scale > 0 if task.mode.manhattan else scale) >= level:
        _offer(task, int64(text))
        level = (_level(task) - slack) * task.units
    task.scratch.overlaps[text] = 0
    return level


@inlined
def _walk(task: _Task, terms: np.ndarray, lists: Slices, words: np.ndarray, slack: float) -> None:
    """Go down the sparse lists again: no text outside them can reach the top k."""
    level, last = (_level(task) - slack) * task.units, np.uint16(len(task.keys) - 1)
    for term in terms:
        start, end = lists.starts[term], lists.ends[term]
        if start + 1 < end:
            is_dense, first, middle = _list_parts(words, start, end, len(task.scales.scale))
            for text in words[middle if is_dense else first : middle]:
                level = _visit(task, min(text, last), level, slack)
            pairs, at = words[middle : end >> 1], 0
            while at + 1 < len(pairs):
                text, _, at = _pair(pairs, at, last)
                level = _visit(task, text, level, slack)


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
        for weight in weights:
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
                    _note_dense(scratch, dense, 2 * first, weight)
                    dense, first = dense + 1, middle
                _add_singles(words[first:middle], weight, task)
                _add_pairs(words[middle : end >> 1], weight, task)
                postings += (end >> 1) - first
        if mode.unit_sized and not dense and not postings:
            continue
        task = _Task(query, units, dense, *rest)
        kept, slack = _skip_dense(task, 0.5 * _level(task))
        settled = mode.unit_sized and hits.found[query] == hits.scores.shape[1]
        if settled and not kept and not mode.count_candidates and postings * _WALK_SHARE < width:
            _walk(task, terms, lists, words, slack)
        else:
            _sweep(task)
