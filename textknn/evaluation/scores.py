"""Metrics from running counts, so that memory does not grow with the number of documents."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from textknn.evaluation.label_rows import errors_by_row, f1_by_row, first_labels, is_among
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
_STEPS = 100  # Confidence is counted in this many equal steps.
_BINS = 10
_THRESHOLDS = (0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)  # In steps.


class LabelScore(NamedTuple):
    """How well one label is predicted."""

    label: str
    documents: int
    precision: float
    recall: float
    f1: float


class Confusion(NamedTuple):
    """One cell of the confusion matrix."""

    label: str
    predicted: str | None  # None when the answer was unsure.
    documents: int


class CalibrationBin(NamedTuple):
    """The answers in one tenth of the range of confidence, and the share that are right."""

    documents: int
    confidence: float
    accuracy: float


class Coverage(NamedTuple):
    """The share of documents answered at a threshold, and the share of those that is right."""

    min_confidence: float
    coverage: float
    accuracy: float


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


class Scorer:
    """Counts predictions against the true labels, a batch at a time."""

    def __init__(self, stats: IndexStats) -> None:
        self.regression, self.multi_label = stats.settings.regression, stats.multi_label
        self._ordinal, self._mean = stats.settings.ordinal, stats.mean
        self.documents = self.unsure = self._right = 0
        self._absolute_error = self._squared_error = 0.0
        self._by_label = np.zeros((3, 1), np.int64)  # The rows are true, predicted, and both.
        self._cells: Counter[int] = Counter()  # By true label << 32 | predicted label.
        self._by_step = np.zeros((3, _STEPS))  # The rows are answers, confidence, right winners.

    def add(self, truth: Csr, predicted: Csr, confidences: np.ndarray | None = None) -> None:
        """Count some documents. The confusion matrix and calibration need `confidences`."""
        is_answered = predicted.lengths > 0
        self.documents += truth.n_rows
        self.unsure += int((~is_answered).sum())
        if self.regression:
            errors = errors_by_row(truth, predicted, self._mean)
            self._right += int((is_answered & (errors == 0)).sum())
            self._absolute_error += float(errors.sum())
            self._squared_error += float(errors @ errors)
            return
        self.multi_label |= len(truth.columns) > truth.n_rows
        self._right += int((f1_by_row(truth, predicted) == 1).sum())
        both = predicted.columns[is_among(predicted, truth)]
        self._count_labels(truth.columns, predicted.columns, both)
        if confidences is None:
            return
        if not self.multi_label:
            winners = predicted.row_sums(predicted.columns).astype(np.int64)
            self._cells.update((truth.columns.astype(np.int64) << 32 | winners).tolist())
        confidences, is_right = confidences[is_answered], is_among(first_labels(predicted), truth)
        steps = np.searchsorted(np.arange(1, _STEPS) / _STEPS, confidences, "right")
        self._by_step += [np.bincount(steps, w, _STEPS) for w in (None, confidences, is_right)]

    def _count_labels(self, *kinds: np.ndarray) -> None:
        width = max(self._by_label.shape[1], *(int(kind.max(initial=0)) + 1 for kind in kinds))
        if missing := width - self._by_label.shape[1]:
            self._by_label = np.pad(self._by_label, ((0, 0), (0, missing)))
        for counts, labels in zip(self._by_label, kinds, strict=True):
            np.add.at(counts, labels, 1)

    def metrics(self) -> dict[str, float]:
        """The metrics that apply to this kind of label, the primary one first."""
        accuracy = _share(self._right, self.documents)
        exact = {"accuracy": accuracy, "zero_one_loss": 1 - accuracy}
        if self.regression:
            rmse = math.sqrt(_share(self._squared_error, self.documents))
            errors = {"rmse": rmse, "mae": _share(self._absolute_error, self.documents)}
            return errors | exact if self._ordinal else errors
        true, predicted, both = self._by_label
        seen = true + predicted > 0
        macro = {
            "macro_f1": _share(math.fsum(2 * both[seen] / (true + predicted)[seen]), seen.sum())
        }
        micro = {"micro_f1": _share(2 * both.sum(), true.sum() + predicted.sum())}
        return micro | macro | exact if self.multi_label else exact | macro | micro

    def by_label(self, names: list[str]) -> list[LabelScore]:
        """Each label that was true or predicted, the largest first."""
        rows = zip(names, *self._by_label.tolist(), strict=False)
        scores = [
            LabelScore(
                name, true, _share(both, given), _share(both, true), 2 * both / (true + given)
            )
            for name, true, given, both in rows
            if true or given
        ]
        return sorted(scores, key=lambda score: (-score.documents, score.label))

    def confusions(self, names: list[str]) -> list[Confusion]:
        """The cells of the confusion matrix that are not 0, the largest first."""
        cells = [
            Confusion(names[pair >> 32], names[pair & 0xFFFFFFFF] or None, count)
            for pair, count in self._cells.items()
            if not self.multi_label
        ]
        return sorted(cells, key=lambda cell: (-cell.documents, cell.label, cell.predicted or ""))

    def calibration(self) -> list[CalibrationBin]:
        bins = self._by_step.reshape(3, _BINS, -1).sum(axis=2).T.tolist()
        return [CalibrationBin(int(n), total / n, right / n) for n, total, right in bins if n]

    def calibration_error(self) -> float | None:
        """The gap between confidence and accuracy in each bin, averaged over the answers."""
        gaps = [n * abs(confidence - accuracy) for n, confidence, accuracy in self.calibration()]
        return sum(gaps) / (self.documents - self.unsure) if gaps else None

    def coverage(self) -> list[Coverage]:
        above = {step: self._by_step[:, step:].sum(axis=1).tolist() for step in _THRESHOLDS}
        return [
            Coverage(step / _STEPS, size / self.documents, right / size)
            for step, (size, _, right) in above.items()
            if size
        ]
