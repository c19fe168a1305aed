"""The one step from queries to predictions.

Classifying, calibration, evaluation, tuning and the audit all go through `predict`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.rows import stack_rows, take_rows
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.neighborhoods import Neighborhood, neighborhoods
from textknn.engine.search.queries import TokenizedQueries, WeightedQueries, weight_queries
from textknn.engine.search.searcher import Hits, Searcher
from textknn.engine.search.weights import look_up_weights
from textknn.engine.vote.adaptation import as_compared
from textknn.engine.vote.mixing import interleave, is_settled, require_embeddings, word_share
from textknn.engine.vote.oversized import omitted_products
from textknn.engine.vote.ridge import WORDS_ONLY, Mix, NeighborVectors, weight_in_place
from textknn.engine.vote.tally import Tally, Voters, count_votes, weight_neighbors


@dataclass
class Predictions:
    """What a batch of queries gets under one config, before any confidence threshold."""

    tally: Tally
    voters: Voters
    weighted: WeightedQueries
    word_hits: Hits  # Any other voter was found by its embedding.
    multi_label: bool

    @functools.cached_property
    def labels(self) -> Csr:
        """Each query's labels, the winner first, or its estimate. An empty row is unsure."""
        return self.tally.votes.keep(self.tally.applies(self.multi_label))


def max_queries(stats: IndexStats, k: int, max_entries: int) -> int:
    """How many queries a batch may have, given the memory that their hits and tallies take."""
    labels = min(k * stats.sizes.sum() / max(stats.texts, 1), len(stats.labels))
    return max(int(max_entries / max(8 * k, 4 * labels)), 1)


class _Outcome(NamedTuple):
    tally: Tally
    voters: Voters


def _vectors_of(searcher: Searcher, near: Neighborhood, weighting: str) -> NeighborVectors:
    """The neighbours' weighted vectors. They overwrite the counts in the neighbourhood's bags."""
    terms, counts = near.texts.bags
    weights = np.append(look_up_weights(searcher, terms, weighting)[0], 1)
    omitted = omitted_products(searcher, near, weighting)
    return NeighborVectors(weight_in_place(counts, weights), weights, omitted)


def _vote(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    configs: Sequence[QueryConfig],
    embeddings: np.ndarray | None = None,
) -> list[_Outcome]:
    """Let the hits vote under each config, by words alone or with the queries' `embeddings`.

    The hits' texts are fetched once for all the configs.
    """
    stats, mix, done = searcher.stats, WORDS_ONLY, 0
    needs_bags = any(config.voting.compares_neighbors for config in configs)
    parts: list[list[_Outcome]] = [[] for _ in configs]
    limit, weighting = searcher.budget.voting_bags if needs_bags else None, configs[0].weighting
    for fetched in neighborhoods(searcher, weighted, hits, limit, embeddings is not None):
        compared = _vectors_of(searcher, fetched, weighting) if needs_bags else None
        if embeddings is not None:
            own, done = embeddings[done : done + len(fetched.rows)], done + len(fetched.rows)
            mix = Mix(1.0, as_compared(fetched.texts.embeddings, stats), as_compared(own, stats))
        for outcomes, config in zip(parts, configs, strict=True):
            if embeddings is not None:
                mix = mix._replace(word_share=word_share(config, stats))
            near = fetched.top(config.k)
            voters = weight_neighbors(near, config, compared, mix)
            outcomes.append(_Outcome(count_votes(near, voters, stats, config), voters))
        del fetched, near, compared  # Free them before the next are fetched.
    return list(map(stack_rows, parts))


def _revote_with_embeddings(
    searcher: Searcher,
    queries: TokenizedQueries,
    weighted: WeightedQueries,
    hits: Hits,
    outcomes: dict[QueryConfig, _Outcome],
) -> None:
    """Replace the outcomes of the queries that words alone do not settle."""
    unsettled = {
        config: ~(is_settled(outcome.tally, searcher.stats, share) | queries.is_blank)
        for config, outcome in outcomes.items()
        if (share := word_share(config, searcher.stats)) < 1
    }
    rows = np.flatnonzero(np.any([*unsettled.values()], axis=0))
    if not len(rows):
        return
    if queries.embeddings is None:
        raise UsageError("this index has embeddings, so its queries need a model to embed them")
    embeddings, weighted = queries.embeddings(rows), weighted.take(rows)
    nearest = searcher.search_embeddings(
        embeddings, weighted.queries.excluded, hits.hashes.shape[1]
    )
    hits = interleave(take_rows(hits, rows), nearest)
    mixed = _vote(searcher, weighted, hits, [*unsettled], embeddings)
    for (config, is_replaced), second in zip(unsettled.items(), mixed, strict=True):
        order = np.arange(len(is_replaced))
        order[is_replaced] = len(order) + np.flatnonzero(is_replaced[rows])
        outcomes[config] = take_rows(stack_rows([outcomes[config], second]), order)


def mixed_similarities(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    config: QueryConfig,
    embeddings: np.ndarray,
) -> np.ndarray:
    """The similarity that the vote with embeddings gives each of any number of hits."""
    weighted = weighted._replace(is_held_out=True)  # A stored text would be compared with none.
    parts = []
    for start in range(0, hits.hashes.shape[1], config.k):
        rest = hits.scores[:, start:], hits.hashes[:, start:], (hits.found - start).clip(0)
        some = Hits(*rest, hits.candidates).top(config.k)
        (outcome,) = _vote(searcher, weighted, some, [config], embeddings)
        parts.append(outcome.voters.similarities)
    return np.hstack(parts)


def _round_estimates(searcher: Searcher, tally: Tally) -> Tally:
    """An ordinal index answers with the nearest value that it has seen."""
    values = np.array(searcher.nearest_values(tally.votes.values.tolist()), np.float64)
    return tally._replace(votes=tally.votes._replace(values=values))


def predict(
    searcher: Searcher,
    queries: TokenizedQueries,
    configs: Sequence[QueryConfig],
    count_candidates: bool = False,
) -> list[Predictions]:
    """Search once, and give the predictions under each config.

    Args:
        configs: They may differ in `k`, `vote` and `word_share`, and in nothing else.
        count_candidates: Also count the texts that share a term with each query, which is slower.
    """
    stats, widest = searcher.stats, configs[0]._replace(k=max(config.k for config in configs))
    if widest.min_confidence and stats.settings.regression:
        raise UsageError("regression has no confidence: leave out `min_confidence=`")
    require_embeddings(stats, configs)
    weighted = weight_queries(searcher, queries, widest)
    hits = searcher.search(weighted.queries, widest, count_candidates)
    # The words' own vote does not depend on their share, so it is counted once for all shares.
    by_words = list(dict.fromkeys(config._replace(word_share=None) for config in configs))
    first = dict(zip(by_words, _vote(searcher, weighted, hits, by_words), strict=True))
    outcomes = {config: first[config._replace(word_share=None)] for config in configs}
    if stats.settings.embedding_model:
        _revote_with_embeddings(searcher, queries, weighted, hits, outcomes)
    predictions = []
    for tally, voters in map(outcomes.__getitem__, configs):
        if stats.settings.ordinal:
            tally = _round_estimates(searcher, tally)
        predictions.append(Predictions(tally, voters, weighted, hits, stats.multi_label))
    return predictions
