"""The exact top k of one segment, for a batch of queries.

Each term adds a whole number to a text's overlap, so sums are exact and the same in any order and
any layout. Sparse lists are added for every text they name. A walk or a sweep then picks out the
texts that could reach the top k, and only those have the dense lists added.
"""

import math

import numpy as np
from numba import int64

from textknn.compiled import simd
from textknn.compiled.jit import inlined, kernel
from textknn.compiled.pieces import DAMPED, DENSE_MARK, damped, fill
from textknn.compiled.sparse import Sparse
from textknn.search.corpus import Hits, Queries
from textknn.search.shortlist import least, product
from textknn.search.sweep import sweep
from textknn.search.walk import walk
from textknn.search.workspace import FIRST_FLOOR, Mode, Parts, Scales, Scratch, Task
from textknn.store.tables import Slices

_QUERY_UNITS = 2.0**46  # the whole number that a query's own length stands for
_MOST_DAMPED = 24  # of any count
_MOST_OVERLAP = 2.0**61  # no text within the limit has a norm of 2 ** 15
_GRADES = 64  # of weight, four to each doubling


@inlined
def _grade(weight: float) -> np.uint64:
    """0 for the heaviest weights. From the bits of the float, which follow its logarithm."""
    steps = (np.float64(_QUERY_UNITS).view(np.int64) - np.float64(weight).view(np.int64)) >> 50
    return np.uint64(min(max(steps, 0), _GRADES - 1))


@kernel
def _order(
    vectors: Sparse, manhattan: bool, starts: np.ndarray, units: np.ndarray, ordered: Sparse
) -> None:
    for query in range(len(units)):
        start, end = vectors.offsets[query], vectors.offsets[query + 1]
        size = 0.0
        for weight in vectors.values[start:end]:
            size += weight if manhattan else weight * weight
        unit = _QUERY_UNITS / (size if manhattan else math.sqrt(size)) if size > 0 else 0.0
        units[query] = unit
        fill(starts, 0, _GRADES, 0)
        for weight in vectors.values[start:end]:
            starts[_grade(weight * unit)] += 1
        place = start
        for grade in range(_GRADES):
            starts[grade], place = place, place + starts[grade]
        for entry in range(np.uint64(start), np.uint64(end)):
            weight = vectors.values[entry] * unit
            at = np.uint64(starts[_grade(weight)])
            starts[_grade(weight)] += 1
            ordered.columns[at], ordered.values[at] = vectors.columns[entry], weight


def heaviest_first(queries: Queries, manhattan: bool) -> tuple[Queries, np.ndarray]:
    """The queries in their own units, which come beside them. Only speed needs the rough order."""
    vectors = queries.vectors
    ordered, units = Sparse.blank(vectors.lengths, np.float64), np.empty(vectors.height)
    _order(vectors, manhattan, np.empty(_GRADES, np.int64), units, ordered)
    return queries._replace(vectors=ordered), units


@inlined
def _add(task: Task, text: int, amount: int) -> None:
    task.scratch.overlaps[text] = max(task.scratch.overlaps[text], task.floor) + amount


@inlined
def _add_list(task: Task, parts: Parts, term: int) -> None:
    weight, at, end = parts.weights[term], parts.middle[term], parts.last[term]
    words, last = task.words, np.uint16(len(task.keys) - 1)
    if not task.mode.manhattan:
        while at + 1 < end and 0 < words[np.uint64(at + 1)] < len(DAMPED):
            _add(task, words[np.uint64(at)], product(weight, DAMPED[words[np.uint64(at + 1)]]))
            at += 2
    while at + 1 < end:
        text, count = min(words[at], last), int64(words[at + 1])
        if not count and at + 3 < end:
            count, at = int64(words[at + 2]) | int64(words[at + 3]) << 16, at + 2
        value = damped(count)
        is_least = task.mode.manhattan
        _add(task, text, least(weight, value, task, text) if is_least else product(weight, value))
        at += 2


@inlined
def _add_singles(task: Task, term: int) -> None:
    sparse, last = task.scratch.sparse, np.uint16(len(task.keys) - 1)
    texts, weight = task.words[sparse.first[term] : sparse.middle[term]], sparse.weights[term]
    if task.mode.manhattan:
        for text in texts:
            _add(task, text, least(weight, 1.0, task, min(text, last)))
    else:
        amount = product(weight, 1.0)
        for text in texts:
            _add(task, text, amount)


@inlined
def _note(parts: Parts, term: int, first: int, middle: int, last: int, weight: float) -> None:
    at = np.uint64(term)
    parts.first[at], parts.middle[at], parts.last[at], parts.weights[at] = (
        first,
        middle,
        last,
        weight,
    )


@inlined
def _find_lists(
    terms: np.ndarray,
    weights: np.ndarray,
    lists: Slices,
    words: np.ndarray,
    width: int,
    scratch: Scratch,
) -> tuple[int, int, float]:
    """Note where a query's lists lie. Gives how many are sparse and dense, and their weight."""
    sparse = dense = 0
    total = 0.0
    for place, term in enumerate(terms):
        head, last, weight = lists.starts[term] >> 1, lists.ends[term] >> 1, weights[place]
        if head < last and weight > 0:
            total += weight
            if words[head] == DENSE_MARK and head + 1 + width // 2 <= last:
                _note(scratch.dense, dense, head + 1, head + 1 + width // 2, last, weight)
                dense += 1
            else:
                middle = min(head + 1 + int64(words[head]), last)
                _note(scratch.sparse, sparse, head + 1, middle, last, weight)
                simd.prefetch(words, middle)
                sparse += 1
    return sparse, dense, total


@inlined
def _take_floor(scratch: Scratch, most_overlap: float) -> int:
    """A floor above all that earlier queries have left."""
    if scratch.floor[0] > 2 * _MOST_OVERLAP:
        fill(scratch.overlaps, 0, len(scratch.overlaps), 0)
        scratch.floor[0] = FIRST_FLOOR
    floor = scratch.floor[0]
    scratch.floor[0] += (int64(min(most_overlap, _MOST_OVERLAP)) >> 32) + 2 << 32
    return floor


@kernel
def score_segment(
    queries: Queries,
    units: np.ndarray,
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
    for query, unit in enumerate(units):
        start, end = vectors.offsets[query], vectors.offsets[query + 1]
        for term in vectors.columns[end : vectors.offsets[min(query + 2, len(units))]]:
            simd.prefetch(lists.payload, lists.starts[term])
        terms, weights = vectors.columns[start:end], vectors.values[start:end]
        sparse, dense, weight = _find_lists(terms, weights, lists, words, width, scratch)
        if not unit or (mode.unit_sized and not weight):
            continue
        floor = _take_floor(scratch, weight * _MOST_DAMPED)
        start, end = queries.excluded_offsets[query], queries.excluded_offsets[query + 1]
        segment = lists.payload, words, keys, queries.excluded_keys[start:end], scales
        task = Task(query, unit, floor, sparse, dense, mode, *segment, scratch, hits)
        for term in range(sparse):
            _add_singles(task, term)
            _add_list(task, scratch.sparse, term)
        for term in range(dense):
            _add_list(task, scratch.dense, term)
        if not mode.unit_sized or mode.count_candidates or not walk(task):
            sweep(task)
