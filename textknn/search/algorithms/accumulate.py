"""The exact top k of one segment for a batch of queries, by term-at-a-time scoring.

Each term adds an integer to a doc's accumulator, so the sums are exact, and do not depend on the
order of the terms or on how the docs are divided into segments. For each query:

1. The sparse posting lists, those of the rarer terms, are added into the accumulators.
2. MaxScore, or else a bound scan, gives docs upper bounds on their scores. From those,
   `selection.py` picks out the docs that could still reach the top k.
3. Only those docs have the dense lists added, which gives their exact scores (`rescore.py`).
"""

import math

import numpy as np
from numba import int64

from textknn.kernels import simd
from textknn.kernels.arrays import fill
from textknn.kernels.csr import Csr
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.tf import sublinear_tf
from textknn.search.algorithms.bound_scan import bound_scan
from textknn.search.algorithms.buffers import Buffers, Mode, QueryLists, Scales, Scorer, list_at
from textknn.search.algorithms.maxscore import maxscore
from textknn.search.algorithms.rescore import product, term_overlap
from textknn.search.searcher import Hits, QueryVectors
from textknn.segments import postings
from textknn.storage.sstable import ByteRanges

_QUERY_UNITS = 2.0**46  # The integer that stands for a query's own length.
_PREFETCHED_LISTS = 2
_U16_PER_CACHE_LINE = 32
_U64_PER_CACHE_LINE = 8
_BUCKETS = 64  # Terms are sorted into buckets by weight, four buckets to each power of two.


@inlined
def _bucket(weight: float) -> np.uint64:
    """Bucket 0 has the heaviest weights. A float's high bits are roughly its logarithm."""
    steps = (np.float64(_QUERY_UNITS).view(np.int64) - np.float64(weight).view(np.int64)) >> 50
    return np.uint64(min(max(int64(steps), 0), _BUCKETS - 1))


@kernel
def _bucket_sort(
    vectors: Csr, manhattan: bool, starts: np.ndarray, units: np.ndarray, ordered: Csr
) -> None:
    for query in range(len(units)):
        start, end = vectors.offsets[query], vectors.offsets[query + 1]
        size = 0.0
        for weight in vectors.values[start:end]:
            size += weight if manhattan else weight * weight
        unit = _QUERY_UNITS / (size if manhattan else math.sqrt(size)) if size > 0 else 0.0
        units[query] = unit
        fill(starts, 0, _BUCKETS, 0)
        for weight in vectors.values[start:end]:
            starts[_bucket(weight * unit)] += 1
        position = start
        for bucket in range(_BUCKETS):
            starts[bucket], position = position, position + starts[bucket]
        for entry in range(np.uint64(start), np.uint64(end)):
            weight = vectors.values[entry] * unit
            at = np.uint64(starts[_bucket(weight)])
            starts[_bucket(weight)] += 1
            ordered.columns[at], ordered.values[at] = vectors.columns[entry], weight


def heaviest_first(queries: QueryVectors, manhattan: bool) -> tuple[QueryVectors, np.ndarray]:
    """The queries scaled to integer units, and each query's `Scorer.units`.

    Each query's terms are put roughly in order of falling weight. The order affects only speed.
    """
    vectors = queries.vectors
    ordered, units = Csr.with_lengths(vectors.lengths, np.float64), np.empty(vectors.n_rows)
    _bucket_sort(vectors, manhattan, np.empty(_BUCKETS, np.int64), units, ordered)
    return queries._replace(vectors=ordered), units


@inlined
def _add(scorer: Scorer, doc_id: int, weight: float, value: float) -> None:
    in_bounds = min(doc_id, len(scorer.hashes) - 1)
    scorer.buffers.accumulators[doc_id] += term_overlap(scorer, in_bounds, weight, value)


