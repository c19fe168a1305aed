"""The worst few answers of an evaluation, with the neighbours that gave them."""

from typing import NamedTuple

import numpy as np

from textknn.engine.kernels.csr import Csr
from textknn.engine.records.document import Document, Label
from textknn.engine.records.results import shown_id
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.explain import SNIPPET_CHARACTERS
from textknn.engine.vote.held_out import LabelledBatch
from textknn.engine.vote.tally import Voters
from textknn.evaluation.batches import LabelEncoder
from textknn.evaluation.label_rows import errors_by_row, f1_by_row

_MISTAKES = 20
_NEIGHBORS = 5


class MistakeNeighbor(NamedTuple):
    """A stored text that voted for a wrong answer."""

    id: str
    label: Label | None
    similarity: float
    vote: float
    snippet: str


class Mistake(NamedTuple):
    """A document that got a wrong answer."""

    id: str
    label: Label
    predicted: Label
    confidence: float | None  # None under regression.
    snippet: str
    neighbors: list[MistakeNeighbor]  # Those with the largest votes.


class _Candidate(NamedTuple):
    severity: float  # The confidence, or under regression the error.
    text_hash: int
    label: Label
    predicted: Label
    document: Document | None  # Only test data has it; stored documents are looked up at the end.
    neighbors: list[tuple[int, float, float]]  # Each one's text hash, similarity and vote.


def _top_voters(voters: Voters, row: int, text_hash: int) -> list[tuple[int, float, float]]:
    hashes = voters.hits.hashes[row]
    votes = voters.weights[row] + (voters.is_stored[row] & (hashes == text_hash))
    ranks = np.argsort(-votes, kind="stable")[: min(_NEIGHBORS, (votes > 0).sum())].tolist()
    return [(int(hashes[r]), float(voters.similarities[row, r]), float(votes[r])) for r in ranks]


class WorstMistakes:
    """Keeps the most confident wrong answers, or the largest errors, once for each text."""

    def __init__(self, labels: LabelEncoder) -> None:
        self._labels = labels
        self._worst: list[_Candidate] = []

    def add(
        self, batch: LabelledBatch, predicted: Csr, confidences: np.ndarray, voters: Voters
    ) -> None:
        if self._labels.regression:
            severity = errors_by_row(batch.truth, predicted)
        else:
            severity = confidences * (f1_by_row(batch.truth, predicted) < 1)
        wrong = np.flatnonzero((severity > 0) & (predicted.lengths > 0))
        hashes = batch.queries.hashes
        wrong = wrong[np.unique(hashes[wrong], return_index=True)[1]]
        by_hash = {one.text_hash: one for one in self._worst}
        for row in wrong[np.argsort(-severity[wrong], kind="stable")[:_MISTAKES]].tolist():
            text_hash = int(hashes[row])
            by_hash[text_hash] = _Candidate(
                float(severity[row]),
                text_hash,
                self._labels.decode(batch.truth, row),
                self._labels.decode(predicted, row),
                batch.documents[row] if batch.documents else None,
                _top_voters(voters, row, text_hash),
            )
        self._worst = sorted(by_hash.values(), key=lambda c: (-c.severity, c.text_hash))[:_MISTAKES]

    def _describe(self, candidate: _Candidate, searcher: Searcher) -> Mistake:
        severity, text_hash, label, predicted, document, voters = candidate
        hashes = np.array([voter[0] for voter in voters], np.uint64)
        shown = searcher.representatives(hashes, SNIPPET_CHARACTERS)
        neighbors = []
        for near_hash, similarity, vote in voters:
            near, _ = shown[near_hash]
            name = shown_id(near.id, near_hash)
            neighbors.append(MistakeNeighbor(name, near.label, similarity, vote, near.text))
        if document:
            name = shown_id(document.id or document.place, text_hash)
        else:
            own_hash = np.array([text_hash], np.uint64)
            document, _ = searcher.representatives(own_hash, SNIPPET_CHARACTERS)[text_hash]
            name = shown_id(document.id, text_hash)
        confidence = None if self._labels.regression else severity
        return Mistake(name, label, predicted, confidence, document.text, neighbors)

    def describe(self, searcher: Searcher) -> list[Mistake]:
        return [self._describe(candidate, searcher) for candidate in self._worst]
