"""Fetching what a vote needs to know about a batch's hits: their labels, and often their bags."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from textknn.errors import DamagedIndexError
from textknn.kernels.hashtable import factorize, positions_in
from textknn.kernels.rows import take_rows
from textknn.model.vectors import VectorBatch
from textknn.search.queries import WeightedQueries
from textknn.search.searcher import Hits, Searcher

_HIT_LENGTH = 1.5  # Hits are longer than the average text, because long texts share more terms.


class Neighborhood(NamedTuple):
    """Some consecutive queries, with their hits and the stored texts that those are."""

    weighted: WeightedQueries
    hits: Hits
    texts: VectorBatch
    rows: np.ndarray  # Each hit's row in `texts`. The shape is (queries, k).
    own_rows: np.ndarray  # The row of each query's own text, or one past the end if not stored.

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


def _fetch(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    max_entries: int | None,
    embeddings: bool,
) -> Neighborhood | None:
    """The result is None if there are several queries, and their hits exceed `max_entries`."""
    count = len(weighted.hashes)
    own_hashes = weighted.hashes[: 0 if weighted.is_held_out else count]
    hashes, positions = factorize(np.concatenate((hits.hashes.ravel(), own_hashes)))
    limit = max_entries if count > 1 else None
    texts = searcher.fetch(hashes, max_entries is not None, limit, embeddings)
    if texts is None:
        return None
    rows, absent = positions_in(texts.hashes, hashes).take(positions), len(texts.hashes)
    own_rows = rows[hits.hashes.size :] if len(own_hashes) else np.full(count, absent, np.uint32)
    rows = rows[: hits.hashes.size].reshape(hits.hashes.shape)
    if ((rows == absent) & hits.is_filled).any():
        raise DamagedIndexError("the index is damaged (a hit has no text): run `textknn check`")
    return Neighborhood(weighted, hits, texts, rows, own_rows)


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
    stats, parts = searcher.stats, 1
    if max_entries is not None:
        if stats.settings.analyzer != "words":  # Far more of their entries are distinct terms.
            max_entries //= 2
        if stats.entries > max_entries:
            expected = hits.hashes.size * _HIT_LENGTH * stats.entries / max(stats.texts, 1)
            parts = min(len(hits.found), int(expected / max_entries) + 1)
    ends = [len(hits.found) * part // parts for part in range(parts, 0, -1)]
    start = 0
    while ends:
        span = slice(start, ends[-1])
        near = _fetch(searcher, weighted.take(span), take_rows(hits, span), max_entries, embeddings)
        if near:
            yield near
            start = ends.pop()
        else:
            ends.append((start + ends[-1]) // 2)
