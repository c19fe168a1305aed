"""The tables of a new index, and the migrations that bring an older one up to date."""

import os
from typing import TYPE_CHECKING

from textknn.errors import StorageError
from textknn.storage.connection import Connection

if TYPE_CHECKING:
    from sqlite_utils import Database

APPLICATION_ID = int.from_bytes(b"tKNN")
PAGE_BYTES = 16_384
UNKNOWN_TEXT = 0  # In `origins.text_hash`: the source gave some earlier text, which is not known.

# A new file is made without sqlite-utils, whose import brings in pandas where that is installed.
# In `documents`, `key` is the text hash, and `text` is the text id. That is 0 while a document from
# another shard awaits its text. In `origins`, `said` is the label that the source gave.
_TABLES = """
    CREATE TABLE manifest (checksum INTEGER, state TEXT);
    CREATE TABLE labels (
        number INTEGER PRIMARY KEY, name TEXT, documents INTEGER, texts INTEGER, spellings TEXT
    );
    CREATE TABLE documents (
        number INTEGER PRIMARY KEY, id TEXT, label TEXT, value REAL, file TEXT, row INTEGER,
        text INTEGER, key INTEGER, checksum INTEGER, picked TEXT
    );
    CREATE INDEX idx_documents_text ON documents (text);
    CREATE UNIQUE INDEX idx_documents_id ON documents (id) WHERE id IS NOT NULL;
    CREATE INDEX idx_documents_value ON documents (value) WHERE value IS NOT NULL;
    CREATE INDEX idx_documents_picked ON documents (picked, key) WHERE picked IS NOT NULL;
    CREATE TABLE repeats (text INTEGER PRIMARY KEY, copies INTEGER);
    CREATE TABLE sources (number INTEGER PRIMARY KEY, path TEXT);
    CREATE UNIQUE INDEX idx_sources_path ON sources (path);
    CREATE TABLE origins (
        document INTEGER REFERENCES documents, source INTEGER REFERENCES sources, said,
        text_hash INTEGER, path TEXT, content INTEGER, version INTEGER,
        PRIMARY KEY (document, source)
    ) WITHOUT ROWID;
    CREATE INDEX idx_origins_source ON origins (source);
    CREATE INDEX idx_origins_stamp ON origins (source, content, path) WHERE content IS NOT NULL;
    CREATE TABLE texts (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);
    CREATE TABLE chunks (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)
"""


def is_file_of(file: str | None, source_path: str) -> bool:
    """Whether a document's `file`, which is as the user typed it, may belong to a source."""
    return os.path.basename(source_path) in (file or "").replace("\\", "/").split("/")


def _to_version_2(db: "Database") -> None:
    db.table("documents").add_column("picked", str)
    for name, kind in ("text_hash", int), ("path", str), ("content", int), ("version", int):
        db.table("origins").add_column(name, kind)
    for statement in _TABLES.split(";"):
        if "INDEX" in statement:  # sqlite-utils has no call for a partial index.
            db.execute(statement.replace("INDEX", "INDEX IF NOT EXISTS"))
    # Format 1 did not record each source's text. A document's `file` names the last source that
    # changed it, so the text of every source numbered before that one is marked unknown.
    db.register_function(is_file_of, deterministic=True)
    db.execute(
        """UPDATE origins SET text_hash = ? WHERE source > 0 AND EXISTS (
            SELECT 1 FROM origins AS later, documents, sources
            WHERE later.document = origins.document AND later.source > origins.source
            AND documents.number = later.document AND sources.number = later.source
            AND id IS NOT NULL AND is_file_of(file, sources.path)
        )""",
        [UNKNOWN_TEXT],
    )


_MIGRATIONS = (_to_version_2,)
FORMAT_VERSION = 1 + len(_MIGRATIONS)


def refuse_later_format(name: str, version: int, newest: int) -> None:
    if version > newest:
        raise StorageError(
            f"{name} has format version {version}, and this textknn reads up to {newest}: "
            "upgrade textknn"
        )


def format_version(connection: Connection) -> int:
    """The file's format version, or 0 if it is empty. The connection remembers it."""
    application, version, pages = connection.run(
        "SELECT * FROM pragma_application_id, pragma_user_version, pragma_page_count"
    )[0]
    if application == version == 0 and pages <= 1:
        return 0
    if application != APPLICATION_ID:
        raise StorageError(
            f"{connection.name} is not a textknn index: name another file with `path=`"
        )
    refuse_later_format(connection.name, version, FORMAT_VERSION)
    if version < 1:
        raise connection.damaged("it has no format version")
    connection.format_version = version
    return version


def upgrade(connection: Connection, version: int) -> None:
    """Take the file from that version to the current one, inside the caller's transaction."""
    if version == FORMAT_VERSION:
        return
    if version == 0:
        for statement in _TABLES.split(";"):
            connection.run(statement)
    else:
        from sqlite_utils import Database

        with connection.translated():
            db = Database(connection.sqlite, execute_plugins=False, recursive_triggers=False)
            for migrate in _MIGRATIONS[version - 1 :]:
                migrate(db)
    connection.run(f"PRAGMA application_id={APPLICATION_ID}")
    connection.run(f"PRAGMA user_version={FORMAT_VERSION}")
    connection.format_version = FORMAT_VERSION
