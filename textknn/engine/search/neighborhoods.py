"""Fetching what a vote needs of a batch's hits: labels, and often bags."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from textknn.common.budget import BagLimits
from textknn.common.errors import DamagedIndexError
from textknn.engine.analysis.bags import Bags
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.hashtable import factorize, positions_in
from textknn.engine.kernels.rows import take_rows
from textknn.engine.records.vectors import VectorBatch, concat_batches, memory_cost
from textknn.engine.search.fetching import fetch_all, fetch_within
from textknn.engine.search.queries import WeightedQueries
from textknn.engine.search.searcher import Hits, Searcher

_HIT_LENGTH = 1.5  # Hits are longer than the average text, because long texts share more terms.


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

    def first(self, count: int) -> "Neighborhood":
        """The first few queries, with all the texts."""
        span = slice(0, count)
        weighted, hits = self.weighted.take(span), take_rows(self.hits, span)
        return Neighborhood(weighted, hits, self.texts, self.rows[span], self.own_rows[span])

    def query_terms(self) -> np.ndarray:
        """For each entry of the queries, its term's position among the terms of `texts`.

        A term that none of the texts holds gets the position one past the end.
        """
        positions = positions_in(self.texts.bags.terms, self.weighted.queries.terms)
        return positions[self.weighted.counts.columns]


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


def _oversized(near: Neighborhood, limits: BagLimits) -> list[int]:
    """The queries whose hits have too many distinct terms, though all the texts fit in memory."""
    (terms, counts), most = near.texts.bags, limits.query // memory_cost(0, 1)
    if len(near.rows) == 1 or len(terms) <= most:
        return []

    def distinct_terms(query: int) -> int:
        is_held = np.zeros(len(terms), np.bool_)
        for row in near.rows[query, : near.hits.found[query]].tolist():
            is_held[counts.row(row)[0]] = True
        return int(np.count_nonzero(is_held))

    entries = np.append(counts.lengths, 0)[near.rows].sum(axis=1)
    return [q for q in np.flatnonzero(entries > most).tolist() if distinct_terms(q) > most]


def _fetch_hits(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    limits: BagLimits | None,
    embeddings: bool,
) -> Neighborhood | None:
    """The result is None if there are several queries, and their hits do not fit in memory."""
    count, omitted = len(weighted.hashes), 0
    own_hashes = weighted.hashes[: 0 if weighted.is_held_out else count]
    hashes, positions = factorize(np.concatenate((hits.hashes.ravel(), own_hashes)))
    texts: VectorBatch | None
    if limits is None:
        texts = fetch_all(searcher, hashes, embeddings=embeddings)
    elif count > 1:
        texts = fetch_within(searcher, hashes, embeddings, limits.batch)
    elif not (texts := fetch_within(searcher, hashes, embeddings, limits.query)):
        own_terms = weighted.queries.terms[weighted.counts.columns]
        is_own = functools.partial(np.isin, test_elements=own_terms)
        texts, omitted = fetch_filtered(searcher, hashes, is_own, embeddings)
    if texts is None:
        return None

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
    limits: BagLimits | None,
    embeddings: bool = False,
) -> Iterator[Neighborhood]:
    """The hits' texts, for as many queries at a time as fit in memory.

    With None for `limits`, only their labels are fetched, for all the queries at once.
    """
    stats, count = searcher.stats, len(hits.found)
    limit = math.inf if limits is None else limits.batch
    start, step = 0, count
    if stats.entries > limit:
        expected = hits.hashes.size * _HIT_LENGTH * stats.entries / max(stats.texts, 1)
        step = math.ceil(count / (expected // limit + 1))
    alone: set[int] = set()  # The queries that are known to need a neighbourhood of their own.
    while start < count:
        end = min(start + step, count, *(max(q, start + 1) for q in alone if q >= start))
        span = slice(start, end)
        some = weighted.take(span), take_rows(hits, span)
        if not (near := _fetch_hits(searcher, *some, limits, embeddings)):
            step = math.ceil((end - start) / 2)
            continue
        if limits and (oversized := _oversized(near, limits)):
            alone.update(start + query for query in oversized)
            near = near.first(oversized[0])
        elif end - start == step and 2 * near.texts.cost < limit and not near.omitted:
            step *= 2
        start += len(near.rows)
        if len(near.rows):
            yield near
        del near  # This frees the texts before the next are fetched.
