"""The interface through which everything above reads an index, be it one file or shards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from textknn.common.budget import Budget
from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.rows import take_rows
from textknn.engine.records.document import Document
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.vectors import VectorBatch


class QueryVectors(NamedTuple):
    """A batch of queries as weighted, scaled vectors, ready to search with."""

    terms: np.ndarray  # The batch's distinct terms, as uint64 hashes.
    vectors: Csr  # A float64 row for each query. Its columns are positions in `terms`.
    excluded: Csr  # For each query, the columns are the hashes of texts that must not be hits.
    hidden: np.ndarray | None = None  # The sorted hashes of texts that are a hit for no query.
    # A row of uint32 label numbers for each query. A text that has just one label is then a hit
    # only if the row lists it. Only a search by cosine takes these.
    routes: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "QueryVectors":
        vectors, excluded = take_rows(self.vectors, rows), take_rows(self.excluded, rows)
        routes = None if self.routes is None else self.routes[rows]
        return self._replace(vectors=vectors, excluded=excluded, routes=routes)


class Hits(NamedTuple):
    """Each query's top k texts, by falling score and then by rising hash."""

    scores: np.ndarray  # The shape is (queries, k). `Metric` says what a score is.
    hashes: np.ndarray  # The shape is (queries, k).
    found: np.ndarray  # How many of each query's k slots are filled.
    candidates: np.ndarray  # How many texts share a term with each query, if they were counted.

    @classmethod
    def none(cls, queries: int, k: int) -> "Hits":
        shape, counts = (queries, k), np.zeros((2, queries), np.int64)
        return cls(np.zeros(shape), np.zeros(shape, np.uint64), *counts)

    @property
    def is_filled(self) -> np.ndarray:
        return np.arange(self.hashes.shape[1]) < self.found[:, None]

    def top(self, k: int) -> "Hits":
        scores, hashes = (np.ascontiguousarray(array[:, :k]) for array in self[:2])
        return Hits(scores, hashes, np.minimum(self.found, k), self.candidates)


class Searcher(Protocol):
    """One snapshot of an index. It names texts by their hashes, which no sharding changes."""

    stats: IndexStats
    budget: Budget  # All work on the snapshot takes its sizes from this.

    def term_counts(self, terms: np.ndarray) -> Csr:
        """For each term, how many texts hold it (column 0), and how many of each label do."""

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        """Each query's exact top k."""

    def search_embeddings(self, queries: np.ndarray, excluded: Csr, k: int) -> Hits:
        """The exact top k by cosine for each row of int8 embeddings.

        `excluded` is as in `QueryVectors`, but may have one more row, which holds for all queries.
        """

    def fetch(
        self,
        hashes: np.ndarray,
        with_bags: bool,
        embeddings: bool = False,
        max_entries: int | None = None,
    ) -> Iterator[VectorBatch]:
        """The stored texts among some distinct hashes, in parts and in any order.

        They come with their bags if `with_bags` is true, and their embeddings if `embeddings` is.
        A part has at most `max_entries` entries, unless it is a single text.
        """

    def describe(
        self, hashes: np.ndarray, characters: int | None, by_label: bool = False
    ) -> dict[int, list[Document]]:
        """The documents of each stored text, with at most that many characters of the text.

        With `by_label`, one document is repeated for all the copies that have its label, so that
        a million copies take little memory.
        """

    def representatives(
        self, hashes: np.ndarray, characters: int | None
    ) -> dict[int, tuple[Document, int]]:
        """Like `describe`, but with one document for each text, and the number that it has."""

    def lowest_hashes(self, count: int) -> np.ndarray:
        """The lowest text hashes: a random sample that does not depend on the index's history."""

    def hashes_with(self, provenance: str) -> np.ndarray:
        """The sorted hashes of the texts with a document of this provenance, or a "checked" one."""

    def scan(self, max_entries: int) -> Iterator[VectorBatch]:
        """Every stored text, in batches."""

    def documents(self) -> Iterator[Document]:
        """Every document."""

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        """The hashes of the texts that hold a term, with its frequency in each, in batches."""

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        """For each value, the nearest regression target that a document has."""
