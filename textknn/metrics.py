"""The metrics that an index searches by, for two vectors of your own.

A vector is a sequence, a numpy array or a scipy sparse array, with one row or one column. Its
entries may have any sign, and a sparse one is never made dense.

    >>> manhattan((1, 0, -1), (-1, 1, 0))
    4.0
"""

from typing import Any, NamedTuple

import numpy as np

from textknn.common.errors import UsageError

__all__ = ["cosine", "euclidean", "l0", "l1", "l2", "linf", "manhattan"]


class _Vector(NamedTuple):
    """A vector in sparse form, with each position listed once."""

    length: int
    positions: np.ndarray
    values: np.ndarray


def _read(given: Any) -> _Vector:
    is_sparse = hasattr(given, "tocoo")
    try:
        array: Any = given.tocoo(copy=True) if is_sparse else np.asarray(given)
        values = (array.data if is_sparse else array).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise UsageError(f"a vector must hold real numbers, not {given!r:.40}") from None
    if not (array.ndim == 1 or (array.ndim == 2 and 1 in array.shape)):
        raise UsageError(f"a vector has one row or one column, not the shape {array.shape}")
    if not np.isfinite(values).all():
        raise UsageError("a vector holds NaN or infinity: replace those entries with numbers")
    if not is_sparse:
        return _Vector(values.size, np.flatnonzero(values), values[values != 0])
    # A sparse array may list a position twice, which means the sum.
    positions, entries = np.unique(np.sum(array.coords, axis=0), return_inverse=True)
    return _Vector(
        int(np.prod(array.shape)), positions, np.bincount(entries, values, len(positions))
    )


def _aligned(x: Any, y: Any) -> np.ndarray:
    """Two rows, with a column for each position where either vector has an entry."""
    first, second = _read(x), _read(y)
    if first.length != second.length:
        raise UsageError(
            f"the vectors have {first.length} and {second.length} entries: give two of one length"
        )
    positions = np.union1d(first.positions, second.positions)
    rows = np.zeros((2, len(positions)))
    for row, vector in zip(rows, (first, second), strict=True):
        row[np.searchsorted(positions, vector.positions)] = vector.values
    return rows


def l0(x: Any) -> int:
    """The number of entries that are not zero."""
    return int(np.count_nonzero(_read(x).values))


def l1(x: Any) -> float:
    """The sum of the entries' magnitudes."""
    return float(np.abs(_read(x).values).sum())


def l2(x: Any) -> float:
    """The Euclidean length."""
    return float(np.hypot.reduce(_read(x).values, initial=0.0))  # Squares could overflow.


def linf(x: Any) -> float:
    """The largest magnitude of an entry."""
    return float(np.abs(_read(x).values).max(initial=0))


def cosine(x: Any, y: Any) -> float:
    """The cosine of the angle between two vectors, from -1 to 1; 0 if either is all zeros."""
    first, second = (row / (l2(row) or 1) for row in _aligned(x, y))
    return float(np.clip(first @ second, -1, 1))


def euclidean(x: Any, y: Any) -> float:
    """The L2 norm of the difference."""
    return l2(np.subtract(*_aligned(x, y)))


def manhattan(x: Any, y: Any) -> float:
    """The L1 norm of the difference."""
    return l1(np.subtract(*_aligned(x, y)))
