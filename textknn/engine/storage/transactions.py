"""Write transactions, and the checkpoints that keep the WAL short.

An index is in WAL mode, so that readers go on while it changes. A file that nobody else can see
yet is written without any journal, since a WAL would have every page written twice.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from textknn.common.errors import StorageError
from textknn.engine.storage.connection import BUSY_SECONDS, Connection
from textknn.engine.storage.locks import poll
from textknn.engine.storage.schema import PAGE_BYTES

_FLUSH_SECONDS = 0.3
_POLL_SECONDS = 0.005
_LONG_WAL_BYTES = 4 * 2**20
_READER_WAIT_SECONDS = 5.0


@contextlib.contextmanager
def _flushing(path: str | Path) -> Iterator[None]:
    """Send a long run's pages to the disk as it goes, so that its commit need not wait for them."""
    done = threading.Event()

    def flush() -> None:
        with contextlib.suppress(OSError):  # The final sync reports any real trouble.
            while not done.wait(_FLUSH_SECONDS):
                with open(path, "rb") as file:
                    os.fsync(file.fileno())

    threading.Thread(target=flush, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def checkpoint(connection: Connection, wait_seconds: float) -> bool:
    """Move the WAL into the main file and empty it. Returns False if readers prevent that.

    This polls, because SQLite's own waiting can be starved by a steady stream of new readers.
    """
    statement = "PRAGMA main.wal_checkpoint(TRUNCATE)"  # Its value is 1 if it was blocked.
    connection.run("PRAGMA busy_timeout=0")
    try:
        return poll(lambda: not connection.value(statement), wait_seconds, _POLL_SECONDS)
    finally:
        connection.run(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")


@contextlib.contextmanager
def _transaction(connection: Connection, journal_mode: str, synchronous: str) -> Iterator[None]:
    for setting in (
        f"page_size={PAGE_BYTES}",
        f"main.journal_mode={journal_mode}",
        f"synchronous={synchronous}",
        "fullfsync=ON",  # This makes macOS flush the drive too, and does nothing elsewhere.
        "secure_delete=FAST",
        "wal_autocheckpoint=0",
    ):
        connection.run(f"PRAGMA {setting}")
    connection.run("BEGIN IMMEDIATE")
    try:
        yield
    finally:
        if not connection.is_closed and connection.sqlite.in_transaction:
            connection.run("ROLLBACK")


def _doublings(wal: str) -> int:
    """0 for a short WAL, 1 for a long one, and one more each time that it has doubled since."""
    try:
        return (os.path.getsize(wal) // _LONG_WAL_BYTES).bit_length()
    except OSError:
        return 0


@contextlib.contextmanager
def wal_transaction(connection: Connection) -> Iterator[None]:
    """A durable transaction, which is rolled back unless the caller commits it.

    The caller holds the writer lock. It must cover the checkpoint too, which can race with a write
    before SQLite 3.51.3.
    """
    wal = f"{connection.path}-wal"
    doublings = _doublings(wal)
    try:
        with _flushing(wal), _transaction(connection, "WAL", "FULL"):
            yield
    finally:
        # Readers that overlap keep the WAL from ever being emptied, unless a writer waits for them.
        # It waits only each time that the WAL doubles, as one reader may hold on for hours.
        wait = _READER_WAIT_SECONDS if _doublings(wal) > doublings else 0
        with contextlib.suppress(StorageError):  # The WAL keeps what was committed.
            checkpoint(connection, wait)


@contextlib.contextmanager
def scratch_transaction(connection: Connection) -> Iterator[None]:
    """A transaction with no journal and no sync. Unless it is committed, discard the file."""
    with _flushing(connection.path), _transaction(connection, "OFF", "OFF"):
        yield
