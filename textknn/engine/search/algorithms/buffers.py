"""The arrays that the scoring kernels read beside the posting lists, and their working memory."""

import functools
from typing import NamedTuple

import numpy as np

from textknn.engine.kernels.arrays import aligned_zeros
from textknn.engine.kernels.jit import inlined
from textknn.engine.kernels.simd import FLOATS
from textknn.engine.kernels.tf import sublinear_tfs
from textknn.engine.search.algorithms.topk import CandidateBuffer
from textknn.engine.search.searcher import Hits
from textknn.engine.segments.postings import PostingList, padded
from textknn.engine.segments.segment import MAX_SEGMENT_DOCS, SegmentReader

MAX_PENDING = 256
# An accumulator starts at 2^32 - 1, so `value >> 32` is its sum divided by 2^32 and rounded up.
# That is a cheap upper bound, small enough for float32 SIMD.
EMPTY = 2**32 - 1


class Scales(NamedTuple):
    """For each doc of a segment, its score is its overlap times its scale.

    A deleted doc and the padding have a scale of 0, so they can never reach a threshold.
    """

    scale: np.ndarray
    scale32: np.ndarray  # The same as float32, for the bounds.

    @classmethod
    def of(cls, reader: SegmentReader, is_deleted: np.ndarray) -> "Scales":
        norms = reader.chunks.read(reader.segment.l2, np.float64)
        scale = np.zeros(padded(len(norms)))
        np.divide(1, norms, out=scale[: len(norms)], where=~is_deleted & (norms >= 1))
        scale32 = aligned_zeros(len(scale), np.float32)
        scale32[:] = scale
        return cls(scale, scale32)


class QueryLists(NamedTuple):
    """The sparse, or the dense, posting lists of one query in one segment, heaviest term first."""

    starts: np.ndarray  # These three are the fields of each `PostingList`.
    pairs_starts: np.ndarray
    ends: np.ndarray
    weights: np.ndarray  # Each term's weight, in the query's units.

    @classmethod
    def sized(cls, terms: int) -> "QueryLists":
        starts, pairs_starts, ends = np.empty((3, terms + 1), np.int64)
        return cls(starts, pairs_starts, ends, np.empty(terms + 1))


@inlined
def list_at(lists: QueryLists, term: int) -> PostingList:
    return PostingList(lists.starts[term], lists.pairs_starts[term], lists.ends[term])


class Pending(NamedTuple):
    """Docs whose upper bounds reach the threshold, and that wait for their exact scores."""

    doc_ids: np.ndarray
    overlaps: np.ndarray  # What the sparse lists have added for each.
    scored: CandidateBuffer  # Docs that have their scores, and wait to be merged into the hits.
    num_pending: np.ndarray  # Each of these is one number, in an array so a kernel can change it.
    num_scored: np.ndarray


class Gathered(NamedTuple):
    """The docs that MaxScore has taken from its lists, with what their accumulators held."""

    doc_ids: np.ndarray
    accumulators: np.ndarray


class Bounds(NamedTuple):
    """The working arrays for choosing docs by their upper bounds."""

    values: np.ndarray  # A float32 upper bound for each doc of the current block.
    peaks: np.ndarray  # The highest bound in each of some interleaved groups of those docs.
    masks: np.ndarray  # For each SIMD vector with a doc worth scoring, a bit for each such doc.
    mask_starts: np.ndarray  # Where those vectors start.
    weights32: np.ndarray  # One for each group of dense lists.
    weights16: np.ndarray  # Each dense list's share of its group's weight.


@functools.cache
def _sublinear_tf_table() -> np.ndarray:
    return sublinear_tfs(np.arange(2**16, dtype=np.uint32))


class Buffers(NamedTuple):
    """The working memory of one search, reused for every query and segment."""

    accumulators: np.ndarray  # An int64 overlap for each doc. All are `EMPTY` between queries.
    sublinear_tf: np.ndarray  # A look-up table for every 16-bit tf.
    gathered: Gathered
    max_scores: np.ndarray  # The most that each sparse list and all lighter lists can add.
    sparse: QueryLists
    dense: QueryLists
    pending: Pending
    bounds: Bounds

    @classmethod
    def sized(cls, width: int, terms: int) -> "Buffers":
        doc_ids, overlaps = (np.empty(MAX_PENDING, kind) for kind in (np.uint32, np.int64))
        bounds = Bounds(
            *(aligned_zeros(width, np.float32) for _ in range(2)),
            *(np.empty(width // FLOATS + 1, kind) for kind in (np.uint64, np.int64)),
            *(np.zeros(terms + 1, kind) for kind in (np.float32, np.uint16)),
        )
        # There is room for every 16-bit doc id, so a damaged list cannot write out of bounds.
        accumulators = aligned_zeros(MAX_SEGMENT_DOCS, np.int64)
        accumulators[:width] = EMPTY
        scored = CandidateBuffer.sized(2 * MAX_PENDING)
        return cls(
            accumulators,
            _sublinear_tf_table(),
            Gathered(np.empty(width, np.uint32), np.empty(width, np.int64)),
            np.empty(terms),
            QueryLists.sized(terms),
            QueryLists.sized(terms),
            Pending(doc_ids, overlaps, scored, *np.zeros((2, 1), np.int64)),
            bounds,
        )


class Scorer(NamedTuple):
    """Everything that is needed to score one query against one segment."""

    query: int
    units: float  # Overlaps are summed as integers. This integer stands for an overlap of 1.
    excluded: np.ndarray  # This and the next are the query's rows of those in `QueryVectors`.
    route: np.ndarray
    num_sparse: int  # How many of `buffers.sparse` are in use.
    num_dense: int
    count_candidates: bool
    payload: np.ndarray  # The segment's posting lists, as bytes.
    u16: np.ndarray  # The same memory, as uint16.
    hashes: np.ndarray  # Each doc's text hash.
    labels: np.ndarray  # Each doc's `sole_labels`. It is empty if the route allows every doc.
    scales: Scales
    buffers: Buffers
    hits: Hits
