"""An index file's connections and transactions, across threads, forks and other processes."""

import contextlib
import logging
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from textknn.errors import MissingIndexError, StorageError, UsageError
from textknn.store.connection import BUSY_SECONDS, Connection
from textknn.store.schema import PAGE_BYTES, format_version

if sys.platform != "win32":
    import fcntl

_log = logging.getLogger("textknn")
_LONG_WAIT_SECONDS = 2.0
_FLUSH_SECONDS = 0.3
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_writing: set[tuple[int, Path]] = set()  # (thread, file)


def _before_fork() -> None:
    """The fewer connections a child inherits, the better; see `connection._after_fork`."""
    for database in list(_databases):
        database.close()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_writing.clear)


class Database:
    """A `scratch` file has one user and is worthless after a crash, so it needs no log or sync."""

    def __init__(self, path: str | os.PathLike[str], scratch: bool = False) -> None:
        self._scratch = scratch
        self.name = os.fspath(path)
        self.path = Path(path).resolve()
        self._log_path = f"{self.path}-wal"
        self._idle: list[tuple[Connection, tuple[int, ...]]] = []
        _databases.add(self)

    def missing(self) -> MissingIndexError:
        return MissingIndexError(
            f"there is no index at {self.name}: make one with `textknn index`, "
            "or name yours with --db"
        )

    def _stamp(self, immutable: bool) -> tuple[int, ...]:
        """What must stay the same for a connection to remain good."""
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            raise self.missing() from None
        except OSError as error:
            raise StorageError(f"{self.name} cannot be opened: {error.strerror}") from error
        if immutable:
            return status.st_ino, status.st_size, status.st_mtime_ns, self._has_log()
        return (status.st_ino,)

    def _has_log(self) -> bool:
        return os.path.exists(self._log_path)

    def _writable(self) -> bool:
        return os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)

    def _take(self, writing: bool) -> tuple[Connection, tuple[int, ...]]:
        with contextlib.suppress(IndexError):
            while True:
                connection, stamp = self._idle.pop()
                usable = not (connection.is_closed or (writing and connection.immutable))
                usable = usable and self.path.exists()
                if usable and stamp == self._stamp(connection.immutable):
                    return connection, stamp
                connection.close()
        # Without its side files SQLite cannot lock, so it must be told that nothing will change.
        immutable = not self._writable() and not self._has_log()
        stamp = self._stamp(immutable)
        if self.path.is_dir():
            raise StorageError(
                f"{self.name} is a folder, not an index file: name another with --db"
            )
        if writing and not self._writable():
            raise StorageError(f"{self.name} is read-only: check its permissions and its folder's")
        return Connection(self.path, self.name, immutable), stamp

    @contextlib.contextmanager
    def _borrowed(self, writing: bool) -> Iterator[Connection]:
        connection, stamp = self._take(writing)
        connection.is_writing = writing
        try:
            yield connection
        except BaseException:
            connection.close()  # which rolls back
            raise
        finally:
            if connection.immutable and stamp != self._stamp(True):
                raise StorageError(f"{self.name} was changed while it was being read: try again")
        connection.is_writing = False
        self._idle.append((connection, stamp))

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection that sees one committed state throughout."""
        with self._borrowed(writing=False) as connection:
            connection.run("BEGIN")
            if not format_version(connection):
                raise self.missing()
            yield connection
            connection.run("COMMIT")

    def create(self) -> bool:
        """Make an empty file that only its owner can read, unless there is one. True if made."""
        try:
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except FileExistsError:
            return False
        except OSError as error:
            raise StorageError(f"{self.name} cannot be created: {error.strerror}") from error
        return True

    def remove_if_empty(self) -> None:
        """Undo `create`, unless something has been written or another process is about to."""
        with contextlib.suppress(StorageError):
            with self._borrowed(writing=True) as connection:
                empty = not format_version(connection)
            self.close()
            if empty and not self._has_log():
                self.path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _queued(self) -> Iterator[None]:
        """Wait for other writers, however long they take.

        The lock covers checkpoints too, which before SQLite 3.51.3 can race with a write. It is
        on the log file because SQLite holds no lock there for our `close` to drop.
        """
        if sys.platform == "win32":
            yield
            return
        owner = os.getpid()
        try:
            descriptor = os.open(self._log_path, os.O_RDONLY)
        except OSError as error:
            raise StorageError(f"{self.name} cannot be locked: {error.strerror}") from error
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                words = ("waiting for another writer of %s to finish", self.name)
                notice = threading.Timer(_LONG_WAIT_SECONDS, _log.info, words)
                notice.start()
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                finally:
                    notice.cancel()
            yield
        finally:
            if os.getpid() == owner:  # a forked child shares the descriptor, and so the lock
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """A connection whose turn it is to write. The caller begins and commits."""
        turn = threading.get_ident(), self.path
        if turn in _writing:
            raise UsageError(f"{self.name} cannot be changed from inside another change to it")
        _writing.add(turn)
        try:
            with self._borrowed(writing=True) as connection:
                format_version(connection)
                (_go_without_log if self._scratch else _use_log)(connection)
                turn_to_write = contextlib.nullcontext() if self._scratch else self._queued()
                with turn_to_write, _flushing(self.path if self._scratch else self._log_path):
                    try:
                        yield connection
                    finally:
                        if connection.sqlite.in_transaction:
                            connection.run("ROLLBACK")
                        with contextlib.suppress(StorageError):  # the log keeps what was committed
                            empty_log(connection, wait_seconds=0)
        finally:
            _writing.discard(turn)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()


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


def _go_without_log(connection: Connection) -> None:
    for setting in (f"page_size={PAGE_BYTES}", "synchronous=OFF", "secure_delete=FAST"):
        connection.run(f"PRAGMA {setting}")


def _use_log(connection: Connection) -> None:
    if connection.value("PRAGMA journal_mode") != "wal":
        connection.run(f"PRAGMA page_size={PAGE_BYTES}")
        # SQLite does not wait its turn for this one when two processes try it at once.
        for attempt in reversed(range(100)):
            try:
                connection.run("PRAGMA journal_mode=WAL")
                break
            except StorageError:
                if not attempt:
                    raise
                threading.Event().wait(0.01)
    for setting in ("synchronous=FULL", "secure_delete=FAST", "wal_autocheckpoint=0"):
        connection.run(f"PRAGMA {setting}")
    connection.run("PRAGMA user_version")  # a read, which makes the log file


def empty_log(connection: Connection, wait_seconds: float) -> bool:
    """Move the log into the main file, so that it alone is the index. False if readers stop it."""
    connection.run(f"PRAGMA busy_timeout={int(wait_seconds * 1000)}")
    try:
        return not connection.value("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        connection.run(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")