@inlined
def _add_list(scorer: Scorer, lists: QueryLists, term: int) -> None:
    """Add a posting list into the accumulators.

    In a dense list, that is only the docs whose tf is too large for a byte.
    `rescore` adds the bytes.
    """
    u16, accumulators, values = scorer.u16, scorer.buffers.accumulators, scorer.buffers.sublinear_tf
    found, weight = list_at(lists, term), lists.weights[term]
    while postings.has_large_tf(u16, found):
        doc_id, large_tf, found = postings.pop_large_tf(u16, found)
        _add(scorer, doc_id, weight, sublinear_tf(large_tf))
    if scorer.mode.manhattan:
        for doc_id in u16[postings.singles(found)]:
            _add(scorer, doc_id, weight, 1.0)
        for number in range(postings.num_pairs(found)):
            doc_id, tf = postings.pair(u16, found, number)
            _add(scorer, doc_id, weight, values[tf])
    else:  # These are the hottest loops of a search, so they do not test the mode.
        amount = product(weight, 1.0)
        for doc_id in u16[postings.singles(found)]:
            accumulators[doc_id] += amount
        for number in range(postings.num_pairs(found)):
            doc_id, tf = postings.pair(u16, found, number)
            accumulators[doc_id] += product(weight, values[tf])


@inlined
def _add_lists(scorer: Scorer) -> None:
    sparse = scorer.buffers.sparse
    for term in range(scorer.num_sparse):
        later = list_at(sparse, min(term + _PREFETCHED_LISTS, scorer.num_sparse - 1))
        for at in range(later.start, later.end, _U16_PER_CACHE_LINE):
            simd.prefetch(scorer.u16, at)
        _add_list(scorer, sparse, term)
    for term in range(scorer.num_dense):
        _add_list(scorer, scorer.buffers.dense, term)


@inlined
def _set_list(lists: QueryLists, term: int, found: postings.PostingList, weight: float) -> None:
    at = np.uint64(term)
    lists.starts[at], lists.pairs_starts[at], lists.ends[at] = found
    lists.weights[at] = weight


@inlined
def _find_lists(
    terms: np.ndarray,
    weights: np.ndarray,
    lists: ByteRanges,
    u16: np.ndarray,
    width: int,
    buffers: Buffers,
) -> tuple[int, int]:
    """Record where a query's posting lists lie. Returns the numbers of sparse and dense ones."""
    num_sparse = num_dense = 0
    for position, term in enumerate(terms):
        start, end, weight = lists.starts[term], lists.ends[term], weights[position]
        if start >> 1 < end >> 1 and weight > 0:
            is_dense, found = postings.parse(u16, start, end, width)
            if is_dense:
                _set_list(buffers.dense, num_dense, found, weight)
                num_dense += 1
            else:
                _set_list(buffers.sparse, num_sparse, found, weight)
                num_sparse += 1
    return num_sparse, num_dense


@kernel
def score_segment(
    queries: QueryVectors,
    units: np.ndarray,
    lists: ByteRanges,
    u16: np.ndarray,
    hashes: np.ndarray,
    scales: Scales,
    mode: Mode,
    buffers: Buffers,
    hits: Hits,
) -> None:
    """Merge a segment's best docs into the hits. `lists` has a posting list for each query term."""
    vectors, width = queries.vectors, len(scales.scale)
    for query, unit in enumerate(units):
        start, end = vectors.offsets[query], vectors.offsets[query + 1]
        for term in vectors.columns[end : vectors.offsets[min(query + 2, len(units))]]:
            simd.prefetch(lists.payload, lists.starts[term])
        terms, weights = vectors.columns[start:end], vectors.values[start:end]
        num_sparse, num_dense = _find_lists(terms, weights, lists, u16, width, buffers)
        if not unit or (mode.unit_sized and not num_sparse + num_dense):
            continue
        start, end = queries.excluded.offsets[query], queries.excluded.offsets[query + 1]
        segment = lists.payload, u16, hashes, queries.excluded.columns[start:end], scales
        scorer = Scorer(query, unit, num_sparse, num_dense, mode, *segment, buffers, hits)
        for rank in range(0, hits.found[query], _U64_PER_CACHE_LINE):
            simd.prefetch(hits.scores[query], rank)
            simd.prefetch(hits.hashes[query], rank)
        # Damaged norms can end a search early. Its pending docs must not pass to the next one.
        buffers.pending.num_pending[0] = buffers.pending.num_scored[0] = 0
        _add_lists(scorer)
        if not mode.unit_sized or mode.count_candidates or not maxscore(scorer):
            bound_scan(scorer)
