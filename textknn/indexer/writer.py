"""The changes of one write transaction."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from textknn.model.labels import StoredLabel, names_in
from textknn.segments.inverted import InvertedIndex
from textknn.segments.manifest import write_manifest
from textknn.segments.segment import NumberedBatch
from textknn.segments.snapshot import Snapshot, State
from textknn.segments.targets import as_targets, target_at, target_of
from textknn.settings import Budget
from textknn.storage import docstore, documents, origins
from textknn.storage.cache import Cache
from textknn.storage.connection import Connection
from textknn.storage.documents import ROWS_PER_BATCH, Row
from textknn.util.threads import ThreadPool

# SQLite keeps these in a file without a name, so even a killed run leaves nothing behind.
_TEMPORARY_TABLES = (
    "spill (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)",
    "touched (text_id INTEGER PRIMARY KEY, text_hash INTEGER)",
)


class Writer:
    """Inserts, updates and deletes documents. `flush` then updates the segments to match.

    Attributes:
        snapshot: Reads the transaction's own state. Its stats are those of the last flush.
        changed: Whether the manifest must be written.
    """

    def __init__(
        self, connection: Connection, cache: Cache, budget: Budget, workers: ThreadPool
    ) -> None:
        self.connection, self.workers = connection, workers
        self.snapshot = Snapshot(connection, cache, State.read(connection))
        self.manifest, self.settings = self.snapshot.manifest, self.snapshot.manifest.settings
        self.label_dictionary = self.snapshot.label_dictionary
        self.limit(budget)
        self.changed = False
        for table in _TEMPORARY_TABLES:
            connection.run(f"CREATE TEMP TABLE IF NOT EXISTS {table}")

    def limit(self, budget: Budget) -> None:
        """Set the budget. This is possible until the first text is added or deleted."""
        self.budget = budget
        self.inverted = InvertedIndex(
            self.snapshot.chunks, self.manifest, self.label_dictionary, budget, self.workers
        )

    def next_document_number(self) -> int:
        return (self.connection.value("SELECT max(number) FROM documents") or 0) + 1

    def count_documents(self, labels: Iterable[StoredLabel], sign: int) -> None:
        """Add documents with these labels to the totals, or with a sign of -1 subtract them."""
        for stored, count in Counter(labels).items():
            names = names_in(stored)
            for name in names:
                self.label_dictionary.entry(name).spellings[name] += sign * count
            self.manifest.documents += sign * count
            self.manifest.multi_label_documents += sign * count * (len(names) > 1)
            self.changed = True

    def touch(self, texts: Iterable[tuple[int, int]]) -> None:
        """Note the id and hash of texts whose documents have changed."""
        self.connection.insert("temp.touched", sorted(set(texts)), on_conflict="IGNORE")

    def insert(self, rows: Sequence[Row]) -> None:
        documents.insert(self.connection, documents.as_columns(rows))
        self.count_documents((row.stored_label for row in rows), 1)
        self.touch((row.text_id, row.text_hash) for row in rows)

    def _remove(self, rows: Sequence[Row]) -> None:
        documents.delete(self.connection, rows)
        self.count_documents((row.stored_label for row in rows), -1)
        self.touch((row.text_id, row.text_hash) for row in rows)

    def update(self, changes: Sequence[tuple[Row, Row]]) -> None:
        """Replace each pair's first row by its second, which has the same number."""
        if changes := [(old, new) for old, new in changes if old != new]:
            self._remove([old for old, _ in changes])
            self.insert([new for _, new in changes])

    def delete(self, rows: Sequence[Row]) -> None:
        self._remove(rows)
        origins.delete(self.connection, [row.number for row in rows])

    def _touched(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        query = f"SELECT * FROM temp.touched WHERE text_id > ? ORDER BY 1 LIMIT {ROWS_PER_BATCH}"
        last = 0
        while rows := self.connection.run(query, [last]):
            text_ids, hashes = np.array(rows, np.int64).T.copy()
            last = rows[-1][0]
            yield text_ids, hashes.view(np.uint64)

    def _delete_changed(self) -> Iterator[NumberedBatch]:
        """Delete each touched text whose target has changed, and yield those to add back."""
        for text_ids, hashes in self._touched():
            counts = documents.label_counts(self.connection, text_ids.tolist())
            documents.note_repeats(self.connection, {t: c.total() for t, c in counts.items()})
            targets = {t: target_of(c, self.label_dictionary) for t, c in counts.items()}
            if self.settings.keep_text:
                gone = (text_id for text_id, target in targets.items() if not target)
                docstore.erase_texts(self.connection, gone, self.workers)
            for reader, found, doc_ids in list(self.snapshot.locate(hashes)):
                stored_targets = reader.targets(doc_ids)
                differs = [
                    target_at(stored_targets, row) != targets[text_id]
                    for row, text_id in enumerate(text_ids[found].tolist())
                ]
                if not any(differs):
                    continue
                for batch in self.inverted.delete_texts(reader, doc_ids[differs]):
                    new = as_targets([targets[text_id] for text_id in batch.text_ids.tolist()])
                    if len(staying := np.flatnonzero(new.lengths)):
                        texts = batch.texts._replace(targets=new).take(staying)
                        yield NumberedBatch(batch.text_ids[staying], texts)

    def flush(self) -> None:
        """Update the segments, labels and stats, so that `snapshot` reads as the commit will."""
        if not self.changed:
            return
        self.inverted.add(self._delete_changed())
        self.connection.run("DELETE FROM temp.touched")
        self.inverted.flush()
        self.label_dictionary.save(self.connection)
        self.manifest.labels_checksum = self.label_dictionary.checksum
        self.manifest.picked = documents.picked_counts(self.connection)
        if self.settings.regression:
            lowest = documents.value_beside(self.connection, -math.inf, above=True)
            highest = documents.value_beside(self.connection, math.inf, above=False)
            self.manifest.value_range = lowest or 0.0, highest or 0.0
        self.snapshot.stats = State.of(self.manifest, self.label_dictionary).stats

    def commit(self) -> None:
        if self.changed:
            write_manifest(self.connection, self.manifest)
        self.connection.run("COMMIT")
