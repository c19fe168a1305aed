"""Batches of texts whose labels are known: the index's own, or the user's test data."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from textknn.common.errors import InputError, UsageError
from textknn.common.iterables import require_iterable
from textknn.engine.indexing.batcher import DocumentBatcher
from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.records.document import Document, Label, zip_documents
from textknn.engine.records.labels import EMPTY_SET, names_in
from textknn.engine.records.stats import MIN_RANDOM_PICKS, IndexStats
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.queries import tokenize_queries
from textknn.engine.search.searcher import Searcher
from textknn.engine.storage.label_dictionary import LabelDictionary
from textknn.engine.vote.explain import SNIPPET_CHARACTERS
from textknn.engine.vote.held_out import LabelledBatch, batch_size, map_held_out
from textknn.engine.vote.sample import UNSCORED, Sample, independent_sample
from textknn.evaluation.label_rows import as_values
from textknn.index.base import BaseIndex

DEFAULT_SAMPLE = 20_000  # The most texts that tuning classifies, unless told otherwise.

Result = TypeVar("Result")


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

    def _numbers(self, label: Label | None) -> list[int]:
        names = label if isinstance(label, tuple) else [str(label)]
        return list(map(self._number, names or [EMPTY_SET]))

    def encode(self, labels: Sequence[Label | None]) -> Csr:
        if self.regression:
            return as_values(np.array(labels, np.float64))
        numbers = {label: self._numbers(label) for label in dict.fromkeys(labels)}
        rows = list(map(numbers.__getitem__, labels))
        columns = np.fromiter(chain.from_iterable(rows), np.uint32)
        lengths = np.fromiter(map(len, rows), np.int64)
        return Csr(offsets_of(lengths), columns, np.ones(len(columns)))

    def decode(self, labels: Csr, row: int) -> Label:
        numbers, values = labels.row(row)
        if self.regression:
            return float(values[0])
        names = sorted(self.names[number] for number in numbers.tolist())
        names = [name for name in names if name != EMPTY_SET]
        return names[0] if len(names) == 1 else tuple(names)


class LabelledTexts:
    """The texts that a figure rests on: the user's test data, or a sample of the index's own.

    Attributes:
        sample: The stored texts that are scored. It is None for test data.
        already_indexed: How many of the test documents read so far have a text that is stored.
    """

    def __init__(
        self,
        index: BaseIndex,
        searcher: Searcher,
        test: Iterable[Document] | None = None,
        count: int | None = None,
    ) -> None:
        """Without test data, it takes `count` stored texts, or as many as fit in the budget."""
        self._index, self._searcher, self._test = index, searcher, test
        self.labels = LabelEncoder(searcher.stats)
        self.already_indexed = self._read = self._left_out = 0
        self.sample: Sample | None = None
        if test is None:
            count = count or max(searcher.budget.sampled_texts, DEFAULT_SAMPLE)
            self.sample = independent_sample(searcher, count, index._runtime.workers.map)

    def _is_typical(self, document: Document) -> bool:
        is_typical = getattr(document, "provenance", None) not in UNSCORED
        self._left_out += not is_typical
        return is_typical

    def _test_batches(self, test: Iterable[Document], size: int) -> Iterator[LabelledBatch]:
        """The user's documents, which are checked as `Index.add` checks them."""
        embed = embedder.embed if (embedder := self._index._runtime.embedder) else None
        self._searcher.budget = self._index._runtime.budget  # The model may have taken a share.
        settings, typical = self._searcher.stats.settings, filter(self._is_typical, test)
        for batch in DocumentBatcher(
            typical, settings.regression, self._index._runtime.budget.batch_bytes
        ):
            for start in range(0, len(batch["text"]), size):
                span = slice(start, start + size)
                texts = [text.decode() for text in batch["text"][span]]
                stored = batch["label"][span]
                labels = [s if isinstance(s, float) else tuple(names_in(s)) for s in stored]
                origins = [batch[field][span] for field in ("id", "source", "file", "row")]
                snippets = (text[:SNIPPET_CHARACTERS] for text in texts)
                queries = tokenize_queries(texts, settings.analysis, embed)
                self._read += len(texts)
                self.already_indexed += int(is_stored(self._searcher, queries.hashes).sum())
                shown = list(map(Document, snippets, labels, *origins))
                yield LabelledBatch(queries, self.labels.encode(labels), shown)

    def map(self, work: Callable[[LabelledBatch], Result], k: int) -> Iterator[Result]:
        """The results of `work` for batches that are small enough for `k` neighbours each."""
        searcher, map_work = self._searcher, self._index._runtime.workers.map
        if self.sample is None:
            size = batch_size(searcher, k)
            return map_work(work, self._test_batches(self._test or (), size))
        if self.has_too_few:
            return iter(())
        return map_held_out(searcher, self.sample.groups, work, k, map_work)

    @property
    def has_too_few(self) -> bool:
        """Whether too few texts are left for an honest figure. Test data must be read first."""
        if self.sample is None:
            return bool(self._left_out) and self._read < MIN_RANDOM_PICKS
        return self.sample.is_too_small

    def notes(self) -> list[str]:
        """What the user should know about the texts that have been read."""
        if self.sample is not None:
            sample = self.sample
            return _notes(len(sample), self.has_too_few, sample.biased, sample.copies, sample.alone)
        notes = _notes(self._read, self.has_too_few, self._left_out)
        if new := self.labels.names[len(self._searcher.stats.names) :]:
            notes.append(
                f"the index lacks {len(new):,} of the test data's labels, such as {min(new)!r}"
            )
        return notes


def _notes(scored: int, too_few: bool, biased: int, copies: int = 0, alone: int = 0) -> list[str]:
    """Which texts a figure leaves out, or why there is no figure."""
    reasons = {
        "not drawn at random, or labelled by the index itself": biased,
        "near-copies of others": copies,
        "with no other example of their label": alone,
    }
    left_out = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    if not too_few:
        return [f"the figures rest on {scored:,} texts, and leave out {left_out}"] * bool(left_out)
    if biased and alone <= scored:
        return [
            "there are too few random picks for an honest figure yet: "
            f"{scored} of the {MIN_RANDOM_PICKS} needed; the others were chosen or labelled by "
            "the index itself, so label more picks, or give test data"
        ]
    why = f"that leaves out {left_out}" if left_out else "descriptions are never scored"
    return [
        f"nothing can be measured yet: {scored} texts can be scored, and {why}; "
        "add different examples of each label, or give test data"
    ]


def is_stored(searcher: Searcher, hashes: np.ndarray) -> np.ndarray:
    return np.isin(hashes, fetch_all(searcher, np.unique(hashes)).hashes)


def as_documents(
    index: BaseIndex, test: Iterable[Any] | None, labels: Iterable[Any] | None
) -> Iterable[Document] | None:
    """The caller's test data, which is documents, or texts with labels, or None."""
    if test is None:
        if labels is not None:
            raise UsageError("labels came without their texts: give both")
        return None
    index._runtime.prepare_reader(require_iterable("test", test))
    return test if labels is None else zip_documents(test, labels, None)


def require_index(index: object) -> None:
    if not isinstance(index, BaseIndex):
        raise UsageError(f"give an index, such as textknn.Index(path), not {index!r:.40}")
    index._runtime.require_requested()


def require_texts(stats: IndexStats, least: int, purpose: str) -> None:
    if stats.texts < least:
        raise InputError(
            f"{purpose} needs {least:,} or more distinct texts, and the index has {stats.texts:,}: "
            "index more documents"
        )
