"""Batches of texts whose labels are known: the index's own, or the user's test data."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from textknn.errors import InputError, UsageError
from textknn.evaluation.label_rows import as_values
from textknn.index.base import BaseIndex
from textknn.indexer.batcher import DocumentBatcher
from textknn.kernels.csr import Csr, offsets_of, spans
from textknn.model.document import Document, Label
from textknn.model.labels import label_key, names_in
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch
from textknn.search.queries import TokenizedQueries, as_queries, leave_one_out, tokenize_queries
from textknn.search.searcher import Searcher
from textknn.settings import Budget
from textknn.vote.explain import SNIPPET_CHARACTERS

_BATCH_TEXTS = 512


class LabelEncoder:
    """Converts labels to and from the index's numbers. A label that it lacks gets a new number."""

    def __init__(self, stats: IndexStats) -> None:
        self.regression = stats.settings.regression
        self.names = [name or "" for name in stats.names]
        self._numbers = {label_key(label.name): number for number, label in stats.labels.items()}

    def _number(self, name: str) -> int:
        number = self._numbers.setdefault(label_key(name), len(self.names))
        if number == len(self.names):
            self.names.append(name)
        return number

    def encode(self, labels: Sequence[Label | None]) -> Csr:
        if self.regression:
            return as_values(np.array(labels, np.float64))
        numbers = {
            label: list(map(self._number, label if isinstance(label, tuple) else [str(label)]))
            for label in dict.fromkeys(labels)
        }
        rows = list(map(numbers.__getitem__, labels))
        columns = np.fromiter(chain.from_iterable(rows), np.uint32)
        lengths = np.fromiter(map(len, rows), np.int64)
        return Csr(offsets_of(lengths), columns, np.ones(len(columns)))

    def decode(self, labels: Csr, row: int) -> Label:
        numbers, values = labels.row(row)
        if self.regression:
            return float(values[0])
        names = sorted(self.names[number] for number in numbers.tolist())
        return names[0] if len(names) == 1 else tuple(names)


class LabelledBatch(NamedTuple):
    """Texts to classify, and the true labels of the documents that have those texts."""

    queries: TokenizedQueries
    truth: Csr  # One row for each document.
    text_rows: np.ndarray  # For each document, the row of its text in `queries`.
    documents: Sequence[Document] = ()  # The documents, if they are test data.


class BatchReader:
    """Makes labelled batches that are small enough to classify with `k` neighbours each."""

    def __init__(self, searcher: Searcher, budget: Budget, k: int) -> None:
        self._searcher, self._stats, self._budget = searcher, searcher.stats, budget
        self.labels = LabelEncoder(self._stats)
        # Each batch reads a count for every label, so batches grow with the number of labels.
        wanted = max(_BATCH_TEXTS, len(self._stats.labels) // 16)
        self._size = max(1, min(wanted, budget.batch_entries // (8 * k)))

    def _truth(self, texts: VectorBatch) -> tuple[Csr, np.ndarray]:
        rows = np.arange(len(texts.hashes))
        if self._stats.documents == self._stats.texts:
            return texts.targets, rows
        described = self._searcher.describe(texts.hashes, 0)
        copies = list(map(described.__getitem__, texts.hashes.tolist()))
        truth = self.labels.encode([copy.label for copy in chain.from_iterable(copies)])
        return truth, np.repeat(rows, list(map(len, copies)))

    def stored(
        self, parts: Iterable[VectorBatch] | None = None, leave_out: bool = True
    ) -> Iterator[LabelledBatch]:
        """Stored texts, by default all. With `leave_out`, each is hidden from its own query."""
        limit = self._budget.held_out_entries
        for part in parts or self._searcher.scan(self._budget.batch_entries // 8):
            # Holding a text out takes a count for each pair of one of its terms and labels.
            entries = part.bags.counts.lengths * part.targets.lengths
            for start, end in spans(np.maximum(entries, -(-limit // self._size)), limit):
                texts = part.take(np.arange(start, end))
                if leave_out:
                    queries = leave_one_out(texts, self.labels.regression)
                else:
                    queries = as_queries(texts.hashes, texts.bags)
                yield LabelledBatch(queries, *self._truth(texts))

    def test_data(self, documents: Iterable[Document]) -> Iterator[LabelledBatch]:
        """The user's documents, which are checked as `Index.add` checks them."""
        for batch in DocumentBatcher(documents, self.labels.regression, self._budget.batch_bytes):
            for start in range(0, len(batch.texts), self._size):
                encoded, stored, *origins = (f[start : start + self._size] for f in batch[:6])
                texts = list(map(bytes.decode, encoded))
                labels = [s if isinstance(s, float) else tuple(names_in(s)) for s in stored]
                snippets = (text[:SNIPPET_CHARACTERS] for text in texts)
                yield LabelledBatch(
                    tokenize_queries(texts, self._stats.settings.analysis),
                    self.labels.encode(labels),
                    np.arange(len(texts)),
                    list(map(Document, snippets, labels, *origins)),
                )


def fetch_all(searcher: Searcher, hashes: np.ndarray, vectors: bool = False) -> VectorBatch:
    """`Searcher.fetch` with no limit on the size, so that it never returns None."""
    texts = searcher.fetch(hashes, vectors)
    assert texts is not None
    return texts


def require_index(index: object) -> None:
    if not isinstance(index, BaseIndex):
        raise UsageError(f"give an index, such as textknn.Index(path), not {index!r:.40}")


def require_texts(stats: IndexStats, least: int, purpose: str) -> None:
    if stats.texts < least:
        raise InputError(
            f"{purpose} needs {least:,} or more distinct texts, and the index has {stats.texts:,}: "
            "index more documents"
        )
