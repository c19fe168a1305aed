"""The tables of an index, and the version of their format."""

from textknn.common.errors import StorageError
from textknn.engine.storage.connection import Connection
from textknn.engine.storage.documents import COLUMN_DEFINITIONS

APPLICATION_ID = int.from_bytes(b"tKNN")
FORMAT_VERSION = 3
PAGE_BYTES = 16_384

# A new file is made without sqlite-utils, whose import brings in pandas where that is installed.
_DEFINITIONS = (
    "TABLE manifest (checksum INTEGER, state TEXT)",
    "TABLE adaptation (checksum INTEGER, data TEXT)",
    """TABLE labels (
        number INTEGER PRIMARY KEY, name TEXT, documents INTEGER, texts INTEGER, spellings TEXT
    )""",
    f"TABLE documents ({COLUMN_DEFINITIONS}, checksum INTEGER)",
    "INDEX idx_documents_text ON documents (text_id)",
    "UNIQUE INDEX idx_documents_id ON documents (id) WHERE id IS NOT NULL",
    "INDEX idx_documents_value ON documents (value) WHERE value IS NOT NULL",
    "INDEX idx_documents_provenance ON documents (provenance, text_hash) WHERE provenance NOT NULL",
    "INDEX idx_documents_checked ON documents (text_hash) WHERE checked NOT NULL",
    "TABLE repeats (text INTEGER PRIMARY KEY, copies INTEGER)",
    "TABLE sources (number INTEGER PRIMARY KEY, path TEXT, inode TEXT)",
    "UNIQUE INDEX idx_sources_path ON sources (path)",
    """TABLE origins (
        document INTEGER REFERENCES documents, source INTEGER REFERENCES sources,
        said_label, said_text INTEGER, path TEXT DEFAULT '', content INTEGER, version INTEGER,
        PRIMARY KEY (document, source)
    ) WITHOUT ROWID""",
    "INDEX idx_origins_path ON origins (source, path)",
    "INDEX idx_origins_content ON origins (content, source, path) WHERE content IS NOT NULL",
    "TABLE texts (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)",
    "TABLE chunks (number INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)",
)


def refuse_later_format(name: str, version: int, newest: int) -> None:
    if version > newest:
        raise StorageError(
            f"{name} has format version {version}, and this textknn reads up to {newest}: "
            "upgrade textknn"
        )


def format_version(connection: Connection) -> int:
    """The file's format version, or 0 if it is empty."""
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
    return version


def create(connection: Connection) -> None:
    """Make the tables and indexes that the file lacks, and mark it as of the current format."""
    for definition in _DEFINITIONS:
        kind = "TABLE" if definition.startswith("TABLE") else "INDEX"
        connection.run(f"CREATE {definition.replace(kind, f'{kind} IF NOT EXISTS', 1)}")
    connection.run(f"PRAGMA application_id={APPLICATION_ID}")
    connection.run(f"PRAGMA user_version={FORMAT_VERSION}")
