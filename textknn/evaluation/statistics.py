"""Confidence intervals."""

import math

Interval = tuple[float, float]

_Z = 1.959964  # For a two-sided interval at 95%.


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
