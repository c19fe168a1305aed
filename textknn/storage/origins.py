"""The `sources` and `origins` tables: which sources gave each document, and in what form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

from textknn.model.document import Stamp
from textknn.model.labels import StoredLabel, sqlite_safe
from textknn.storage.connection import IN_LIST, Connection, as_list
from textknn.storage.documents import ROWS_PER_BATCH, Row

NO_SOURCE = 0  # The source number of documents that have no source.
PIPE = "-"  # The source path that all pipes share.


class Origin(NamedTuple):
    """How one source last gave one document.

    Attributes:
        label: The label that it gave. The document's own differs after a correction.
        text_hash: The text that it gave, if the document has had another since. Otherwise None.
        path, content, version: The `Stamp` that it gave, as `stamp_cells` stores it, or None.
    """

    document: int
    source: int
    label: StoredLabel
    text_hash: int | None = None
    path: str | None = None
    content: int | None = None
    version: int | None = None


Origins = dict[int, Origin]  # One document's origins, by source.


def stamp_cells(stamp: Stamp | None) -> tuple[str, int, int] | tuple[None, None, None]:
    """A stamp as SQLite can store it, with signed integers."""
    if stamp is None:
        return None, None, None
    return sqlite_safe(stamp.path), stamp.content - 2**63, stamp.version - 2**63


def source_number(connection: Connection, path: str | None) -> int | None:
    """The number of the source with this path, or None if the index does not know it."""
    if path is None:
        return NO_SOURCE
    return connection.value("SELECT number FROM sources WHERE path = ?", [sqlite_safe(path)])


def source_path(connection: Connection, number: int) -> str | None:
    return connection.value("SELECT path FROM sources WHERE number = ?", [number])


def add_source(connection: Connection, path: str | None) -> int:
    """The number of the source with this path, which is added if it is new."""
    number = source_number(connection, path)
    if number is None:
        connection.run("INSERT INTO sources (path) VALUES (?)", [sqlite_safe(str(path))])
        return connection.value("SELECT last_insert_rowid()")
    return number


def drop_unused_sources(connection: Connection, numbers: Iterable[int]) -> None:
    connection.run(
        f"DELETE FROM sources WHERE number {IN_LIST} "
        "AND NOT EXISTS (SELECT 1 FROM origins WHERE source = sources.number)",
        [as_list(list(numbers))],
    )


def of_documents(connection: Connection, numbers: Sequence[int]) -> dict[int, Origins]:
    """The origins of each of these documents. Format 1 has only the first three fields."""
    found: dict[int, Origins] = defaultdict(dict)
    query = f"SELECT * FROM origins WHERE document {IN_LIST}"
    for origin in starmap(Origin, connection.run(query, [as_list(numbers)])):
        found[origin.document][origin.source] = origin
    return found


def with_origins(connection: Connection, rows: Sequence[Row]) -> list[tuple[Row, Origins]]:
    """Each document, together with its origins."""
    found = of_documents(connection, [row.number for row in rows])
    return [(row, found[row.number]) for row in rows]


def documents_of(
    connection: Connection, source: int, before: int, condition: str
) -> Iterator[list[int]]:
    """The numbers below `before` of a source's documents, newest first and in batches."""
    query = (
        f"SELECT document FROM origins WHERE source = ? AND document < ? AND {condition} "
        f"ORDER BY document DESC LIMIT {ROWS_PER_BATCH}"
    )
    while numbers := [number for (number,) in connection.run(query, [source, before])]:
        yield numbers
        before = numbers[-1]


def unstamped_files(connection: Connection, source: int) -> Iterator[str]:
    """The files of the documents that a source gave without a stamp, as the user typed them."""
    unstamped = "path IS NULL" if connection.format_version > 1 else "1"
    query = (
        "SELECT DISTINCT file FROM origins JOIN documents ON number = document "
        f"WHERE source = ? AND file IS NOT NULL AND {unstamped}"
    )
    return (file for (file,) in connection.stream(query, [source]))


def with_stamp(connection: Connection, source: str, stamp: Stamp) -> list[int]:
    """The documents whose text a source read from this very file, in the same way."""
    if connection.format_version < 2:
        return []
    query = (
        "SELECT document FROM origins WHERE source = (SELECT number FROM sources WHERE path = ?) "
        "AND path = ? AND content = ? AND version = ? AND text_hash IS NULL"
    )
    rows = connection.run(query, [sqlite_safe(source), *stamp_cells(stamp)])
    return [number for (number,) in rows]


def write(connection: Connection, origins: Sequence[Origin]) -> None:
    connection.insert("origins", origins, on_conflict="REPLACE")


def delete(connection: Connection, numbers: Sequence[int], source: int | None = None) -> None:
    """Delete the origins of these documents: those of one source, or else all."""
    which = f"FROM origins WHERE document {IN_LIST} AND +source = ifnull(?, source)"
    parameters = [as_list(numbers), source]
    sources = connection.run(f"SELECT DISTINCT source {which}", parameters)
    connection.run(f"DELETE {which}", parameters)
    drop_unused_sources(connection, (number for (number,) in sources))
