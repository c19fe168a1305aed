"""Every metric and norm as one score, of which more is nearer.

    score = overlap(query, text) - size(text) / 2        distance = size(query) - 2 * score

The overlap is the dot product, or the sum of minima for Manhattan. The size is the squared length,
or the sum for Manhattan. A Euclidean distance is the square root of the one above.
"""

import math
from typing import NamedTuple

import numpy as np

from textknn.compiled.jit import kernel
from textknn.compiled.pieces import damped
from textknn.compiled.sparse import Sparse
from textknn.settings import NORMS, Method


@kernel
def _scale(counts: Sparse, weights: np.ndarray, norm: int, values: np.ndarray) -> None:
    for row in range(len(counts.offsets) - 1):
        entries = range(np.uint64(counts.offsets[row]), np.uint64(counts.offsets[row + 1]))
        squares = total = peak = 0.0
        for entry in entries:
            values[entry] = value = damped(counts.values[entry]) * weights[entry]
            squares, total, peak = squares + value * value, total + value, max(peak, value)
        size = (math.sqrt(squares), total, peak, 1.0)[norm]  # in the order of `NORMS`
        for entry in entries:
            values[entry] /= size or 1


class Measure(NamedTuple):
    manhattan: bool
    norm: str

    @classmethod
    def of(cls, method: Method) -> "Measure":
        return cls(method.metric == "manhattan", method.norm)

    @property
    def unit_sized(self) -> bool:
        """Whether every size is 1. The score is then the overlap alone, a similarity up to 1."""
        return self.norm == ("l1" if self.manhattan else "l2")

    def vectors(self, counts: Sparse, weights: np.ndarray) -> Sparse:
        """Damped counts times the weights beside them, with each row scaled to the norm."""
        values = np.empty(len(weights))
        _scale(counts, weights, NORMS.index(self.norm), values)
        return counts._replace(values=values)

    def distances(self, vectors: Sparse, scores: np.ndarray) -> np.ndarray:
        if self.unit_sized:
            gaps = 2 - 2 * scores
        else:
            sizes = vectors.row_sums(vectors.values if self.manhattan else vectors.values**2)
            gaps = sizes[:, None] - 2 * scores
        gaps = np.maximum(gaps, 0)
        return gaps if self.manhattan else np.sqrt(gaps)

    def similarities(self, vectors: Sparse, scores: np.ndarray) -> np.ndarray:
        return scores if self.unit_sized else 1 / (1 + self.distances(vectors, scores))
