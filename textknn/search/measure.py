"""Every metric and norm as one score, of which more is nearer.

    score = overlap(query, text) - size(text) / 2        distance = size(query) - 2 * score

The overlap is the dot product, or the sum of minima for Manhattan. The size is the squared length,
or the sum for Manhattan. A Euclidean distance is the square root of the one above.
"""

from typing import NamedTuple

import numpy as np

from textknn.compiled.sparse import Sparse
from textknn.settings import Method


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

    def scaled(self, vectors: Sparse) -> Sparse:
        values, rows = vectors.values, vectors.entry_rows
        if self.norm == "none":
            return vectors
        if self.norm == "max":
            norms: np.ndarray = np.zeros(vectors.height)
            np.maximum.at(norms, rows, values)
        elif self.norm == "l1":
            norms = np.bincount(rows, values)
        else:
            norms = np.sqrt(np.bincount(rows, values * values))
        return vectors._replace(values=values / norms[rows])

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
