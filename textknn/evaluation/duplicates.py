"""Finding the stored texts that are nearly the same as a given one."""

from collections.abc import Iterator

import numpy as np

from textknn.evaluation.batches import LabelledBatch
from textknn.kernels.csr import Csr, offsets_of, spans
from textknn.kernels.hashtable import factorize, positions_in
from textknn.search.fetching import fetch_all
from textknn.search.queries import TokenizedQueries, as_queries, held_out, weight_queries
from textknn.search.searcher import Searcher
from textknn.settings import Budget, QueryConfig

# These are unweighted cosines of two bags of words. The second is stricter, because holding out
# one text too many does little harm, but listing one too many wastes the reader's time.
HOLD_OUT_COSINE = 0.8
DUPLICATE_COSINE = 0.9
# If all of a text's hits are near-duplicates, it is searched again with the next of these k.
_KS = (8, 64, 512)


def near_duplicates(searcher: Searcher, texts: TokenizedQueries) -> Csr:
    """A row for each text: its own hash and those of its near-duplicates, with their cosines."""
    rows = np.arange(len(texts.hashes))
    entry_rows, hashes, cosines = [rows], [texts.hashes], [np.ones(len(rows))]
    for k in _KS:
        config = QueryConfig(k, "majority", "none", "cosine", "l2")
        queries = as_queries(texts.hashes[rows], texts.bags.take(rows))
        hits = searcher.search(weight_queries(searcher, queries, config).queries, config)
        is_near = (hits.scores >= HOLD_OUT_COSINE) & hits.is_filled
        may_have_more = is_near[:, -1] & (k < _KS[-1])
        is_near &= ~may_have_more[:, None] & (hits.hashes != queries.hashes[:, None])
        entry_rows.append(rows[np.nonzero(is_near)[0]])
        hashes.append(hits.hashes[is_near])
        cosines.append(hits.scores[is_near])
        if not len(rows := rows[may_have_more]):
            break
    rows = np.concatenate(entry_rows)
    order, offsets = np.argsort(rows, kind="stable"), offsets_of(np.bincount(rows))
    return Csr(offsets, np.concatenate(hashes)[order], np.concatenate(cosines)[order])


def held_out_together(
    searcher: Searcher, batch: LabelledBatch, near: Csr, budget: Budget
) -> Iterator[TokenizedQueries]:
    """The batch's texts as queries, in order, each held out with its row of `near`."""
    # Near-duplicates have about as many terms and labels as the text itself.
    labels = np.bincount(batch.text_rows, batch.truth.lengths) // np.bincount(batch.text_rows)
    sizes = near.lengths * (batch.queries.bags.counts.lengths + 1) * labels.astype(np.int64)
    for start, end in spans(sizes, budget.held_out_entries):
        some = near.slice_rows(start, end)
        members = fetch_all(searcher, factorize(some.columns)[0], with_bags=True, embeddings=True)
        rows = some._replace(columns=positions_in(members.hashes, some.columns))
        yield held_out(members, rows, searcher.stats.settings.regression)
