"""What a caller asks about a batch of texts, in a form that another process can answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from textknn.model.results import Neighbors
from textknn.search.metric import Metric
from textknn.search.queries import Embed, tokenize_queries, weight_queries
from textknn.search.searcher import Searcher
from textknn.settings import QueryOptions, whole_number
from textknn.vote.answers import Answer, as_answers
from textknn.vote.calibration import calibrated
from textknn.vote.explain import describe_hits, explain
from textknn.vote.predict import predict

Result = TypeVar("Result", covariant=True)


class Request(Protocol[Result]):
    """Something to work out for each text of a batch."""

    def answer(self, searcher: Searcher, texts: list[str], max_entries: int) -> Iterable[Result]:
        """A result for each text, in order."""


@dataclass(frozen=True)
class ClassifyRequest:
    """Asks for each text's `Answer`. An index with embeddings needs `embed`."""

    options: QueryOptions
    explain: bool | int = False
    embed: Embed | None = None

    def explained(self, k: int) -> int:
        """How many of an answer's k neighbours are listed with it."""
        if isinstance(self.explain, bool | np.bool_) or not self.explain:
            return k * bool(self.explain)
        return min(whole_number("explain", self.explain), k)

    def answer(self, searcher: Searcher, texts: list[str], max_entries: int) -> Iterable[Answer]:
        stats = searcher.stats
        config = stats.config(self.options)
        queries = tokenize_queries(texts, stats.settings.analysis, self.embed)
        listed = self.explained(config.k)
        (predictions,) = predict(searcher, queries, [config], max_entries, listed > 0)
        probabilities = calibrated(searcher, predictions.tally, config, max_entries)
        explanations = None
        if listed:
            explanations = explain(searcher, texts, predictions, config, listed, max_entries)
        return as_answers(stats, predictions, probabilities, config.min_confidence, explanations)


@dataclass(frozen=True)
class NeighborsRequest:
    """Asks for each text's nearest stored texts, by words."""

    options: QueryOptions

    def answer(self, searcher: Searcher, texts: list[str], max_entries: int) -> list[Neighbors]:
        config = searcher.stats.config(self.options)
        queries = tokenize_queries(texts, searcher.stats.settings.analysis)
        weighted = weight_queries(searcher, queries, config)
        hits = searcher.search(weighted.queries, config, count_candidates=True)
        similarities = Metric.of(config).similarities(weighted.queries.vectors, hits.scores)
        return describe_hits(searcher, weighted, hits, similarities, config)
