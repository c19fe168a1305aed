"""The one step from queries to predictions.

Classifying, calibration, evaluation, tuning and the audit all go through `predict`.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from textknn.errors import UsageError
from textknn.kernels.csr import Csr, offsets_of
from textknn.kernels.rows import stack_rows
from textknn.search.neighborhoods import neighborhoods
from textknn.search.queries import TokenizedQueries, WeightedQueries, weight_queries
from textknn.search.searcher import Hits, Searcher
from textknn.search.weights import look_up_weights
from textknn.settings import QueryConfig
from textknn.vote.tally import LABEL_THRESHOLD, Tally, Voters, count_votes, weight_neighbors


@dataclass
class Predictions:
    """What a batch of queries gets under one config, before any confidence threshold."""

    tally: Tally
    voters: Voters
    weighted: WeightedQueries
    multi_label: bool

    @functools.cached_property
    def labels(self) -> Csr:
        """Each query's labels, the winner first, or its estimate. An empty row is unsure."""
        votes = self.tally.votes
        applies = (self.tally.support.values > LABEL_THRESHOLD) & self.multi_label
        applies[votes.offsets[:-1][votes.lengths > 0]] = True
        return Csr(
            offsets_of(applies)[votes.offsets], votes.columns[applies], votes.values[applies]
        )


class _Outcome(NamedTuple):
    tally: Tally
    voters: Voters


def _vote(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    configs: Sequence[QueryConfig],
    max_entries: int,
) -> list[_Outcome]:
    """Let the hits vote under each config. Their texts are fetched once for all the configs."""
    needs_bags = any(config.voting.compares_neighbors for config in configs)
    parts: list[list[_Outcome]] = [[] for _ in configs]
    for fetched in neighborhoods(searcher, weighted, hits, max_entries if needs_bags else None):
        terms, term_weights = fetched.texts.bags.terms, np.empty(0)
        if needs_bags:
            term_weights, _ = look_up_weights(searcher, terms, configs[0].weighting)
        for outcomes, config in zip(parts, configs, strict=True):
            near = fetched.top(config.k)
            voters = weight_neighbors(near, config, term_weights)
            outcomes.append(_Outcome(count_votes(near, voters, searcher.stats, config), voters))
    return list(map(stack_rows, parts))


def _round_estimates(searcher: Searcher, tally: Tally) -> Tally:
    """An ordinal index answers with the nearest value that it has seen."""
    values = np.array(searcher.nearest_values(tally.votes.values.tolist()), np.float64)
    return tally._replace(votes=tally.votes._replace(values=values))


def predict(
    searcher: Searcher,
    queries: TokenizedQueries,
    configs: Sequence[QueryConfig],
    max_entries: int,
    count_candidates: bool = False,
) -> list[Predictions]:
    """Search once, and give the predictions under each config.

    Args:
        configs: They may differ in `k`, `vote` and `word_share`, and in nothing else.
        max_entries: How many entries of the neighbours' bags may be in memory at a time.
        count_candidates: Also count the texts that share a term with each query, which is slower.
    """
    stats, widest = searcher.stats, configs[0]._replace(k=max(config.k for config in configs))
    if widest.min_confidence and stats.settings.regression:
        raise UsageError("regression has no confidence: leave out `min_confidence=`")
    weighted = weight_queries(searcher, queries, widest)
    hits = searcher.search(weighted.queries, widest, count_candidates)
    predictions = []
    for tally, voters in _vote(searcher, weighted, hits, configs, max_entries):
        if stats.settings.ordinal:
            tally = _round_estimates(searcher, tally)
        predictions.append(Predictions(tally, voters, weighted, stats.multi_label))
    return predictions
