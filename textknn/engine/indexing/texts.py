"""Changing the texts of an index: its segments, term counts and docstore.

The catalogue of documents decides which texts there are, and what labels they have. It tells a
`TextStore`, which is either the catalogue's own file or a set of shards.
"""

import abc
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from textknn.common.budget import Budget
from textknn.common.threads import ThreadPool
from textknn.engine.analysis.tokenizer import tokenize
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.hashtable import factorize, positions_in
from textknn.engine.records.labels import StoredLabel
from textknn.engine.records.vectors import VectorBatch, no_embeddings
from textknn.engine.segments.inverted import SMALL_ENTRIES, InvertedIndex
from textknn.engine.segments.manifest import Manifest
from textknn.engine.segments.segment import NumberedBatch
from textknn.engine.segments.snapshot import Snapshot
from textknn.engine.segments.targets import as_targets, target_at, target_of
from textknn.engine.storage import docstore

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder


class NewTexts(NamedTuple):
    """Distinct texts that the index lacks, each with the label of its first document."""

    text_ids: np.ndarray
    hashes: np.ndarray
    labels: list[StoredLabel]
    texts: list[bytes]


class ChangedTexts(NamedTuple):
    """Stored texts, each with how many of its documents now have each label. It may have none."""

    text_ids: np.ndarray
    hashes: np.ndarray
    labels: list[Mapping[StoredLabel, int]]


class PreparedTexts(NamedTuple):
    """Distinct texts that lack only their bags of words."""

    text_ids: np.ndarray
    hashes: np.ndarray
    targets: Csr
    texts: list[bytes]
    embeddings: np.ndarray


class TextStore(abc.ABC):
    """The texts of one transaction. `manifest` is the catalogue's, which numbers them."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        # The hashes of the newest text ids, in order, which `_stored_ids` may not find yet.
        self._newest = np.empty(0, np.uint64)

    @abc.abstractmethod
    def _stored_ids(self, hashes: np.ndarray) -> np.ndarray:
        """The text ids of distinct hashes, or 0. This may drop from `_newest` what it can find."""

    def text_ids(self, hashes: np.ndarray) -> np.ndarray:
        """Each hash's text id, or 0 if the index lacks it."""
        distinct, positions = factorize(hashes)
        text_ids = self._stored_ids(distinct)
        age = len(self._newest) - positions_in(self._newest, distinct).astype(np.int64)
        return np.where(age > 0, self._manifest.next_text_id - age, text_ids)[positions]

    def number(self, hashes: np.ndarray) -> np.ndarray:
        """Give text ids to the distinct hashes of texts that are about to be added."""
        self._newest = np.concatenate((self._newest, hashes))
        self._manifest.next_text_id += len(hashes)
        return self._manifest.next_text_id - np.arange(len(hashes), 0, -1)

    @abc.abstractmethod
    def terms(self, text_hash: int) -> np.ndarray:
        """The terms of a text that was stored before this transaction, given its signed hash."""

    @abc.abstractmethod
    def add(self, batches: Iterable[NewTexts], embedder: "Embedder | None") -> None:
        """Store texts. An index with embeddings needs its `embedder`."""

    @abc.abstractmethod
    def flush(self, changes: Iterable[ChangedTexts]) -> None:
        """Bring these texts' targets up to date, and finish what `add` has begun."""


