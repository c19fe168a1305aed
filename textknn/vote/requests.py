"""A batch of texts, from words to answers or neighbours."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from textknn.model.results import Neighbors
from textknn.search.neighborhoods import Neighborhood, neighborhoods
from textknn.search.queries import tokenize_queries
from textknn.search.searcher import Searcher
from textknn.settings import QueryOptions
from textknn.vote.answers import Answer, Verdicts
from textknn.vote.confidence import check_min_confidence
from textknn.vote.explain import describe
from textknn.vote.tally import poll

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request(abc.ABC, Generic[Result]):
    """What is asked of each text, in a form that another process can answer."""

    options: QueryOptions

    @property
    @abc.abstractmethod
    def counts_candidates(self) -> bool: ...

    @abc.abstractmethod
    def answer(self, searcher: Searcher, texts: list[str], max_entries: int) -> list[Result]:
        """A result for each text, from a single search."""

    def _neighborhoods(
        self, searcher: Searcher, texts: list[str], max_entries: int, vectors: bool
    ) -> Iterator[Neighborhood]:
        tokenized = tokenize_queries(texts, searcher.stats.settings.analyzer)
        config, count = searcher.stats.config(self.options), self.counts_candidates
        return neighborhoods(
            searcher, tokenized, config, max_entries, vectors=vectors, count_candidates=count
        )


@dataclass(frozen=True)
class ClassifyRequest(Request[Answer]):
    min_confidence: float
    explain: bool

    @property
    def counts_candidates(self) -> bool:
        return self.explain

    def answer(self, searcher: Searcher, texts: list[str], max_entries: int) -> list[Answer]:
        config = searcher.stats.config(self.options)
        check_min_confidence(self.min_confidence, searcher.stats)
        answers: list[Answer] = []
        for near in self._neighborhoods(searcher, texts, max_entries, self.explain):
            cast = poll(near, config.vote, config.k)
            verdicts = Verdicts(searcher, near, cast, self.min_confidence)
            if self.explain:
                verdicts.explanations = describe(
                    searcher, near, config, texts[len(answers) :], cast
                )
            answers += verdicts.answers()
        return answers


class NeighborsRequest(Request[Neighbors]):
    counts_candidates = True

    def answer(self, searcher: Searcher, texts: list[str], max_entries: int) -> list[Neighbors]:
        config = searcher.stats.config(self.options)
        found = self._neighborhoods(searcher, texts, max_entries, vectors=False)
        return [neighbors for near in found for neighbors in describe(searcher, near, config)]
