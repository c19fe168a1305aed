"""Batches of texts whose right answers are known: stored ones, or the user's test data."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from textknn.analysis.tokenizer import tokenize
from textknn.errors import InputError, UsageError
from textknn.evaluation.rows import as_values
from textknn.index.base import BaseIndex
from textknn.indexer.batcher import DocumentBatcher
from textknn.kernels.csr import Csr, offsets_of, spans
from textknn.model.document import Document, Label
from textknn.model.labels import label_key, names_in
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch, hashes_of
from textknn.search.queries import TokenizedQueries, as_queries, leave_one_out
from textknn.search.searcher import Searcher
from textknn.settings import Budget
from textknn.vote.explain import SNIPPET_CHARACTERS

_BATCH_TEXTS = 512


class Labels:
    """The index's numbers for its labels, and further ones for those that only test data has."""

    def __init__(self, stats: IndexStats) -> None:
        self.regression = stats.settings.regression
        self.names = [name or "" for name in stats.names]
        self._numbers = {label_key(label.name): number for number, label in stats.labels.items()}

    def _number(self, name: str) -> int:
        number = self._numbers.setdefault(label_key(name), len(self.names))
        if number == len(self.names):
            self.names.append(name)
        return number

    def numbered(self, labels: Sequence[Label | None]) -> Csr:
        """A row for each document, in the form of `VectorBatch.targets`."""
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

    def shown(self, labels: Csr, row: int) -> Label | None:
        numbers, values = labels.row(row)
        if not len(numbers):
            return None
        if self.regression:
            return float(values[0])
        names = sorted(self.names[number] for number in numbers.tolist())
        return names[0] if len(names) == 1 else tuple(names)


class Cases(NamedTuple):
    """Texts to ask about, and the documents by which the answers are scored."""

    texts: VectorBatch
    truth: Csr  # a row for each document
    owners: np.ndarray  # each document's row in `texts`
    documents: Sequence[Document] = ()  # of test data; an index can describe its own

    def tokenized(self, stats: IndexStats, leave_out: bool) -> TokenizedQueries:
        if leave_out:
            return leave_one_out(self.texts, stats.settings.regression)
        return as_queries(self.texts.hashes, self.texts.bags)


def fetch_held(searcher: Searcher, hashes: np.ndarray, vectors: bool = False) -> VectorBatch:
    """`Searcher.fetch` with no limit on the size, so that there is always an answer."""
    texts = searcher.fetch(hashes, vectors)
    assert texts is not None
    return texts


def _batch_texts(stats: IndexStats, budget: Budget, k: int) -> int:
    """Each batch reads a count for every label, so batches grow with the number of labels."""
    wanted = max(_BATCH_TEXTS, len(stats.labels) // 16)
    return max(1, min(wanted, budget.batch_entries // (8 * k)))


def require_index(index: object) -> None:
    if not isinstance(index, BaseIndex):
        raise UsageError(f"give an index, such as textknn.Index(path), not {index!r:.40}")


def require_texts(stats: IndexStats, least: int, purpose: str) -> None:
    if stats.texts < least:
        raise InputError(
            f"{purpose} needs {least:,} or more distinct texts, and the index has {stats.texts:,}: "
            "index more documents"
        )


def stored_cases(
    searcher: Searcher, batches: Iterable[VectorBatch], labels: Labels, budget: Budget, k: int
) -> Iterator[Cases]:
    """Stored texts in batches that fit the budget at this k, each with all of its copies."""
    stats = searcher.stats
    most = budget.held_out_entries
    for batch in batches:
        # Holding a text out takes a count for each pair of one of its terms and one of its labels.
        entries = batch.bags.counts.lengths * batch.targets.lengths
        sizes = np.maximum(entries, -(-most // _batch_texts(stats, budget, k)))
        for start, end in spans(sizes, most):
            texts = batch.take(np.arange(start, end))
            rows = np.arange(end - start)
            if stats.documents == stats.texts:
                yield Cases(texts, texts.targets, rows)
                continue
            copies = list(
                map(searcher.describe(texts.hashes, 0).__getitem__, texts.hashes.tolist())
            )
            truth = labels.numbered([copy.label for copy in chain.from_iterable(copies)])
            yield Cases(texts, truth, np.repeat(rows, list(map(len, copies))))


def all_cases(searcher: Searcher, labels: Labels, budget: Budget, k: int) -> Iterator[Cases]:
    return stored_cases(searcher, searcher.scan(budget.batch_entries // 8), labels, budget, k)


def given_cases(
    documents: Iterable[Document], stats: IndexStats, labels: Labels, budget: Budget, k: int
) -> Iterator[Cases]:
    """Test documents, checked as `Index.add` checks them."""
    size = _batch_texts(stats, budget, k)
    for batch in DocumentBatcher(documents, stats.settings.regression, budget.batch_bytes):
        for start in range(0, len(batch.texts), size):
            texts, stored = batch.texts[start : start + size], batch.labels[start : start + size]
            origins = (field[start : start + size] for field in batch[2:])
            given = [s if isinstance(s, float) else tuple(names_in(s)) for s in stored]
            truth = labels.numbered(given)
            starts = [text[:SNIPPET_CHARACTERS].decode(errors="ignore") for text in texts]
            yield Cases(
                VectorBatch(hashes_of(texts), truth, tokenize(texts, stats.settings.analyzer)),
                truth,
                np.arange(len(texts)),
                list(map(Document, starts, given, *origins)),
            )
