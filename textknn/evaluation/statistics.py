"""Confidence intervals, and the test that decides whether a threshold reaches a precision."""

import math

import numpy as np

Interval = tuple[float, float]

_Z = 1.959964  # For a two-sided interval at 95%.
RISK = 0.1  # The largest chance that a chosen threshold falls short of its precision.
# The binomial tests use half of it. The rest allows for two things: confidence was fitted on some
# of the same texts, and it is refitted as the index grows.
_TESTED_RISK = RISK / 2
_THRESHOLDS = np.arange(1000, -1, -1) / 1000


def wilson_interval(share: float, samples: float) -> Interval:
    """The 95% Wilson score interval for a share that was observed in this many samples."""
    if not samples:
        return 0.0, 1.0
    centre = share * samples + _Z**2 / 2
    spread = _Z * math.sqrt(max(share * (1 - share), 0) * samples + _Z**2 / 4)
    low, high = ((centre + side) / (samples + _Z**2) for side in (-spread, spread))
    return max(min(low, share), 0.0), min(max(high, share), 1.0)


def interval_text(interval: Interval) -> str:
    return "{:.3f} to {:.3f}".format(*interval)


def fewest_answers(precision: float, risk: float = _TESTED_RISK) -> int:
    """How many answers, all of them right, it takes to show a precision."""
    return math.ceil(math.log(risk) / math.log(precision))


def lowest_threshold(confidences: np.ndarray, right: np.ndarray, precision: float) -> float | None:
    """The lowest threshold that is shown to reach the precision, or None if none is.

    Each threshold gets a one-sided binomial test. Testing all of them at the full risk would let
    one pass by luck, so they share it, by the fallback procedure: from the highest threshold down,
    a test that passes hands its risk on to the next, and one that fails loses it. The risk starts
    out in equal parts, at the thresholds that answer n, 2n, 4n, ... texts, where n is the fewest
    that can pass. An early failure, when there is little evidence, therefore loses only a part.

    Args:
        confidences: One for each answer.
        right: For each answer, 1 if it is right and 0 if not. A share in between counts as such.
    """
    from scipy.special import betainc

    order = np.argsort(-confidences)
    answered = np.searchsorted(-confidences[order], -_THRESHOLDS, "right")
    correct = np.append(0, np.cumsum(right[order]))[answered]
    p_values = betainc(np.maximum(correct, 1e-9), answered - correct + 1, precision)

    parts = 1
    while fewest_answers(precision, _TESTED_RISK / (parts + 1)) << parts <= len(right):
        parts += 1
    sizes = fewest_answers(precision, _TESTED_RISK / parts) << np.arange(parts)
    given = np.bincount(np.searchsorted(answered, sizes), minlength=len(answered))

    lowest, risk = None, 0.0
    for threshold, p_value, more in zip(_THRESHOLDS.tolist(), p_values, given, strict=False):
        risk += more * _TESTED_RISK / parts
        if risk and p_value <= risk:
            lowest = threshold
        else:
            risk = 0.0
    return lowest
