"""`Answer`, the public result for one text. It is a light view of its batch's arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any, NamedTuple

import numpy as np

from textknn.common.display import UNSURE, label_text
from textknn.engine.records.results import Neighbors
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.tabular import Cells, Tabular
from textknn.engine.vote.confidence import Probabilities
from textknn.engine.vote.tally import Tally


class _Batch(NamedTuple):
    """What the answers of one batch share."""

    tally: Tally
    probabilities: np.ndarray
    names: list[str | None]
    applies: np.ndarray | None  # `Tally.applies`, in a multi-label index.
    is_empty: np.ndarray  # For each text, whether the answer is that no label applies.
    regression: bool
    explanations: Sequence[Neighbors] | None


class Answer(Tabular):
    """What an index makes of one text.

    Attributes:
        label: The winning label. It is None when the answer is unsure or is that no label applies,
            and under regression.
        confidence: The probability that the winning label is right, or 0 when there is none.
    """

    __slots__ = ("_batch", "_row", "confidence", "label")

    def __init__(self, batch: _Batch, row: int, label: str | None, confidence: float) -> None:
        self._batch = batch
        self._row = row
        self.label = label
        self.confidence = confidence

    def _by_label(self, entries: np.ndarray) -> dict[str, float]:
        """This answer's part of an array that has an item for each of the batch's votes."""
        if self._batch.regression:
            return {}
        votes = self._batch.tally.votes
        span = slice(votes.offsets[self._row], votes.offsets[self._row + 1])
        names = [str(self._batch.names[label]) for label in votes.columns[span].tolist()]
        ranked = [*zip((-votes.values[span]).tolist(), names, entries[span].tolist(), strict=True)]
        return {name: value for _, name, value in ranked[:1] + sorted(ranked[1:])}

    @property
    def scores(self) -> dict[str, float]:
        """The votes of each label that a neighbour has, best first."""
        return self._by_label(self._batch.tally.votes.values)

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability of each of those labels. The labels left out share what remains."""
        return self._by_label(self._batch.probabilities)

    @property
    def margin(self) -> float:
        """The winner's votes less the runner-up's. The smallest are the most worth labelling."""
        return float(self._batch.tally.margins[self._row])

    @property
    def labels(self) -> list[str]:
        """Every label that applies, best first. Only a multi-label index gives more than one."""
        if self.label is None or self._batch.applies is None:
            return [] if self.label is None else [self.label]
        return [name for name, applies in self._by_label(self._batch.applies).items() if applies]

    @property
    def is_empty(self) -> bool:
        """Whether the answer is that no label applies, which differs from being unsure."""
        return bool(self._batch.is_empty[self._row])

    @property
    def value(self) -> float | None:
        """The estimate, under regression. It is None when the answer is unsure."""
        _, values = self._batch.tally.votes.row(self._row)
        return float(values[0]) if self._batch.regression and len(values) else None

    @property
    def stored(self) -> bool:
        """Whether this very text is in the index, and the answer is the one stored for it."""
        return bool(self._batch.tally.is_stored[self._row])

    @property
    def settled(self) -> bool:
        """Whether `fast` gave this answer without a search. Its scores are then probabilities."""
        return bool(self._batch.tally.is_settled[self._row])

    @property
    def neighbors(self) -> Neighbors | None:
        """With `explain=`: the neighbours, each with its vote and the words that it shares."""
        explanations = self._batch.explanations
        return explanations[self._row] if explanations else None

    def record(self, top: int | None = None) -> dict[str, Any]:
        """The answer as a dict for JSON, with the `top` likeliest labels if asked."""
        record: dict[str, Any] = {"label": self.label, "confidence": self.confidence}
        record["margin"] = self.margin
        if self._batch.regression:
            record = dict.fromkeys(record) | {"value": self.value}
        if self._batch.applies is not None:
            record["labels"] = self.labels
        if self.is_empty:
            record["is_empty"] = True
        if top:
            likeliest = list(self.probabilities.items())[:top]
            record["top"] = [{"label": name, "confidence": chance} for name, chance in likeliest]
        if self.neighbors is not None:
            record |= self.neighbors.record()
        return record

    def _facts(self) -> dict[str, Any]:
        if self._batch.regression:
            return {"value": self.value}
        label = label_text(tuple(self.labels)) if self.labels or self.is_empty else UNSURE
        return {"label": label, "confidence": self.confidence}

    def _cells(self) -> Cells:
        rows = zip(self.scores, self.probabilities.values(), self.scores.values(), strict=True)
        return ("label", "probability", "score"), rows

    def _compared(self) -> tuple[object, ...]:
        return self.label, self.confidence, self.value, self.scores

    def __eq__(self, other: object) -> bool:
        return (
            self._compared() == other._compared() if isinstance(other, Answer) else NotImplemented
        )

    def __repr__(self) -> str:
        if self._batch.regression:
            return f"Answer(value={self.value!r})"
        return f"Answer(label={self.label!r}, confidence={self.confidence:.3f})"


@dataclass
class Answers:
    """A batch's answers. Each is made when it is reached, which spares the garbage collector."""

    batch: _Batch
    winners: np.ndarray  # Each answer's label number, or 0 if it is unsure.
    confidences: np.ndarray

    def __iter__(self) -> Iterator[Answer]:
        labels = map(self.batch.names.__getitem__, self.winners.tolist())
        return map(Answer, repeat(self.batch), count(), labels, self.confidences.tolist())


def as_answers(
    stats: IndexStats,
    tally: Tally,
    probabilities: Probabilities,
    min_confidence: float,
    explanations: Sequence[Neighbors] | None = None,
) -> Answers:
    confidences, names = probabilities.of_winners, stats.names
    applies, regression = (
        tally.applies(True) if stats.multi_label else None,
        stats.settings.regression,
    )
    winners = np.where(confidences >= min_confidence, tally.winners, 0)
    is_empty = winners == (stats.empty_set or -1)
    shares = probabilities.of_labels
    batch = _Batch(tally, shares, names, applies, is_empty, regression, explanations)
    return Answers(batch, np.where(is_empty, 0, winners), confidences)
