"""Scores from running counts, so that no answer has to be kept."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from textknn.evaluation.guesses import Guesses
from textknn.evaluation.rows import is_among, is_first
from textknn.kernels.csr import Csr
from textknn.model.stats import IndexStats

TITLES = {
    "accuracy": "accuracy",
    "zero_one_loss": "0/1 loss",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "calibration_error": "calibration error",
}
_STEPS = 100  # of confidence
_BINS = 10
_THRESHOLDS = (0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)  # in steps


class LabelScore(NamedTuple):
    label: str
    documents: int
    precision: float
    recall: float
    f1: float


class Confusion(NamedTuple):
    label: str
    predicted: str | None  # None when unsure
    documents: int


class Bin(NamedTuple):
    """The answers of one tenth of the range of confidence."""

    documents: int
    confidence: float
    accuracy: float


class Coverage(NamedTuple):
    """The share of documents answered at some confidence, and how many of those are right."""

    min_confidence: float
    coverage: float
    accuracy: float


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def overlaps(truth: Csr, guessed: Csr) -> np.ndarray:
    """Each document's F1, which is 1 when it got just its own labels."""
    return 2 * truth.row_sums(is_among(truth, guessed)) / (truth.lengths + guessed.lengths)


def errors(truth: Csr, guessed: Csr, mean: float) -> np.ndarray:
    """How far each estimate is off. An unsure answer counts as the mean."""
    return np.abs(np.where(guessed.lengths, guessed.row_sums(guessed.values), mean) - truth.values)


class Scoreboard:
    def __init__(self, stats: IndexStats) -> None:
        self.regression, self.multi_label = stats.settings.regression, stats.multi_label
        self._ordinal, self._mean = stats.settings.ordinal, stats.mean
        self.documents = self.unsure = self._right = 0
        self._absolute = self._squared = 0.0
        self._by_label = np.zeros((3, 1), np.int64)  # true, guessed, both
        self._pairs: Counter[int] = Counter()
        self._by_step = np.zeros((3, _STEPS))  # answers, their confidence, right winners

    def add(self, truth: Csr, guesses: Guesses) -> None:
        """Count documents, each with its guess."""
        guessed = guesses.labels
        answered = guessed.lengths > 0
        self.documents += truth.n_rows
        self.unsure += int((~answered).sum())
        if self.regression:
            off = errors(truth, guessed, self._mean)
            self._right += int((answered & (off == 0)).sum())
            self._absolute += float(off.sum())
            self._squared += float(off @ off)
            return
        self.multi_label |= len(truth.columns) > truth.n_rows
        self._right += int((overlaps(truth, guessed) == 1).sum())
        is_right, is_winner = is_among(guessed, truth), is_first(guessed)
        self._count_labels(truth.columns, guessed.columns, guessed.columns[is_right])
        if not self.multi_label:
            winners = guessed.row_sums(guessed.columns).astype(np.int64)
            self._pairs.update((truth.columns.astype(np.int64) << 32 | winners).tolist())
        said = guesses.confidences[answered]
        steps = np.searchsorted(np.arange(1, _STEPS) / _STEPS, said, "right")
        self._by_step += [np.bincount(steps, w, _STEPS) for w in (None, said, is_right[is_winner])]

    def _count_labels(self, *kinds: np.ndarray) -> None:
        width = max(self._by_label.shape[1], *(int(kind.max(initial=0)) + 1 for kind in kinds))
        if missing := width - self._by_label.shape[1]:
            self._by_label = np.pad(self._by_label, ((0, 0), (0, missing)))
        for counts, labels in zip(self._by_label, kinds, strict=True):
            np.add.at(counts, labels, 1)

    def figures(self) -> dict[str, float]:
        """The scores that have a meaning for this kind of label, the chief one first."""
        accuracy = _share(self._right, self.documents)
        exact = {"accuracy": accuracy, "zero_one_loss": 1 - accuracy}
        if self.regression:
            rmse = math.sqrt(_share(self._squared, self.documents))
            sizes = {"rmse": rmse, "mae": _share(self._absolute, self.documents)}
            return sizes | exact if self._ordinal else sizes
        true, guessed, both = self._by_label
        met = true + guessed > 0
        macro = {"macro_f1": _share(math.fsum(2 * both[met] / (true + guessed)[met]), met.sum())}
        micro = {"micro_f1": _share(2 * both.sum(), true.sum() + guessed.sum())}
        return micro | macro | exact if self.multi_label else exact | macro | micro

    def by_label(self, names: list[str]) -> list[LabelScore]:
        """Each label that was true or guessed, the largest first."""
        scores = [
            LabelScore(name, true, _share(both, said), _share(both, true), 2 * both / (true + said))
            for name, (true, said, both) in zip(names, self._by_label.T.tolist(), strict=False)
            if true or said
        ]
        return sorted(scores, key=lambda score: (-score.documents, score.label))

    def confusions(self, names: list[str]) -> list[Confusion]:
        """The cells of the confusion matrix that are not 0, the largest first."""
        cells = [
            Confusion(names[pair >> 32], names[pair & 0xFFFFFFFF] or None, count)
            for pair, count in self._pairs.items()
            if not self.multi_label
        ]
        return sorted(cells, key=lambda cell: (-cell.documents, cell.label, cell.predicted or ""))

    def calibration(self) -> list[Bin]:
        bins = self._by_step.reshape(3, _BINS, -1).sum(axis=2).T.tolist()
        return [Bin(int(size), said / size, right / size) for size, said, right in bins if size]

    def calibration_error(self) -> float:
        """The gap between confidence and accuracy in each bin, averaged over the answers."""
        gaps = (size * abs(said - right) for size, said, right in self.calibration())
        return _share(sum(gaps), self.documents - self.unsure)

    def coverage(self) -> list[Coverage]:
        above = {step: self._by_step[:, step:].sum(axis=1).tolist() for step in _THRESHOLDS}
        return [
            Coverage(step / _STEPS, size / self.documents, right / size)
            for step, (size, _, right) in above.items()
            if size
        ]
