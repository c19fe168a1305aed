"""Metrics from running counts, so that memory does not grow with the number of documents."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from textknn.engine.kernels.csr import Csr
from textknn.engine.records.stats import IndexStats
from textknn.evaluation.label_rows import (
    errors_by_row,
    f1_by_row,
    first_labels,
    is_among,
)
from textknn.evaluation.statistics import Interval, wilson_interval

TITLES = {
    "accuracy": "accuracy",
    "zero_one_loss": "0/1 loss",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "calibration_error": "calibration error",
}
_BIN_EDGES = np.arange(10) / 10
_THRESHOLDS = (*_BIN_EDGES.tolist(), 0.95, 0.99)
_TAKEN_FOR = 3  # How many wrong labels are listed for each true one.
_MAX_COUNTED = 500_000  # How many test documents are checked for repeats.


class LabelScore(NamedTuple):
    """How well one label is predicted."""

    label: str
    documents: int
    precision: float
    recall: float
    f1: float
    taken_for: dict[str, int]  # The wrong labels that its documents got most often, with counts.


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
    accuracy: float  # Of the top label. In a multi-label index, the other labels do not count.
    accuracy_interval: Interval


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


class _Counts:
    """Counts int64 keys. There may be millions, which would be too many for a `Counter`."""

    def __init__(self) -> None:
        self._keys, self._counts = np.empty(0, np.int64), np.empty(0, np.int64)
        self._pending: list[np.ndarray] = []
        self._num_pending = 0

    def add(self, keys: np.ndarray) -> None:
        self._pending.append(keys)
        self._num_pending += len(keys)
        if self._num_pending > len(self._keys):
            self.totals()

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct keys in order, and their counts."""
        amounts = np.append(self._counts, np.ones(self._num_pending))
        self._keys, rows = np.unique(np.hstack([self._keys, *self._pending]), return_inverse=True)
        self._counts = np.bincount(rows, amounts).astype(np.int64)
        self._pending, self._num_pending = [], 0
        return self._keys, self._counts


class RepeatCounter:
    """Counts how often test data repeats its texts. To bound memory, it counts only the start."""

    def __init__(self) -> None:
        self._by_hash, self._documents = _Counts(), 0

    def add(self, hashes: np.ndarray) -> None:
        if self._documents < _MAX_COUNTED:
            self._by_hash.add(hashes.view(np.int64))
            self._documents += len(hashes)

    def mean_copies(self) -> float:
        """How many copies the average document's text has."""
        copies = self._by_hash.totals()[1]
        return _share(copies @ copies, self._documents) or 1.0


class _ConfidenceBins:
    """For each range of confidence: its answers, their summed confidence, and the right ones."""

    def __init__(self, lower_edges: Any) -> None:
        self.edges = np.unique(lower_edges)
        self.sums = np.zeros((3, len(self.edges)))

    def add(self, confidences: np.ndarray, is_right: np.ndarray) -> None:
        bins = np.searchsorted(self.edges[1:], confidences, "right")
        self.sums += [np.bincount(bins, w, len(self.edges)) for w in (None, confidences, is_right)]


