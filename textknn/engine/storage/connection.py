"""One SQLite connection, whose failures come out as textknn's own errors."""

import contextlib
import functools
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import orjson
from xxhash import xxh3_64_intdigest

from textknn.common.errors import DamagedIndexError, StorageError, TextKNNError, damaged

Parameters = Sequence[Any] | Mapping[str, Any]

BUSY_SECONDS = 60
_ROWS_PER_INSERT = 1024
IN_LIST = "IN (SELECT value FROM json_each(?))"  # Its parameter is `as_list(...)`.

_CAUSES = {
    sqlite3.SQLITE_FULL: "cannot be written: its disk, or that of the temporary folder, is full; "
    "free some space",
    sqlite3.SQLITE_IOERR: "cannot be read or written: check the disk, its free space and any quota",
    sqlite3.SQLITE_NOTADB: "is not a textknn index: name another file with `path=`",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check the permissions of the file and its folder",
    sqlite3.SQLITE_READONLY: "is read-only: check the permissions of the file and its folder",
    sqlite3.SQLITE_BUSY: "is held by another program: close that and try again",
    sqlite3.SQLITE_PERM: "cannot be used: check its permissions",
    sqlite3.SQLITE_PROTOCOL: "could not be locked: try again",
    sqlite3.SQLITE_NOLFS: "is too large for its file system: move it to another",
}

_opening = threading.RLock()
_locking: "weakref.WeakSet[Connection]" = weakref.WeakSet()  # Those that take file locks.
_paused: list["Connection"] = []
_written_at_fork: set[Path] = set()


def file_uri(path: PurePath) -> str:
    """An absolute path as a URI. SQLite refuses the host that `as_uri` gives a network path."""
    posix = path.as_posix()
    return f"file://{'' if posix.startswith('/') else '/'}{quote(os.fsencode(posix), safe='/:')}"


def as_list(values: Sequence[Any]) -> str:
    return orjson.dumps(values).decode()


def checksum(data: bytes | memoryview, seed: int = 0) -> int:
    return xxh3_64_intdigest(data, seed) >> 17  # 47 bits fit SQLite's six-byte integers.


@functools.lru_cache(maxsize=64)
def _placeholders(width: int, rows: int) -> str:
    return ",".join([f"({','.join('?' * width)})"] * rows)


class Connection:
    """A connection that threads may share, since each statement runs to its end under a lock."""

    def __init__(self, path: Path, name: str, immutable: bool = False) -> None:
        self.name = name
        self.immutable = immutable
        self.path = path
        self.is_writing = self.is_closed = False
        self.documents = "documents"  # In an earlier format, a query stands in for this table.
        self._lock = threading.Lock()
        uri = file_uri(path) + ("?immutable=1" if immutable else "?mode=rw")
        with _opening, self.translated():
            if path in _written_at_fork:
                raise StorageError(
                    f"{name} was being changed when this process was forked, which SQLite cannot "
                    "survive: fork before or after the change, or use the spawn start method"
                )
            self.sqlite = sqlite3.connect(
                uri, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            if not immutable:
                _locking.add(self)
            # The file may come from a stranger, so SQLite must not trust it.
            self.sqlite.executescript(
                "PRAGMA trusted_schema=OFF; PRAGMA cell_size_check=ON; PRAGMA mmap_size=0"
            )

    def damaged(self, detail: str) -> DamagedIndexError:
        return damaged(self.name, detail)

    def _translate(self, error: Exception) -> TextKNNError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _CAUSES:
            return StorageError(f"{self.name} {_CAUSES[code]}")
        return self.damaged(ascii(str(error))[1:-1][:100])

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._translate(error) from error

    def run(self, statement: str, parameters: Parameters = ()) -> list[Any]:
        try:
            with self._lock:
                if self.is_closed:
                    raise StorageError(f"{self.name} was closed, or left behind in a fork, mid-use")
                return self.sqlite.execute(statement, parameters).fetchall()
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._translate(error) from error

    def stream(self, query: str, parameters: Parameters = ()) -> Iterator[Any]:
        """A query's rows one by one. This takes no lock, so no other thread may be using it."""
        with self.translated():
            yield from self.sqlite.execute(query, parameters)

    def value(self, statement: str, parameters: Parameters = ()) -> Any:
        rows = self.run(statement, parameters)
        return rows[0][0] if rows else None

    def _insert(self, start: str, values: list[Any], width: int) -> None:
        """Insert many rows with each statement. `executemany` would release the GIL for each."""
        at, rows = 0, _ROWS_PER_INSERT
        while at < len(values):
            while rows * width > len(values) - at:
                rows //= 4
            self.run(f"{start} VALUES {_placeholders(width, rows)}", values[at : at + rows * width])
            at += rows * width

    def insert(self, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "FAIL") -> None:
        """Insert rows. FAIL needs no statement journal, and any error ends the transaction."""
        if rows:
            values = list(chain.from_iterable(rows))
            self._insert(f"INSERT OR {on_conflict} INTO {table}", values, len(rows[0]))

    def insert_columns(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Insert rows given as columns. Empty columns are left out, as binding None is slow."""
        filled = {
            name: cells
            for name, cells in columns.items()
            if any(cells) or cells.count(None) < len(cells)  # The first test is far quicker.
        }
        values = [None] * sum(map(len, filled.values()))
        for position, cells in enumerate(filled.values()):
            values[position :: len(filled)] = cells
        self._insert(f"INSERT OR FAIL INTO {table} ({', '.join(filled)})", values, len(filled))

    def close(self) -> None:
        with _opening, self._lock:
            if not self.is_closed:
                self.is_closed = True
                self.sqlite.close()


def _before_fork() -> None:
    _opening.acquire()
    _paused.extend(_locking)
    for connection in _paused:
        connection._lock.acquire()


def _after_fork(in_child: bool) -> None:
    """Close a child's copies of the connections: SQLite thinks it holds locks that it does not.

    Closing a writer's connection would roll back the parent's transaction. So that one is leaked,
    and the child is refused the file from then on.
    """
    for connection in _paused:
        connection._lock.release()
        if in_child and connection.is_writing and not connection.is_closed:
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection.sqlite))
            connection.is_closed = True
            _written_at_fork.add(connection.path)
        elif in_child:
            connection.close()
    _paused.clear()
    _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
