"""The rows of the `documents` table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from textknn.store.connection import IN_LIST, Connection, as_list, row_checksum
from textknn.store.labels import Stored

ROWS_PER_BATCH = 4096


class Row(NamedTuple):
    """A document's row, less its checksum."""

    number: int
    id: str | None
    label: str | None
    value: float | None
    file: str | None
    row: int | None
    text: int  # the serial number of its text
    key: int  # the hash of its text, signed as SQLite needs

    @property
    def stored(self) -> Stored:
        return self.label or self.value or 0.0

    def labelled(self, stored: Stored) -> "Row":
        if isinstance(stored, float):
            return self._replace(value=stored)
        return self._replace(label=stored)


def select(connection: Connection, condition: str, parameters: Sequence[Any] = ()) -> list[Row]:
    rows = connection.run(f"SELECT * FROM documents WHERE {condition}", parameters)
    for row in rows:
        if len(row) != len(Row._fields) + 1 or row_checksum(row[:-1]) != row[-1]:
            raise connection.damaged("a document's row fails its checksum")
    return [Row._make(row[:-1]) for row in rows]


def batches(
    connection: Connection, condition: str = "1", parameters: Sequence[Any] = ()
) -> Iterator[list[Row]]:
    """Rows in the order they were added. They may be changed between batches."""
    paged = f"({condition}) AND number > ? ORDER BY number LIMIT {ROWS_PER_BATCH}"
    last = 0
    while rows := select(connection, paged, [*parameters, last]):
        if rows[-1].number <= last:
            raise connection.damaged("its documents are out of order")
        last = rows[-1].number
        yield rows


def copies_of(connection: Connection, serials: Iterable[int]) -> dict[int, list[Row]]:
    """The documents of each text."""
    copies = defaultdict(list)
    for row in select(connection, f"text {IN_LIST}", [as_list(list(serials))]):
        copies[row.text].append(row)
    return copies


def insert(connection: Connection, rows: Iterable[tuple[Any, ...]]) -> None:
    connection.insert("documents", [(*row, row_checksum(row)) for row in rows])


def delete(connection: Connection, rows: Iterable[Row]) -> None:
    connection.run(f"DELETE FROM documents WHERE number {IN_LIST}", [numbers_of(rows)])


def numbers_of(rows: Iterable[Row]) -> str:
    return as_list([row.number for row in rows])
