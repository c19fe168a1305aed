"""Sublinear term frequency, `1 + ln(tf)`: what a term counts for in a text that repeats it."""

import math

import numpy as np

from textknn.engine.kernels.jit import inlined, kernel

SUBLINEAR_TF = np.array([0.0, *(1 + math.log(count) for count in range(1, 256))])


@inlined
def sublinear_tf(count: int) -> float:
    """`1 + ln(count)`, and 0 for a term that is absent."""
    return SUBLINEAR_TF[count] if count < 256 else 1 + math.log(count)


@kernel
def _sublinear_tfs(counts: np.ndarray, values: np.ndarray) -> None:
    for at, count in enumerate(counts):
        values[at] = sublinear_tf(count)


def sublinear_tfs(counts: np.ndarray) -> np.ndarray:
    values = np.empty(len(counts))
    _sublinear_tfs(counts, values)
    return values
