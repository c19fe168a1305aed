"""Turning votes into probabilities, by temperature scaling and then Platt scaling."""

import math
from typing import NamedTuple

import numpy as np

from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.records.stats import IndexStats
from textknn.engine.vote.tally import LABEL_THRESHOLD, Tally

MIN_PROBABILITY = 1e-12  # Probabilities stay this far from 0 and 1, so their log odds are finite.


class Calibration(NamedTuple):
    """The fitted constants that turn votes into probabilities.

    Attributes:
        sharpness: The inverse temperature of the softmax.
        slope, shift: The line that Platt scaling applies to the winner's log odds.
        clear_margin, clear_sharpness: A winner that leads by more than this margin is taken for a
            near-copy of a stored text, and gets a softmax of this sharpness, unless that is 0.
        ceiling: The highest probability that the size of the fitting sample can justify.
    """

    sharpness: float = 2.0
    slope: float = 1.0
    shift: float = 0.0
    clear_margin: float = 0.0
    clear_sharpness: float = 0.0
    ceiling: float = 1.0


class Probabilities(NamedTuple):
    """The probability that each label is right."""

    of_labels: np.ndarray  # One for each entry of the tally's votes.
    of_winners: np.ndarray  # One for each query. This is its confidence, and is 0 without a vote.


@inlined
def _logistic(log_odds: float) -> float:
    return 1 / (1 + math.exp(min(max(-log_odds, -50), 50)))


@inlined
def _largest(values: np.ndarray) -> int:
    """The position of the largest value. It is the first, unless labels have weights."""
    best = 0
    for at, value in enumerate(values):
        best = at if value > values[best] else best
    return best


@inlined
def _softmax(votes: np.ndarray, sharpness: float, num_labels: int, result: np.ndarray) -> None:
    """Labels that no neighbour carries count with a vote of 0. There are always at least two."""
    top = max(votes[_largest(votes)] * sharpness, 0)
    total = (max(num_labels, 2) - len(votes)) * math.exp(-top)
    for entry, vote in enumerate(votes):
        result[entry] = math.exp(vote * sharpness - top)
        total += result[entry]
    for entry in range(len(votes)):
        result[entry] /= total


@inlined
def _platt_scale(row: np.ndarray, best: int, slope: float, shift: float) -> None:
    """Rescale the highest probability. The other labels share the rest, and stay below it.

    Among many labels, a softmax alone gives too high a value to clear wins, and too low a value to
    close ones.
    """
    before = min(max(row[best], MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    after = _logistic(slope * math.log(before / (1 - before)) + shift)
    for entry in range(len(row)):
        row[entry] = min(row[entry] * (1 - after) / (1 - before), after)
    row[best] = after


@kernel
def _probabilities(
    tally: Tally, fit: Calibration, num_labels: int, multi_label: bool, result: Probabilities
) -> None:
    for query, scale in enumerate(tally.scale):
        span = slice(tally.votes.offsets[query], tally.votes.offsets[query + 1])
        row, support = result.of_labels[span], tally.support.values[span]
        if not len(row):
            continue
        if multi_label:
            for entry, share in enumerate(support):
                row[entry] = _logistic(fit.sharpness * (share - LABEL_THRESHOLD))
        elif fit.clear_sharpness and tally.margins[query] * scale > fit.clear_margin:
            _softmax(tally.votes.values[span], fit.clear_sharpness * scale, num_labels, row)
        else:
            _softmax(tally.votes.values[span], fit.sharpness * scale, num_labels, row)
            if fit.slope != 1 or fit.shift:
                _platt_scale(row, _largest(row), fit.slope, fit.shift)
        for entry, share in enumerate(support):
            row[entry] = share if tally.is_stored[query] else min(row[entry], fit.ceiling)
        result.of_winners[query] = row[0]


def probabilities(tally: Tally, stats: IndexStats, fit: Calibration) -> Probabilities:
    """A stored text's probabilities are the shares of its copies that have each label."""
    result = Probabilities(np.zeros(len(tally.votes.values)), np.zeros(len(tally.winners)))
    if not stats.settings.regression:
        fit = Calibration(*map(float, fit))
        _probabilities(tally, fit, len(stats.labels), stats.multi_label, result)
    return result
