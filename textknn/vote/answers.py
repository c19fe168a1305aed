"""Answers: one for each text, each a light view of its batch's arrays."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from textknn.model.results import Neighbors
from textknn.search.neighborhoods import Neighborhood
from textknn.search.searcher import Searcher
from textknn.vote.confidence import calibrated
from textknn.vote.tally import LABEL_THRESHOLD, Poll, count_votes, estimate_values


class Verdicts:
    """What a batch's votes came to."""

    def __init__(
        self, searcher: Searcher, near: Neighborhood, cast: Poll, min_confidence: float
    ) -> None:
        stats, count = searcher.stats, len(cast.found)
        self.names, self.multi_label = stats.names, stats.multi_label
        self.is_stored = cast.is_stored
        self.explanations: Sequence[Neighbors] | None = None
        self.values: list[float | None] | None = None
        self.labels: list[str | None] = [None] * count
        self.confidences: list[float] = [0.0] * count
        self.tally = None
        if stats.settings.regression:
            values = estimate_values(near, cast, stats).tolist()
            known = [value for value in values if not math.isnan(value)]
            rounded = iter(searcher.nearest_values(known) if stats.settings.ordinal else known)
            self.values = [None if math.isnan(value) else next(rounded) for value in values]
            return
        self.tally = tally = count_votes(near, cast, stats)
        self.probabilities, confidences = calibrated(tally, stats, cast.vote)
        winners = np.where(confidences >= min_confidence, tally.winners, 0)
        self.labels = list(map(self.names.__getitem__, winners.tolist()))
        self.confidences = confidences.tolist()

    def by_label(self, row: int, entries: np.ndarray) -> dict[str, float]:
        """One question's part of an array that lies beside the votes, the winner first."""
        assert self.tally is not None
        votes = self.tally.votes
        span = slice(votes.offsets[row], votes.offsets[row + 1])
        names = [str(self.names[label]) for label in votes.columns[span].tolist()]
        ranked = list(
            zip((-votes.values[span]).tolist(), names, entries[span].tolist(), strict=True)
        )
        return {name: value for _, name, value in ranked[:1] + sorted(ranked[1:])}

    def answers(self) -> list["Answer"]:
        return list(
            map(Answer, repeat(self), range(len(self.labels)), self.labels, self.confidences)
        )


class Answer:
    """What an index makes of one text.

    Attributes:
        label: The winning label. None when unsure, and under regression.
        confidence: The probability that the winning label is right; 0 when there is none.
    """

    __slots__ = ("_row", "_verdicts", "confidence", "label")

    def __init__(self, verdicts: Verdicts, row: int, label: str | None, confidence: float) -> None:
        self._verdicts = verdicts
        self._row = row
        self.label = label
        self.confidence = confidence

    @property
    def scores(self) -> dict[str, float]:
        """The votes of each label that a neighbour has, best first."""
        tally = self._verdicts.tally
        return self._verdicts.by_label(self._row, tally.votes.values) if tally else {}

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability of each of those labels. The labels left out share what remains."""
        verdicts = self._verdicts
        return verdicts.by_label(self._row, verdicts.probabilities) if verdicts.tally else {}

    @property
    def margin(self) -> float:
        """The winner's votes less the runner-up's. The smallest are the most worth labelling."""
        tally = self._verdicts.tally
        return float(tally.margins[self._row]) if tally else 0.0

    @property
    def labels(self) -> list[str]:
        """Every label that applies, best first. More than one only in a multi-label index."""
        tally = self._verdicts.tally
        if self.label is None or not tally or not self._verdicts.multi_label:
            return [] if self.label is None else [self.label]
        support = self._verdicts.by_label(self._row, tally.support)
        return [name for name in support if name == self.label or support[name] > LABEL_THRESHOLD]

    @property
    def value(self) -> float | None:
        """The number, under regression. None when unsure."""
        values = self._verdicts.values
        return values[self._row] if values else None

    @property
    def stored(self) -> bool:
        """Whether this very text is in the index, and the answer is the one stored for it."""
        return bool(self._verdicts.is_stored[self._row])

    @property
    def neighbors(self) -> Neighbors | None:
        """With `explain=True`: the neighbours, each with its vote and the words that it shares."""
        explanations = self._verdicts.explanations
        return explanations[self._row] if explanations else None

    def record(self, top: int | None = None) -> dict[str, Any]:
        """As JSON takes it, with the `top` likeliest labels if asked."""
        verdicts = self._verdicts
        record: dict[str, Any] = {"label": self.label, "confidence": self.confidence}
        record["margin"] = self.margin
        if verdicts.values:
            record = dict.fromkeys(record) | {"value": self.value}
        if verdicts.multi_label:
            record["labels"] = self.labels
        if top:
            likeliest = list(self.probabilities.items())[:top]
            record["top"] = [{"label": name, "confidence": chance} for name, chance in likeliest]
        if self.neighbors is not None:
            record |= self.neighbors.record()
        return record

    def _facts(self) -> tuple[object, ...]:
        return self.label, self.confidence, self.value, self.scores

    def __eq__(self, other: object) -> bool:
        return self._facts() == other._facts() if isinstance(other, Answer) else NotImplemented

    def __repr__(self) -> str:
        if self._verdicts.values:
            return f"Answer(value={self.value!r})"
        return f"Answer(label={self.label!r}, confidence={self.confidence:.3f})"
