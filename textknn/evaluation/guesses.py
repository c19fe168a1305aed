"""What an index answers for a batch, as arrays, under many methods from one search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.compiled.sparse import Sparse, stack
from textknn.evaluation.rows import as_values, is_first, only
from textknn.facts import Facts
from textknn.search.corpus import Corpus
from textknn.search.neighborhoods import Neighborhood, neighborhoods
from textknn.search.questions import Questions
from textknn.settings import Budget, Method
from textknn.vote.confidence import calibrated
from textknn.vote.tally import LABEL_THRESHOLD, Poll, Tally, count_votes, estimate_values, poll


class Guesses(NamedTuple):
    labels: Sparse  # in the form of `Texts.targets`, the winner first; an empty row is unsure
    confidences: np.ndarray

    @classmethod
    def certain(cls, labels: Sparse) -> "Guesses":
        return cls(labels, np.ones(labels.height))

    def take(self, rows: np.ndarray) -> "Guesses":
        return Guesses(self.labels.take(rows), self.confidences[rows])

    def at_least(self, confidence: float) -> "Guesses":
        sure = self.confidences >= confidence
        return self._replace(labels=only(self.labels, sure[self.labels.entry_rows]))


class Voters(NamedTuple):
    """Each question's neighbours. Places past the last have a ballot of 0."""

    keys: np.ndarray
    similarities: np.ndarray
    ballots: np.ndarray


def chosen_labels(tally: Tally, facts: Facts) -> Sparse:
    """As `Answer.labels`, for a whole batch."""
    others = (tally.support > LABEL_THRESHOLD) & facts.multi_label
    return only(tally.votes, is_first(tally.votes) | others)


def _decided(near: Neighborhood, cast: Poll, facts: Facts, confident: bool) -> Guesses:
    if facts.profile.regression:
        return Guesses.certain(as_values(estimate_values(near, cast, facts)))
    tally = count_votes(near, cast, facts)
    labels = chosen_labels(tally, facts)
    if not confident:
        return Guesses.certain(labels)
    return Guesses(labels, calibrated(tally, facts, cast.vote).of_winners)


def _nearest(near: Neighborhood, k: int) -> Neighborhood:
    """Without the neighbours past k, so that a small k costs little."""
    rows, similarities = (np.ascontiguousarray(a[:, :k]) for a in (near.rows, near.similarities))
    return near._replace(rows=rows, similarities=similarities)


def _voters(near: Neighborhood, cast: Poll) -> Voters:
    keys = near.hits.keys[:, : near.rows.shape[1]]
    alone = cast.is_stored[:, None] & (keys == near.questions.keys[:, None])
    return Voters(keys, near.similarities, cast.ballots + alone)


def guess(
    corpus: Corpus, questions: Questions, methods: Sequence[Method], budget: Budget
) -> tuple[list[Guesses], Voters]:
    """The answers under methods that differ only in k and vote.

    The voters and the confidences are those of the first method; the others' confidences are 1.
    """
    widest = methods[0]._replace(k=max(method.k for method in methods))
    vectors = any(method.vote == "ridge" for method in methods)
    parts: list[list[Guesses]] = [[] for _ in methods]
    voters = []
    for found in neighborhoods(corpus, questions, widest, budget.batch_entries, vectors=vectors):
        for place, method in enumerate(methods):
            near = _nearest(found, method.k)
            cast = poll(near, method.vote, method.k)
            parts[place].append(_decided(near, cast, corpus.facts, confident=not place))
            if not place:
                voters.append(_voters(near, cast))
    joined = [
        Guesses(stack([g.labels for g in part]), np.concatenate([g.confidences for g in part]))
        for part in parts
    ]
    return joined, Voters(*map(np.concatenate, zip(*voters, strict=True)))


def rounded(guesses: Guesses, index: Corpus) -> Guesses:
    """An ordinal index answers with the values that it has seen."""
    if not index.facts.profile.ordinal:
        return guesses
    values = np.array(index.nearest_values(guesses.labels.values.tolist()), np.float64)
    return guesses._replace(labels=guesses.labels._replace(values=values))
