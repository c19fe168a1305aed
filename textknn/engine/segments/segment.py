"""A segment holds up to 65,536 texts with their posting lists. Only its tombstones ever change."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from textknn.common.limits import LABELS
from textknn.engine.analysis.bags import Bags
from textknn.engine.kernels.csr import Csr, spans
from textknn.engine.records.vectors import VectorBatch, memory_cost, no_embeddings
from textknn.engine.segments.forward import Records, decode_records, decode_terms
from textknn.engine.storage import sstable
from textknn.engine.storage.chunks import ChunkedArray, ChunkStore
from textknn.engine.storage.sstable import SSTable

MAX_SEGMENT_DOCS = 2**16  # Doc ids are 16 bits wide.
BATCH_DOCS = MAX_SEGMENT_DOCS // 8
_TEXT_COST = 4  # A text's hash, doc id and offsets take as much memory as this many entries.


class Segment(NamedTuple):
    """References to a segment's stored arrays. Doc ids follow the order of the texts' hashes."""

    postings: SSTable  # from term to posting list
    forward: SSTable  # from text hash to record
    ranked_terms: ChunkedArray  # uint64: the terms, most frequent first
    text_ids: ChunkedArray  # int64, by doc id
    l1: ChunkedArray  # float64, by doc id: three norms of the text's `1 + ln(tf)`
    l2: ChunkedArray
    peak: ChunkedArray
    tombstones: ChunkedArray  # a bit for each doc id; empty until a text is deleted
    entries: int  # the number of postings, those of deleted texts included
    num_deleted: int
    embeddings: ChunkedArray = ChunkedArray(0, 0, 0)  # int8: a row for each doc id, or empty
    # uint32: each doc's `sole_labels`, and the distinct ones among them. Older formats lack both.
    labels: ChunkedArray = ChunkedArray(0, 0, 0)
    label_set: ChunkedArray = ChunkedArray(0, 0, 0)

    @property
    def num_docs(self) -> int:
        return self.forward.length

    @property
    def dimensions(self) -> int:
        return self.embeddings.size // self.num_docs

    @property
    def all_arrays(self) -> list[ChunkedArray]:
        return [*self.postings, *self.forward, *(f for f in self if isinstance(f, ChunkedArray))]


def sole_labels(targets: Csr) -> np.ndarray:
    """Each text's label, or 0 if it has several, or a value."""
    labels = np.zeros(targets.n_rows, np.uint32)
    has_one = targets.lengths == 1
    labels[has_one] = targets.columns[targets.offsets[:-1][has_one]]
    return labels


class NumberedBatch(NamedTuple):
    """Texts with their text ids."""

    text_ids: np.ndarray
    texts: VectorBatch


