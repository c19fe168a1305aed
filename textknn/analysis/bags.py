"""Bags of words: how often each term occurs in each text of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.kernels.csr import Csr, stack
from textknn.kernels.hashtable import factorize
from textknn.kernels.jit import kernel


class Bags(NamedTuple):
    """The bags of words of a batch of texts."""

    terms: np.ndarray  # the batch's distinct terms, as uint64 hashes
    counts: Csr  # a row for each text; its columns are positions in `terms`

    @classmethod
    def empty(cls, texts: int = 0) -> "Bags":
        return cls(np.empty(0, np.uint64), Csr.empty(texts, np.uint32))

    def take(self, rows: np.ndarray) -> "Bags":
        """These texts alone, with only the terms that occur in them."""
        counts = self.counts.take(rows)
        terms, columns = factorize(self.terms[counts.columns])
        return Bags(terms, counts._replace(columns=columns))


@kernel
def _renumber(columns: np.ndarray, positions: np.ndarray) -> None:
    for at in range(len(columns)):
        columns[at] = positions[columns[at]]


def join_bags(parts: Sequence[Bags]) -> Bags:
    if len(parts) == 1:
        return parts[0]
    terms, positions = factorize(np.concatenate([part.terms for part in parts]))
    counts = stack([part.counts for part in parts])
    columns = counts.columns
    for part in parts:
        _renumber(columns[: len(part.counts.columns)], positions)
        columns, positions = columns[len(part.counts.columns) :], positions[len(part.terms) :]
    return Bags(terms, counts)
