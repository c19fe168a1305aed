"""The lowest confidence at which answers are shown to reach a precision."""

import math

import numpy as np

RISK = 0.1  # The largest chance that a chosen threshold falls short of its precision.
# The binomial tests use most of it. The rest allows for confidence having been fitted on some of
# the same texts.
_TESTED_RISK = 0.07
# The tests start at these multiples of the most promising number of answers, with these shares of
# the risk. The last is for all answers, in case confidence is far too low.
_STARTS = {0.5: 0.1, 1: 0.7, 2: 0.1, 1000: 0.1}
THRESHOLDS = np.arange(1000, 0, -1) / 1000


def fewest_answers(precision: float) -> int:
    """How many answers, all of them right, it takes to show a precision."""
    return math.ceil(math.log(_TESTED_RISK) / math.log(precision))


def lowest_threshold(
    confidences: np.ndarray, right: np.ndarray, precision: float, times: float = 1
) -> float | None:
    """The lowest threshold that is shown to reach the precision, or None if none is.

    Each threshold gets a one-sided binomial test. Testing all of them at the full risk would let
    one pass by luck, so they share it, by the fallback procedure: from a high threshold down, a
    test that passes hands its risk on to the next, and one that fails loses it. Most of the risk
    starts where the confidences alone say that a pass is likeliest, so little is lost on
    thresholds that answer too few texts to show anything.

    Args:
        confidences: One for each answer.
        right: For each answer, 1 if it is right and 0 if not. A share in between counts as such.
        times: Count each answer this many times, to see what more evidence would show.
    """
    from scipy.special import betainc

    order = np.argsort(-confidences)
    counts = np.searchsorted(-confidences[order], -THRESHOLDS, "right")
    answered, fewest = counts * times, fewest_answers(precision)

    def p_values(outcomes: np.ndarray) -> np.ndarray:
        correct = np.append(0, np.cumsum(outcomes[order]))[counts] * times
        return betainc(np.maximum(correct, 1e-9), answered - correct + 1, precision)

    promising = answered[np.argmin(p_values(confidences) + (answered < fewest))]
    given = np.zeros(len(THRESHOLDS))
    for multiple, share in _STARTS.items():
        size = min(max(promising * multiple, fewest), answered[-1])
        given[np.searchsorted(answered, size)] += share * _TESTED_RISK

    lowest, risk = None, 0.0
    for threshold, p_value, more in zip(THRESHOLDS.tolist(), p_values(right), given, strict=True):
        risk += more
        if risk and p_value <= risk:
            lowest = threshold
        else:
            risk = 0.0
    return lowest
