"""Turning votes into probabilities."""

import numpy as np

from textknn.compiled.sparse import Sparse
from textknn.errors import UsageError
from textknn.facts import Facts
from textknn.vote.tally import LABEL_THRESHOLD, Tally

UNFITTED = 2.0, 1.0, 0.0  # the temperature; the slope and shift of the winner's log odds


def probabilities(tally: Tally, facts: Facts, temperature: float) -> np.ndarray:
    """The probability of each entry of the tally's votes."""
    if facts.multi_label:
        return 1 / (1 + np.exp(np.clip(temperature * (LABEL_THRESHOLD - tally.support), -50, 50)))
    votes, lengths = tally.votes, tally.votes.lengths
    rows = votes.entry_rows
    logits = votes.values * (temperature * tally.scale)[rows]
    top = np.maximum(np.append(logits, 0)[votes.offsets[:-1]], 0)
    odds = np.exp(logits - top[rows])
    # A label that no neighbour has, has a vote of 0. A lone label competes with one such.
    absent = (max(len(facts.labels), 2) - lengths) * np.exp(-top)
    return odds / (np.bincount(rows, odds, votes.height) + absent)[rows]


def log_odds(chances: np.ndarray) -> np.ndarray:
    chances = np.minimum(np.maximum(chances, 1e-12), 1 - 1e-12)
    return np.log(chances / (1 - chances))


def _bent(votes: Sparse, found: np.ndarray, slope: float, shift: float) -> np.ndarray:
    """Map each winner's log odds. The other labels share what remains, and stay below it.

    Among many labels, a softmax alone is too sure when it is sure and too unsure when it is not.
    """
    rows, before = votes.entry_rows, log_odds(of_winners(votes, found))
    after = 1 / (1 + np.exp(-slope * before - shift))
    others = np.minimum(found * ((1 - after) * (1 + np.exp(before)))[rows], after[rows])
    return np.where(np.arange(len(found)) == votes.offsets[rows], after[rows], others)


def calibrated(tally: Tally, is_stored: np.ndarray, facts: Facts, vote: str) -> np.ndarray:
    """Probabilities no surer than the sample behind them allows. A stored text's are its shares."""
    profile = facts.profile
    temperature, slope, shift = profile.calibration.get(vote, UNFITTED)
    found = probabilities(tally, facts, temperature)
    if (slope, shift) != UNFITTED[1:]:
        found = _bent(tally.votes, found, slope, shift)
    found = np.minimum(found, (profile.calibrated_on + 1) / (profile.calibrated_on + 2))
    if is_stored.any():
        return np.where(is_stored[tally.votes.entry_rows], tally.support, found)
    return found


def check_min_confidence(least: float, facts: Facts) -> None:
    if not (isinstance(least, int | float | np.floating) and 0 <= least <= 1):
        raise UsageError(f"min_confidence must be from 0 to 1, not {least!r}")
    if least and facts.profile.regression:
        raise UsageError("regression has no confidence: leave out min_confidence")


def of_winners(votes: Sparse, entries: np.ndarray) -> np.ndarray:
    return np.where(votes.lengths > 0, np.append(entries, 0)[votes.offsets[:-1]], 0)
