"""Exact scores for the docs that MaxScore or a bound scan has picked out."""

import math

import numpy as np
from numba import int64

from textknn.kernels.jit import inlined
from textknn.search.algorithms.buffers import MAX_PENDING, Scorer, list_at
from textknn.search.algorithms.topk import merge_candidates, round_score
from textknn.segments.postings import DENSE_VALUES, dense_start

PENDING_STEP = MAX_PENDING // 2  # At most this many docs become pending between two checks.
MIN_SCORE = 1e-30  # Any doc that shares a term with the query scores above this.


@inlined
def product(weight: float, value: float) -> int:
    return int64(weight * value + 0.5)


@inlined
def term_overlap(scorer: Scorer, doc_id: int, weight: float, value: float) -> int:
    """What one term adds to one doc's accumulator."""
    if scorer.mode.manhattan:
        return int64(min(weight, value * scorer.scales.scale[doc_id] * scorer.units) + 0.5)
    return product(weight, value)


@inlined
def dense_offset(scorer: Scorer, term: int) -> int:
    """Where in the payload the bytes of one of the query's dense lists start."""
    return dense_start(list_at(scorer.buffers.dense, term), len(scorer.scales.scale))


@inlined
def term_size(weight: float, scorer: Scorer) -> float:
    """What a term adds to the size of its query, as `Metric` defines it."""
    return weight if scorer.mode.manhattan else weight * weight


@inlined
def upper_bound(size: float, scorer: Scorer) -> float:
    """The most that terms of this total size can add to a unit-sized doc's score.

    For a dot product, this is the Cauchy-Schwarz inequality.
    """
    return (size if scorer.mode.manhattan else math.sqrt(size)) / scorer.units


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
    lowest = MIN_SCORE if scorer.mode.unit_sized else -1e30
    score = scorer.hits.scores[scorer.query, -1]
    return max(score - 1e-6 * abs(score) - 1e-9, lowest) if has_k_hits(scorer) else lowest


@inlined
def should_rescore(scorer: Scorer, num_pending: int) -> bool:
    """Scoring the pending docs early raises the threshold sooner, but many at once cost less."""
    k, found = scorer.hits.scores.shape[1], scorer.hits.found[scorer.query]
    return num_pending >= min(max(k // 2 + 4, k - found), PENDING_STEP)


@inlined
def rescore(scorer: Scorer, num_pending: int, is_last: bool) -> None:
    """Add the dense lists for the pending docs, and pass those that score well on to the hits.

    Docs are scored several at a time, so that their cache misses overlap. They may wait in a buffer
    before they join the hits, until the call that has `is_last`.
    """
    pending, mode, hits = scorer.buffers.pending, scorer.mode, scorer.hits
    doc_ids, overlaps, scales = pending.doc_ids[:num_pending], pending.overlaps, scorer.scales
    for term in range(scorer.num_dense):
        codes = scorer.payload[dense_offset(scorer, term) :]
        weight = scorer.buffers.dense.weights[term]
        for at, doc_id in enumerate(doc_ids):
            overlaps[at] += term_overlap(scorer, doc_id, weight, DENSE_VALUES[codes[doc_id]])

    # Most docs fall short. The float32 factors are in the CPU's cache, so they filter first.
    if mode.unit_sized and has_k_hits(scorer):
        needed, kept = np.float32(threshold(scorer) * scorer.units), np.uint64(0)
        for at, doc_id in enumerate(doc_ids):
            doc_ids[kept], overlaps[kept] = doc_id, overlaps[at]
            kept += np.uint64(np.float32(overlaps[at]) * scales.factor32[doc_id] >= needed)
        doc_ids = doc_ids[: np.int64(kept)]

    kth_score = hits.scores[scorer.query, -1] if has_k_hits(scorer) else -np.inf
    scored, size = pending.scored, pending.num_scored[0]
    for at, doc_id in enumerate(doc_ids):
        score = overlaps[at] / scorer.units * (1.0 if mode.manhattan else scales.scale[doc_id])
        if not mode.unit_sized:
            score += scales.offset[doc_id]
        score, text_hash = round_score(score), scorer.hashes[doc_id]
        scored.scores[np.uint64(size)], scored.hashes[np.uint64(size)] = score, text_hash
        is_kept = score >= kth_score
        for excluded in scorer.excluded:
            is_kept &= excluded != text_hash
        size += is_kept
    if is_last or not has_k_hits(scorer) or size >= min(hits.scores.shape[1] // 2, PENDING_STEP):
        merge_candidates(hits, scorer.query, scored, size)
        size = 0
    pending.num_scored[0] = size
