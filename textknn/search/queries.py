"""A batch of texts to find neighbours for: new ones, or stored ones held out of the index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.analysis.bags import Bags
from textknn.analysis.tokenizer import tokenize
from textknn.kernels.csr import Csr, offsets_of
from textknn.kernels.hashtable import factorize, positions_in
from textknn.model.vectors import VectorBatch, count_terms, encode, hashes_of
from textknn.search.metric import Metric
from textknn.search.searcher import QueryVectors, Searcher
from textknn.search.weights import Counts, look_up_weights, term_weights
from textknn.settings import QueryConfig


class TokenizedQueries(NamedTuple):
    hashes: np.ndarray
    bags: Bags
    # For held-out texts: the keys that each must not see, and for each entry of the bags what
    # those texts added to its term's counts. A term that only they hold has an entry of 0.
    excluded_offsets: np.ndarray
    excluded_hashes: np.ndarray
    withheld: Csr | None


def as_queries(hashes: np.ndarray, bags: Bags) -> TokenizedQueries:
    """With nothing held out, so that a stored text finds itself."""
    return TokenizedQueries(
        hashes, bags, np.zeros(len(hashes) + 1, np.int64), np.empty(0, np.uint64), None
    )


def tokenize_queries(texts: Sequence[str], analyzer: str) -> TokenizedQueries:
    encoded = encode(texts)
    return as_queries(hashes_of(encoded), tokenize(encoded, analyzer))


def held_out(stored: VectorBatch, groups: Csr, regression: bool) -> TokenizedQueries:
    """Ask about stored texts as if the index lacked them.

    Each row of `groups` lists rows of `stored`: the text to ask about, then any held out with it.
    """
    members = stored.bags.counts.take(groups.columns)
    member_of_entry = members.entry_rows
    question_of_entry = groups.entry_rows[member_of_entry].astype(np.uint64)
    pairs, entries = factorize(question_of_entry << np.uint64(32) | members.columns)
    by_pair = Bags(pairs, members._replace(columns=entries))
    withheld = count_terms(by_pair, stored.targets.take(groups.columns), regression)

    own = member_of_entry == groups.offsets[question_of_entry]
    counts = np.zeros(len(pairs), np.uint32)
    counts[entries[own]] = members.values[own]
    lengths = np.bincount((pairs >> np.uint64(32)).view(np.int64), minlength=groups.n_rows)
    terms, columns = factorize(stored.bags.terms[pairs.astype(np.uint32)])
    bags = Bags(terms, Csr(offsets_of(lengths), columns, counts))
    hashes = stored.hashes[groups.columns]
    return TokenizedQueries(hashes[groups.offsets[:-1]], bags, groups.offsets, hashes, withheld)


def leave_one_out(stored: VectorBatch, regression: bool) -> TokenizedQueries:
    rows = np.arange(len(stored.hashes), dtype=np.uint32)
    return held_out(stored, Csr(np.arange(len(rows) + 1), rows, rows), regression)


class WeightedQueries(NamedTuple):
    """Questions with the weight of each entry's term, and as vectors to search with."""

    hashes: np.ndarray
    counts: Csr
    weights: np.ndarray
    queries: QueryVectors
    is_held_out: bool

    def slice_rows(self, start: int, end: int) -> "WeightedQueries":
        if end - start == len(self.hashes):
            return self
        terms, vectors, excluded_offsets, excluded_hashes = self.queries
        queries = QueryVectors(
            terms,
            vectors.slice_rows(start, end),
            excluded_offsets[start : end + 1],
            excluded_hashes,
        )
        weights = self.weights[vectors.offsets[start] : vectors.offsets[end]]
        counts = self.counts.slice_rows(start, end)
        return WeightedQueries(self.hashes[start:end], counts, weights, queries, self.is_held_out)

    def positions_among(self, terms: np.ndarray) -> Csr:
        """The counts, with columns that are places among other terms, or one past them."""
        positions = positions_in(terms, self.queries.terms)
        return self.counts._replace(columns=positions[self.counts.columns])


def weight_queries(
    searcher: Searcher, tokenized: TokenizedQueries, config: QueryConfig
) -> WeightedQueries:
    terms, counts = tokenized.bags
    if tokenized.withheld is None:
        weights, known = look_up_weights(searcher, terms, config.weighting)
        weights, known = weights.take(counts.columns), known.take(counts.columns)
    else:
        term_counts = Counts(searcher.counts(terms), counts.columns, tokenized.withheld)
        weights, known = term_weights(term_counts, searcher.stats, config.weighting)
    metric = Metric.of(config)
    vectors = metric.vectors(counts, weights)
    if not metric.unit_sized or tokenized.withheld is not None:
        # Some text is nearest even to one that shares no term with any. It gets no neighbours.
        sharing = counts.row_sums(known * counts.values) > 0
        vectors.values[~sharing[counts.entry_rows]] = 0
    queries = QueryVectors(terms, vectors, tokenized.excluded_offsets, tokenized.excluded_hashes)
    return WeightedQueries(
        tokenized.hashes, counts, weights, queries, tokenized.withheld is not None
    )
