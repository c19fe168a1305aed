"""The tables, and the steps from an empty file to the current format."""

from typing import TYPE_CHECKING

from textknn.errors import StorageError
from textknn.storage.connection import Connection

if TYPE_CHECKING:
    from sqlite_utils import Database

APPLICATION_ID = int.from_bytes(b"tKNN")
PAGE_BYTES = 16_384


def _version_1(db: "Database") -> None:
    db.create_table("manifest", {"checksum": int, "state": str})
    db.create_table(
        "labels",
        {"number": int, "name": str, "documents": int, "texts": int, "spellings": str},
        pk="number",
    )
    documents = db.create_table(
        "documents",
        {
            "number": int,
            "id": str,
            "label": str,
            "value": float,
            "file": str,
            "row": int,
            "text": int,
            "key": int,
            "checksum": int,
        },
        pk="number",
    )
    documents.create_index(["text"])
    db.execute("CREATE UNIQUE INDEX idx_documents_id ON documents (id) WHERE id IS NOT NULL")
    db.execute("CREATE INDEX idx_documents_value ON documents (value) WHERE value IS NOT NULL")
    db.create_table("repeats", {"text": int, "copies": int}, pk="text")
    db.create_table("sources", {"number": int, "path": str}, pk="number").create_index(
        ["path"], unique=True
    )
    db.execute(
        "CREATE TABLE origins (document INTEGER REFERENCES documents, "
        "source INTEGER REFERENCES sources, said, PRIMARY KEY (document, source)) "
        "WITHOUT ROWID"
    )
    db.table("origins").create_index(["source"])
    for table in ("texts", "chunks"):
        db.create_table(table, {"number": int, "checksum": int, "data": bytes}, pk="number")


_STEPS = (_version_1,)
FORMAT_VERSION = len(_STEPS)


def format_version(connection: Connection) -> int:
    """The file's format version, which is 0 while it is empty."""
    application, version, pages = connection.run(
        "SELECT * FROM pragma_application_id, pragma_user_version, pragma_page_count"
    )[0]
    if application == version == 0 and pages <= 1:
        return 0
    if application != APPLICATION_ID:
        raise StorageError(
            f"{connection.name} is not a textknn index: name another file with `path=`"
        )
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{connection.name} has format version {version}, and this textknn reads up to "
            f"{FORMAT_VERSION}: upgrade textknn"
        )
    if version < 1:
        raise connection.damaged("it has no format version")
    return version


def upgrade(connection: Connection, version: int) -> None:
    """Take the file from that version to the current one, inside the caller's transaction."""
    if version == FORMAT_VERSION:
        return
    from sqlite_utils import Database  # slow to import, and only needed here

    with connection.translated():
        db = Database(connection.sqlite, execute_plugins=False, recursive_triggers=False)
        for step in _STEPS[version:]:
            step(db)
    connection.run(f"PRAGMA application_id={APPLICATION_ID}")
    connection.run(f"PRAGMA user_version={FORMAT_VERSION}")
