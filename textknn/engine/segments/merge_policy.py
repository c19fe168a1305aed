"""Which segments or count deltas to merge, decided from their sizes alone."""

from collections.abc import Sequence

_FAN_IN = 4


def choose_merge(sizes: Sequence[float], limit: float = float("inf")) -> list[int]:
    """The positions of the smallest parts, as many as can be merged, or none.

    A merge takes at least four parts whose sum is within the limit, and none of which is over half
    of that sum. So a part at least doubles when merged, and is rewritten only O(log n) times.
    """
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    chosen, total = 0, 0.0
    for count, position in enumerate(order, 1):
        total += sizes[position]
        if count >= _FAN_IN and 2 * sizes[position] <= total <= limit:
            chosen = count
    return order[:chosen]
