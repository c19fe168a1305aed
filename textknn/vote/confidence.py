"""Turning votes into probabilities."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.errors import UsageError
from textknn.kernels.jit import inlined, kernel
from textknn.model.stats import IndexStats
from textknn.vote.tally import LABEL_THRESHOLD, Tally

UNFITTED = 2.0, 1.0, 0.0  # the temperature; the slope and shift of the winner's log odds
LEAST_DOUBT = 1e-12


class Chances(NamedTuple):
    of_labels: np.ndarray  # beside the tally's votes
    of_winners: np.ndarray  # 0 where there is no vote


@inlined
def _logistic(log_odds: float) -> float:
    return 1 / (1 + math.exp(min(max(-log_odds, -50), 50)))


@inlined
def _softmax(votes: np.ndarray, sharpness: float, labels: int, chances: np.ndarray) -> None:
    """A label that no neighbour has, has a vote of 0. A lone label competes with one such."""
    top = max(votes[0] * sharpness, 0)
    total = (max(labels, 2) - len(votes)) * math.exp(-top)
    for entry, vote in enumerate(votes):
        chances[entry] = math.exp(vote * sharpness - top)
        total += chances[entry]
    for entry in range(len(votes)):
        chances[entry] /= total


@inlined
def _bend(chances: np.ndarray, slope: float, shift: float) -> None:
    """Map the winner's log odds. The other labels share what remains, and stay below it.

    Among many labels, a softmax alone is too sure when it is sure and too unsure when it is not.
    """
    before = min(max(chances[0], LEAST_DOUBT), 1 - LEAST_DOUBT)
    chances[0] = after = _logistic(slope * math.log(before / (1 - before)) + shift)
    for entry in range(1, len(chances)):
        chances[entry] = min(chances[entry] * (1 - after) / (1 - before), after)


@kernel
def _work_out(
    tally: Tally,
    fit: tuple[float, ...],
    most: float,
    labels: int,
    multi_label: bool,
    result: Chances,
) -> None:
    temperature, slope, shift = fit
    for question, scale in enumerate(tally.scale):
        span = slice(tally.votes.offsets[question], tally.votes.offsets[question + 1])
        chances, support = result.of_labels[span], tally.support[span]
        if not len(chances):
            continue
        if multi_label:
            for entry, share in enumerate(support):
                chances[entry] = _logistic(temperature * (share - LABEL_THRESHOLD))
        else:
            _softmax(tally.votes.values[span], temperature * scale, labels, chances)
            if slope != 1 or shift:
                _bend(chances, slope, shift)
        for entry, share in enumerate(support):
            chances[entry] = share if tally.is_stored[question] else min(chances[entry], most)
        result.of_winners[question] = chances[0]


def probabilities(
    tally: Tally, stats: IndexStats, fit: Sequence[float], most: float = 1.0
) -> Chances:
    """`fit` is like `UNFITTED`. A stored text's probabilities are its labels' shares."""
    result = Chances(np.empty(len(tally.support)), np.zeros(len(tally.winners)))
    _work_out(tally, tuple(map(float, fit)), most, len(stats.labels), stats.multi_label, result)
    return result


def calibrated(tally: Tally, stats: IndexStats, vote: str) -> Chances:
    """Probabilities no surer than the sample behind them allows."""
    fit, sample = stats.settings.calibration.get(vote, UNFITTED), stats.settings.calibrated_on
    return probabilities(tally, stats, fit, (sample + 1) / (sample + 2))


def check_min_confidence(least: float, stats: IndexStats) -> None:
    if not (isinstance(least, int | float | np.floating) and 0 <= least <= 1):
        raise UsageError(f"min_confidence must be from 0 to 1, not {least!r}")
    if least and stats.settings.regression:
        raise UsageError("regression has no confidence: leave out min_confidence")
