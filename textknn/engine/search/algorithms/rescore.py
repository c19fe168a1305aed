"""Exact scores for the docs that MaxScore or a bound scan has picked out."""

import math

import numpy as np
from numba import int64

from textknn.engine.kernels.jit import inlined
from textknn.engine.search.algorithms.buffers import MAX_PENDING, Scorer, list_at
from textknn.engine.search.algorithms.topk import merge_candidates, round_score
from textknn.engine.segments.postings import DENSE_VALUES, dense_start

PENDING_STEP = MAX_PENDING // 2  # At most this many docs become pending between two checks.
MIN_SCORE = 1e-30  # Any doc that shares a term with the query scores above this.


@inlined
def product(weight: float, value: float) -> int:
    return int64(weight * value + 0.5)


@inlined
def dense_offset(scorer: Scorer, term: int) -> int:
    """Where in the payload the bytes of one of the query's dense lists start."""
    return dense_start(list_at(scorer.buffers.dense, term), len(scorer.scales.scale))


@inlined
def upper_bound(squares: float, scorer: Scorer) -> float:
    """The most that some terms can add to a score, given the sum of their weights' squares.

    This is the Cauchy-Schwarz inequality.
    """
    return math.sqrt(squares) / scorer.units


@inlined
def high_unit(scorer: Scorer) -> float:
    """The overlap that 1 in an accumulator's high 32 bits stands for."""
    return 2.0**32 / scorer.units


@inlined
def has_k_hits(scorer: Scorer) -> bool:
    return scorer.hits.found[scorer.query] == scorer.hits.scores.shape[1]


@inlined
def threshold(scorer: Scorer) -> float:
    """What a doc's bound must reach to be worth scoring: the k-th score, less float32's error."""
    score = scorer.hits.scores[scorer.query, -1]
    return max(score - 1e-6 * abs(score) - 1e-9, MIN_SCORE) if has_k_hits(scorer) else MIN_SCORE


@inlined
def should_rescore(scorer: Scorer, num_pending: int) -> bool:
    """Scoring the pending docs early raises the threshold sooner, but many at once cost less."""
    k, found = scorer.hits.scores.shape[1], scorer.hits.found[scorer.query]
    return num_pending >= min(max(k // 2 + 4, k - found), PENDING_STEP)


@inlined
def _keep_routed(scorer: Scorer, num_pending: int) -> int:
    """Drop the pending docs whose labels the query is not routed to. Returns how many are left."""
    pending, kept = scorer.buffers.pending, 0
    for at, doc_id in enumerate(pending.doc_ids[:num_pending]):
        pending.doc_ids[kept], pending.overlaps[kept] = doc_id, pending.overlaps[at]
        label = scorer.labels[doc_id]
        is_kept = label == 0
        for routed in scorer.route:
            is_kept |= label == routed
        kept += is_kept
    return kept


@inlined
def rescore(scorer: Scorer, num_pending: int, is_last: bool) -> None:
    """Add the dense lists for the pending docs, and pass those that score well on to the hits.

    Docs are scored several at a time, so that their cache misses overlap. They may wait in a buffer
    before they join the hits, until the call that has `is_last`.
    """
    pending, hits = scorer.buffers.pending, scorer.hits
    if len(scorer.labels):
        num_pending = _keep_routed(scorer, num_pending)
    doc_ids, overlaps, scales = pending.doc_ids[:num_pending], pending.overlaps, scorer.scales
    for term in range(scorer.num_dense):
        codes = scorer.payload[dense_offset(scorer, term) :]
        weight = scorer.buffers.dense.weights[term]
        for at, doc_id in enumerate(doc_ids):
            overlaps[at] += product(weight, DENSE_VALUES[codes[doc_id]])

    # Most docs fall short. The float32 scales are in the CPU's cache, so they filter first.
    if has_k_hits(scorer):
        needed, kept = np.float32(threshold(scorer) * scorer.units), np.uint64(0)
        for at, doc_id in enumerate(doc_ids):
            doc_ids[kept], overlaps[kept] = doc_id, overlaps[at]
            kept += np.uint64(np.float32(overlaps[at]) * scales.scale32[doc_id] >= needed)
        doc_ids = doc_ids[: np.int64(kept)]

    kth_score = hits.scores[scorer.query, -1] if has_k_hits(scorer) else -np.inf
    scored, size = pending.scored, pending.num_scored[0]
    for at, doc_id in enumerate(doc_ids):
        score = round_score(overlaps[at] / scorer.units * scales.scale[doc_id])
        text_hash = scorer.hashes[doc_id]
        scored.scores[np.uint64(size)], scored.hashes[np.uint64(size)] = score, text_hash
        is_kept = score >= kth_score
        for excluded in scorer.excluded:
            is_kept &= excluded != text_hash
        size += is_kept
    if is_last or not has_k_hits(scorer) or size >= min(hits.scores.shape[1] // 2, PENDING_STEP):
        merge_candidates(hits, scorer.query, scored, size)
        size = 0
    pending.num_scored[0] = size
