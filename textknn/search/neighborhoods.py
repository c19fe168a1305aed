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
from textknn.model.vectors import VectorBatch, concat_batches
from textknn.search.bounded import bounded_search
from textknn.search.queries import WeightedQueries
from textknn.search.searcher import Hits, QueryVectors, Searcher
from textknn.settings import QueryConfig

_HIT_LENGTH = 1.5  # Hits are longer than the average text, because long texts share more terms.
_LONE_ENTRIES = 2**17  # One query's hits may always have this many entries in memory.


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
        text = searcher.fetch(text_hash, True, None, embeddings)
        if text is not None and len(text.hashes):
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
    """The result is None if there are several queries, and their hits exceed `max_entries`."""
    count = len(weighted.hashes)
    own_hashes = weighted.hashes[: 0 if weighted.is_held_out else count]
    hashes, positions = factorize(np.concatenate((hits.hashes.ravel(), own_hashes)))
    limit = max_entries and (max_entries if count > 1 else max(max_entries // 4, _LONE_ENTRIES))
    texts, omitted = searcher.fetch(hashes, max_entries is not None, limit, embeddings), 0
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
