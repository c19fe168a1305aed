"""Every metric and norm as one score, of which more is nearer.

    score = overlap(query, text) - size(text) / 2        distance = size(query) - 2 * score

The overlap is the dot product, or the sum of minima for Manhattan. The size is the squared length,
or the sum for Manhattan. A Euclidean distance is the square root of the one above.
"""

import math
from typing import NamedTuple

import numpy as np

from textknn.kernels.csr import Csr
from textknn.kernels.jit import kernel
from textknn.kernels.tf import sublinear_tf
from textknn.settings import NORMS, QueryConfig


@kernel
def _scale(counts: Csr, weights: np.ndarray, norm: int, values: np.ndarray) -> None:
    for row in range(len(counts.offsets) - 1):
        entries = range(np.uint64(counts.offsets[row]), np.uint64(counts.offsets[row + 1]))
        squares = total = peak = 0.0
        for entry in entries:
            values[entry] = value = sublinear_tf(counts.values[entry]) * weights[entry]
            squares, total, peak = squares + value * value, total + value, max(peak, value)
        size = (math.sqrt(squares), total, peak, 1.0)[norm]  # in the order of `NORMS`
        for entry in entries:
            values[entry] /= size or 1


class Metric(NamedTuple):
    manhattan: bool
    norm: str

    @classmethod
    def of(cls, config: QueryConfig) -> "Metric":
        return cls(config.metric == "manhattan", config.norm)

    @property
    def unit_sized(self) -> bool:
        """Whether every size is 1. The score is then the overlap alone, a similarity up to 1."""
        return self.norm == ("l1" if self.manhattan else "l2")

    def vectors(self, counts: Csr, weights: np.ndarray) -> Csr:
        """Damped counts times the weights beside them, with each row scaled to the norm."""
        values = np.empty(len(weights))
        _scale(counts, weights, NORMS.index(self.norm), values)
        return counts._replace(values=values)

    def distances(self, vectors: Csr, scores: np.ndarray) -> np.ndarray:
        if self.unit_sized:
            gaps = 2 - 2 * scores
        else:
            sizes = vectors.row_sums(vectors.values if self.manhattan else vectors.values**2)
            gaps = sizes[:, None] - 2 * scores
        gaps = np.maximum(gaps, 0)
        return gaps if self.manhattan else np.sqrt(gaps)

    def similarities(self, vectors: Csr, scores: np.ndarray) -> np.ndarray:
        return scores if self.unit_sized else 1 / (1 + self.distances(vectors, scores))
