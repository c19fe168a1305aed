"""MaxScore (Turtle and Flood, 1995): look only at the docs in the heaviest sparse posting lists.

A doc that is in none of those lists cannot reach the threshold, however well it does on the lighter
terms. This pays when the lists are short and the dense terms weigh little, as with short texts.
"""

import numpy as np

from textknn.kernels import simd
from textknn.kernels.jit import inlined
from textknn.kernels.simd import FLOATS
from textknn.search.algorithms.buffers import EMPTY, VISITED, QueryLists, Scorer, list_at
from textknn.search.algorithms.rescore import (
    MIN_SCORE,
    PENDING_STEP,
    has_k_hits,
    rescore,
    should_rescore,
    term_size,
    threshold,
    upper_bound,
)
from textknn.segments import postings

# MaxScore beats a bound scan only within these two limits.
_DOCS_PER_POSTING = 8  # It must have less than one posting to read for this many docs.
_DENSE_SHARE = 0.6  # The dense lists must be able to add at most this share of the threshold.
_TYPICAL_THRESHOLD = 0.25  # This estimate stands in until there are k hits.


@inlined
def _select(scorer: Scorer, num_pending: int, block: np.ndarray, stride: int, slack: float) -> int:
    """Make a block's docs pending if `slack` would lift them to the threshold, and clear them all.

    Returns the new number of pending docs.
    """
    accumulators, pending = scorer.buffers.accumulators, scorer.buffers.pending
    factors, gathered = scorer.buffers.bounds.values, scorer.buffers.gathered
    count, last = (len(block) + stride - 1) // stride, np.uint64(len(scorer.hashes) - 1)
    for at in range(np.uint64(count)):
        doc_id = np.uint64(block[at * np.uint64(stride)])
        gathered[at], accumulators[doc_id] = accumulators[doc_id], EMPTY
        factors[at] = scorer.scales.factor32[min(doc_id, last)]
    simd.store(factors, count, simd.floats(0.0))
    needed = max(threshold(scorer) - slack, MIN_SCORE) * scorer.units / 2**32
    for first in range(0, count, FLOATS):
        bounds = simd.multiply(simd.load_high(gathered, first), simd.load(factors, first))
        mask = simd.at_least(bounds, needed)
        while mask:
            chosen, mask = np.uint64(first + simd.lowest_bit(mask)), mask & mask - np.uint64(1)
            pending.doc_ids[np.uint64(num_pending)] = min(block[chosen * np.uint64(stride)], last)
            pending.overlaps[np.uint64(num_pending)] = gathered[chosen] - EMPTY
            num_pending += 1
    return num_pending


@inlined
def _set_accumulators(scorer: Scorer, lists: QueryLists, start: int, end: int, value: int) -> None:
    """Set the accumulator of every doc that is named in some of the lists."""
    accumulators = scorer.buffers.accumulators
    for term in range(start, end):
        found = list_at(lists, term)
        for doc_id in scorer.u16[postings.singles(found)]:
            accumulators[doc_id] = value
        for number in range(postings.num_pairs(found)):
            accumulators[postings.pair(scorer.u16, found, number)[0]] = value


@inlined
def maxscore(scorer: Scorer) -> bool:
    """Returns whether the hits are complete. If they are not, a bound scan must finish the job."""
    sparse, dense, num_sparse = scorer.buffers.sparse, scorer.buffers.dense, scorer.num_sparse
    size = 0.0
    for weight in dense.weights[: scorer.num_dense]:
        size += term_size(weight, scorer)
    slack = upper_bound(size, scorer)  # This is the most that the dense lists can add.
    expected = threshold(scorer) if has_k_hits(scorer) else _TYPICAL_THRESHOLD
    if slack > _DENSE_SHARE * expected:
        return False

    max_scores, to_read = scorer.buffers.max_scores, 0
    for term in range(num_sparse - 1, -1, -1):
        size += term_size(sparse.weights[term], scorer)
        max_scores[term] = upper_bound(size, scorer)
        to_read += (sparse.ends[term] - sparse.starts[term]) * (max_scores[term] >= expected)
    if to_read * _DOCS_PER_POSTING > len(scorer.scales.scale):
        return False

    num_pending = term = 0
    cursor = sparse.starts[0]
    while True:
        is_essential = term < num_sparse and max_scores[term] >= threshold(scorer)
        if should_rescore(scorer, num_pending) or not is_essential:
            rescore(scorer, num_pending, not is_essential)
            num_pending = 0
        if not is_essential:
            break
        max_docs = PENDING_STEP if has_k_hits(scorer) else PENDING_STEP // 4
        end, stride = postings.next_block(list_at(sparse, term), cursor, max_docs)
        num_pending = _select(scorer, num_pending, scorer.u16[cursor:end], stride, slack)
        cursor = end
        if cursor == sparse.ends[term]:
            term += 1
            cursor = sparse.starts[term]

    if slack >= threshold(scorer):  # A doc that has only dense terms could still be a hit.
        _set_accumulators(scorer, sparse, 0, num_sparse, VISITED)
        return False
    _set_accumulators(scorer, sparse, term, num_sparse, EMPTY)
    _set_accumulators(scorer, dense, 0, scorer.num_dense, EMPTY)
    return True
