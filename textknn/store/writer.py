"""One transaction. Documents are changed freely; `settle` then brings their texts into line."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from textknn.settings import Budget
from textknn.store import blocks, documents
from textknn.store.cache import Cache
from textknn.store.connection import IN_LIST, Connection, as_list
from textknn.store.documents import ROWS_PER_BATCH, Row
from textknn.store.inverted import InvertedIndex
from textknn.store.labels import Stored, names_in
from textknn.store.manifest import write_manifest
from textknn.store.segments import Numbered
from textknn.store.snapshot import Snapshot, State
from textknn.store.targets import as_targets, target_at, target_of
from textknn.texts import Texts
from textknn.workers import Workers

# SQLite keeps these in a file without a name, so not even a kill leaves anything behind.
_TEMPORARY_TABLES = (
    "spill (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)",
    "touched (text INTEGER PRIMARY KEY, key INTEGER)",
)


class Writer(Snapshot):
    def __init__(
        self, connection: Connection, cache: Cache, state: State, budget: Budget, workers: Workers
    ) -> None:
        super().__init__(connection, cache, state)
        self.budget, self.workers = budget, workers
        self.profile = self.manifest.profile
        self.inverted = InvertedIndex(self.columns, self.manifest, self.book, budget, workers)
        self.changed = False  # whether the manifest must be written
        for table in _TEMPORARY_TABLES:
            connection.run(f"CREATE TEMP TABLE IF NOT EXISTS {table}")

    def count_documents(self, labels: Iterable[Stored], sign: int) -> None:
        for stored, count in Counter(labels).items():
            names = names_in(stored)
            for name in names:
                self.book.entries[self.book.number(name)].spellings[name] += sign * count
            self.manifest.documents += sign * count
            self.manifest.multi_label_documents += sign * count * (len(names) > 1)
            self.changed = True

    def touch(self, texts: Iterable[tuple[int, int]]) -> None:
        """Note, by (serial, key), texts whose documents have changed."""
        self.connection.insert("temp.touched", sorted(set(texts)), on_conflict="IGNORE")

    def insert(self, rows: Sequence[Row]) -> None:
        documents.insert(self.connection, documents.as_columns(rows))
        self.count_documents((row.stored for row in rows), 1)
        self.touch((row.text, row.key) for row in rows)

    def _remove(self, rows: Sequence[Row]) -> None:
        documents.delete(self.connection, rows)
        self.count_documents((row.stored for row in rows), -1)
        self.touch((row.text, row.key) for row in rows)

    def update(self, changes: Sequence[tuple[Row, Row]]) -> None:
        """Replace each first row by the second, which has its number."""
        if changes := [(old, new) for old, new in changes if old != new]:
            self._remove([old for old, _ in changes])
            self.insert([new for _, new in changes])

    def delete(self, rows: Sequence[Row]) -> None:
        self._remove(rows)
        numbers = [documents.numbers_of(rows)]
        sources = self.connection.run(
            f"SELECT DISTINCT source FROM origins WHERE document {IN_LIST}", numbers
        )
        self.connection.run(f"DELETE FROM origins WHERE document {IN_LIST}", numbers)
        self.drop_unused_sources([source for (source,) in sources])

    def source_number(self, path: str) -> int:
        self.connection.run("INSERT OR IGNORE INTO sources (path) VALUES (?)", [path])
        return self.connection.value("SELECT number FROM sources WHERE path = ?", [path])

    def drop_unused_sources(self, numbers: Sequence[int]) -> None:
        self.connection.run(
            f"DELETE FROM sources WHERE number {IN_LIST} "
            "AND NOT EXISTS (SELECT 1 FROM origins WHERE source = sources.number)",
            [as_list(numbers)],
        )

    def _touched(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        query = f"SELECT * FROM temp.touched WHERE text > ? ORDER BY text LIMIT {ROWS_PER_BATCH}"
        last = 0
        while rows := self.connection.run(query, [last]):
            serials, keys = np.array(rows, np.int64).T.copy()
            last = rows[-1][0]
            yield serials, keys.view(np.uint64)

    def _retargeted(self) -> Iterator[Numbered]:
        """Take out each touched text whose target has changed, and give back those that remain."""
        for serials, keys in self._touched():
            copies = documents.copies_of(self.connection, serials.tolist())
            targets = {
                serial: target_of([row.stored for row in copies[serial]], self.book)
                for serial in serials.tolist()
            }
            documents.note_repeats(self.connection, copies)
            if self.profile.keep_text:
                gone = (serial for serial, target in targets.items() if not target)
                blocks.erase_texts(self.connection, gone, self.workers)
            for reader, which, places in list(self.locate(keys)):
                held = reader.headers(places).targets
                differs = [
                    target_at(held, row) != targets[serial]
                    for row, serial in enumerate(serials[which].tolist())
                ]
                if not any(differs):
                    continue
                for piece in self.inverted.take_out(reader, places[differs]):
                    new = as_targets([targets[serial] for serial in piece.serials.tolist()])
                    if len(staying := np.flatnonzero(new.lengths)):
                        texts = Texts(piece.texts.keys, new, piece.texts.bags).take(staying)
                        yield Numbered(piece.serials[staying], texts)

    def settle(self) -> None:
        """After this, the writer reads as the index will once it has committed."""
        if not self.changed:
            return
        self.inverted.add(self._retargeted())
        self.connection.run("DELETE FROM temp.touched")
        self.inverted.settle()
        self.book.save(self.connection)
        self.manifest.labels_checksum = self.book.checksum
        if self.profile.regression:
            lowest = documents.value_beside(self.connection, -math.inf, above=True)
            highest = documents.value_beside(self.connection, math.inf, above=False)
            self.manifest.value_range = lowest or 0.0, highest or 0.0
        self.facts = State.of(self.manifest, self.book).facts

    def commit(self) -> None:
        if self.changed:
            write_manifest(self.connection, self.manifest)
        self.connection.run("COMMIT")
