"""Bags of words: how often each term occurs in each text of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.engine.kernels import arrays
from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.kernels.hashtable import factorize, hash_table, number_values
from textknn.engine.kernels.jit import kernel

_FEW_ENTRIES = 2**15  # Large arrays are slow to start using, so a small job goes without them.


class Bags(NamedTuple):
    """The bags of words of a batch of texts."""

    terms: np.ndarray  # the distinct terms that occur in the batch, as uint64 hashes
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
def _append(part: Csr, positions: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    for at, column in enumerate(part.columns):
        columns[at], values[at] = positions[column], part.values[at]


class BagJoiner:
    """Joins bags as they arrive, so that the parts need not be in memory all at once.

    Attributes:
        entries, terms: How many entries and distinct terms it has taken in. The caller must keep
            the entries within `max_entries`.
    """

    def __init__(self, max_entries: int) -> None:
        self._max_entries, self._lengths = max_entries, [np.empty(0, np.int64)]
        self.entries = self.terms = 0
        self._terms = np.empty(0, np.uint64)
        self._columns, self._values = np.empty((2, 0), np.uint32)
        self._allocate(0)

    def _allocate(self, capacity: int) -> None:
        self._table, self._bits = hash_table(capacity), 0
        self._terms = arrays.grown(self._terms[: self.terms], capacity)
        self._columns = arrays.grown(self._columns[: self.entries], capacity)
        self._values = arrays.grown(self._values[: self.entries], capacity)

    def add(self, part: Bags) -> None:
        """Append a part. The arrays are sized by entries, so it must not have more terms."""
        start, positions = self.entries, np.empty(len(part.terms), np.uint32)
        if (end := start + len(part.counts.columns)) > len(self._columns):
            self._allocate(4 * end if end < _FEW_ENTRIES else self._max_entries)
        self._bits, self.terms = number_values(
            part.terms, self._table, self._bits, self._terms, self.terms, positions
        )
        _append(part.counts, positions, self._columns[start:], self._values[start:])
        self._lengths.append(part.counts.lengths)
        self.entries = end

    def joined(self) -> Bags:
        offsets = offsets_of(np.concatenate(self._lengths))
        counts = Csr(offsets, self._columns[: self.entries], self._values[: self.entries])
        return Bags(self._terms[: self.terms], counts)


def join_bags(parts: Sequence[Bags]) -> Bags:
    if len(parts) == 1:
        return parts[0]
    joiner = BagJoiner(sum(len(part.counts.columns) for part in parts))
    for part in parts:
        joiner.add(part)
    return joiner.joined()
