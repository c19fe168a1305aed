"""A batch of texts, from words to answers or neighbours."""

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from textknn.results import Neighbors
from textknn.search.corpus import Corpus
from textknn.search.neighborhoods import Neighborhood, neighborhoods
from textknn.search.questions import asked
from textknn.settings import Choices
from textknn.vote.answers import Answer, Verdicts
from textknn.vote.confidence import check_min_confidence
from textknn.vote.explain import describe
from textknn.vote.tally import poll

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request(abc.ABC, Generic[Result]):
    """What is asked of each text, in a form that another process can answer."""

    choices: Choices

    @property
    @abc.abstractmethod
    def counts_candidates(self) -> bool: ...

    @abc.abstractmethod
    def answer(self, corpus: Corpus, texts: list[str], most_entries: int) -> list[Result]:
        """A result for each text, from a single search."""

    def _neighborhoods(
        self, corpus: Corpus, texts: list[str], most_entries: int, vectors: bool
    ) -> Iterator[Neighborhood]:
        questions = asked(texts, corpus.facts.profile.analyzer)
        method, count = corpus.facts.method(self.choices), self.counts_candidates
        return neighborhoods(
            corpus, questions, method, most_entries, vectors=vectors, count_candidates=count
        )


@dataclass(frozen=True)
class ForAnswers(Request[Answer]):
    min_confidence: float
    explain: bool

    @property
    def counts_candidates(self) -> bool:
        return self.explain

    def answer(self, corpus: Corpus, texts: list[str], most_entries: int) -> list[Answer]:
        method = corpus.facts.method(self.choices)
        check_min_confidence(self.min_confidence, corpus.facts)
        answers: list[Answer] = []
        for near in self._neighborhoods(corpus, texts, most_entries, self.explain):
            cast = poll(near, method.vote, method.k)
            verdicts = Verdicts(corpus, near, cast, self.min_confidence)
            if self.explain:
                verdicts.explanations = describe(corpus, near, method, texts[len(answers) :], cast)
            answers += verdicts.answers()
        return answers


class ForNeighbors(Request[Neighbors]):
    counts_candidates = True

    def answer(self, corpus: Corpus, texts: list[str], most_entries: int) -> list[Neighbors]:
        method = corpus.facts.method(self.choices)
        found = self._neighborhoods(corpus, texts, most_entries, vectors=False)
        return [neighbors for near in found for neighbors in describe(corpus, near, method)]
