"""The exact top k of one segment, for a batch of queries.

Each term adds a whole number to a text's overlap, so sums are exact and the same in any order and
any layout. Sparse lists are added for every text they name. A walk or a sweep then picks out the
texts that could reach the top k, and only those have the dense lists added.
"""

import math

import numpy as np
from numba import int64

from textknn.kernels import simd
from textknn.kernels.arrays import fill
from textknn.kernels.csr import Csr
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.tf import sublinear_tf
from textknn.search.algorithms.bound_scan import sweep
from textknn.search.algorithms.buffers import Lists, Mode, Scales, Scratch, Task
from textknn.search.algorithms.maxscore import walk
from textknn.search.algorithms.rescore import product, share
from textknn.search.searcher import Hits, QueryVectors
from textknn.segments.postings import DENSE_MARK
from textknn.storage.sstable import Slices

_QUERY_UNITS = 2.0**46  # the whole number that a query's own length stands for
_LISTS_AHEAD = 2  # to prefetch
_LINE_WORDS = 32
_GRADES = 64  # of weight, four to each doubling


@inlined
def _grade(weight: float) -> np.uint64:
    """0 for the heaviest weights. From the bits of the float, which follow its logarithm."""
    steps = (np.float64(_QUERY_UNITS).view(np.int64) - np.float64(weight).view(np.int64)) >> 50
    return np.uint64(min(max(int64(steps), 0), _GRADES - 1))


@kernel
def _order(
    vectors: Csr, manhattan: bool, starts: np.ndarray, units: np.ndarray, ordered: Csr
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
        position = start
        for grade in range(_GRADES):
            starts[grade], position = position, position + starts[grade]
        for entry in range(np.uint64(start), np.uint64(end)):
            weight = vectors.values[entry] * unit
            at = np.uint64(starts[_grade(weight)])
            starts[_grade(weight)] += 1
            ordered.columns[at], ordered.values[at] = vectors.columns[entry], weight


def heaviest_first(queries: QueryVectors, manhattan: bool) -> tuple[QueryVectors, np.ndarray]:
    """The queries in their own units, which come beside them. Only speed needs the rough order."""
    vectors = queries.vectors
    ordered, units = Csr.with_lengths(vectors.lengths, np.float64), np.empty(vectors.n_rows)
    _order(vectors, manhattan, np.empty(_GRADES, np.int64), units, ordered)
    return queries._replace(vectors=ordered), units


@inlined
def _add(task: Task, text: int, weight: float, value: float) -> None:
    task.scratch.overlaps[text] += share(task, min(text, len(task.hashes) - 1), weight, value)


@inlined
def _add_list(task: Task, lists: Lists, term: int) -> None:
    """Add the texts that a list names, leaving out its bytes if it is dense."""
    words, overlaps, values = task.words, task.scratch.overlaps, task.scratch.sublinear_tf
    middle, last, weight = lists.middle[term], lists.last[term], lists.weights[term]
    while last - 6 >= middle and not words[last - 1]:  # counts of over 16 bits
        last -= 6
        count = int64(words[last + 1]) | int64(words[last + 3]) << 16
        _add(task, words[last], weight, sublinear_tf(count))
    singles, pairs = words[lists.first[term] : middle], words[middle:last]
    if task.mode.manhattan:
        for text in singles:
            _add(task, text, weight, 1.0)
        for pair in range(len(pairs) // 2):
            _add(task, pairs[2 * pair], weight, values[pairs[2 * pair + 1]])
    else:  # the same, with no test left in the loops
        amount = product(weight, 1.0)
        for text in singles:
            overlaps[text] += amount
        for pair in range(len(pairs) // 2):
            overlaps[pairs[2 * pair]] += product(weight, values[pairs[2 * pair + 1]])


@inlined
def _add_lists(task: Task) -> None:
    sparse = task.scratch.sparse
    for term in range(task.sparse):
        coming = min(term + _LISTS_AHEAD, task.sparse - 1)
        for at in range(sparse.first[coming], sparse.last[coming], _LINE_WORDS):
            simd.prefetch(task.words, at)
        _add_list(task, sparse, term)
    for term in range(task.dense):
        _add_list(task, task.scratch.dense, term)


@inlined
def _note(lists: Lists, term: int, first: int, middle: int, last: int, weight: float) -> None:
    at = np.uint64(term)
    lists.first[at], lists.middle[at], lists.last[at] = first, middle, last
    lists.weights[at] = weight


@inlined
def _find_lists(
    terms: np.ndarray,
    weights: np.ndarray,
    lists: Slices,
    words: np.ndarray,
    width: int,
    scratch: Scratch,
) -> tuple[int, int]:
    """Note where a query's lists lie. Gives how many are sparse, and how many dense."""
    sparse = dense = 0
    for position, term in enumerate(terms):
        head, last, weight = lists.starts[term] >> 1, lists.ends[term] >> 1, weights[position]
        if head < last and weight > 0:
            if words[head] == DENSE_MARK and head + 1 + width // 2 <= last:
                end = head + 1 + width // 2
                _note(scratch.dense, dense, end, end, last, weight)
                dense += 1
            else:
                middle = min(head + 1 + int64(words[head]), last)
                _note(scratch.sparse, sparse, head + 1, middle, last, weight)
                sparse += 1
    return sparse, dense


@kernel
def score_segment(
    queries: QueryVectors,
    units: np.ndarray,
    lists: Slices,
    words: np.ndarray,
    hashes: np.ndarray,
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
        sparse, dense = _find_lists(terms, weights, lists, words, width, scratch)
        if not unit or (mode.unit_sized and not sparse + dense):
            continue
        start, end = queries.excluded.offsets[query], queries.excluded.offsets[query + 1]
        segment = lists.payload, words, hashes, queries.excluded.columns[start:end], scales
        task = Task(query, unit, sparse, dense, mode, *segment, scratch, hits)
        _add_lists(task)
        if not mode.unit_sized or mode.count_candidates or not walk(task):
            sweep(task)
