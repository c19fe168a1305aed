"""A table, a view or a query of a SQLite database. The file is only read, and is not trusted."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import Any

from textknn.common import limits
from textknn.common.errors import InputError, LimitError
from textknn.readers.content import BLOCK_BYTES, Content, numbered
from textknn.readers.context import Batches, ReadContext, UnsupportedError
from textknn.readers.tables.grid import block_of
from textknn.readers.tables.rows import Table
from textknn.readers.tables.sniffing.profile import SAMPLE_ROWS
from textknn.readers.tables.sniffing.shape import column_names

_BUSY_SECONDS = 30
_STEPS_BETWEEN_SIGNALS = 1_000_000


def read_sqlite(content: Content, context: ReadContext) -> Batches:
    if content.path:
        yield from read_database(content.path, context)
        return
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        path = os.path.join(folder, "copy.db")
        with open(path, "wb") as copy:
            copy.writelines(content.chunks())
        yield from read_database(path, context)


def read_database(path: str, context: ReadContext) -> Batches:
    """Streams the rows as they stood at the start, even if another program is writing."""
    if context.in_folder and not (context.options.table or context.options.sql):
        raise UnsupportedError(context.file, "an SQLite database")
    from sqlite_utils import Database

    try:
        with _connected(path, context) as connection:
            database = Database(connection, recursive_triggers=False, execute_plugins=False)
            cursor = database.execute(context.options.sql or _select_all(database, context))
            if cursor.description is None:
                raise InputError(f"{context.file}: `sql=` gives no rows: write a SELECT statement")
            header = [column[0] for column in cursor.description]
            names = column_names(header, len(header))
            if (first := cursor.fetchone()) is not None:
                rows = chain([first], cursor)
                blocks = (block_of(names, *block) for block in numbered(_blocks(rows)))
                yield from Table.of(names, blocks, context).batches(context)
    except (sqlite3.Error, UnicodeError) as error:
        raise _translated(error, context) from error


@contextlib.contextmanager
def _connected(path: str, context: ReadContext) -> Iterator[sqlite3.Connection]:
    real = Path(path).resolve()
    # SQLite cannot open a database in WAL mode without creating files beside it. Where that is
    # impossible and no WAL exists, it can be promised that the file will not change.
    is_idle = not any(os.path.exists(f"{real}{suffix}") for suffix in ("-wal", "-journal"))
    is_frozen = is_idle and not os.access(real.parent, os.W_OK)
    modified = real.stat().st_mtime_ns
    # SQLite rejects the host in a Windows network path's URI, but takes it as part of the path.
    uri = real.as_uri().replace("file://", "file:////" if real.drive[:1] == "\\" else "file://", 1)
    connection = sqlite3.connect(
        uri + ("?immutable=1" if is_frozen else "?mode=ro"),
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )
    with contextlib.ExitStack() as stack:
        if is_idle:
            stack.callback(_remove_empty_wal, real, uri)
        stack.callback(connection.close)
        # ATTACH and VACUUM INTO can create files even on a read-only connection.
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.DOCUMENT_BYTES)
        for pragma in "query_only=ON", "trusted_schema=OFF", "cell_size_check=ON", "mmap_size=0":
            connection.execute(f"PRAGMA {pragma}")
        # Python notices Ctrl-C only when it runs, and one step of a query can take for ever.
        connection.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNALS)
        yield connection
    if is_frozen and real.stat().st_mtime_ns != modified:
        raise InputError(f"{context.file} changed while it was being read: run this again")


def _remove_empty_wal(path: Path, uri: str) -> None:
    """Has SQLite remove the files that reading has left beside a database, unless they are in use.

    Only a connection that may write does so when it closes. This one writes nothing.
    """
    with contextlib.suppress(OSError, sqlite3.Error):
        if os.path.getsize(f"{path}-wal") == 0:
            with contextlib.closing(sqlite3.connect(f"{uri}?mode=rw", timeout=0, uri=True)) as last:
                last.execute("PRAGMA schema_version")


def _select_all(database: Any, context: ReadContext) -> str:
    """A query for the table that was asked for, or for the only one. No view runs unasked."""
    from sqlite_utils.db import quote_identifier

    asked = context.options.table
    tables = [name for name in database.table_names() if not name.startswith("sqlite_")]
    names = tables + database.view_names()
    found = [name for name in names if name.lower() == asked.lower()] if asked else tables
    if asked in found:
        found = [asked]
    if len(found) != 1:
        problem = f"has no table {asked!r}" if asked else f"is a database of {len(tables)} tables"
        listed = ", ".join(repr(name[:40]) for name in names[:20]) or "none"
        raise InputError(
            f"{context.file} {problem}; it holds {listed}: choose with `table=` or `sql=` "
            "(an index of textknn's own is named with `path=`)"
        )
    return f"SELECT * FROM {quote_identifier(found[0])}"


def _blocks(rows: Iterator[tuple]) -> Iterator[list[tuple]]:
    block: list[tuple] = []
    size = 0
    for row in rows:
        block.append(row)
        size += sum(map(length_hint, row))
        if len(block) == SAMPLE_ROWS or size > 16 * BLOCK_BYTES:
            yield block
            block = []
            size = 0
    yield block


def _translated(error: Exception, context: ReadContext) -> BaseException:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_INTERRUPT:
        return KeyboardInterrupt()
    if code == sqlite3.SQLITE_TOOBIG:
        return LimitError(
            f"{context.file} holds a cell over the limit of {limits.DOCUMENT_BYTES // 2**20} MB: "
            "leave it out with `sql=`"
        )
    cure = "check the query in `sql=`" if context.options.sql else "check the database"
    if code == sqlite3.SQLITE_BUSY:
        cure = "try again when the other program has finished writing"
    return InputError(f"cannot read {context.file} ({ascii(str(error))[1:-1][:200]}): {cure}")
