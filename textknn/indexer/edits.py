"""Selecting stored documents by text, id or label, and forgetting or relabelling them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from textknn.errors import UsageError
from textknn.indexer.writer import Writer
from textknn.model.labels import as_text, label_key, names_in, to_stored
from textknn.model.vectors import encode, hashes_of
from textknn.segments.snapshot import Snapshot
from textknn.storage import documents
from textknn.storage.connection import IN_LIST, as_list
from textknn.storage.documents import ROWS_PER_BATCH, Row
from textknn.util.iterables import batched, require_iterable

_HASH_AS_ID = re.compile("[0-9a-f]{16}")

Selection = Iterator[tuple[int, list[Row]]]  # Batches of rows, each with its snapshot's position.


def _with_hashes(snapshots: Sequence[Snapshot], hashes: np.ndarray) -> Selection:
    for position, snapshot in enumerate(snapshots):
        for rows in documents.of_texts(snapshot.connection, snapshot.text_ids(hashes).tolist()):
            yield position, rows


def _with_ids(snapshots: Sequence[Snapshot], ids: Iterable[Any]) -> Selection:
    """An id that no document has may be a text hash, which names the copies that have no id."""
    for batch in map(set, documents.in_batches(map(as_text, ids))):
        for position, snapshot in enumerate(snapshots):
            rows = documents.with_ids(snapshot.connection, list(batch))
            batch.difference_update(row.id for row in rows)
            yield position, rows
        hashes = [int(name, 16) for name in batch if _HASH_AS_ID.fullmatch(name)]
        for position, rows in _with_hashes(snapshots, np.array(hashes, np.uint64)):
            yield position, [row for row in rows if row.id is None]


def _with_label(snapshot: Snapshot, label: Any) -> Iterator[list[Row]]:
    stored = to_stored(label, snapshot.stats.settings.regression)
    if isinstance(stored, float):
        yield from documents.batches(snapshot.connection, "value = ?", [stored])
        return
    labels = snapshot.label_dictionary
    wanted = set(map(label_key, names_in(stored)))
    numbers = [labels.numbers[key] for key in wanted & labels.numbers.keys()]
    if spellings := [name for number in numbers for name in labels.entries[number].spellings]:
        condition = f"label {IN_LIST} OR label LIKE '[%'"
        for rows in documents.batches(snapshot.connection, condition, [as_list(spellings)]):
            yield [row for row in rows if wanted & set(map(label_key, names_in(row.stored_label)))]


@dataclass(frozen=True)
class Edit:
    """Forgets or relabels the documents that have some texts, some ids or a label."""

    texts: Iterable[str] | None
    ids: Iterable[Any] | None
    label: Any
    relabels: bool = False
    to: Any = None

    def checked(self) -> Self:
        if (self.texts is not None) + (self.ids is not None) + (self.label is not None) != 1:
            raise UsageError("name the documents by one of `texts=`, `ids=` and `label=`")
        for name, given in ("texts", self.texts), ("ids", self.ids):
            require_iterable(name, () if given is None else given)
        return self

    def select(self, snapshots: Sequence[Snapshot], batch_bytes: int) -> Selection:
        """The documents that it names, in one file or in all shards. This only reads."""
        if self.relabels:  # A bad label is refused even if no document is found.
            to_stored(self.to, snapshots[0].stats.settings.regression)
        if self.texts is not None:
            for batch in batched(self.texts, ROWS_PER_BATCH, batch_bytes):
                yield from _with_hashes(snapshots, hashes_of(encode(batch)))
        elif self.ids is not None:
            yield from _with_ids(snapshots, self.ids)
        else:
            for position, snapshot in enumerate(snapshots):
                yield from ((position, rows) for rows in _with_label(snapshot, self.label))

    def _relabelled(self, rows: list[Row], regression: bool) -> list[Row]:
        """A document that was selected by one of its labels keeps its others."""
        new = to_stored(self.to, regression)
        if self.label is None or regression:
            return [row.labelled(new) for row in rows]
        dropped = set(map(label_key, names_in(to_stored(self.label, False))))
        relabelled = []
        for row in rows:
            others = [name for name in names_in(row.stored_label) if label_key(name) not in dropped]
            relabelled.append(row.labelled(to_stored(others + names_in(new), False)))
        return relabelled

    def apply(self, writer: Writer, selected: Iterable[list[Row]] | None = None) -> int:
        """Change the selected rows, by default all that it names. Returns how many they were."""
        if selected is None:
            selected = (r for _, r in self.select([writer.snapshot], writer.budget.batch_bytes))
        count = 0
        for rows in filter(None, selected):
            if self.relabels:
                new = self._relabelled(rows, writer.settings.regression)
                writer.update(list(zip(rows, new, strict=True)))
            else:
                writer.delete(rows)
            count += len(rows)
        return count