class FileTexts(TextStore):
    """The texts in one file, which is a whole index or one shard."""

    def __init__(self, snapshot: Snapshot, budget: Budget, workers: ThreadPool) -> None:
        super().__init__(snapshot.manifest)
        self._snapshot, self._workers = snapshot, workers
        self._labels = snapshot.label_dictionary
        self._unused_ids = self._manifest.next_text_id - self._manifest.texts
        self.limit(budget)

    def limit(self, budget: Budget) -> None:
        """Set the budget. This is possible until the first text is added or deleted."""
        self.budget, chunks = budget, self._snapshot.chunks
        self.inverted = InvertedIndex(chunks, self._manifest, self._labels, budget, self._workers)

    def _stored_ids(self, hashes: np.ndarray) -> np.ndarray:
        unwritten = self._manifest.next_text_id - self._manifest.texts - self._unused_ids
        self._newest = self._newest[len(self._newest) - unwritten :]
        return self._snapshot.text_ids(hashes)

    def terms(self, text_hash: int) -> np.ndarray:
        return self._snapshot.terms(text_hash)

    def _prepared(self, new: NewTexts, embedder: "Embedder | None") -> PreparedTexts:
        positions = {label: position for position, label in enumerate(dict.fromkeys(new.labels))}
        distinct = as_targets([target_of({label: 1}, self._labels) for label in positions])
        rows = np.fromiter(map(positions.__getitem__, new.labels), np.int64, len(new.labels))
        embeddings = no_embeddings(len(new.texts))
        if embedder:
            embeddings = embedder.embed(new.texts, self._workers)
        return PreparedTexts(new.text_ids, new.hashes, distinct.take(rows), new.texts, embeddings)

    def add(self, batches: Iterable[NewTexts], embedder: "Embedder | None") -> None:
        prepared = (self._prepared(new, embedder) for new in batches if new.texts)
        self.write(prepared, to_docstore=self._manifest.settings.keep_text)

    def write(self, batches: Iterable[PreparedTexts], to_docstore: bool) -> None:
        """Tokenise texts on the threads, and add them to the segments."""

        def analyze(new: PreparedTexts) -> tuple[NumberedBatch, list[docstore.Block]]:
            bags = tokenize(new.texts, self._manifest.settings.analysis)
            texts = VectorBatch(new.hashes, new.targets, bags, new.embeddings)
            blocks = docstore.pack(new.text_ids, new.texts) if to_docstore else []
            return NumberedBatch(new.text_ids, texts), blocks

        def analyzed() -> Iterator[NumberedBatch]:
            huge = 2 * self.budget.batch_bytes + 2**22
            for batch, blocks in self._workers.map(
                analyze,
                batches,
                ahead=2 * self._workers.threads + 1,  # One thread is often building a segment.
                # The calling thread takes a small batch, which is not worth handing over, and also
                # a huge text, since several of those at once would not fit in memory.
                is_small=lambda new: not SMALL_ENTRIES <= sum(map(len, new.texts)) <= huge,
            ):
                self._snapshot.connection.insert("texts", blocks)
                yield batch

        self.inverted.add(analyzed())

    def _delete_changed(self, changed: ChangedTexts) -> Iterator[NumberedBatch]:
        """Delete each text whose target has changed, and yield those to add back."""
        labels = zip(changed.text_ids.tolist(), changed.labels, strict=True)
        targets = {text_id: target_of(counts, self._labels) for text_id, counts in labels if counts}
        if self._manifest.settings.keep_text:
            gone = set(changed.text_ids.tolist()) - targets.keys()
            docstore.erase_texts(self._snapshot.connection, gone, self._workers)
        for reader, found, doc_ids in list(self._snapshot.locate(changed.hashes)):
            stored_targets = reader.targets(doc_ids)
            differs = [
                target_at(stored_targets, row) != targets.get(text_id)
                for row, text_id in enumerate(changed.text_ids[found].tolist())
            ]
            if not any(differs):
                continue
            for batch in self.inverted.delete_texts(reader, doc_ids[differs]):
                staying = np.flatnonzero(
                    [text_id in targets for text_id in batch.text_ids.tolist()]
                )
                if len(staying):
                    text_ids = batch.text_ids[staying]
                    new = as_targets([targets[text_id] for text_id in text_ids.tolist()])
                    yield NumberedBatch(text_ids, batch.texts.take(staying)._replace(targets=new))

    def flush(self, changes: Iterable[ChangedTexts]) -> None:
        self.inverted.add(batch for changed in changes for batch in self._delete_changed(changed))
        self.inverted.flush()
