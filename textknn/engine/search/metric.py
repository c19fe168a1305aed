"""Every metric and norm as one kind of score, so that their hits are ranked and merged alike.

    score = overlap(query, text) - size(text) / 2        distance = size(query) - 2 * score

A higher score is nearer. The overlap of two vectors is their dot product, and a vector's size is
its squared length. A Euclidean distance is the square root of the distance above. Under Manhattan,
the overlap is the sum of the entrywise minima, and the size is the sum of the entries.
"""

import math
from typing import NamedTuple

import numpy as np

from textknn.common.settings import NORMS, QueryConfig
from textknn.engine.kernels.csr import Csr, row_entries
from textknn.engine.kernels.jit import kernel
from textknn.engine.kernels.tf import sublinear_tf

QUERY_UNITS = 2.0**46  # Overlaps are summed as integers. This one stands for the query's length.


@kernel
def _scale(counts: Csr, weights: np.ndarray, norm: int, values: np.ndarray) -> None:
    for row in range(len(counts.offsets) - 1):
        entries = row_entries(counts, row)
        squares = total = peak = 0.0
        for entry in entries:
            values[entry] = value = sublinear_tf(counts.values[entry]) * weights[entry]
            squares, total, peak = squares + value * value, total + value, max(peak, value)
        size = (math.sqrt(squares), total, peak, 1.0)[norm]  # in the order of `NORMS`
        for entry in entries:
            values[entry] /= size or 1


class Metric(NamedTuple):
    """How vectors are scaled and compared. Cosine is Euclidean under the `l2` norm."""

    manhattan: bool
    norm: str

    @classmethod
    def of(cls, config: QueryConfig) -> "Metric":
        return cls(config.metric == "manhattan", config.norm)

    @property
    def unit_sized(self) -> bool:
        """Whether every vector has size 1. The score is then just the overlap, from 0 to 1."""
        return self.norm == ("l1" if self.manhattan else "l2")

    @property
    def is_cosine(self) -> bool:
        return self.unit_sized and not self.manhattan

    def vectors(self, counts: Csr, weights: np.ndarray) -> Csr:
        """Each entry's `1 + ln(tf)` times its weight, with each row scaled by the norm."""
        values = np.empty(len(weights))
        _scale(counts, weights, NORMS.index(self.norm), values)
        return counts._replace(values=values)

    def sizes(self, vectors: Csr) -> np.ndarray:
        return vectors.row_sums(vectors.values if self.manhattan else vectors.values**2)

    def distances(self, vectors: Csr, scores: np.ndarray) -> np.ndarray:
        sizes = 2 if self.unit_sized else self.sizes(vectors)[:, None]
        distances = np.maximum(sizes - 2 * scores, 0)
        return distances if self.manhattan else np.sqrt(distances)

    def similarities(self, vectors: Csr, scores: np.ndarray) -> np.ndarray:
        return scores if self.unit_sized else 1 / (1 + self.distances(vectors, scores))
