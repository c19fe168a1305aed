"""The exact top k by cosine of one segment for a batch of queries, by term-at-a-time scoring.

Each term adds an integer to a doc's accumulator, so the sums are exact, and do not depend on the
order of the terms or on how the docs are divided into segments. For each query:

1. The sparse posting lists, those of the rarer terms, are added into the accumulators.
2. MaxScore, or else a bound scan, gives docs upper bounds on their scores. From those,
   `selection.py` picks out the docs that could still reach the top k.
3. Only those docs have the dense lists added, which gives their exact scores (`rescore.py`).
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.engine.kernels import simd
from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.processes import trial_call_of
from textknn.engine.kernels.tf import sublinear_tf
from textknn.engine.search.algorithms.bound_scan import bound_scan
from textknn.engine.search.algorithms.buffers import Buffers, QueryLists, Scales, Scorer, list_at
from textknn.engine.search.algorithms.maxscore import maxscore
from textknn.engine.search.algorithms.rescore import product
from textknn.engine.search.metric import QUERY_UNITS
from textknn.engine.search.searcher import Hits, QueryVectors
from textknn.engine.segments import postings
from textknn.engine.storage.sstable import ByteRanges

_PREFETCHED_LISTS = 2
_U16_PER_CACHE_LINE = 32
_U64_PER_CACHE_LINE = 8
_BUCKETS = 64  # Terms are sorted into buckets by weight, four buckets to each power of two.


@inlined
def _bucket(weight: float) -> np.uint64:
    """Bucket 0 has the heaviest weights. A float's high bits are roughly its logarithm."""
    steps = (np.float64(QUERY_UNITS).view(np.int64) - np.float64(weight).view(np.int64)) >> 50
    return np.uint64(min(max(int64(steps), 0), _BUCKETS - 1))


@kernel
def _bucket_sort(vectors: Csr, starts: np.ndarray, units: np.ndarray, ordered: Csr) -> None:
    for query in range(len(units)):
        start, end = vectors.offsets[query], vectors.offsets[query + 1]
        size = 0.0
        for weight in vectors.values[start:end]:
            size += weight * weight
        unit = QUERY_UNITS / math.sqrt(size) if size > 0 else 0.0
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


class ScaledQueries(NamedTuple):
    """Queries in integer units, each with its terms roughly in order of falling weight.

    The order affects only speed.
    """

    vectors: Csr
    units: np.ndarray  # Each query's `Scorer.units`.
    excluded: Csr  # This and the next are as in `QueryVectors`.
    routes: np.ndarray

    @classmethod
    def of(cls, queries: QueryVectors) -> "ScaledQueries":
        vectors, routes = queries.vectors, queries.routes
        if routes is None:
            routes = np.empty((vectors.n_rows, 0), np.uint32)
        ordered, units = Csr.with_lengths(vectors.lengths, np.float64), np.empty(vectors.n_rows)
        _bucket_sort(vectors, np.empty(_BUCKETS, np.int64), units, ordered)
        return cls(ordered, units, queries.excluded, routes)


class SegmentArrays(NamedTuple):
    """What a search reads of one segment. All but `lists` are as in `Scorer`."""

    lists: ByteRanges  # A posting list for each of the queries' terms.
    u16: np.ndarray
    hashes: np.ndarray
    labels: np.ndarray
    scales: Scales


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
        accumulators[doc_id] += product(weight, sublinear_tf(large_tf))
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
    queries: ScaledQueries,
    rows: np.ndarray,
    segment: SegmentArrays,
    count_candidates: bool,
    buffers: Buffers,
    hits: Hits,
) -> None:
    """Merge a segment's best docs into the hits, for those of the queries that `rows` lists."""
    vectors, (lists, u16, hashes, labels, scales) = queries.vectors, segment
    for position, query in enumerate(rows):
        coming = rows[min(position + 1, len(rows) - 1)]
        for term in vectors.columns[vectors.offsets[coming] : vectors.offsets[coming + 1]]:
            simd.prefetch(lists.payload, lists.starts[term])
        start, end = vectors.offsets[query], vectors.offsets[query + 1]
        terms, weights = vectors.columns[start:end], vectors.values[start:end]
        num_sparse, num_dense = _find_lists(terms, weights, lists, u16, len(scales.scale), buffers)
        if not num_sparse + num_dense:
            continue
        start, end = queries.excluded.offsets[query], queries.excluded.offsets[query + 1]
        unit, excluded = queries.units[query], queries.excluded.columns[start:end]
        own = query, unit, excluded, queries.routes[query], num_sparse, num_dense, count_candidates
        scorer = Scorer(*own, lists.payload, u16, hashes, labels, scales, buffers, hits)
        for rank in range(0, hits.found[query], _U64_PER_CACHE_LINE):
            simd.prefetch(hits.scores[query], rank)
            simd.prefetch(hits.hashes[query], rank)
        # Damaged norms can end a search early. Its pending docs must not pass to the next one.
        buffers.pending.num_pending[0] = buffers.pending.num_scored[0] = 0
        _add_lists(scorer)
        if count_candidates or not maxscore(scorer):
            bound_scan(scorer)


@trial_call_of(score_segment)
def _score_no_query() -> None:
    rows, hashes, labels = (np.empty(0, kind) for kind in (np.int64, np.uint64, np.uint32))
    excluded, routes = Csr(rows, hashes, hashes), labels.reshape(0, 0)
    queries = ScaledQueries(Csr.empty(0, np.float64), np.empty(0), excluded, routes)
    lists = ByteRanges(np.empty(0, np.uint8), rows, rows)
    scales = Scales(np.empty(0), np.empty(0, np.float32))
    segment = SegmentArrays(lists, postings.as_u16(lists.payload), hashes, labels, scales)
    score_segment(queries, rows, segment, False, Buffers.sized(0, 0), Hits.none(0, 1))
