"""How a writer's transaction is made to survive a crash.

An index lives in WAL mode, so that readers go on while it changes. Its first transaction goes
without the log: there is nothing to read yet, and the log would have every page written twice.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from textknn.errors import MissingIndexError, StorageError
from textknn.storage.connection import BUSY_SECONDS, BusyError, Connection
from textknn.storage.locks import holding_folder, writer_lock
from textknn.storage.schema import PAGE_BYTES, format_version

_SWITCH_SECONDS = 2.0  # how long the first run waits for readers, to switch to the log
_FLUSH_SECONDS = 0.3
_MOMENT = 0.05
_PAGES_BEFORE = slice(16, 20)  # where a journal gives the file's size before its transaction


class UnfinishedError(MissingIndexError):
    """Someone else is in the file's first transaction, or has given it up and removed the file."""


def has_wal(path: Path) -> bool:
    return os.path.exists(f"{path}-wal")


def has_journal(path: Path) -> bool:
    return os.path.exists(f"{path}-journal")


def is_empty(path: Path) -> bool:
    """A missing file is too. Any other trouble is left for opening it to report."""
    try:
        return not path.stat().st_size and path.is_file()
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _has_first_journal(path: Path) -> bool:
    """The switch to the log has a journal too. SQLite holds no lock there for `close` to drop."""
    try:
        with open(f"{path}-journal", "rb") as file:
            return int.from_bytes(file.read(_PAGES_BEFORE.stop)[_PAGES_BEFORE]) <= 1
    except OSError:
        return False


def _is_built(path: Path) -> bool:
    return not _has_first_journal(path) and not is_empty(path)


def alone_if_unbuilt(path: Path) -> contextlib.AbstractContextManager[None]:
    """Keep a writer that opens a new file apart from one that gives it up and removes it.

    SQLite finds its side files by name, so a connection to the removed file would delete those of
    the next. The lock is on the folder, which outlasts both.
    """
    return contextlib.nullcontext() if _is_built(path) else holding_folder(path.parent)


@contextlib.contextmanager
def _waiting_at_most(connection: Connection, seconds: float) -> Iterator[None]:
    connection.run(f"PRAGMA busy_timeout={int(seconds * 1000)}")
    try:
        yield
    finally:
        connection.run(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")


@contextlib.contextmanager
def _unless_locked(connection: Connection) -> Iterator[None]:
    """Give up at once if the file is locked, where SQLite would wait for the whole first run."""
    try:
        with _waiting_at_most(connection, 0):
            yield
    except BusyError:
        raise UnfinishedError(
            f"{connection.name} is still being built: try again once that has finished"
        ) from None


def refuse_if_being_built(connection: Connection) -> None:
    """Any other lock is brief, and is left for SQLite to wait out."""
    if _has_first_journal(connection.path):
        try:
            with _unless_locked(connection):
                format_version(connection)  # which rolls back a first run that was killed
        except UnfinishedError:
            if _has_first_journal(connection.path):
                raise


@contextlib.contextmanager
def _flushing(path: str | Path) -> Iterator[None]:
    """Send a long run's pages to the disk as it goes, so that its end need not wait for them."""
    done = threading.Event()

    def flush() -> None:
        with contextlib.suppress(OSError):  # the final sync reports what matters
            while not done.wait(_FLUSH_SECONDS):
                with open(path, "rb") as file:
                    os.fsync(file.fileno())

    threading.Thread(target=flush, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _configure(connection: Connection, synchronous: str) -> None:
    connection.run(f"PRAGMA page_size={PAGE_BYTES}")
    for setting in (f"synchronous={synchronous}", "secure_delete=FAST", "wal_autocheckpoint=0"):
        connection.run(f"PRAGMA {setting}")


def _is_logged(connection: Connection) -> bool:
    return connection.value("PRAGMA journal_mode") == "wal"


def _use_log(connection: Connection, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not _is_logged(connection):
        try:
            with _waiting_at_most(connection, _MOMENT):
                connection.run("PRAGMA journal_mode=WAL")
            break
        except BusyError:  # SQLite does not wait its turn when two processes try this at once
            if time.monotonic() > deadline:
                raise
            time.sleep(_MOMENT / 5)
    connection.run("PRAGMA user_version")  # a read, which makes the log file


def checkpoint(connection: Connection, wait_seconds: float) -> bool:
    """Move the log into the main file, so that it alone is the index. False if readers stop it."""
    with _waiting_at_most(connection, wait_seconds):
        return not connection.value("PRAGMA wal_checkpoint(TRUNCATE)")


def _roll_back(connection: Connection) -> None:
    if not connection.is_closed and connection.sqlite.in_transaction:
        connection.run("ROLLBACK")


def _begin_first(connection: Connection) -> bool:
    """Begin the file's first transaction, unless it has had one."""
    if has_wal(connection.path):
        return False
    with _unless_locked(connection):
        if format_version(connection) or _is_logged(connection):
            return False
        _configure(connection, "FULL")
        connection.run("BEGIN IMMEDIATE")
    if format_version(connection) or _is_logged(connection):
        _roll_back(connection)
        return False
    return True


@contextlib.contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    """Begun once it is this writer's turn, and rolled back unless the caller commits it."""
    if _begin_first(connection):
        try:
            yield
        finally:
            _roll_back(connection)
            if _is_built(connection.path):
                with contextlib.suppress(StorageError):  # or else the next writer does it
                    _use_log(connection, _SWITCH_SECONDS)
        return
    format_version(connection)
    _configure(connection, "FULL")
    _use_log(connection, BUSY_SECONDS)
    with writer_lock(connection), _flushing(f"{connection.path}-wal"):
        connection.run("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            _roll_back(connection)
            with contextlib.suppress(StorageError):  # the log keeps what was committed
                checkpoint(connection, wait_seconds=0)


@contextlib.contextmanager
def scratch_transaction(connection: Connection) -> Iterator[None]:
    """For a file that has one user and is worthless after a crash: no log, and no sync."""
    format_version(connection)
    _configure(connection, "OFF")
    with _flushing(connection.path):
        connection.run("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            _roll_back(connection)
