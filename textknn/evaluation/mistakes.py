"""The worst few answers of an evaluation, with the neighbours that gave them."""

from typing import NamedTuple

import numpy as np

from textknn.evaluation.cases import Cases, Labels
from textknn.evaluation.guesses import Guesses, Voters
from textknn.evaluation.scores import errors, overlaps
from textknn.model.document import Document, Label
from textknn.model.results import shown_id
from textknn.search.searcher import Searcher
from textknn.vote.explain import SNIPPET_CHARACTERS, representative

_MISTAKES = 20
_VOTERS = 5


class Voter(NamedTuple):
    id: str
    label: Label | None
    similarity: float
    vote: float
    snippet: str


class Mistake(NamedTuple):
    id: str
    label: Label | None
    predicted: Label | None
    confidence: float | None  # None under regression
    snippet: str
    neighbors: list[Voter]  # those with the largest votes


class _Noted(NamedTuple):
    badness: float
    text_hash: int
    label: Label | None
    predicted: Label | None
    document: Document | None
    voters: Voters


class WorstMistakes:
    """The surest wrong answers, or the largest errors. Copies of a text are listed once."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._noted: list[_Noted] = []

    def add(self, cases: Cases, guesses: Guesses, voters: Voters) -> None:
        """`guesses` has a row for each document, and `voters` one for each text."""
        truth, guessed = cases.truth, guesses.labels
        if self._labels.regression:
            badness = errors(truth, guessed, 0.0)
        else:
            badness = guesses.confidences * (overlaps(truth, guessed) < 1)
        wrong = np.flatnonzero((badness > 0) & (guessed.lengths > 0))
        hashes = cases.texts.hashes[cases.owners]
        wrong = wrong[np.unique(hashes[wrong], return_index=True)[1]]
        noted = {one.text_hash: one for one in self._noted}
        for row in wrong[np.argsort(-badness[wrong], kind="stable")[:_MISTAKES]].tolist():
            ballots = voters.ballots[cases.owners[row]]
            largest = np.argsort(-ballots, kind="stable")[: min(_VOTERS, (ballots > 0).sum())]
            noted[int(hashes[row])] = _Noted(
                float(badness[row]),
                int(hashes[row]),
                self._labels.shown(truth, row),
                self._labels.shown(guessed, row),
                cases.documents[row] if cases.documents else None,
                Voters(*(array[cases.owners[row], largest] for array in voters)),
            )
        self._noted = sorted(noted.values(), key=lambda one: (-one.badness, one.text_hash))[
            :_MISTAKES
        ]

    def _described(self, noted: _Noted, searcher: Searcher) -> Mistake:
        hashes = np.unique(np.append(noted.voters.hashes, np.uint64(noted.text_hash)))
        copies = searcher.describe(hashes, SNIPPET_CHARACTERS)
        neighbors = []
        for text_hash, similarity, vote in zip(
            *(array.tolist() for array in noted.voters), strict=True
        ):
            near = representative(copies[text_hash])
            neighbors.append(
                Voter(shown_id(near.id, text_hash), near.label, similarity, vote, near.text)
            )
        if own := noted.document:
            name = shown_id(own.id or own.place, noted.text_hash)
        else:
            own = representative([c for c in copies[noted.text_hash] if c.label == noted.label])
            name = shown_id(own.id, noted.text_hash)
        confidence = None if self._labels.regression else noted.badness
        return Mistake(name, noted.label, noted.predicted, confidence, own.text, neighbors)

    def described(self, searcher: Searcher) -> list[Mistake]:
        return [self._described(noted, searcher) for noted in self._noted]
