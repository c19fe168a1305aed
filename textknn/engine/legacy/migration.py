"""Bringing the tables of an index file from an earlier format to the current one."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from textknn.engine.records.labels import label_key, names_in
from textknn.engine.storage import documents, schema
from textknn.engine.storage.connection import IN_LIST, Connection, as_list
from textknn.engine.storage.origins import UNKNOWN_TEXT

if TYPE_CHECKING:
    from sqlite_utils import Database

# Format 1 recorded nothing of a file's bytes, and its mail is read differently now. This pairs an
# unmatched message with the one that had its number, and any unmatched file with the documents
# whose path a correction overwrote. Those that resemble each other are then one document.
MAY_BE_ITS_FILE = """
    WITH files AS MATERIALIZED (
        SELECT * FROM pending WHERE content IS NOT NULL AND id IS NULL AND {unmatched}
    ), unstamped AS MATERIALIZED (
        SELECT document, source, said_label, path, row
        FROM origins CROSS JOIN documents ON number = document WHERE version = 0 AND content IS NULL
        AND source IN (SELECT source FROM files UNION SELECT value FROM json_each(:missing))
    ), pairs AS (
        SELECT number, files.source, document, unstamped.source AS former
        FROM files JOIN unstamped USING (path, row)
        UNION ALL SELECT * FROM (
            SELECT number, files.source, document, unstamped.source
            FROM unstamped JOIN files USING (said_label) WHERE unstamped.path IS NULL LIMIT 100000
        )
    ) SELECT number, source, document FROM pairs
    WHERE former = source OR former IN (SELECT value FROM json_each(:missing))
"""


def _parts(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part]


def _path_in_source(file: str | None, source: str) -> str | None:
    """A file's path inside its source, if its name starts with the source as that was typed."""
    parts, whole = _parts(file or ""), _parts(source)
    dots = next((at for at, part in enumerate(parts) if part not in (".", "..")), len(parts))
    for length in range(min(len(parts) - dots, len(whole)), 0, -1):
        if parts[dots : dots + length] == whole[-length:]:
            return "/".join(parts[dots + length :])
    return "/".join(parts[dots:]) if dots else None


def _is_file_of(file: str | None, source: str) -> bool:
    return os.path.basename(source) in _parts(file or "")


def _to_format_2(db: "Database") -> None:
    db.table("documents").add_column("picked", str)
    for name, kind in ("text_hash", int), ("path", str), ("content", int), ("version", int):
        db.table("origins").add_column(name, kind)
    # Format 1 did not record each source's text. A document's `file` names the last source that
    # changed it, so the text of every source numbered before that one is marked unknown.
    db.register_function(_is_file_of, deterministic=True)
    db.execute(
        """UPDATE origins SET text_hash = ? WHERE source > 0 AND EXISTS (
            SELECT 1 FROM origins AS later, documents, sources
            WHERE later.document = origins.document AND later.source > origins.source
            AND documents.number = later.document AND sources.number = later.source
            AND id IS NOT NULL AND _is_file_of(file, sources.path)
        )""",
        [UNKNOWN_TEXT],
    )


def _to_format_3(db: "Database", connection: Connection) -> None:
    for index in "documents_picked", "origins_source", "origins_stamp":
        db.execute(f"DROP INDEX IF EXISTS idx_{index}")
    for old, new in ("text", "text_id"), ("key", "text_hash"), ("picked", "provenance"):
        db.execute(f"ALTER TABLE documents RENAME COLUMN {old} TO {new}")
    db.table("documents").add_column("checked", int)
    db.table("sources").add_column("inode", str)
    db.execute("ALTER TABLE origins RENAME TO old_origins")
    schema.create(connection)
    # A format 1 file that a format 2 release has migrated may still have documents without stamps.
    db.register_function(_path_in_source, deterministic=True)
    db.execute(
        """INSERT INTO origins SELECT document, source, said,
            iif(id IS NULL, NULL, ifnull(old.text_hash, documents.text_hash)),
            iif(sources.path IS NULL OR sources.path = '-', '',
                ifnull(old.path, _path_in_source(file, sources.path))),
            content, ifnull(version, 0)
        FROM old_origins AS old JOIN documents ON documents.number = document
        LEFT JOIN sources ON sources.number = source"""
    )
    db.execute("DROP TABLE old_origins")


def store_corrections(connection: Connection, labels: Collection[str]) -> None:
    """Mark each document whose label differs from a source's, unless that label was renamed."""
    known = set(map(label_key, labels))
    differs = "FROM origins WHERE document = number AND said_label IS NOT ifnull(label, value)"
    for rows in documents.batches(connection, f"EXISTS (SELECT 1 {differs})"):
        query = f"SELECT document, said_label FROM origins WHERE document {IN_LIST}"
        said = connection.run(query, [as_list([row.number for row in rows])])
        current = {row.number: row for row in rows}
        corrected = {
            current[number]._replace(checked=1)
            for number, label in said
            if label != current[number].stored_label
            and known.issuperset(map(label_key, names_in(label)))
        }
        documents.delete(connection, corrected)
        documents.insert(connection, documents.as_columns(list(corrected)))


def migrate(connection: Connection) -> None:
    """Take a file to the current format, if it is not there, inside the caller's transaction."""
    connection.documents = "documents"
    if (version := schema.format_version(connection)) == schema.FORMAT_VERSION:
        return
    from sqlite_utils import Database

    with connection.translated():
        db = Database(connection.sqlite, execute_plugins=False, recursive_triggers=False)
        if version == 1:
            _to_format_2(db)
        _to_format_3(db, connection)
    store_corrections(connection, [name for (name,) in connection.run("SELECT name FROM labels")])
