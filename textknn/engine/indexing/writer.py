"""The changes of one write transaction."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

import numpy as np

from textknn.common.budget import Budget
from textknn.common.threads import ThreadPool
from textknn.engine.indexing.texts import ChangedTexts, FileTexts, TextStore
from textknn.engine.records.labels import StoredLabel, is_label_set, names_in
from textknn.engine.records.stats import IndexSettings
from textknn.engine.segments.manifest import write_manifest
from textknn.engine.segments.snapshot import Snapshot, State
from textknn.engine.storage import documents, origins
from textknn.engine.storage.documents import ROWS_PER_BATCH, Row

# SQLite keeps these in a file without a name, so even a killed run leaves nothing behind.
_TEMPORARY_TABLES = (
    "spill (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)",
    "touched (text_id INTEGER PRIMARY KEY, text_hash INTEGER)",
)
_text_and_label = attrgetter("text_id", "label", "value")


class Writer:
    """Changes the catalogue of documents. `flush` then brings their texts up to date.

    Attributes:
        snapshot: Reads the transaction's own state. Its stats are those of the last flush.
        texts: Where the texts are kept: in this file, unless it is the catalogue of shards.
        changed: Whether the manifest must be written.
    """

    texts: TextStore

    def __init__(self, snapshot: Snapshot, budget: Budget, workers: ThreadPool) -> None:
        self.snapshot, self.connection, self.workers = snapshot, snapshot.connection, workers
        self.manifest, self.label_dictionary = snapshot.manifest, snapshot.label_dictionary
        self.texts = self.own_texts = FileTexts(snapshot, budget, workers)
        self.changed = False
        for table in _TEMPORARY_TABLES:
            self.connection.run(f"CREATE TEMP TABLE IF NOT EXISTS {table}")

    @property
    def settings(self) -> IndexSettings:
        return self.manifest.settings

    def take_settings(self, settings: IndexSettings) -> None:
        self.manifest.settings, self.changed = settings, True

    def next_document_number(self) -> int:
        return (self.connection.value("SELECT max(number) FROM documents") or 0) + 1

    def count_documents(self, labels: Iterable[StoredLabel], sign: int) -> None:
        """Add documents with these labels to the totals, or with a sign of -1 subtract them."""
        for stored, count in Counter(labels).items():
            for name in names_in(stored):
                self.label_dictionary.entry(name).spellings[name] += sign * count
            self.manifest.documents += sign * count
            self.manifest.multi_label_documents += sign * count * is_label_set(stored)
            self.changed = True

    def touch(self, texts: Iterable[tuple[int, int]]) -> None:
        """Note the id and hash of texts whose documents have changed."""
        self.connection.insert("temp.touched", sorted(set(texts)), on_conflict="IGNORE")

    def _count(self, rows: Sequence[Row], sign: int) -> None:
        self.count_documents((row.stored_label for row in rows), sign)
        self.touch((row.text_id, row.text_hash) for row in rows)

    def insert(self, rows: Sequence[Row]) -> None:
        documents.insert(self.connection, documents.as_columns(rows))
        self._count(rows, 1)

    def update(self, changes: Sequence[tuple[Row, Row]]) -> None:
        """Replace each pair's first row by its second, which has the same number."""
        if changes := [(old, new) for old, new in changes if old != new]:
            documents.delete(self.connection, [old for old, _ in changes])
            documents.insert(self.connection, documents.as_columns([new for _, new in changes]))
            # A row that has only moved, as all do below a new one, changes nothing in the segments.
            voting = [
                pair for pair in changes if _text_and_label(pair[0]) != _text_and_label(pair[1])
            ]
            self._count([old for old, _ in voting], -1)
            self._count([new for _, new in voting], 1)
            self.changed = True

    def delete(self, rows: Sequence[Row]) -> None:
        documents.delete(self.connection, rows)
        self._count(rows, -1)
        origins.delete(self.connection, [row.number for row in rows])

    def _touched(self) -> Iterator[ChangedTexts]:
        query = f"SELECT * FROM temp.touched WHERE text_id > ? ORDER BY 1 LIMIT {ROWS_PER_BATCH}"
        last = 0
        while rows := self.connection.run(query, [last]):
            text_ids, hashes = np.array(rows, np.int64).T.copy()
            last = rows[-1][0]
            counts = documents.label_counts(self.connection, text_ids.tolist())
            documents.note_repeats(self.connection, {t: c.total() for t, c in counts.items()})
            yield ChangedTexts(text_ids, hashes.view(np.uint64), list(counts.values()))

    def flush(self) -> None:
        """Update the texts, labels and stats, so that `snapshot` reads as the commit will."""
        if not self.changed:
            return
        self.texts.flush(self._touched())
        self.connection.run("DELETE FROM temp.touched")
        self.label_dictionary.save(self.connection)
        self.manifest.labels_checksum = self.label_dictionary.checksum
        self.manifest.provenances = documents.provenance_counts(self.connection)
        if self.settings.regression:
            lowest = documents.value_beside(self.connection, -math.inf, above=True)
            highest = documents.value_beside(self.connection, math.inf, above=False)
            self.manifest.value_range = lowest or 0.0, highest or 0.0
        self.snapshot.stats = State.of(self.manifest, self.label_dictionary).stats

    def commit(self) -> None:
        if self.changed:
            write_manifest(self.connection, self.manifest)
        self.connection.run("COMMIT")
