"""Reading one version of an index, across all of its segments."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from textknn.engine.kernels.csr import Csr
from textknn.engine.records.document import Document
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.segments import term_counts
from textknn.engine.segments.manifest import Manifest
from textknn.engine.segments.postings import decode_posting_list
from textknn.engine.segments.segment import SegmentReader
from textknn.engine.storage import docstore, documents, sstable
from textknn.engine.storage.cache import Cache
from textknn.engine.storage.chunks import ChunkStore
from textknn.engine.storage.connection import Connection
from textknn.engine.storage.label_dictionary import LabelDictionary

_CACHED_LABELS = 4096
_ReadRows = Callable[[Connection, list[int]], Mapping[int, Iterable[tuple[documents.Row, int]]]]


def _all_copies(connection: Connection, text_ids: list[int]) -> dict[int, Any]:
    copies = documents.counted_copies_of(connection, text_ids)
    return {text_id: zip(rows, repeat(1)) for text_id, rows in copies.items()}


def representative(copies: Sequence[Document], counts: Iterable[int] = repeat(1)) -> Document:
    """The document that stands for a text: one with its commonest label, whatever their order."""
    if len(copies) == 1:
        return copies[0]
    sizes: Counter[Any] = Counter()
    for copy, count in zip(copies, counts, strict=False):
        sizes[copy.label] += count
    return min(
        copies,
        key=lambda c: (-sizes[c.label], str(c.label), c.id is None, c.id or "", c.place or ""),
    )


class State(NamedTuple):
    """The part of a snapshot that is read once for each version, and shared between threads."""

    manifest: Manifest
    label_dictionary: LabelDictionary
    stats: IndexStats

    @classmethod
    def of(cls, manifest: Manifest, label_dictionary: LabelDictionary) -> "State":
        total, squares = manifest.value_sums
        stats = IndexStats(
            manifest.settings,
            manifest.documents,
            manifest.texts,
            sum(segment.entries for segment in manifest.segments),
            label_dictionary.sizes(),
            manifest.multi_label_documents > 0,
            (int(total, 16), int(squares, 16)),
            manifest.value_range,
            manifest.provenances,
        )
        return cls(manifest, label_dictionary, stats)


class Snapshot:
    """One version of an index file, as the transaction that is open on `connection` sees it.

    Attributes:
        catalogue: The connection to the documents of its texts. A shard's are in another file.
    """

    def __init__(
        self,
        connection: Connection,
        cache: Cache,
        state: State,
        catalogue: Connection | None = None,
    ) -> None:
        self.connection, self.catalogue = connection, catalogue or connection
        self.chunks = ChunkStore(connection, cache)
        self.manifest, self.label_dictionary, self.stats = state

    @property
    def segments(self) -> list[SegmentReader]:
        return [SegmentReader(self.chunks, segment) for segment in self.manifest.segments]

    def term_counts(self, terms: np.ndarray) -> Csr:
        """A row of term counts for each term."""
        found = term_counts.look_up(self.chunks, self.manifest.count_deltas, terms)
        if not self.stats.settings.regression:
            self._check_labels(found)
        return found

    def _check_labels(self, by_label: Csr) -> None:
        if by_label.columns.max(initial=0) >= len(self.stats.names):
            raise self.connection.damaged("it refers to a label that it lacks")

    def locate(
        self, hashes: np.ndarray, chunks: ChunkStore | None = None
    ) -> Iterator[tuple[SegmentReader, np.ndarray, np.ndarray]]:
        """Each segment that holds some of the hashes, with their positions and their doc ids."""
        left, is_left = np.arange(len(hashes)), np.ones(len(hashes), np.bool_)
        ascending, missing = bool((hashes[1:] > hashes[:-1]).all()), len(hashes)
        for segment in self.manifest.segments:
            reader = SegmentReader(chunks or self.chunks, segment)
            if 8 * missing < 7 * len(hashes):  # Enough were found to be worth leaving out.
                kept = np.flatnonzero(is_left)
                left, hashes, is_left = left.take(kept), hashes.take(kept), is_left.take(kept)
            found, doc_ids = reader.find(hashes, ascending)
            if len(found):
                yield reader, left[found], doc_ids
                is_left[found], missing = False, missing - len(found)
            if missing <= 0:
                return

    def text_ids(self, hashes: np.ndarray) -> np.ndarray:
        """Each hash's text id, or 0 if the index lacks it."""
        text_ids = np.zeros(len(hashes), np.int64)
        for reader, found, doc_ids in self.locate(hashes):
            text_ids[found] = reader.text_ids(doc_ids)
        return text_ids

    def terms(self, text_hash: int) -> np.ndarray:
        """The terms of a stored text, given its signed hash."""
        for reader, _, doc_ids in self.locate(np.array([text_hash]).view(np.uint64)):
            return reader.bags(reader.records(doc_ids)).terms
        raise self.connection.damaged("a text is missing")

    def fetch(
        self,
        hashes: np.ndarray,
        with_bags: bool,
        embeddings: bool = False,
        max_entries: int | None = None,
    ) -> Iterator[VectorBatch]:
        """The texts with these hashes, a segment at a time; see `Searcher.fetch`."""
        segments = self.manifest.segments
        stored = [array for s in segments for array in (*s.forward, s.ranked_terms)]
        chunks = self.chunks.for_pass(stored, len(hashes))
        hashes = np.sort(hashes)  # so that the records are read in the order they are stored
        for reader, _, doc_ids in self.locate(hashes, chunks):
            for _, part in reader.fetch(doc_ids, with_bags, embeddings, max_entries):
                self._check_labels(part.targets)
                yield part

    def scan(self, max_entries: int) -> Iterator[VectorBatch]:
        return (batch.texts for reader in self.segments for batch in reader.scan(max_entries))

    def lowest_hashes(self, count: int) -> np.ndarray:
        lowest = np.empty(0, np.uint64)
        for reader in self.segments:
            hashes = reader.hashes()[~reader.is_deleted()][:count]
            lowest = np.sort(np.concatenate((lowest, hashes)))[:count]
        return lowest

    def hashes_with(self, provenance: str) -> np.ndarray:
        return documents.hashes_with(self.connection, provenance)

    def _document_maker(self) -> Callable[[documents.Row, str], Document]:
        """A function from a row and its text to a document. It caches the labels' shown names."""
        shown = functools.lru_cache(_CACHED_LABELS)(self.label_dictionary.shown)
        return lambda row, text: row.document(text, shown(row.stored_label))

    def _texts(self, text_ids: Sequence[int], wanted: bool = True) -> Iterator[tuple[int, str]]:
        if wanted and self.stats.settings.keep_text:
            return docstore.read_texts(self.connection, text_ids)
        return ((text_id, "") for text_id in sorted(set(text_ids)))

    def _described(
        self, hashes: np.ndarray, characters: int | None, read: _ReadRows
    ) -> Iterator[tuple[int, list[Document], list[int]]]:
        """Each hash that is held, with the documents that `read` gives and their counts."""
        pairs = zip(self.text_ids(hashes).tolist(), hashes.tolist(), strict=True)
        held = {pair for pair in pairs if pair[0]}
        hash_of = dict(held)
        found, document = read(self.catalogue, list(hash_of)), self._document_maker()
        for text_id, text in self._texts(list(hash_of), characters != 0):
            rows, counts = zip(*found[text_id], strict=True)
            if rows[0].text_hash % 2**64 != hash_of[text_id] or len(held) != len(hash_of):
                raise self.connection.damaged("a text has another's document")
            yield hash_of[text_id], [document(r, text[:characters]) for r in rows], [*counts]

    def describe(
        self, hashes: np.ndarray, characters: int | None, by_label: bool = False
    ) -> dict[int, list[Document]]:
        """The documents of each stored hash; see `Searcher.describe`."""
        read = documents.examples if by_label else _all_copies
        return {
            text_hash: list(chain.from_iterable(map(repeat, some, counts)))
            for text_hash, some, counts in self._described(hashes, characters, read)
        }

    def representatives(
        self, hashes: np.ndarray, characters: int | None
    ) -> dict[int, tuple[Document, int]]:
        """As `describe`, but only one document and the number of copies, so memory is bounded."""
        described = self._described(hashes, characters, documents.examples)
        return {h: (representative(some, counts), sum(counts)) for h, some, counts in described}

    def with_texts(self, rows: Sequence[documents.Row]) -> Iterator[Document]:
        """The documents of some rows whose texts are here.

        Copies of a text come out together, so that one block is unpacked at a time.
        """
        waiting = sorted(rows, key=lambda row: (row.text_id, row.number), reverse=True)
        document = self._document_maker()
        for text_id, text in self._texts([row.text_id for row in rows]):
            while waiting and waiting[-1].text_id == text_id:
                yield document(waiting.pop(), text)

    def rows(self) -> Iterator[list[documents.Row]]:
        """The rows of all the documents that this file lists, in batches."""
        given = 0
        for rows in documents.batches(self.connection):
            yield rows
            given += len(rows)
        if given != self.stats.documents:
            raise self.connection.damaged("some of its documents are missing")

    def documents(self) -> Iterator[Document]:
        return chain.from_iterable(map(self.with_texts, self.rows()))

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        """The hashes of the texts that have a term, with its counts, a segment at a time."""
        for reader in self.segments:
            table, deleted = reader.segment.postings, reader.is_deleted()
            positions = sstable.find(self.chunks, table, np.array([term], np.uint64))
            payload, (start,), (end,) = sstable.values_at(self.chunks, table, positions)
            found = decode_posting_list(payload[start:end], reader.segment.num_docs)
            held = sorted(doc for doc in found if doc < len(deleted) and not deleted[doc])
            hashes = reader.hashes()[held]
            if len(reader.find(hashes)[0]) != len(hashes):
                raise self.connection.damaged("a segment's hashes are out of order")
            yield hashes, [found[doc] for doc in held]

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        """For each value, the nearest regression target that a document has."""

        def nearest(value: float) -> float:
            sides = (documents.value_beside(self.connection, value, up) for up in (False, True))
            found = [side for side in sides if side is not None]
            return min(found, key=lambda side: abs(side - value), default=value)

        return list(map(nearest, values))
