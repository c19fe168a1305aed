"""A batch's hits, with all that a vote needs to know of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from textknn.errors import DamagedIndexError
from textknn.kernels.hashtable import factorize, positions_in
from textknn.model.vectors import VectorBatch
from textknn.search.metric import Metric
from textknn.search.queries import TokenizedQueries, WeightedQueries, weight_queries
from textknn.search.searcher import Hits, Searcher
from textknn.search.weights import look_up_weights
from textknn.settings import QueryConfig

_LONGER_THAN_USUAL = 1.5  # long texts share more terms, so they are hit more often


class Neighborhood(NamedTuple):
    tokenized: WeightedQueries
    hits: Hits
    similarities: np.ndarray  # (questions, k)
    texts: VectorBatch
    rows: np.ndarray  # (questions, k): each hit's row in `texts`
    own_rows: np.ndarray  # the row of each question's own text; past the end unless it is stored
    weights: np.ndarray  # of the terms of `texts`


def _gathered(
    searcher: Searcher,
    tokenized: WeightedQueries,
    hits: Hits,
    config: QueryConfig,
    max_entries: int | None,
) -> Iterator[Neighborhood]:
    count, vectors = len(tokenized.hashes), max_entries is not None
    own_hashes = tokenized.hashes[: 0 if tokenized.is_held_out else count]
    hashes, positions = factorize(np.concatenate((hits.hashes.ravel(), own_hashes)))
    texts = searcher.fetch(hashes, vectors, max_entries if count > 1 else None)
    if texts is None:
        for span in (0, count // 2), (count // 2, count):
            yield from _gathered(
                searcher, tokenized.slice_rows(*span), hits.slice_rows(*span), config, max_entries
            )
        return
    rows = positions_in(texts.hashes, hashes).take(positions)
    own_rows = (
        rows[hits.hashes.size :] if len(own_hashes) else np.full(count, len(texts.hashes), "I")
    )
    weights = np.empty(0)
    if vectors:
        weights, _ = look_up_weights(searcher, texts.bags.terms, config.weighting)
    similarities = Metric.of(config).similarities(tokenized.queries.vectors, hits.scores)
    rows = rows[: hits.hashes.size].reshape(hits.hashes.shape)
    if ((rows == len(texts.hashes)) & (np.arange(config.k) < hits.found[:, None])).any():
        raise DamagedIndexError("the index is damaged (a hit has no text): run `textknn check`")
    yield Neighborhood(tokenized, hits, similarities, texts, rows, own_rows, weights)


def neighborhoods(
    searcher: Searcher,
    tokenized: TokenizedQueries,
    config: QueryConfig,
    max_entries: int,
    *,
    vectors: bool = False,
    count_candidates: bool = False,
) -> Iterator[Neighborhood]:
    """Search once, then fetch the hits for as many questions at a time as fit `max_entries`.

    The hits' bags are fetched if the vote needs them, or `vectors` asks for them.
    """
    weighted, stats = weight_queries(searcher, tokenized, config), searcher.stats
    hits = searcher.search(weighted.queries, config, count_candidates)
    count, parts = len(tokenized.hashes), 1
    vectors = vectors or config.vote == "ridge"
    if stats.settings.analyzer != "words":  # far more of their entries are distinct terms
        max_entries //= 2
    if vectors and stats.entries > max_entries:
        usual = stats.entries / max(stats.texts, 1)
        parts = min(count, int(count * config.k * usual * _LONGER_THAN_USUAL / max_entries) + 1)
    for part in range(parts):
        span = count * part // parts, count * (part + 1) // parts
        limit = max_entries if vectors else None
        yield from _gathered(
            searcher, weighted.slice_rows(*span), hits.slice_rows(*span), config, limit
        )
