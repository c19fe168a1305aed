"""Selecting stored documents by text, id, label or path, and forgetting or relabelling them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textknn.common.errors import InputError
from textknn.common.iterables import batched
from textknn.engine.indexing.writer import Writer
from textknn.engine.records.labels import as_text, label_key, names_in, to_stored
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.storage import documents, origins
from textknn.engine.storage.connection import IN_LIST, as_list
from textknn.engine.storage.documents import ROWS_PER_BATCH, Row

_HASH_AS_ID = re.compile("[0-9a-f]{16}")


def _with_hashes(writer: Writer, hashes: np.ndarray) -> Iterator[list[Row]]:
    return documents.of_texts(writer.connection, writer.texts.text_ids(hashes).tolist())


def _with_ids(writer: Writer, ids: Iterable[Any]) -> Iterator[list[Row]]:
    """An id that no document has may be a text hash, which names the copies that have no id."""
    for batch in map(set, documents.in_batches(map(as_text, ids))):
        rows = documents.with_ids(writer.connection, list(batch))
        batch.difference_update(row.id for row in rows)
        yield rows
        hashes = [int(name, 16) for name in batch if _HASH_AS_ID.fullmatch(name)]
        for rows in _with_hashes(writer, np.array(hashes, np.uint64)):
            yield [row for row in rows if row.id is None]


def _with_label(writer: Writer, label: Any) -> Iterator[list[Row]]:
    stored = to_stored(label, writer.settings.regression)
    if isinstance(stored, float):
        yield from documents.batches(writer.connection, "value = ?", [stored])
        return
    labels = writer.label_dictionary
    wanted = set(map(label_key, names_in(stored)))
    numbers = [labels.numbers[key] for key in wanted & labels.numbers.keys()]
    if spellings := [name for number in numbers for name in labels.entries[number].spellings]:
        condition = f"label {IN_LIST} OR label LIKE '[%'"
        for rows in documents.batches(writer.connection, condition, [as_list(spellings)]):
            yield [row for row in rows if wanted & set(map(label_key, names_in(row.stored_label)))]


@dataclass(frozen=True)
class Selection:
    """The documents that have one of some texts or ids, a label, or that came from some paths."""

    texts: Iterable[str] | None = None
    ids: Iterable[Any] | None = None
    label: Any = None
    paths: Sequence[str] = ()

    def rows(self, writer: Writer, batch_bytes: int) -> Iterator[list[Row]]:
        """The rows in batches, which the caller may change or delete as they come."""
        unknown = set(self.paths)
        for path, numbers in origins.documents_at(writer.connection, self.paths):
            unknown.discard(path)
            yield documents.with_numbers(writer.connection, numbers)
        # A file that has been damaged since it was indexed has just been found by its path.
        try:
            yield from self._by_content(writer, batch_bytes)
        except InputError:
            if unknown or not self.paths:
                raise

    def _by_content(self, writer: Writer, batch_bytes: int) -> Iterator[list[Row]]:
        if self.texts is not None:
            for batch in batched(self.texts, ROWS_PER_BATCH, batch_bytes):
                yield from _with_hashes(writer, hashes_of(encode(batch)))
        if self.ids is not None:
            yield from _with_ids(writer, self.ids)
        if self.label is not None:
            yield from _with_label(writer, self.label)


def forget(
    writer: Writer,
    which: Selection,
    batch_bytes: int,
    note_files: Callable[[list[tuple[str, int]]], object] | None,
) -> int:
    """Delete the selected documents, and tell `note_files` their files. Returns their number."""
    count = 0
    for rows in filter(None, which.rows(writer, batch_bytes)):
        if note_files:
            note_files(origins.files_of(writer.connection, [row.number for row in rows]))
        writer.delete(rows)
        count += len(rows)
    return count


def _renamed(row: Row, old: Any, new: list[str]) -> Row:
    """The row with one of its labels replaced by others."""
    dropped = set(map(label_key, names_in(to_stored(old, False))))
    others = [name for name in names_in(row.stored_label) if label_key(name) not in dropped]
    return row.labelled(to_stored(others + new, False))


def split(writer: Writer, label: Any, part_of: Callable[[int], str | None]) -> Counter[str | None]:
    """Replace a label by the part that each text hash is given, if any. Returns their counts."""
    counts: Counter[str | None] = Counter()
    for rows in _with_label(writer, label):
        examples = [
            (row, part_of(row.text_hash)) for row in rows if row.provenance != "description"
        ]
        counts.update(part for _, part in examples)
        # The parts are textknn's own answers, which the user has accepted as a whole.
        accepted: Any = {"provenance": "confirmation", "checked": None}
        moved = [(row, _renamed(row, label, [part])) for row, part in examples if part]
        writer.update([(old, new._replace(**accepted)) for old, new in moved])
        writer.delete([row for row in rows if row.provenance == "description"])
    return counts


def relabel(writer: Writer, which: Selection, to: Any, checked: bool, batch_bytes: int) -> int:
    """Give the selected documents another label. Returns how many they were.

    If they were selected by a label, that one is renamed, and they keep their others.
    """
    regression, count = writer.settings.regression, 0
    new = to_stored(to, regression)  # A bad label is refused even if no document is found.
    if which.label is not None and not regression and len(names_in(new)) == 1:
        writer.settings.rename_weight(str(which.label), names_in(new)[0])

    def relabelled(row: Row) -> Row:
        if which.label is None:
            return row.labelled(new)._replace(checked=1 if checked else None)
        if regression:
            return row.labelled(new)
        return _renamed(row, which.label, names_in(new))

    for rows in which.rows(writer, batch_bytes):
        writer.update([(row, relabelled(row)) for row in rows])
        count += len(rows)
    return count
