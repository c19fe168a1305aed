"""The exact top k of one segment, for a batch of queries.

Each term adds a whole number to a text's overlap, so sums are exact and the same in any order and
any layout. Sparse lists are added for every text they name. Dense lists are added roughly, with
SIMD, to give a bound; only a text whose bound could reach the top k has them added exactly.

These kernels share one file because numba's cache would miss a change to a function in another.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, int64

from textknn.compiled import simd
from textknn.compiled.jit import inlined, kernel
from textknn.compiled.pieces import DAMPED, DENSE_MARK, DENSE_STEPS, DENSE_VALUES, damped, fill
from textknn.compiled.simd import FLOATS
from textknn.compiled.top import SHORTLIST, merge_best
from textknn.search.corpus import Hits, Queries
from textknn.search.workspace import Mode, Scales, Scratch
from textknn.store.tables import Slices

_QUERY_UNITS = 2.0**46  # the whole number that a query's own length stands for
_COARSE_BITS = 30  # bounds drop this many low bits, rounding up
_SCORE_GRID = 2.0**36  # scores that round to the same multiple of its inverse are a tie
_SKIPPED_SHARE = 0.08  # dense lists that can add at most this share of the k-th score are skipped
_WALKED_SHARE = 0.5  # or this share, if skipping them all allows a walk
_WALK_RARITY = 4  # with under one posting for this many texts, walking the lists beats a sweep
_STRETCH = 4096  # texts swept at a time: their overlaps fit the CPU's nearest cache
_FIRST_STRETCH_PER_HIT = 192
_PEAKS_PER_HIT = 4
_AHEAD = 192  # bytes to prefetch; a CPU cannot foresee so many lists being read side by side
_BUNDLE = 32  # dense lists that share one 16-bit sum
_ROUNDING = 7  # added to a 16-bit weight, it makes up for what the product's rounding drops
_STEP = SHORTLIST // 2  # the most texts that join the shortlist between two looks at its length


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
def _add_list(singles: np.ndarray, pairs: np.ndarray, weight: float, task: _Task) -> None:
    overlaps, last, at = task.scratch.overlaps, np.uint16(len(task.keys) - 1), 0
    if task.mode.manhattan:
        for text in singles:
            overlaps[min(text, last)] += _least(weight, 1.0, task, min(text, last))
    else:
        share = _product(weight, 1.0)
        for text in singles:
            overlaps[min(text, last)] += share
        while at + 1 < len(pairs) and 0 < pairs[np.uint64(at + 1)] < len(DAMPED):
            value = DAMPED[pairs[np.uint64(at + 1)]]
            overlaps[min(pairs[np.uint64(at)], last)] += _product(weight, value)
            at += 2
    while at + 1 < len(pairs):
        text, count = min(pairs[at], last), int64(pairs[at + 1])
        if not count and at + 3 < len(pairs):
            count, at = int64(pairs[at + 2]) | int64(pairs[at + 3]) << 16, at + 2
        if task.mode.manhattan:
            overlaps[text] += _least(weight, damped(count), task, text)
        else:
            overlaps[text] += _product(weight, damped(count))
        at += 2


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
def _is_full(task: _Task) -> bool:
    return task.hits.found[task.query] == task.hits.scores.shape[1]


@inlined
def _level(task: _Task) -> float:
    """What a bound must reach for its text to be worth scoring, allowing for float32."""
    floor = 1e-30 if task.mode.unit_sized else -1e30
    score = task.hits.scores[task.query, -1]
    return max(score - 1e-6 * abs(score) - 1e-9, floor) if _is_full(task) else floor


@kernel
def _score_shortlist(task: _Task, listed: int) -> None:
    """Score these texts exactly, and merge them into the hits.

    Done for several at once, their waits for memory overlap.
    """
    scratch, mode, hits = task.scratch, task.mode, task.hits
    texts, overlaps = scratch.listed_texts[:listed], scratch.listed_overlaps
    for term in range(task.dense):
        codes, weight = task.payload[scratch.dense_at[term] :], scratch.dense_weight[term]
        for at, text in enumerate(texts):
            value = DENSE_VALUES[codes[text]]
            share = _least(weight, value, task, text) if mode.manhattan else _product(weight, value)
            overlaps[at] += share
    least = hits.scores[task.query, -1] if _is_full(task) else -np.inf
    size = 0
    for at, text in enumerate(texts):
        score = overlaps[at] / task.units * (1.0 if mode.manhattan else task.scales.scale[text])
        if not mode.unit_sized:
            score += task.scales.offset[text]
        score, key = np.rint(score * _SCORE_GRID) / _SCORE_GRID, task.keys[text]
        scratch.listed_scores[np.uint64(size)], scratch.listed_keys[np.uint64(size)] = score, key
        stays = score >= least
        for excluded in task.excluded:
            stays &= excluded != key
        size += stays
    hits.found[task.query] = merge_best(
        hits.scores[task.query],
        hits.keys[task.query],
        hits.found[task.query],
        scratch.listed_scores[:size],
        scratch.listed_keys[:size],
        scratch.places,
    )


@inlined
def _is_due(task: _Task, listed: int) -> bool:
    """Scoring the shortlist sooner raises the level sooner; scoring it later costs less."""
    return listed >= min(task.hits.scores.shape[1] // 2 + 4, _STEP)


@inlined
def _skip_dense(task: _Task, allowance: float) -> tuple[int, float]:
    """How many dense lists to add, and the most that the lighter rest could add to any score."""
    kept, size, manhattan = task.dense, 0.0, task.mode.manhattan
    while kept and task.mode.unit_sized and not task.mode.count_candidates:
        weight = task.scratch.dense_weight[kept - 1] / task.units
        more = size + (weight if manhattan else weight * weight)
        if more >= (allowance if manhattan else allowance * allowance):
            break
        kept, size = kept - 1, more
    return kept, size if manhattan else math.sqrt(size)  # by Cauchy-Schwarz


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
def _bound(task: _Task, start: int, end: int, kept: int, peaks: int) -> None:
    """Bound these texts' scores, but for the skipped lists, and note that many groups' peaks."""
    scratch, scales, mode = task.scratch, task.scales, task.mode
    margin = 1 + 2e-7 * (kept + 8)  # for the rounding of float32
    _round_weights(task, kept, margin)
    coarse = 2.0**_COARSE_BITS / task.units * margin
    fill(scratch.peaks, 0, peaks, -np.inf)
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
            bundle = 0
            while bundle < kept:
                sums = simd.no_sums()
                for term in range(np.uint64(bundle), np.uint64(min(bundle + _BUNDLE, kept))):
                    at = scratch.dense_at[term] + first
                    simd.prefetch(task.payload, at + _AHEAD)
                    sums = simd.add_bytes(task.payload, at, scratch.short_weight[term], sums)
                weight = scratch.rough_weight[np.uint64(bundle)]
                bound = simd.multiply_add(simd.sums_as_floats(sums), weight, bound)
                bundle += _BUNDLE
        bound = simd.multiply(bound, simd.load(scales.rough_factor, first))
        if mode.count_candidates:
            task.hits.candidates[task.query] += simd.count_bits(simd.at_least(bound, 1e-30))
        if not mode.unit_sized:
            bound = simd.add(bound, simd.load(scales.rough_offset, first))
        simd.store(scratch.bounds, first - start, bound)
        if peaks:
            simd.store(scratch.peaks, group, simd.maximum(bound, simd.load(scratch.peaks, group)))
            group = group + FLOATS if group + FLOATS < peaks else 0


@inlined
def _about_kth(peaks: np.ndarray, k: int, floor: float) -> float:
    """A level that at least k of the peaks reach, and not many more; else the floor."""
    low, high = float32(np.inf), float32(floor)
    for peak in peaks:
        low, high = min(low, peak if peak > floor else float32(np.inf)), max(high, peak)
    level = float32(floor)
    for step in range(10):
        middle, count = float32((low + high) / 2 if step else low), 0
        for first in range(0, len(peaks), FLOATS):
            count += simd.count_bits(simd.at_least(simd.load(peaks, first), middle))
        if count < k and not step:
            break
        level, low, high = (middle, middle, high) if count >= k else (level, low, middle)
    return level


@inlined
def _list_between(
    task: _Task, listed: int, start: int, end: int, low: float, high: float, slack: float
) -> int:
    """Shortlist the texts of a stretch whose bounds lie from low up to high."""
    scratch, level = task.scratch, max(low, _level(task) - slack)
    for first in range(0, end - start, FLOATS):
        bounds = simd.load(scratch.bounds, first)
        chosen = simd.at_least(bounds, level)
        if chosen:
            chosen &= ~simd.at_least(bounds, high)
            while chosen:
                text = np.uint64(start + first + simd.lowest_bit(chosen))
                scratch.listed_texts[np.uint64(listed)] = text
                scratch.listed_overlaps[np.uint64(listed)] = scratch.overlaps[text]
                listed, chosen = listed + 1, chosen & chosen - np.uint64(1)
            if listed >= _STEP or (_is_full(task) and _is_due(task, listed)):
                _score_shortlist(task, listed)
                listed, level = 0, max(low, _level(task) - slack)
    return listed


@inlined
def _sweep(task: _Task, listed: int, start: int) -> tuple[int, int]:
    """Deal with a stretch of texts. Gives the shortlist's length, and where the stretch ended."""
    size, peaks, wanted = _STRETCH, 0, task.hits.scores.shape[1] + len(task.excluded)
    if not _is_full(task):
        size = _FIRST_STRETCH_PER_HIT * wanted
        peaks = -(-_PEAKS_PER_HIT * wanted // FLOATS) * FLOATS
    end = min(start + size, len(task.scales.scale))
    peaks = min(peaks, end - start)
    kept, slack = _skip_dense(task, _SKIPPED_SHARE * _level(task))
    _bound(task, start, end, kept, peaks)
    high = np.inf
    if peaks:  # scoring the likeliest texts first spares most of the others
        high = _about_kth(task.scratch.peaks[:peaks], wanted, _level(task))
        _score_shortlist(task, _list_between(task, listed, start, end, high, np.inf, slack))
        listed = 0
    if _level(task) - slack < high:
        listed = _list_between(task, listed, start, end, -np.inf, high, slack)
    fill(task.scratch.overlaps, start, end, 0)
    return listed, end


@inlined
def _walk_list(task: _Task, listed: int, texts: np.ndarray, step: int, slack: float) -> int:
    """Shortlist those of `texts[::step]` that reach the level, and clear the overlaps of all."""
    scratch, last = task.scratch, np.uint16(len(task.keys) - 1)
    for start in range(0, len(texts), _STEP * step):
        level = float32((_level(task) - slack) * task.units)
        at, end = start, min(start + _STEP * step, len(texts))
        while at < end:
            text = min(texts[np.uint64(at)], last)
            overlap, scratch.overlaps[text] = scratch.overlaps[text], 0
            if float32(overlap) * task.scales.rough_factor[text] >= level:
                scratch.listed_texts[np.uint64(listed)] = text
                scratch.listed_overlaps[np.uint64(listed)] = overlap
                listed += 1
            at += step
        if _is_due(task, listed):
            _score_shortlist(task, listed)
            listed = 0
    return listed


@inlined
def _walk(
    task: _Task, listed: int, terms: np.ndarray, lists: Slices, words: np.ndarray, slack: float
) -> int:
    """Go down the sparse lists again: no text outside them can reach the top k.

    The words of a very large count are taken for one more text, which does no harm.
    """
    for term in terms:
        start, end = lists.starts[term], lists.ends[term]
        if start + 1 < end:
            is_dense, first, middle = _list_parts(words, start, end, len(task.scales.scale))
            listed = _walk_list(
                task, listed, words[middle if is_dense else first : middle], 1, slack
            )
            listed = _walk_list(task, listed, words[middle : end >> 1], 2, slack)
    return listed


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
        listed = swept = 0
        while swept < width:
            may_walk = mode.unit_sized and not mode.count_candidates and _is_full(task)
            if may_walk and postings * _WALK_RARITY < width - swept:
                kept, slack = _skip_dense(task, _WALKED_SHARE * _level(task))
                if not kept:
                    listed = _walk(task, listed, terms, lists, words, slack)
                    break
            listed, swept = _sweep(task, listed, swept)
        if listed:
            _score_shortlist(task, listed)
