"""Reading one state of an index."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from textknn.analysis.bags import Bags
from textknn.compiled.sparse import Sparse
from textknn.document import Document
from textknn.facts import Facts
from textknn.store import blocks, counts, documents, tables
from textknn.store.cache import Cache
from textknn.store.columns import Columns
from textknn.store.connection import Connection
from textknn.store.labels import LabelBook
from textknn.store.manifest import Manifest, read_manifest
from textknn.store.postings import decode_posting_list
from textknn.store.segments import SegmentReader
from textknn.texts import Texts, join_texts


class State(NamedTuple):
    """What is read once for each commit."""

    manifest: Manifest
    book: LabelBook
    facts: Facts

    @classmethod
    def of(cls, manifest: Manifest, book: LabelBook) -> "State":
        total, squares = manifest.value_sums
        facts = Facts(
            manifest.profile,
            manifest.documents,
            manifest.texts,
            sum(segment.entries for segment in manifest.segments),
            book.sizes(),
            manifest.multi_label_documents > 0,
            (int(total, 16), int(squares, 16)),
            manifest.value_range,
        )
        return cls(manifest, book, facts)

    @classmethod
    def read(cls, connection: Connection) -> "State":
        manifest = read_manifest(connection)
        return cls.of(manifest, LabelBook(connection, manifest.labels_checksum))


class Snapshot:
    def __init__(self, connection: Connection, cache: Cache, state: State) -> None:
        self.connection = connection
        self.columns = Columns(connection, cache)
        self.manifest, self.book, self.facts = state

    @property
    def segments(self) -> list[SegmentReader]:
        return [SegmentReader(self.columns, segment) for segment in self.manifest.segments]

    def counts(self, terms: np.ndarray) -> Sparse:
        found = counts.look_up(self.columns, self.manifest.layers, terms)
        if not self.facts.profile.regression:
            self._check_labels(found)
        return found

    def _check_labels(self, by_label: Sparse) -> None:
        if by_label.columns.max(initial=0) >= len(self.facts.names):
            raise self.connection.damaged("it refers to a label that it lacks")

    def locate(self, keys: np.ndarray) -> Iterator[tuple[SegmentReader, np.ndarray, np.ndarray]]:
        """Each segment that holds some of the keys: which of them, and as which texts."""
        left = np.arange(len(keys))
        for reader in self.segments:
            which, places = reader.find(keys)
            if len(which):
                yield reader, left[which], places
                if len(which) == len(keys):
                    return
                is_left = np.ones(len(keys), np.bool_)
                is_left[which] = False
                left, keys = left[is_left], keys[is_left]

    def serials(self, keys: np.ndarray) -> np.ndarray:
        """Each key's serial number, or 0."""
        serials = np.zeros(len(keys), np.int64)
        for reader, which, places in self.locate(keys):
            serials[which] = reader.serials(places)
        return serials

    def fetch(
        self, keys: np.ndarray, vectors: bool, most_entries: int | None = None
    ) -> Texts | None:
        parts, entries = [], 0
        keys = np.sort(keys)  # the order of the records
        for reader, which, places in self.locate(keys):
            headers = reader.headers(places)
            self._check_labels(headers.targets)
            entries += int(headers.lengths.sum()) if vectors else 0
            if most_entries is not None and entries > most_entries:
                return None
            bags = reader.bags(headers) if vectors else Bags.empty(len(places))
            parts.append(Texts(keys[which], headers.targets, bags))
        return join_texts(parts)

    def scan(self, most_entries: int) -> Iterator[Texts]:
        for reader in self.segments:
            for piece in reader.scan(most_entries):
                yield piece.texts

    def lowest_keys(self, count: int) -> np.ndarray:
        lowest = np.empty(0, np.uint64)
        for reader in self.segments:
            keys = reader.keys()[~reader.forgotten()][:count]
            lowest = np.sort(np.concatenate((lowest, keys)))[:count]
        return lowest

    def _shown(self, row: documents.Row, text: str) -> Document:
        return Document(text, self.book.shown(row.stored), row.id, None, row.file, row.row)

    def _texts(self, serials: Sequence[int], wanted: bool = True) -> Iterator[tuple[int, str]]:
        if wanted and self.facts.profile.keep_text:
            return blocks.read_texts(self.connection, serials)
        return ((serial, "") for serial in sorted(set(serials)))

    def describe(self, keys: np.ndarray, characters: int | None) -> dict[int, list[Document]]:
        held = [
            pair
            for reader, which, places in self.locate(keys)
            for pair in zip(reader.serials(places).tolist(), keys[which].tolist(), strict=True)
        ]
        key_of = dict(held)
        copies = documents.counted_copies_of(self.connection, list(key_of))
        if any(copies[serial][0].key % 2**64 != key for serial, key in held):
            raise self.connection.damaged("a text has another's document")
        return {
            key_of[serial]: [self._shown(row, text[:characters]) for row in copies[serial]]
            for serial, text in self._texts(list(key_of), characters != 0)
        }

    def documents(self) -> Iterator[Document]:
        given = 0
        for rows in documents.batches(self.connection):
            # Copies of a text come out together, so that one block is unpacked at a time.
            waiting = sorted(rows, key=lambda row: (row.text, row.number), reverse=True)
            for serial, text in self._texts([row.text for row in rows]):
                while waiting and waiting[-1].text == serial:
                    yield self._shown(waiting.pop(), text)
            given += len(rows)
        if given != self.facts.documents:
            raise self.connection.damaged("some of its documents are missing")

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        """The keys of the texts that hold a term, with its counts there, a segment at a time."""
        for reader in self.segments:
            table, forgotten = reader.segment.postings, reader.forgotten()
            places = tables.find(self.columns, table, np.array([term], np.uint64))
            payload, (start,), (end,) = tables.slices(self.columns, table, places)
            found = decode_posting_list(payload[start:end], reader.segment.texts)
            held = sorted(text for text in found if text < len(forgotten) and not forgotten[text])
            keys = reader.keys()[held]
            if len(reader.find(keys)[0]) != len(keys):
                raise self.connection.damaged("a segment's keys are out of order")
            yield keys, [found[text] for text in held]

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        def nearest(value: float) -> float:
            sides = (
                documents.value_beside(self.connection, value, above) for above in (False, True)
            )
            found = [side for side in sides if side is not None]
            return min(found, key=lambda side: abs(side - value), default=value)

        return list(map(nearest, values))