class SegmentReader:
    """Reads a segment's texts by doc id or by hash."""

    def __init__(self, chunks: ChunkStore, segment: Segment) -> None:
        self.chunks, self.segment = chunks, segment

    def hashes(self) -> np.ndarray:
        return self.chunks.load(self.segment.forward.hashes, np.uint64)

    def is_deleted(self) -> np.ndarray:
        """For each doc id, whether it has a tombstone."""
        if not self.segment.num_deleted:
            return np.zeros(self.segment.num_docs, np.bool_)
        bits = self.chunks.load(self.segment.tombstones, np.uint8)
        return np.unpackbits(bits, count=self.segment.num_docs).view(np.bool_)

    def find(self, hashes: np.ndarray, ascending: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The positions of those hashes that are here and not deleted, and their doc ids."""
        found, doc_ids = sstable.intersect(self.chunks, self.segment.forward, hashes, ascending)
        if self.segment.num_deleted and len(found):
            is_live = ~self.is_deleted()[doc_ids]
            return found[is_live], doc_ids[is_live]
        return found, doc_ids

    def text_ids(self, doc_ids: np.ndarray) -> np.ndarray:
        return self.chunks.take(self.segment.text_ids, np.int64, doc_ids)

    def records(self, doc_ids: np.ndarray) -> Records:
        records = decode_records(sstable.values_at(self.chunks, self.segment.forward, doc_ids))
        if not records.targets.lengths.all() or records.targets.columns.max(initial=0) > LABELS:
            raise self.chunks.connection.damaged("a text has no label")
        return records

    def targets(self, doc_ids: np.ndarray) -> Csr:
        return self.records(doc_ids).targets

    def labels(self) -> np.ndarray:
        """The `sole_labels` of all the docs."""
        segment = self.segment
        if segment.labels.size == 4 * segment.num_docs:
            return self.chunks.load(segment.labels, np.uint32)
        (labels,) = self.chunks.derived((segment.text_ids, "labels"), self._labels_from_records)
        return labels

    def _labels_from_records(self) -> tuple[np.ndarray]:
        return (sole_labels(self.targets(np.arange(self.segment.num_docs))),)

    def label_set(self) -> np.ndarray:
        """The distinct `labels`, in order. They take far less reading."""
        stored = self.segment.label_set
        return self.chunks.load(stored, np.uint32) if stored.size else np.unique(self.labels())

    def bags(self, records: Records) -> Bags:
        decoded = decode_terms(records, self.segment.ranked_terms.size // 8)
        if decoded is None:
            raise self.chunks.connection.damaged("a text has a term that its segment lacks")
        ranks, counts = decoded
        return Bags(self.chunks.take(self.segment.ranked_terms, np.uint64, ranks), counts)

    def embeddings(self, start: int, end: int) -> np.ndarray:
        """The embeddings of a range of doc ids, deleted ones included, bypassing the cache."""
        width, end = self.segment.dimensions, min(end, self.segment.num_docs)
        rows = self.chunks.read(self.segment.embeddings, np.int8, start * width, end * width)
        return rows.reshape(end - start, width)

    def embeddings_of(self, doc_ids: np.ndarray) -> np.ndarray:
        if not (width := self.segment.dimensions) or not len(doc_ids):
            return np.empty((len(doc_ids), width), np.int8)
        starts = doc_ids.astype(np.int64) * width
        items, starts = self.chunks.gather(self.segment.embeddings, np.int8, starts, starts + width)
        return sliding_window_view(items, width)[starts]

    def fetch(
        self,
        doc_ids: np.ndarray,
        with_bags: bool = True,
        embeddings: bool = False,
        max_entries: int | None = None,
        text_cost: int = _TEXT_COST,
    ) -> Iterator[tuple[np.ndarray, VectorBatch]]:
        """These texts in order, with their doc ids, and their bags and embeddings if asked.

        With `max_entries`, they come in parts of about that size, in which a text counts for
        `text_cost` entries besides its terms and labels.
        """
        records, parts = self.records(doc_ids), [(0, len(doc_ids))]
        hashes = self.chunks.take(self.segment.forward.hashes, np.uint64, doc_ids)
        if max_entries:
            least = max(text_cost, memory_cost(0, 0, self.segment.dimensions * embeddings))
            parts = [*spans(records.lengths + records.targets.lengths + least, max_entries)]
        for start, end in parts:
            some, ids = records.slice_rows(start, end), doc_ids[start:end]
            bags = self.bags(some) if with_bags else Bags.empty(len(ids))
            embedded = self.embeddings_of(ids) if embeddings else no_embeddings(len(ids))
            yield ids, VectorBatch(hashes[start:end], some.targets, bags, embedded)

    def read(self, doc_ids: np.ndarray, max_entries: int) -> Iterator[NumberedBatch]:
        """All that is stored of these texts, in parts of at most `BATCH_DOCS`."""
        text_cost = max_entries // BATCH_DOCS + 1
        for ids, texts in self.fetch(doc_ids, True, True, max_entries, text_cost):
            yield NumberedBatch(self.text_ids(ids), texts)

    def scan(self, max_entries: int) -> Iterator[NumberedBatch]:
        return self.read(np.flatnonzero(~self.is_deleted()), max_entries)
