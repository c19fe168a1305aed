"""Finding a batch's hits, and fetching what a vote needs of them: labels, and often bags."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from textknn.analysis.bags import Bags
from textknn.errors import DamagedIndexError
from textknn.kernels.csr import Csr
from textknn.kernels.hashtable import factorize, positions_in
from textknn.kernels.rows import take_rows
from textknn.model.vectors import VectorBatch, concat_batches, memory_cost
from textknn.search.bounded import bounded_search
from textknn.search.fetching import fetch_all, fetch_within
from textknn.search.queries import WeightedQueries
from textknn.search.searcher import Hits, QueryVectors, Searcher
from textknn.settings import QueryConfig

_HIT_LENGTH = 1.5  # Hits are longer than the average text, because long texts share more terms.
# The hits' bags are the largest thing in memory during a vote, so they may cost this many times a
# thread's usual limit.
_BATCH_SHARE = 2.75
# One query's hits have a lower limit, as a vote takes 16 entries more for each of their terms.
_QUERY_SHARE = 0.5
_MIN_QUERY_COST = 2**18


class Neighborhood(NamedTuple):
    """Some consecutive queries, with their hits and the stored texts that those are."""

    weighted: WeightedQueries
    hits: Hits
    texts: VectorBatch
    rows: np.ndarray  # Each hit's row in `texts`. The shape is (queries, k).
    own_rows: np.ndarray  # The row of each query's own text, or one past the end if not stored.
    # If one query's hits are too large for memory, their bags keep only the query's own terms.
    # This is the number of entries that are left out.
    omitted: int = 0

    def top(self, k: int) -> "Neighborhood":
        if k >= self.rows.shape[1]:
            return self
        return self._replace(hits=self.hits.top(k), rows=np.ascontiguousarray(self.rows[:, :k]))

    def query_terms(self) -> np.ndarray:
        """For each entry of the queries, its term's position among the terms of `texts`.

        A term that none of the texts holds gets the position one past the end.
        """
        positions = positions_in(self.texts.bags.terms, self.weighted.queries.terms)
        return positions[self.weighted.counts.columns]


def find_hits(
    searcher: Searcher,
    queries: QueryVectors,
    config: QueryConfig,
    max_entries: int,
    count_candidates: bool,
) -> Hits:
    """Each query's top k. The search is exact unless `config.fast` is set."""
    if config.fast:
        return bounded_search(searcher, queries, config, max_entries, count_candidates)
    return searcher.search(queries, config, count_candidates)


def fetch_filtered(
    searcher: Searcher,
    hashes: np.ndarray,
    is_wanted: Callable[[np.ndarray], np.ndarray],
    embeddings: bool = False,
) -> tuple[VectorBatch, int]:
    """These texts in order, with only the wanted terms, and the number of entries left out."""
    parts, omitted = [], 0
    for text_hash in hashes[:, None]:
        for text in searcher.fetch(text_hash, True, embeddings):
            terms = text.bags.terms[text.bags.counts.columns]
            kept = np.flatnonzero(is_wanted(terms))
            columns = np.arange(len(kept), dtype=np.uint32)
            counts = Csr(np.array([0, len(kept)]), columns, text.bags.counts.values[kept])
            parts.append(text._replace(bags=Bags(terms[kept], counts)))
            omitted += len(terms) - len(kept)
    return concat_batches(parts), omitted


def _fetch(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    max_entries: int | None,
    embeddings: bool,
) -> Neighborhood | None:
    """The result is None if there are several queries, and their hits do not fit in memory."""
    count, omitted = len(weighted.hashes), 0
    own_hashes = weighted.hashes[: 0 if weighted.is_held_out else count]
    hashes, positions = factorize(np.concatenate((hits.hashes.ravel(), own_hashes)))
    query_limit = max(int((max_entries or 0) * _QUERY_SHARE), _MIN_QUERY_COST)
    if max_entries is None:
        texts: VectorBatch | None = fetch_all(searcher, hashes, False, embeddings)
    else:
        limit = int(max_entries * _BATCH_SHARE) if count > 1 else query_limit
        texts = fetch_within(searcher, hashes, embeddings, limit)
    if texts is None:
        if count > 1:
            return None
        own_terms = weighted.queries.terms[weighted.counts.columns]
        is_own = functools.partial(np.isin, test_elements=own_terms)
        texts, omitted = fetch_filtered(searcher, hashes, is_own, embeddings)
    rows, absent = positions_in(texts.hashes, hashes).take(positions), len(texts.hashes)
    own_rows = rows[hits.hashes.size :] if len(own_hashes) else np.full(count, absent, np.uint32)
    rows = rows[: hits.hashes.size].reshape(hits.hashes.shape)
    if ((rows == absent) & hits.is_filled).any():
        raise DamagedIndexError("the index is damaged (a hit has no text): run `textknn check`")
    if count > 1 and memory_cost(0, len(texts.bags.terms)) > query_limit:
        most_terms = np.append(texts.bags.counts.lengths, 0)[rows].sum(axis=1).max()
        if memory_cost(0, most_terms) > query_limit:
            return None
    return Neighborhood(weighted, hits, texts, rows, own_rows, omitted)


def neighborhoods(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    max_entries: int | None,
    embeddings: bool = False,
) -> Iterator[Neighborhood]:
    """The hits' texts, for as many queries at a time as fit `max_entries`.

    With None for `max_entries`, only their labels are fetched, for all the queries at once.
    """
    stats, count, parts, start = searcher.stats, len(hits.found), 1, 0
    if max_entries is not None and stats.entries > (limit := max_entries * _BATCH_SHARE):
        parts += int(hits.hashes.size * _HIT_LENGTH * stats.entries / stats.texts / limit)
    while start < count:
        span = slice(start, min(start + -(-count // parts), count))
        near = _fetch(searcher, weighted.take(span), take_rows(hits, span), max_entries, embeddings)
        if near:
            yield near
            start, near = span.stop, None  # This frees the texts before the next are fetched.
        else:
            parts *= 2
