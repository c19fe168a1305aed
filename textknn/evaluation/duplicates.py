"""Finding the stored texts that are nearly the same as some others."""

from collections.abc import Iterator

import numpy as np

from textknn.evaluation.cases import fetch_held
from textknn.kernels.csr import Csr, offsets_of, spans
from textknn.kernels.hashtable import factorize, positions_in
from textknn.model.vectors import VectorBatch
from textknn.search.queries import TokenizedQueries, as_queries, held_out, weight_queries
from textknn.search.searcher import Searcher
from textknn.settings import Budget, QueryConfig

# Plain cosines of two bags of words. Holding out a text too many costs little; listing one does.
HELD_TOGETHER = 0.8
LISTED_TOGETHER = 0.9
_WIDTHS = (8, 64, 512)  # the searches, each for the texts that filled the one before


def near_duplicates(searcher: Searcher, texts: VectorBatch) -> Csr:
    """A row for each text: its own key and those of its near-duplicates, with their cosines."""
    rows = np.arange(len(texts.hashes))
    owners, hashes, cosines = [rows], [texts.hashes], [np.ones(len(rows))]
    for k in _WIDTHS:
        config = QueryConfig(k, "majority", "none", "cosine", "l2")
        tokenized = as_queries(texts.hashes[rows], texts.bags.take(rows))
        hits = searcher.search(weight_queries(searcher, tokenized, config).queries, config)
        close = (hits.scores >= HELD_TOGETHER) & (np.arange(k) < hits.found[:, None])
        is_full = close[:, -1] & (k < _WIDTHS[-1])
        close &= ~is_full[:, None] & (hits.hashes != tokenized.hashes[:, None])
        owners.append(rows[np.nonzero(close)[0]])
        hashes.append(hits.hashes[close])
        cosines.append(hits.scores[close])
        if not len(rows := rows[is_full]):
            break
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    offsets = offsets_of(np.bincount(owner))
    return Csr(offsets, np.concatenate(hashes)[order], np.concatenate(cosines)[order])


def held_out_together(
    searcher: Searcher, texts: VectorBatch, groups: Csr, budget: Budget
) -> Iterator[TokenizedQueries]:
    """Ask about each text, in order, as if the index lacked its whole group."""
    stats = searcher.stats
    # Near-duplicates have about as many terms and labels as the text itself.
    sizes = groups.lengths * (texts.bags.counts.lengths + 1) * texts.targets.lengths
    for start, end in spans(sizes, budget.held_out_entries):
        some = groups.slice_rows(start, end)
        members = fetch_held(searcher, factorize(some.columns)[0], vectors=True)
        rows = some._replace(columns=positions_in(members.hashes, some.columns))
        yield held_out(members, rows, stats.settings.regression)
