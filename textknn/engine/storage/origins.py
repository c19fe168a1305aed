"""The `sources` and `origins` tables: which sources give each document, and what each last said."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from textknn.common.display import display_path
from textknn.engine.records.document import Stamp
from textknn.engine.records.labels import StoredLabel, sqlite_safe
from textknn.engine.storage.connection import IN_LIST, Connection, as_list
from textknn.engine.storage.documents import ROWS_PER_BATCH

NO_SOURCE = 0  # The source number of documents that have no source.
PIPE = "-"  # The source path that all pipes share.
UNKNOWN_TEXT = 0  # As `Origin.said_text`: the source gave some earlier text, which is not known.


class Origin(NamedTuple):
    """What one source last said of one document. The document's own label may be a correction.

    Attributes:
        said_text: The hash of the text, for a row with an id. Another source may replace it.
        path, content, version: The row's `Stamp`, as `stamp_cells` stores it.
    """

    document: int
    source: int
    said_label: StoredLabel
    said_text: int | None
    path: str | None
    content: int | None
    version: int | None


def stamp_cells(stamp: Stamp | None) -> tuple[str, int | None, int | None]:
    """A stamp as SQLite can store it, with signed integers."""
    if stamp is None or stamp.content is None:
        return sqlite_safe(stamp.path) if stamp else "", None, None
    return sqlite_safe(stamp.path), stamp.content - 2**63, stamp.version - 2**63


def source_number(connection: Connection, path: str | None) -> int:
    """The number of the source with this path, which is added if it is new."""
    if path is None:
        return NO_SOURCE
    connection.run("INSERT OR IGNORE INTO sources (path) VALUES (?)", [sqlite_safe(path)])
    return connection.value("SELECT number FROM sources WHERE path = ?", [sqlite_safe(path)])


def inode_of(path: str) -> str | None:
    """What a rename keeps of a file or folder. None if there is none at the path.

    A table of a database is a source of its own, whose path is the file's with `[table]` after it.
    """
    if os.path.realpath(path) != path:  # A link was left where it, or a folder above it, has been.
        return None
    ends = [len(path), *(at for at, c in enumerate(path) if c == "[" and path.endswith("]"))]
    for end in ends:
        try:
            status = os.lstat(path[:end])
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError):  # It may be there, although it cannot be looked at.
            return ""
        return f"{status.st_dev}:{status.st_ino}"
    return None


def drop_unused_sources(connection: Connection, numbers: Iterable[int]) -> None:
    connection.run(
        f"DELETE FROM sources WHERE number {IN_LIST} "
        "AND NOT EXISTS (SELECT 1 FROM origins WHERE source = sources.number)",
        [as_list(list(numbers))],
    )


def of_documents(connection: Connection, numbers: Sequence[int]) -> dict[int, dict[int, Origin]]:
    """The origins of each of these documents, by source."""
    found: dict[int, dict[int, Origin]] = defaultdict(dict)
    query = f"SELECT * FROM origins WHERE document {IN_LIST}"
    for origin in starmap(Origin, connection.run(query, [as_list(numbers)])):
        found[origin.document][origin.source] = origin
    return found


def files_of(connection: Connection, numbers: Sequence[int]) -> list[tuple[str, int]]:
    """The path and the `Stamp.content` of each file that gives one of these documents."""
    found = connection.run(
        "SELECT sources.path, origins.path, content FROM origins JOIN sources ON number = source "
        f"WHERE document {IN_LIST} AND content IS NOT NULL",
        [as_list(numbers)],
    )
    return [(str(Path(source, path)), content + 2**63) for source, path, content in found]


def _at_or_in(column: str, separator: str = "/") -> list[str]:
    """Conditions that a column is :path, or lies in it. Each can use an index."""
    after = chr(ord(separator) + 1)
    return [
        f"{column} = :path",
        f"{column} > :path || '{separator}' AND {column} < :path || '{after}'",
    ]


def _places(
    connection: Connection, path: str, manifests: list[tuple[int, str]]
) -> Iterator[tuple[int, str]]:
    """Each source that a path lies in or holds, with the part of the source that it stands for."""
    given = Path(os.path.abspath(path))
    real = Path(os.path.realpath(given))
    whole = display_path(str(real))
    its_tables = f"{_at_or_in('path', '[')[1]} AND path LIKE '%]'"
    for condition in *_at_or_in("path", os.sep), its_tables:
        found = connection.run(f"SELECT number FROM sources WHERE {condition}", {"path": whole})
        yield from ((number, "") for (number,) in found)
    for spelling in {given, real}:  # A folder above it may have been reached through a link.
        for parent in spelling.parents:
            source = display_path(os.path.realpath(parent))
            if number := connection.value("SELECT number FROM sources WHERE path = ?", [source]):
                yield number, display_path(spelling.relative_to(parent).as_posix())
    for number, source in manifests:
        with suppress(ValueError):  # On Windows, no path leads to another drive.
            if (way := Path(os.path.relpath(whole, source)).as_posix()).startswith("../"):
                yield number, way
    yield NO_SOURCE, Path(whole).as_posix()


def documents_at(connection: Connection, paths: Iterable[str]) -> Iterator[tuple[str, list[int]]]:
    """The documents that were read from files or folders, which need not exist any more.

    They come in batches, each with its path. The caller must delete each before the next.
    """
    # A table that names files keeps the path that leads from itself to each, such as ../1.pdf.
    manifests = connection.run(
        "SELECT number, path FROM sources WHERE EXISTS "
        f"(SELECT 1 FROM origins WHERE source = number AND {_at_or_in('origins.path')[1]})",
        {"path": ".."},
    )
    for path in paths:
        for source, inside in _places(connection, path, manifests):
            values = {"source": source, "path": inside, "most": ROWS_PER_BATCH}
            for part in _at_or_in("path") if inside else ["1"]:
                query = (
                    f"SELECT document FROM origins WHERE source = :source AND {part} LIMIT :most"
                )
                while found := connection.run(query, values):
                    yield path, [number for (number,) in found]


def withdraw(connection: Connection, source: int, numbers: Sequence[int]) -> None:
    """Delete one source's origins of these documents.

    A document that a caller has given too will stay, so it keeps the whole path for `forget`.
    """
    values = {"source": source, "numbers": as_list(numbers), "separator": os.sep}
    chosen = "document IN (SELECT value FROM json_each(:numbers))"
    connection.run(
        f"""UPDATE origins SET path = (
            SELECT replace(sources.path, :separator, '/') || rtrim('/' || ifnull(own.path, ''), '/')
            FROM origins AS own JOIN sources ON number = own.source
            WHERE (own.document, own.source) = (origins.document, :source)
        ) WHERE {chosen} AND +source = {NO_SOURCE}""",
        values,
    )
    connection.run(f"DELETE FROM origins WHERE {chosen} AND +source = :source", values)


def write(connection: Connection, origins: Sequence[Origin]) -> None:
    connection.insert("origins", origins, on_conflict="REPLACE")


def delete(connection: Connection, numbers: Sequence[int]) -> None:
    """Delete the origins of these documents, and the sources that have none left."""
    which, parameters = f"FROM origins WHERE document {IN_LIST}", [as_list(numbers)]
    sources = connection.run(f"SELECT DISTINCT source {which}", parameters)
    connection.run(f"DELETE {which}", parameters)
    drop_unused_sources(connection, (number for (number,) in sources))
