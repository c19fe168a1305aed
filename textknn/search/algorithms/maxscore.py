"""MaxScore (Turtle and Flood, 1995): look only at the docs in the heaviest sparse posting lists.

A doc that is in none of those lists cannot reach the threshold, however well it does on the lighter
terms. This pays when the lists are short and the dense terms weigh little, as with short texts.
"""

import numpy as np

from textknn.kernels import simd
from textknn.kernels.jit import inlined
from textknn.kernels.simd import FLOATS
from textknn.search.algorithms.buffers import EMPTY, QueryLists, Scorer, list_at
from textknn.search.algorithms.rescore import has_k_hits, term_size, threshold, upper_bound
from textknn.search.algorithms.selection import (
    Block,
    count_reaching,
    estimate_kth,
    score_block,
    wanted,
)
from textknn.segments import postings

# MaxScore beats a bound scan only within these limits.
_DOCS_PER_POSTING = 6  # It must have less than one posting to read for this many docs.
_DOCS_PER_CANDIDATE = 32  # It must leave less than one doc in this many to be scored.
_POSTINGS_PER_HIT = (
    10  # Finding a first threshold costs as much as this many postings for each hit.
)
_TYPICAL_THRESHOLD = 0.25  # This estimate stands in until there are k hits.


@inlined
def _take(scorer: Scorer, count: int, doc_id: np.uint16) -> int:
    """Move a doc's accumulator to the gathered ones, unless it has been moved already."""
    accumulators, gathered = scorer.buffers.accumulators, scorer.buffers.gathered
    at, in_bounds = np.uint64(count), min(np.uint64(doc_id), np.uint64(len(scorer.hashes) - 1))
    accumulator, accumulators[doc_id] = accumulators[doc_id], EMPTY
    gathered.doc_ids[at], gathered.accumulators[at] = in_bounds, accumulator
    scorer.buffers.bounds.values[at] = scorer.scales.factor32[in_bounds]
    return count + 1


@inlined
def _gather(scorer: Scorer, term: int, count: int) -> int:
    """Append one sparse list's docs to the `count` gathered ones, with the bounds of their sums.

    A doc that an earlier list has given gets a value below any threshold.
    """
    found, values = list_at(scorer.buffers.sparse, term), scorer.buffers.bounds.values
    start = count
    for doc_id in scorer.u16[postings.singles(found)]:
        count = _take(scorer, count, doc_id)
    for number in range(postings.num_pairs(found)):
        count = _take(scorer, count, postings.pair(scorer.u16, found, number)[0])
    unit = np.float32(2.0**32 / scorer.units * (1 + 1e-6))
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
def maxscore(scorer: Scorer) -> bool:
    """Complete the hits and empty the accumulators; or return False, having changed neither."""
    buffers, width = scorer.buffers, len(scorer.scales.scale)
    sparse, dense, num_sparse = buffers.sparse, buffers.dense, scorer.num_sparse
    size = 0.0
    for weight in dense.weights[: scorer.num_dense]:
        size += term_size(weight, scorer)
    slack = upper_bound(size, scorer)  # This is the most that the dense lists can add.
    expected = threshold(scorer) if has_k_hits(scorer) else _TYPICAL_THRESHOLD
    # The more of the threshold the dense lists can add, the more of the docs will need scores.
    room = width / _DOCS_PER_POSTING * (1 - slack / expected)
    room -= 0 if has_k_hits(scorer) else _POSTINGS_PER_HIT * wanted(scorer)
    if room <= 0:
        return False

    max_scores = buffers.max_scores
    for term in range(num_sparse - 1, -1, -1):
        size += term_size(sparse.weights[term], scorer)
        max_scores[term] = upper_bound(size, scorer)
        room -= (sparse.ends[term] - sparse.starts[term]) * (max_scores[term] >= expected)
    if room <= 0:
        return False

    low, values = threshold(scorer), buffers.bounds.values[:0]
    term = count = estimated = 0
    while term < num_sparse and max_scores[term] >= low:
        if 2 * (count + sparse.ends[term] - sparse.starts[term]) > width:
            low = -1.0
            break
        count, term = _gather(scorer, term, count), term + 1
        values = buffers.bounds.values[: -(-count // FLOATS) * FLOATS]
        if not has_k_hits(scorer) and count >= max(wanted(scorer), 1.25 * estimated):
            # A value lies at most one step of the accumulator's high half above a doc's score.
            kth = estimate_kth(scorer, values, 0.0) * (1 - 1e-5) - 2.0**32 / scorer.units
            low, estimated = max(low, kth), count
    if slack >= low or count_reaching(values, low - slack) * _DOCS_PER_CANDIDATE > width:
        for at in range(count - 1, -1, -1):
            buffers.accumulators[buffers.gathered.doc_ids[at]] = buffers.gathered.accumulators[at]
        return False

    score_block(scorer, Block(values, slack, buffers.gathered.accumulators, -1), -1, True)
    _clear(scorer, sparse, term, num_sparse)
    _clear(scorer, dense, 0, scorer.num_dense)
    return True