class ScoreKeeper:
    """Counts predictions against the true labels, a batch at a time.

    Args:
        threshold: A confidence at which to give the coverage, beside the usual ones.
    """

    def __init__(self, stats: IndexStats, threshold: float = 0.0) -> None:
        self.regression, self.multi_label = stats.settings.regression, stats.multi_label
        self._empty_set = stats.empty_set
        self._ordinal, self._mean = stats.settings.ordinal, stats.mean
        self.documents = self.unsure = self._right = 0
        self.mean_copies = 1.0  # How many copies the average document's text has.
        self._absolute_error = self._squared_error = 0.0
        self._by_label = np.zeros((3, 1), np.int64)  # The rows are true, predicted, and both.
        self._cells = _Counts()  # By true label << 32 | predicted label.
        self._tenths = _ConfidenceBins(_BIN_EDGES)
        self._by_threshold = _ConfidenceBins([*_THRESHOLDS, threshold])

    def add(
        self,
        truth: Csr,
        predicted: Csr,
        confidences: np.ndarray | None = None,
        routed: np.ndarray | None = None,
    ) -> None:
        """Count the answers to a batch's texts.

        Confusions and calibration need `confidences`. Coverage needs `routed`, which are the same
        but for the texts that no threshold lets through.
        """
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
        is_right = is_among(predicted, truth)
        self._count_labels(truth.columns, predicted.columns, predicted.columns[is_right])
        if confidences is None or routed is None:
            return
        # A true label that was missed is paired with its document's strongest wrong label, or 0.
        wrong = predicted.keep(~is_right)
        by_vote = np.lexsort((-wrong.values, wrong.entry_rows))
        wrong = first_labels(wrong._replace(columns=wrong.columns[by_vote]))
        instead = wrong.row_sums(wrong.columns).astype(np.int64)[truth.entry_rows]
        paired = np.where(is_among(truth, predicted), truth.columns, instead)
        self._cells.add(truth.columns.astype(np.int64) << 32 | paired)
        winner_is_right = is_among(first_labels(predicted), truth)
        self._tenths.add(confidences[is_answered], winner_is_right)
        self._by_threshold.add(routed[is_answered], winner_is_right)

    def _interval(self, right: float, documents: float) -> Interval:
        """Copies of a text get the same answer, so they count for less: Kish's effective size."""
        return wilson_interval(_share(right, documents), documents / self.mean_copies)

    def _count_labels(self, *kinds: np.ndarray) -> None:
        width = max(self._by_label.shape[1], *(int(kind.max(initial=0)) + 1 for kind in kinds))
        if missing := width - self._by_label.shape[1]:
            self._by_label = np.pad(self._by_label, ((0, 0), (0, missing)))
        for counts, labels in zip(self._by_label, kinds, strict=True):
            np.add.at(counts, labels, 1)

    def metrics(self) -> dict[str, Any]:
        """The metrics that apply to this kind of label, the primary one first."""
        accuracy = _share(self._right, self.documents)
        interval = self._interval(self._right, self.documents)
        exact = {"accuracy": accuracy, "zero_one_loss": 1 - accuracy, "accuracy_interval": interval}
        if self.regression:
            rmse = math.sqrt(_share(self._squared_error, self.documents))
            errors = {"rmse": rmse, "mae": _share(self._absolute_error, self.documents)}
            return errors | exact if self._ordinal else errors
        true, predicted, both = self._by_label
        if self._empty_set:  # F1 is about the labels that apply, and this one stands for none.
            true, predicted, both = (np.delete(c, self._empty_set) for c in self._by_label)
        seen = true + predicted > 0
        f1_by_label = 2 * both[seen] / (true + predicted)[seen]
        macro = {"macro_f1": _share(math.fsum(f1_by_label), len(f1_by_label))}
        micro = {"micro_f1": _share(2 * both.sum(), true.sum() + predicted.sum())}
        return micro | macro | exact if self.multi_label else exact | macro | micro

    def _taken_for(self, names: list[str]) -> dict[str, dict[str, int]]:
        cells, counts = self._cells.totals()
        true, predicted = cells >> 32, cells & 0xFFFFFFFF
        name_ranks = np.argsort(sorted(range(len(names)), key=names.__getitem__))
        wrong = np.flatnonzero((predicted != true) & (predicted > 0))
        wrong = wrong[np.lexsort((name_ranks[predicted[wrong]], -counts[wrong], true[wrong]))]
        rank_in_row = np.arange(len(wrong)) - np.searchsorted(true[wrong], true[wrong])
        result: dict[str, dict[str, int]] = defaultdict(dict)
        for cell in wrong[rank_in_row < _TAKEN_FOR].tolist():
            result[names[true[cell]]][names[predicted[cell]]] = int(counts[cell])
        return result

    def by_label(self, names: list[str]) -> list[LabelScore]:
        """Each label that was true or predicted, the largest first."""
        scores, taken_for = [], self._taken_for(names)
        for name, true, given, both in zip(names, *self._by_label.tolist(), strict=False):
            if true or given:
                shares = _share(both, given), _share(both, true), 2 * both / (true + given)
                scores.append(LabelScore(name, true, *shares, taken_for[name]))
        return sorted(scores, key=lambda score: (-score.documents, score.label))

    def confusions(self, names: list[str]) -> list[Confusion]:
        """The cells of the confusion matrix that are not 0, the largest first."""
        if self.multi_label:
            return []
        cells = [
            Confusion(names[cell >> 32], names[cell & 0xFFFFFFFF] or None, count)
            for cell, count in np.transpose(self._cells.totals()).tolist()
        ]
        return sorted(cells, key=lambda cell: (-cell.documents, cell.label, cell.predicted or ""))

    def calibration(self) -> list[CalibrationBin]:
        bins = self._tenths.sums.T.tolist()
        return [CalibrationBin(int(n), total / n, right / n) for n, total, right in bins if n]

    def calibration_error(self) -> float | None:
        """The gap between confidence and accuracy in each bin, averaged over the answers."""
        gaps = [n * abs(confidence - accuracy) for n, confidence, accuracy in self.calibration()]
        return sum(gaps) / (self.documents - self.unsure) if gaps else None

    def coverage(self) -> list[Coverage]:
        """One entry for each threshold at which some document is answered."""
        bins = self._by_threshold
        answered, _, right = bins.sums[:, ::-1].cumsum(axis=1)[:, ::-1].tolist()
        return [
            Coverage(threshold, n / self.documents, correct / n, self._interval(correct, n))
            for threshold, n, correct in zip(bins.edges.tolist(), answered, right, strict=True)
            if n
        ]
