"""The rows of the `documents` table."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import ge, itemgetter
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np
from xxhash import xxh3_64_intdigest

from textknn.engine.records.document import Document, Label, place_of
from textknn.engine.records.labels import StoredLabel
from textknn.engine.storage.connection import IN_LIST, Connection, as_list

Item = TypeVar("Item")
Columns = Mapping[str, Sequence[Any]]  # Rows, as one list for each field.

ROWS_PER_BATCH = 4096
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Row(NamedTuple):
    """A stored document. These fields are the columns of its table, which also has a checksum.

    A field that `Document` has too is copied between the two by its name.
    """

    number: int
    id: str | None
    label: str | None
    value: float | None
    file: str | None
    row: int | None
    text_id: int
    text_hash: int  # It is signed, as SQLite needs.
    provenance: str | None
    checked: int | None

    @property
    def stored_label(self) -> StoredLabel:
        return self.label or self.value or 0.0

    def labelled(self, stored: StoredLabel) -> "Row":
        if isinstance(stored, float):
            return self._replace(value=stored)
        return self._replace(label=stored)

    def document(self, text: str, label: Label) -> Document:
        return Document(text, label, *_document_fields((*self, None)))


# A field of `Document` that is not stored is taken from the None after the row's end.
_document_fields = itemgetter(
    *(Row._fields.index(name) if name in Row._fields else -1 for name in Document._fields[2:])
)
_SQL_TYPES = {int: "INTEGER", float: "REAL", str: "TEXT"}
COLUMN_DEFINITIONS = ", ".join(
    f"{name} {_SQL_TYPES[(*get_args(kind), kind)[0]]}" for name, kind in Row.__annotations__.items()
).replace("INTEGER", "INTEGER PRIMARY KEY", 1)


def _hashed(cells: Sequence[Any]) -> np.ndarray:
    hashes = {
        cell: 0 if cell is None else xxh3_64_intdigest(str(cell).encode()) for cell in set(cells)
    }
    if len(hashes) == 1:  # numpy broadcasts it to all rows.
        return np.array([*hashes.values()], np.uint64)
    return np.fromiter(map(hashes.__getitem__, cells), np.uint64, len(cells))


def _checksums(columns: Columns) -> list[int]:
    """The checksum of each row, computed a column at a time. docs/format.md defines it."""
    rows = [row or 0 for row in columns["row"]]
    whole = np.array([columns["number"], rows, columns["text_id"], columns["text_hash"]], np.int64)
    named = [_hashed(columns[name]) for name in ("id", "label", "value")]
    # A null adds nothing to this part, so a new field leaves the checksums of older rows valid.
    rest = _hashed(columns["file"]) ^ _hashed(columns["provenance"]) ^ _hashed(columns["checked"])
    state = np.zeros(len(rows), np.uint64)
    for hashes in (*whole.view(np.uint64), *named, rest):
        state = (state ^ hashes) * _MULTIPLIER
        state ^= state >> np.uint64(32)
    return (state >> np.uint64(17)).tolist()


def in_batches(items: Iterable[Item], size: int | None = None) -> Iterator[list[Item]]:
    left = iter(items)
    return iter(lambda: list(islice(left, size or ROWS_PER_BATCH)), [])


def as_columns(
    rows: Sequence[Sequence[Any]], names: Sequence[str] = Row._fields
) -> dict[str, list[Any]]:
    return {name: list(map(itemgetter(at), rows)) for at, name in enumerate(names)}


def select(connection: Connection, condition: str, parameters: Sequence[Any] = ()) -> list[Row]:
    names = *Row._fields, "checksum"
    query = f"SELECT {', '.join(names)} FROM {connection.documents} WHERE {condition}"
    columns = as_columns(connection.run(query, parameters), names)
    # Damage can give a cell any type.
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not columns["checksum"] or _checksums(columns) == columns["checksum"]:
            return list(map(Row, *map(columns.__getitem__, Row._fields)))
    raise connection.damaged("a document's row fails its checksum")


def batches(
    connection: Connection, condition: str = "1", parameters: Sequence[Any] = (), after: int = 0
) -> Iterator[list[Row]]:
    """Rows in the order they were added. They may be changed between batches."""
    paged = f"({condition}) AND number > ? ORDER BY number LIMIT {ROWS_PER_BATCH}"
    last = after
    while rows := select(connection, paged, [*parameters, last]):
        numbers = [last, *(row.number for row in rows)]
        if any(map(ge, numbers, numbers[1:])):
            raise connection.damaged("its documents are out of order")
        last = rows[-1].number
        yield rows


def with_ids(connection: Connection, ids: Sequence[str | None]) -> list[Row]:
    return select(connection, f"id {IN_LIST}", [as_list(ids)])


def with_numbers(connection: Connection, numbers: Sequence[int]) -> list[Row]:
    return select(connection, f"number {IN_LIST} ORDER BY number", [as_list(numbers)])


def hashes_with(connection: Connection, provenance: str) -> np.ndarray:
    """The sorted hashes of the texts with a document of this provenance, or a "checked" one."""
    condition, values = "provenance = ?", [provenance]
    if provenance == "checked":
        condition, values = "checked NOT NULL", []
    query = f"SELECT DISTINCT text_hash FROM {connection.documents} WHERE {condition}"
    return np.sort(np.array(connection.run(query, values), np.int64).view(np.uint64).ravel())


def provenance_counts(connection: Connection) -> dict[str, int]:
    """How many distinct texts have each provenance."""
    query = "SELECT provenance, count(DISTINCT text_hash) FROM documents WHERE provenance NOT NULL"
    return dict(connection.run(f"{query} GROUP BY provenance"))


def value_beside(connection: Connection, value: float, above: bool) -> float | None:
    """The nearest regression target on one side of a value, from a row whose checksum holds."""
    side = "value >= ? ORDER BY value" if above else "value <= ? ORDER BY value DESC"
    rows = select(connection, f"{side} LIMIT 1", [value])
    return rows[0].value if rows else None


def of_texts(connection: Connection, text_ids: Iterable[int]) -> Iterator[list[Row]]:
    """The documents of these texts in batches, however many copies one text has."""
    left, limit = list(text_ids), f"ORDER BY text_id, number LIMIT {ROWS_PER_BATCH}"
    while rows := select(connection, f"text_id {IN_LIST} {limit}", [as_list(left)]):
        yield rows
        if len(rows) < ROWS_PER_BATCH:
            return
        last = rows[-1]
        yield from batches(connection, "text_id = ?", [last.text_id], after=last.number)
        left = [text_id for text_id in left if text_id > last.text_id]


def label_counts(connection: Connection, text_ids: Sequence[int]) -> dict[int, Counter[Any]]:
    """For each text, how many of its documents have each stored label."""
    counts: dict[int, Counter[Any]] = {text_id: Counter() for text_id in text_ids}
    for rows in of_texts(connection, text_ids):
        for row in rows:
            counts[row.text_id][row.stored_label] += 1
    return counts


def examples(connection: Connection, text_ids: Sequence[int]) -> dict[int, list[tuple[Row, int]]]:
    """For each text, one document for each stored label, with how many have that label.

    The one that is chosen has the lowest id or else the lowest place, whatever their order was.
    """

    def rank(row: Row) -> tuple[bool, str, str]:
        return row.id is None, row.id or "", place_of(row.file, row.row) or ""

    found: dict[int, dict[StoredLabel, tuple[Row, int]]] = {text_id: {} for text_id in text_ids}
    for rows in of_texts(connection, text_ids):
        for row in rows:
            best, count = found[row.text_id].get(row.stored_label, (row, 0))
            if count:
                best = min(best, row, key=rank)
            found[row.text_id][row.stored_label] = best, count + 1
    check_counts(connection, {t: sum(n for _, n in found[t].values()) for t in found})
    return {text_id: list(by_label.values()) for text_id, by_label in found.items()}


def note_repeats(connection: Connection, copies: dict[int, int]) -> None:
    """Record how many documents these texts have, so that a lost row can be noticed."""
    connection.run(f"DELETE FROM repeats WHERE text {IN_LIST}", [as_list(list(copies))])
    connection.insert("repeats", [pair for pair in copies.items() if pair[1] > 1])


def check_counts(connection: Connection, found: dict[int, int]) -> None:
    """Check how many documents were found for each text. No checksum would notice a lost row."""
    query = f"SELECT text, copies FROM repeats WHERE text {IN_LIST}"
    expected = dict(connection.run(query, [as_list(list(found))]))
    if any(count != expected.get(text_id, 1) for text_id, count in found.items()):
        raise connection.damaged("a text lacks some of its documents")


def counted_copies_of(connection: Connection, text_ids: Sequence[int]) -> dict[int, list[Row]]:
    """All the documents of each text."""
    copies = defaultdict(list)
    for row in select(connection, f"text_id {IN_LIST}", [as_list(text_ids)]):
        copies[row.text_id].append(row)
    # A damaged SQL index may give one row twice, in place of another or beside it.
    if any(len(rows) != len(set(rows)) for rows in copies.values()):
        raise connection.damaged("a document is listed twice")
    check_counts(connection, {text_id: len(copies[text_id]) for text_id in text_ids})
    return copies


def insert(connection: Connection, columns: Columns) -> None:
    named = {name: columns[name] for name in Row._fields}
    connection.insert_columns("documents", named | {"checksum": _checksums(columns)})


def delete(connection: Connection, rows: Iterable[Row]) -> None:
    connection.run(
        f"DELETE FROM documents WHERE number {IN_LIST}", [as_list([row.number for row in rows])]
    )
