"""Comparing two ways to classify, by a paired test on the same texts."""

import math
from dataclasses import dataclass

import numpy as np

from textknn.common.settings import QueryConfig
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.held_out import LabelledBatch
from textknn.engine.vote.predict import predict
from textknn.evaluation.label_rows import errors_by_row, f1_by_row
from textknn.evaluation.statistics import Interval, wilson_interval

SIGNIFICANT = 1.645  # In standard errors. This is a one-sided test at 5%.
_ALLOWANCE = 1.0  # In standard errors: how far a candidate may lag behind significance.


def measure_for(stats: IndexStats) -> str:
    """What a comparison scores: `accuracy`, `f1` (the mean over documents) or `rmse`."""
    return "rmse" if stats.settings.regression else "f1" if stats.multi_label else "accuracy"


def text_losses(
    searcher: Searcher, configs: list[QueryConfig], batch: LabelledBatch
) -> dict[QueryConfig, np.ndarray]:
    """Each text's loss under each config."""
    stats, losses = searcher.stats, {}
    for weighting in {config.weighting for config in configs}:  # Each needs its own search.
        alike = [config for config in configs if config.weighting == weighting]
        predictions = predict(searcher, batch.queries, alike)
        for config, found in zip(alike, predictions, strict=True):
            if stats.settings.regression:
                losses[config] = errors_by_row(batch.truth, found.labels, stats.mean) ** 2
            else:
                losses[config] = 1 - f1_by_row(batch.truth, found.labels)
    return losses


@dataclass
class PairedTest:
    """A candidate's losses, and its gains over a reference."""

    texts: int = 0
    loss: float = 0.0
    gain: float = 0.0
    squared_gain: float = 0.0

    def add(self, losses: np.ndarray, reference_losses: np.ndarray) -> None:
        gains = reference_losses - losses
        self.texts += len(losses)
        self.loss += float(losses.sum())
        self.gain += float(gains.sum())
        self.squared_gain += float(gains @ gains)

    @property
    def z(self) -> float:
        """When each answer is simply right or wrong, this is McNemar's statistic."""
        return self.gain / math.sqrt(self.squared_gain) if self.squared_gain else 0.0

    def may_win(self, sample: int) -> bool:
        """Whether a sample of this many texts in all could still show a significant gain."""
        needed = SIGNIFICANT * math.sqrt(self.texts / sample)
        return not self.squared_gain or self.z + _ALLOWANCE >= needed

    def outcome(self, measure: str) -> tuple[int, float, Interval | None, float, float]:
        """The texts, the score, its interval if it is an accuracy, the gain, and z."""
        own, reference = self.loss / self.texts, (self.loss + self.gain) / self.texts
        if measure == "rmse":
            own, reference = math.sqrt(own), math.sqrt(max(reference, 0))
        score = own if measure == "rmse" else 1 - own
        interval = wilson_interval(score, self.texts) if measure == "accuracy" else None
        return self.texts, score, interval, reference - own, self.z
