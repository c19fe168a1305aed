"""How writers wait for each other, with file locks of their own beside SQLite's."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from textknn.errors import StorageError
from textknn.storage.connection import Connection

if sys.platform != "win32":
    import fcntl

_log = logging.getLogger("textknn")
_LONG_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.002


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _unlock(descriptor: int) -> None:
    """Closing is not enough, if another thread has forked meanwhile."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextlib.contextmanager
def telling_of_a_long_wait(name: str) -> Iterator[None]:
    words = ("waiting for another writer of %s to finish", name)
    notice = threading.Timer(_LONG_WAIT_SECONDS, _log.info, words)
    notice.start()
    try:
        yield
    finally:
        notice.cancel()


@contextlib.contextmanager
def writer_lock(connection: Connection) -> Iterator[None]:
    """Wait for other writers, however long they take.

    The lock covers checkpoints too, which before SQLite 3.51.3 can race with a write. It is
    on the log file because SQLite holds no lock there for our `close` to drop.
    """
    if sys.platform == "win32":
        yield
        return
    owner = os.getpid()
    try:
        descriptor = os.open(f"{connection.path}-wal", os.O_RDONLY)
    except OSError as error:
        raise StorageError(f"{connection.name} cannot be locked: {error.strerror}") from error
    try:
        if not _try_lock(descriptor):
            with telling_of_a_long_wait(connection.name):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        if os.getpid() == owner:  # a forked child shares the descriptor, and so the lock
            _unlock(descriptor)
        os.close(descriptor)


@contextlib.contextmanager
def holding_folder(folder: Path) -> Iterator[None]:
    """Other programs may lock a folder too, or it may take no locks: then this goes on without."""
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                deadline = time.monotonic() + _LONG_WAIT_SECONDS
                while not _try_lock(descriptor) and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
                held.callback(_unlock, descriptor)
        yield
