"""What a caller asks about a batch of texts, in a form that another process can answer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions, whole_number
from textknn.engine.records.results import Neighbors
from textknn.engine.search.metric import Metric
from textknn.engine.search.queries import Embed, tokenize_queries, weight_queries
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.answers import Answer, as_answers
from textknn.engine.vote.calibration import (
    calibrated,
    familiar_confidences,
    fast_probabilities,
    is_familiar_only,
)
from textknn.engine.vote.confidence import MIN_PROBABILITY
from textknn.engine.vote.explain import describe_hits, explain, mark_found_by_embedding
from textknn.engine.vote.fast import fast_tally
from textknn.engine.vote.mixing import interleave, require_embeddings, word_share
from textknn.engine.vote.predict import mixed_similarities, predict

Result = TypeVar("Result", covariant=True)


class Request(Protocol[Result]):
    """Something to work out for each text of a batch."""

    def answer(self, searcher: Searcher, texts: list[str]) -> Iterable[Result]:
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

    def answer(self, searcher: Searcher, texts: list[str]) -> Iterable[Answer]:
        stats = searcher.stats
        config = stats.config(self.options)
        queries = tokenize_queries(texts, stats.settings.analysis, self.embed)
        listed = self.explained(config.k)
        if not listed and (tally := fast_tally(searcher, queries, config)):
            probabilities = fast_probabilities(searcher, tally, config)
            return as_answers(stats, tally, probabilities, config.min_confidence)
        (predictions,) = predict(searcher, queries, [config], listed > 0)
        tally = predictions.tally
        probabilities = calibrated(searcher, tally, config)
        if is_familiar_only(config, stats):
            confidences = familiar_confidences(searcher, predictions, config)
            probabilities = probabilities._replace(of_winners=confidences)
            config = config._replace(min_confidence=max(config.min_confidence, MIN_PROBABILITY))
        explanations = None
        if listed:
            explanations = explain(searcher, texts, predictions, config, listed)
        return as_answers(stats, tally, probabilities, config.min_confidence, explanations)


@dataclass(frozen=True)
class NeighborsRequest:
    """Asks for each text's k nearest stored texts. An index with embeddings needs `embed`."""

    options: QueryOptions
    full_text: bool = False
    embed: Embed | None = None

    def answer(self, searcher: Searcher, texts: list[str]) -> list[Neighbors]:
        stats = searcher.stats
        wanted = whole_number("k", self.options.get("k"))
        vote = stats.config(self.options | {"k": None})
        if self.full_text and not stats.settings.keep_text:
            raise UsageError("the index was built with `keep_text=False`: leave out `full_text=`")
        require_embeddings(stats, [vote])
        is_mixed = word_share(vote, stats) < 1
        # With embeddings, at least the texts that would vote are looked at.
        k = min(max(wanted, vote.k * is_mixed), max(stats.texts, 1))
        queries = tokenize_queries(texts, stats.settings.analysis)
        weighted = weight_queries(searcher, queries, vote)
        hits = searcher.search(weighted.queries, vote._replace(k=k), count_candidates=True)
        if not is_mixed:
            similarities = Metric.of(vote).similarities(weighted.queries.vectors, hits.scores)
            return describe_hits(searcher, weighted, hits, similarities, vote, self.full_text)

        assert self.embed
        embeddings = np.zeros((len(texts), stats.settings.dimensions), np.int8)
        rows = np.flatnonzero(~queries.is_blank)
        embeddings[rows] = self.embed([texts[row] for row in rows])
        nearest = searcher.search_embeddings(embeddings, queries.excluded, k)
        both = interleave(hits, nearest, 2 * k)
        similarities = mixed_similarities(searcher, weighted, both, vote, embeddings)
        order = np.lexsort((both.hashes, -similarities, ~both.is_filled))
        both = both._replace(hashes=np.take_along_axis(both.hashes, order, axis=1)).top(wanted)
        similarities = np.take_along_axis(similarities, order[:, :wanted], axis=1)
        lists = describe_hits(searcher, weighted, both, similarities, vote, self.full_text)
        mark_found_by_embedding(lists, hits)
        return lists
