"""The seam between the vote and wherever texts are stored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from textknn.kernels.csr import Csr
from textknn.model.document import Document
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch
from textknn.settings import QueryConfig


class QueryVectors(NamedTuple):
    """Weighted, scaled vectors to find neighbours for."""

    terms: np.ndarray  # uint64
    vectors: Csr  # float64; the columns are places in `terms`
    excluded_offsets: np.ndarray  # query `q` passes over the keys from here[q] to here[q + 1]
    excluded_hashes: np.ndarray


class Hits(NamedTuple):
    """For each query, its first `found` texts: by falling score, then by rising key."""

    scores: np.ndarray  # (queries, k); see `Measure`
    hashes: np.ndarray  # (queries, k)
    found: np.ndarray
    candidates: np.ndarray  # the texts that share a term with it, if they were counted

    @classmethod
    def none(cls, queries: int, k: int) -> "Hits":
        shape, counts = (queries, k), np.zeros((2, queries), np.int64)
        return cls(np.zeros(shape), np.zeros(shape, np.uint64), *counts)

    def slice_rows(self, start: int, end: int) -> "Hits":
        return Hits(*(array[start:end] for array in self))


class Searcher(Protocol):
    """One consistent state of an index. The vote needs the first three calls alone."""

    stats: IndexStats

    def counts(self, terms: np.ndarray) -> Csr:
        """For each term: the texts that hold it (column 0) and their labels. See `texts.py`."""

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        """Each query's exact top k."""

    def fetch(
        self, hashes: np.ndarray, vectors: bool, max_entries: int | None = None
    ) -> VectorBatch | None:
        """Those of some distinct keys that are held, in any order.

        Their bags are empty without `vectors`. None if they have more than `max_entries`.
        """

    def describe(self, hashes: np.ndarray, characters: int | None) -> dict[int, list[Document]]:
        """The documents of each key that is held, with that much of their text."""

    def lowest_hashes(self, count: int) -> np.ndarray:
        """A sample of the texts that depends on nothing but which are held."""

    def scan(self, max_entries: int) -> Iterator[VectorBatch]:
        """Every text, in pieces."""

    def documents(self) -> Iterator[Document]:
        """Every document."""

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        """The keys of the texts that hold a term, with its counts there, in pieces."""

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        """For each value, the nearest regression target that a document has."""


def fetch_in_batches(
    searcher: Searcher, hashes: np.ndarray, max_entries: int
) -> Iterator[VectorBatch]:
    """The texts of these keys with their bags; each piece is in order of key."""
    texts = searcher.fetch(hashes, True, max_entries if len(hashes) > 1 else None)
    if texts is None:
        for half in np.array_split(hashes, 2):
            yield from fetch_in_batches(searcher, half, max_entries)
    else:
        yield texts.take(np.argsort(texts.hashes))
