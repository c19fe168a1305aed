"""MaxScore (Turtle and Flood, 1995): look only at the docs in the heaviest sparse posting lists.

A doc that is in none of those lists cannot reach the threshold, however well it does on the lighter
terms. This pays when the lists are short and the dense terms weigh little, as with short texts.
"""

import numpy as np

from textknn.engine.kernels import simd
from textknn.engine.kernels.jit import inlined
from textknn.engine.kernels.simd import FLOATS
from textknn.engine.search.algorithms.buffers import EMPTY, QueryLists, Scorer, list_at
from textknn.engine.search.algorithms.rescore import (
    has_k_hits,
    high_unit,
    threshold,
    upper_bound,
)
from textknn.engine.search.algorithms.selection import (
    Block,
    count_reaching,
    estimate_kth,
    num_wanted,
    score_block,
)
from textknn.engine.segments import postings

# MaxScore beats a bound scan only within these limits.
_DOCS_PER_POSTING = 6  # It must have less than one posting to read for this many docs.
_DOCS_PER_SCORE = 32  # It must leave less than one doc in this many to be scored.
_POSTINGS_PER_HIT = 10  # Finding a first threshold costs as much as this many for each hit.
_TYPICAL_THRESHOLD = 0.25  # This estimate stands in until there are k hits.
_GROWTH = 1.25  # The threshold is estimated again when the gathered docs grow by this factor.
_ROUNDING = 1e-6  # This is more than the relative error of a few float32 operations.


@inlined
def _take(scorer: Scorer, count: int, doc_id: np.uint16) -> int:
    """Move a doc's accumulator to the gathered ones, and start its bound from its scale."""
    accumulators, gathered = scorer.buffers.accumulators, scorer.buffers.gathered
    at, in_bounds = np.uint64(count), min(np.uint64(doc_id), np.uint64(len(scorer.hashes) - 1))
    accumulator, accumulators[doc_id] = accumulators[doc_id], EMPTY
    gathered.doc_ids[at], gathered.accumulators[at] = in_bounds, accumulator
    scorer.buffers.bounds.values[at] = scorer.scales.scale32[in_bounds]
    return count + 1


@inlined
def _gather(scorer: Scorer, term: int, count: int) -> int:
    """Append one sparse list's docs to the `count` gathered ones, with the bounds of their sums.

    A doc that an earlier list has given gets a bound of 0, so it is not scored twice.
    """
    found, values = list_at(scorer.buffers.sparse, term), scorer.buffers.bounds.values
    start = count
    for doc_id in scorer.u16[postings.singles(found)]:
        count = _take(scorer, count, doc_id)
    for number in range(postings.num_pairs(found)):
        count = _take(scorer, count, postings.pair(scorer.u16, found, number)[0])
    unit = np.float32(high_unit(scorer) * (1 + _ROUNDING))
    for at in range(np.uint64(start), np.uint64(count)):
        values[at] *= np.float32(np.int32(scorer.buffers.gathered.accumulators[at] >> 32)) * unit
    simd.store(values, count, simd.floats(0.0))
    return count


@inlined
def _clear(scorer: Scorer, lists: QueryLists, start: int, end: int) -> None:
    """Empty the accumulator of every doc that is named in some of the lists."""
    accumulators = scorer.buffers.accumulators
    for term in range(start, end):
        found = list_at(lists, term)
        for doc_id in scorer.u16[postings.singles(found)]:
            accumulators[doc_id] = EMPTY
        for number in range(postings.num_pairs(found)):
            accumulators[postings.pair(scorer.u16, found, number)[0]] = EMPTY


@inlined
def _is_promising(scorer: Scorer, dense_size: float) -> bool:
    """Whether MaxScore is likely to beat a scan. If so, `max_scores` has been filled in."""
    sparse, max_scores, size = scorer.buffers.sparse, scorer.buffers.max_scores, dense_size
    expected = threshold(scorer) if has_k_hits(scorer) else _TYPICAL_THRESHOLD
    # The more of the threshold the dense lists can add, the more of the docs will need scores.
    postings_left = len(scorer.scales.scale) / _DOCS_PER_POSTING
    postings_left *= 1 - upper_bound(size, scorer) / expected
    postings_left -= 0 if has_k_hits(scorer) else _POSTINGS_PER_HIT * num_wanted(scorer)
    if not postings_left > 0:
        return False
    for term in range(scorer.num_sparse - 1, -1, -1):
        size += sparse.weights[term] * sparse.weights[term]
        max_scores[term] = upper_bound(size, scorer)
        postings_left -= (sparse.ends[term] - sparse.starts[term]) * (max_scores[term] >= expected)
    return postings_left > 0


@inlined
def maxscore(scorer: Scorer) -> bool:
    """Complete the hits and empty the accumulators; or return False, having changed neither."""
    buffers, width = scorer.buffers, len(scorer.scales.scale)
    sparse, gathered, dense_size = buffers.sparse, buffers.gathered, 0.0
    for weight in buffers.dense.weights[: scorer.num_dense]:
        dense_size += weight * weight
    # Without k hits, the threshold is estimated from docs that a route may turn out to drop.
    if (len(scorer.labels) and not has_k_hits(scorer)) or not _is_promising(scorer, dense_size):
        return False

    # The k-th score will be at least `low`. Without k hits, it comes from the gathered docs.
    low, values, fits = threshold(scorer), buffers.bounds.values[:0], True
    term = count = estimated = 0
    while term < scorer.num_sparse and buffers.max_scores[term] >= low:
        # Past half of the segment a scan is quicker, and the buffers would soon be full.
        fits = 2 * (count + sparse.ends[term] - sparse.starts[term]) <= width
        if not fits:
            break
        count, term = _gather(scorer, term, count), term + 1
        values = buffers.bounds.values[: -(-count // FLOATS) * FLOATS]
        if not has_k_hits(scorer) and count >= max(num_wanted(scorer), _GROWTH * estimated):
            # A bound lies at most one `high_unit` above its doc's score.
            kth = estimate_kth(scorer, values, 0.0) * (1 - 4 * _ROUNDING) - high_unit(scorer)
            low, estimated = max(low, kth), count

    slack = upper_bound(dense_size, scorer)  # This is the most that the dense lists can add.
    if not fits or slack >= low or count_reaching(values, low - slack) * _DOCS_PER_SCORE > width:
        for at in range(count - 1, -1, -1):  # A doc's first copy has its sum, so that goes last.
            buffers.accumulators[gathered.doc_ids[at]] = gathered.accumulators[at]
        return False
    score_block(scorer, Block(values, slack, gathered.accumulators, -1), -1, True)
    _clear(scorer, sparse, term, scorer.num_sparse)
    _clear(scorer, buffers.dense, 0, scorer.num_dense)
    return True
