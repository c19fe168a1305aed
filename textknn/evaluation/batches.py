"""Batches of texts whose labels are known: the index's own, or the user's test data."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from textknn.errors import InputError, UsageError
from textknn.evaluation.label_rows import as_values
from textknn.index.base import BaseIndex
from textknn.indexer.batcher import DocumentBatcher
from textknn.kernels.csr import Csr, offsets_of, spans
from textknn.model.document import Document, Label, zip_documents
from textknn.model.labels import names_in
from textknn.model.stats import MIN_RANDOM_PICKS, IndexStats
from textknn.model.vectors import VectorBatch
from textknn.search.fetching import fetch_all, fetch_in_batches
from textknn.search.queries import TokenizedQueries, as_queries, leave_one_out, tokenize_queries
from textknn.search.sample import Sample, representative_sample
from textknn.search.searcher import Searcher
from textknn.storage.label_dictionary import LabelDictionary
from textknn.util.iterables import require_iterable
from textknn.vote.explain import SNIPPET_CHARACTERS
from textknn.vote.predict import max_queries

DEFAULT_SAMPLE = 20_000  # The most texts that tuning classifies, unless told otherwise.
_BATCH_TEXTS = 512


class LabelEncoder:
    """Converts labels to and from the index's numbers. A label that it lacks gets a new number."""

    def __init__(self, stats: IndexStats) -> None:
        self.regression = stats.settings.regression
        self.names = [name or "" for name in stats.names]

    @functools.cached_property
    def _dictionary(self) -> LabelDictionary:
        dictionary = LabelDictionary()
        for number, name in enumerate(self.names):
            dictionary.assign(name, number)
        return dictionary

    def _number(self, name: str) -> int:
        if (number := self._dictionary.number(name)) == len(self.names):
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
    is_indexed: np.ndarray  # For each text, whether it is test data that the index holds.
    documents: Sequence[Document] = ()  # The documents, if they are test data.


class BatchReader:
    """Makes labelled batches that are small enough to classify with `k` neighbours each.

    Documents that were picked for being hard would make an index look worse than it is, so only
    `stored` includes them.

    Attributes:
        typical_texts: How many texts or test documents a figure may rest on.
        already_indexed: How many of the test documents read so far have a text that is stored.
    """

    def __init__(self, searcher: Searcher, index: BaseIndex, k: int) -> None:
        self._searcher, self._stats = searcher, searcher.stats
        self._index, self._budget = index, index.budget
        self.typical_texts = self.already_indexed = self._left_out = 0
        self.labels = LabelEncoder(self._stats)
        # Each batch reads a count for every label, so batches grow with the number of labels.
        wanted = max(_BATCH_TEXTS, len(self._stats.labels) // 16)
        self._size = min(wanted, max_queries(self._stats, k, self._budget.batch_entries))

    def _truth(self, texts: VectorBatch) -> tuple[Csr, np.ndarray]:
        rows = np.arange(len(texts.hashes))
        if self._stats.documents == self._stats.texts:
            return texts.targets, rows
        described = self._searcher.describe(texts.hashes, 0, by_label=True)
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
            least = -(-limit // self._size)  # This keeps a batch to `_size` texts.
            for start, end in spans(np.maximum(entries, least), limit):
                texts = part.take(np.arange(start, end))
                if leave_out:
                    queries = leave_one_out(texts, self.labels.regression)
                else:
                    queries = as_queries(texts.hashes, texts.bags, texts.embeddings)
                yield LabelledBatch(queries, *self._truth(texts), np.zeros(end - start, np.bool_))

    def sample(self, count: int | None = None) -> Sample:
        """Typical stored texts: at most `count`, or else as many as the budget has room for."""
        sample = representative_sample(self._searcher, count or self._budget.batch_entries // 4)
        self.typical_texts = sample.population
        self._left_out = self._stats.texts - sample.population
        return sample

    def with_hashes(self, hashes: np.ndarray) -> Iterator[LabelledBatch]:
        """These stored texts, each hidden from its own query."""
        parts = fetch_in_batches(self._searcher, hashes, self._budget.batch_entries // 4)
        return self.stored(parts)

    def typical(self, count: int | None = None) -> Iterator[LabelledBatch]:
        """At most `count` typical stored texts, or all of them. Empty if there are too few."""
        sample = self.sample(count)
        if self.has_too_few:
            return iter(())
        return self.with_hashes(sample.hashes) if count or sample.is_restricted else self.stored()

    def _is_typical(self, document: Document) -> bool:
        is_hard = getattr(document, "picked", None) == "hard"
        self._left_out += is_hard
        return not is_hard

    def test_data(self, documents: Iterable[Document]) -> Iterator[LabelledBatch]:
        """The user's documents, which are checked as `Index.add` checks them."""
        embed = embedder.embed if (embedder := self._index.embedder) else None
        typical = filter(self._is_typical, documents)
        for batch in DocumentBatcher(typical, self.labels.regression, self._budget.batch_bytes):
            for start in range(0, len(batch.texts), self._size):
                span = slice(start, start + self._size)
                texts = [text.decode() for text in batch.texts[span]]
                stored = batch.labels[span]
                labels = [s if isinstance(s, float) else tuple(names_in(s)) for s in stored]
                origins = batch.ids[span], batch.sources[span], batch.files[span], batch.rows[span]
                snippets = (text[:SNIPPET_CHARACTERS] for text in texts)
                queries = tokenize_queries(texts, self._stats.settings.analysis, embed)
                indexed = fetch_all(self._searcher, np.unique(queries.hashes))
                is_indexed = np.isin(queries.hashes, indexed.hashes)
                self.typical_texts += len(texts)
                self.already_indexed += int(is_indexed.sum())
                truth, rows = self.labels.encode(labels), np.arange(len(texts))
                shown = list(map(Document, snippets, labels, *origins))
                yield LabelledBatch(queries, truth, rows, is_indexed, shown)

    @property
    def has_too_few(self) -> bool:
        """Whether leaving out the hard picks has left too few texts for an honest figure."""
        return bool(self._left_out) and self.typical_texts < MIN_RANDOM_PICKS

    def notes(self) -> list[str]:
        """What the user should know about the texts that have been read."""
        notes = []
        if self.has_too_few:
            notes.append(
                "there are too few random picks for an honest figure yet: "
                f"{self.typical_texts} of the {MIN_RANDOM_PICKS} needed; the other texts were "
                "picked for being hard, so label more picks, or give test data"
            )
        elif self._left_out:
            notes.append(
                f"the figures rest on {self.typical_texts:,} texts: the other "
                f"{self._left_out:,} were not drawn at random, so they are not scored"
            )
        if new := self.labels.names[len(self._stats.names) :]:
            notes.append(
                f"the index lacks {len(new):,} of the test data's labels, such as {min(new)!r}"
            )
        return notes


def as_documents(
    index: BaseIndex, test: Iterable[Any] | None, labels: Iterable[Any] | None
) -> Iterable[Document] | None:
    """The caller's test data, which is documents, or texts with labels, or None."""
    if test is None:
        if labels is not None:
            raise UsageError("labels came without their texts: give both")
        return None
    index.prepare_reader(require_iterable("test", test))
    return test if labels is None else zip_documents(test, labels, None)


def require_index(index: object) -> None:
    if not isinstance(index, BaseIndex):
        raise UsageError(f"give an index, such as textknn.Index(path), not {index!r:.40}")


def require_texts(stats: IndexStats, least: int, purpose: str) -> None:
    if stats.texts < least:
        raise InputError(
            f"{purpose} needs {least:,} or more distinct texts, and the index has {stats.texts:,}: "
            "index more documents"
        )
