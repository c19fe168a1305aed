"""Reading one state of an index."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from textknn.analysis.bags import Bags
from textknn.kernels.csr import Csr
from textknn.model.document import Document
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch, concat_batches
from textknn.segments import term_counts
from textknn.segments.manifest import Manifest, read_manifest
from textknn.segments.postings import decode_posting_list
from textknn.segments.segment import SegmentReader
from textknn.storage import docstore, documents, sstable
from textknn.storage.cache import Cache
from textknn.storage.chunks import ChunkStore
from textknn.storage.connection import Connection
from textknn.storage.label_dictionary import LabelDictionary


class State(NamedTuple):
    """What is read once for each commit."""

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
        )
        return cls(manifest, label_dictionary, stats)

    @classmethod
    def read(cls, connection: Connection) -> "State":
        manifest = read_manifest(connection)
        return cls.of(manifest, LabelDictionary(connection, manifest.labels_checksum))


class Snapshot:
    def __init__(self, connection: Connection, cache: Cache, state: State) -> None:
        self.connection = connection
        self.columns = ChunkStore(connection, cache)
        self.manifest, self.label_dictionary, self.stats = state

    @property
    def segments(self) -> list[SegmentReader]:
        return [SegmentReader(self.columns, segment) for segment in self.manifest.segments]

    def counts(self, terms: np.ndarray) -> Csr:
        found = term_counts.look_up(self.columns, self.manifest.count_deltas, terms)
        if not self.stats.settings.regression:
            self._check_labels(found)
        return found

    def _check_labels(self, by_label: Csr) -> None:
        if by_label.columns.max(initial=0) >= len(self.stats.names):
            raise self.connection.damaged("it refers to a label that it lacks")

    def locate(self, hashes: np.ndarray) -> Iterator[tuple[SegmentReader, np.ndarray, np.ndarray]]:
        """Each segment that holds some of the keys: which of them, and as which texts."""
        left = np.arange(len(hashes))
        for reader in self.segments:
            which, positions = reader.find(hashes)
            if len(which):
                yield reader, left[which], positions
                if len(which) == len(hashes):
                    return
                is_left = np.ones(len(hashes), np.bool_)
                is_left[which] = False
                left, hashes = left[is_left], hashes[is_left]

    def text_ids(self, hashes: np.ndarray) -> np.ndarray:
        """Each key's serial number, or 0."""
        text_ids = np.zeros(len(hashes), np.int64)
        for reader, which, positions in self.locate(hashes):
            text_ids[which] = reader.text_ids(positions)
        return text_ids

    def fetch(
        self, hashes: np.ndarray, vectors: bool, max_entries: int | None = None
    ) -> VectorBatch | None:
        parts, entries = [], 0
        hashes = np.sort(hashes)  # the order of the records
        for reader, which, positions in self.locate(hashes):
            headers = reader.headers(positions)
            self._check_labels(headers.targets)
            entries += int(headers.lengths.sum()) if vectors else 0
            if max_entries is not None and entries > max_entries:
                return None
            bags = reader.bags(headers) if vectors else Bags.empty(len(positions))
            parts.append(VectorBatch(hashes[which], headers.targets, bags))
        return concat_batches(parts)

    def scan(self, max_entries: int) -> Iterator[VectorBatch]:
        for reader in self.segments:
            for batch in reader.scan(max_entries):
                yield batch.texts

    def lowest_hashes(self, count: int) -> np.ndarray:
        lowest = np.empty(0, np.uint64)
        for reader in self.segments:
            hashes = reader.hashes()[~reader.is_deleted()][:count]
            lowest = np.sort(np.concatenate((lowest, hashes)))[:count]
        return lowest

    def _shown(self, row: documents.Row, text: str) -> Document:
        return Document(
            text, self.label_dictionary.shown(row.stored), row.id, None, row.file, row.row
        )

    def _texts(self, text_ids: Sequence[int], wanted: bool = True) -> Iterator[tuple[int, str]]:
        if wanted and self.stats.settings.keep_text:
            return docstore.read_texts(self.connection, text_ids)
        return ((text_id, "") for text_id in sorted(set(text_ids)))

    def describe(self, hashes: np.ndarray, characters: int | None) -> dict[int, list[Document]]:
        held = [
            pair
            for reader, which, positions in self.locate(hashes)
            for pair in zip(
                reader.text_ids(positions).tolist(), hashes[which].tolist(), strict=True
            )
        ]
        hash_of = dict(held)
        copies = documents.counted_copies_of(self.connection, list(hash_of))
        if any(copies[text_id][0].text_hash % 2**64 != text_hash for text_id, text_hash in held):
            raise self.connection.damaged("a text has another's document")
        return {
            hash_of[text_id]: [self._shown(row, text[:characters]) for row in copies[text_id]]
            for text_id, text in self._texts(list(hash_of), characters != 0)
        }

    def documents(self) -> Iterator[Document]:
        given = 0
        for rows in documents.batches(self.connection):
            # Copies of a text come out together, so that one block is unpacked at a time.
            waiting = sorted(rows, key=lambda row: (row.text_id, row.number), reverse=True)
            for text_id, text in self._texts([row.text_id for row in rows]):
                while waiting and waiting[-1].text_id == text_id:
                    yield self._shown(waiting.pop(), text)
            given += len(rows)
        if given != self.stats.documents:
            raise self.connection.damaged("some of its documents are missing")

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        """The keys of the texts that hold a term, with its counts there, a segment at a time."""
        for reader in self.segments:
            table, deleted = reader.segment.postings, reader.is_deleted()
            positions = sstable.find(self.columns, table, np.array([term], np.uint64))
            payload, (start,), (end,) = sstable.slices(self.columns, table, positions)
            found = decode_posting_list(payload[start:end], reader.segment.num_docs)
            held = sorted(text for text in found if text < len(deleted) and not deleted[text])
            hashes = reader.hashes()[held]
            if len(reader.find(hashes)[0]) != len(hashes):
                raise self.connection.damaged("a segment's keys are out of order")
            yield hashes, [found[text] for text in held]

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        def nearest(value: float) -> float:
            sides = (
                documents.value_beside(self.connection, value, above) for above in (False, True)
            )
            found = [side for side in sides if side is not None]
            return min(found, key=lambda side: abs(side - value), default=value)

        return list(map(nearest, values))
