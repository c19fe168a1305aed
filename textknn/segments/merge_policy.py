"""Which segments or layers to merge, decided from their sizes alone."""

from collections.abc import Sequence

_FAN_IN = 4


def choose_merge(sizes: Sequence[float], limit: float = float("inf")) -> list[int]:
    """The most of the smallest that fit the limit together, none being over half of their sum.

    Whatever is merged at least doubles, so it is rewritten only a logarithmic number of times.
    """
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    chosen, total = 0, 0.0
    for count, position in enumerate(order, 1):
        total += sizes[position]
        if count >= _FAN_IN and 2 * sizes[position] <= total <= limit:
            chosen = count
    return order[:chosen]
