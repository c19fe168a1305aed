"""The exact top k of one segment under any metric and norm, by scoring every doc.

The pruned search of `accumulate.py` relies on dot products of vectors that have unit length. This
serves the rest: Manhattan distance, and Euclidean distance under the other norms.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.csr import Csr, row_entries
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.tf import sublinear_tf
from textknn.engine.search.algorithms.topk import CandidateBuffer, merge_candidates, round_score
from textknn.engine.search.metric import QUERY_UNITS, Metric
from textknn.engine.search.searcher import Hits, QueryVectors
from textknn.engine.segments import postings
from textknn.engine.segments.segment import MAX_SEGMENT_DOCS, SegmentReader
from textknn.engine.storage.sstable import ByteRanges

_MERGED_AT_ONCE = 128


class Docs(NamedTuple):
    """A segment's docs under one metric. `Metric` explains the terms."""

    hashes: np.ndarray
    scales: np.ndarray  # The inverse norms, padded to the width of a dense list.
    sizes: np.ndarray  # They are 0 under a unit-sized metric, and infinite for a deleted doc.

    @classmethod
    def of(cls, reader: SegmentReader, metric: Metric, is_deleted: np.ndarray) -> "Docs":
        segment, num_docs = reader.segment, reader.segment.num_docs
        norm = {"l1": segment.l1, "l2": segment.l2, "max": segment.peak}.get(metric.norm)
        norms = reader.chunks.read(norm, np.float64) if norm else np.ones(num_docs)
        scales, sizes = np.zeros(postings.padded(num_docs)), np.zeros(num_docs)
        np.divide(1, norms, out=scales[:num_docs], where=~is_deleted & (norms >= 1))
        if not metric.unit_sized:
            lengths = reader.chunks.read(segment.l1 if metric.manhattan else segment.l2, np.float64)
            sizes = (lengths * scales[:num_docs]) ** (1 if metric.manhattan else 2)
        sizes[is_deleted] = np.inf
        return cls(reader.hashes(), scales, sizes)


class _Term(NamedTuple):
    """One term of a query. Overlaps are summed as integers, in which `units` stands for 1."""

    weight: float
    units: float
    manhattan: bool


@inlined
def _overlap(term: _Term, value: float, scale: float) -> int:
    """What a term adds to a doc's overlap. A dot product is scaled only once it is complete."""
    if term.manhattan:
        return int64(min(term.weight, value * scale * term.units) + 0.5)
    return int64(term.weight * value + 0.5)


@inlined
def _add_list(
    term: _Term, lists: ByteRanges, row: int, u16: np.ndarray, scales: np.ndarray, sums: np.ndarray
) -> None:
    width = len(scales)
    is_dense, found = postings.parse(u16, lists.starts[row], lists.ends[row], width)
    if is_dense:
        codes = lists.payload[postings.dense_start(found, width) :]
        for doc in range(np.uint64(width)):
            sums[doc] += _overlap(term, postings.DENSE_VALUES[codes[doc]], scales[doc])
    while postings.has_large_tf(u16, found):
        doc_id, large_tf, found = postings.pop_large_tf(u16, found)
        sums[doc_id] += _overlap(term, sublinear_tf(large_tf), scales[min(doc_id, width - 1)])
    for doc_id in u16[postings.singles(found)]:
        sums[doc_id] += _overlap(term, 1.0, scales[min(doc_id, width - 1)])
    for number in range(postings.num_pairs(found)):
        doc_id, tf = postings.pair(u16, found, number)
        sums[doc_id] += _overlap(term, sublinear_tf(tf), scales[min(doc_id, width - 1)])


@kernel
def _score_all(
    vectors: Csr,
    units: np.ndarray,
    excluded: Csr,
    lists: ByteRanges,
    u16: np.ndarray,
    docs: Docs,
    manhattan: bool,
    unit_sized: bool,
    sums: np.ndarray,
    best: CandidateBuffer,
    hits: Hits,
) -> None:
    k = hits.scores.shape[1]
    for query, unit in enumerate(units):
        if not unit:
            continue
        fill(sums, 0, len(docs.scales), 0)
        for entry in row_entries(vectors, query):
            row, term = vectors.columns[entry], _Term(vectors.values[entry] * unit, unit, manhattan)
            if lists.starts[row] >> 1 < lists.ends[row] >> 1:
                _add_list(term, lists, row, u16, docs.scales, sums)
        count = 0
        for doc, text_hash in enumerate(docs.hashes):
            overlap = sums[doc] / unit * (1.0 if manhattan else docs.scales[doc])
            score = round_score(overlap - docs.sizes[doc] / 2)
            hits.candidates[query] += overlap > 0
            is_kept = score > -np.inf and (overlap > 0 or not unit_sized)
            if is_kept and (hits.found[query] < k or score >= hits.scores[query, k - 1]):
                for entry in row_entries(excluded, query):
                    is_kept &= excluded.columns[entry] != text_hash
                best.scores[count], best.hashes[count] = score, text_hash
                count += is_kept
            if count == _MERGED_AT_ONCE or doc == len(docs.hashes) - 1:
                merge_candidates(hits, query, best, count)
                count = 0


def score_all(
    queries: QueryVectors, lists: ByteRanges, docs: Docs, metric: Metric, hits: Hits
) -> None:
    """Merge a segment's best docs into the hits. `lists` has a posting list for each query term."""
    vectors, sizes = queries.vectors, metric.sizes(queries.vectors)
    lengths = sizes if metric.manhattan else np.sqrt(sizes)
    units = np.divide(QUERY_UNITS, lengths, out=np.zeros(len(sizes)), where=sizes > 0)
    segment = lists, postings.as_u16(lists.payload), docs, metric.manhattan, metric.unit_sized
    # There is room for every 16-bit doc id, so a damaged list cannot write out of bounds.
    sums, best = np.empty(MAX_SEGMENT_DOCS, np.int64), CandidateBuffer.sized(_MERGED_AT_ONCE)
    _score_all(vectors, units, queries.excluded, *segment, sums, best, hits)
