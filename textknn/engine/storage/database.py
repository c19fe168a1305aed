"""An index file's connections, across threads, forks and other processes."""

import contextlib
import os
import shutil
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path

from textknn.common.disk import fsync_path
from textknn.common.errors import MissingIndexError, StorageError
from textknn.engine.storage import locks
from textknn.engine.storage.connection import Connection
from textknn.engine.storage.schema import format_version
from textknn.engine.storage.transactions import scratch_transaction, wal_transaction

_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


def _before_fork() -> None:
    """Close idle connections, so that a child inherits as few as possible."""
    for database in list(_databases):
        database.close()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork)


def _remove_side_files(path: Path) -> None:
    for suffix in ("-wal", "-shm", "-journal"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class Database:
    """A pool of connections to one index file, which may not exist yet.

    A scratch database has one user and is worthless after a crash, so it has no lock or journal.
    """

    def __init__(self, path: str | os.PathLike[str], scratch: bool = False, name: str = "") -> None:
        self.name = name or os.fspath(path)
        self.path = Path(path).resolve()
        self._scratch = scratch
        self._draft = Path(f"{self.path}-new")  # Where the first run builds the index.
        self._idle: list[tuple[Connection, tuple[int, ...]]] = []
        _databases.add(self)

    def missing(self) -> MissingIndexError:
        if os.path.exists(self._draft):
            return MissingIndexError(
                f"{self.name} is still being built, or its first run was killed: "
                "try again once `textknn index` has finished"
            )
        return MissingIndexError(
            f"there is no index at {self.name}: make one with `textknn index`, "
            "or name yours with `path=`"
        )

    def _has_wal(self) -> bool:
        return os.path.exists(f"{self.path}-wal")

    def _signature(self, immutable: bool) -> tuple[int, ...]:
        """What must stay the same for an idle connection to be reused. Empty if there is no file.

        SQLite would not notice a backup being copied over the file, and would then damage it.
        """
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return ()
        except OSError as error:
            raise StorageError(f"{self.name} cannot be opened: {error.strerror}") from error
        return status.st_ino, status.st_size, status.st_mtime_ns, immutable and self._has_wal()

    def _take(self, writing: bool) -> tuple[Connection, tuple[int, ...]]:
        with contextlib.suppress(IndexError):
            while True:
                connection, signature = self._idle.pop()
                usable = not (connection.is_closed or (writing and connection.immutable))
                if usable and signature == self._signature(connection.immutable):
                    return connection, signature
                connection.close()
        # This comes first, because a file that appeared just after `access` would seem read-only.
        if not self._signature(False):
            raise self.missing()
        writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        # Without its side files SQLite cannot lock, so it must be told that nothing will change.
        immutable = not writable and not self._has_wal()
        signature = self._signature(immutable)
        if self.path.is_dir():
            raise StorageError(
                f"{self.name} is a folder, not an index file: name another with `path=`"
            )
        if not signature or not (signature[1] or self._scratch):
            raise self.missing()
        if writing and not writable:
            raise StorageError(f"{self.name} is read-only: check its permissions and its folder's")
        return Connection(self.path, self.name, immutable), signature

    @contextlib.contextmanager
    def _borrowed(self, writing: bool) -> Iterator[Connection]:
        connection, before = self._take(writing)
        connection.is_writing = writing
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        finally:
            after = self._signature(connection.immutable) if writing else before
            if connection.immutable and before != self._signature(True):
                raise StorageError(f"{self.name} was changed while it was being read: try again")
            if after[:1] != before[:1]:
                connection.close()
                raise MissingIndexError(f"{self.name} was removed while it was being changed")
        connection.is_writing = False
        self._idle.append((connection, after))

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection that sees one committed state throughout."""
        with self._borrowed(writing=False) as connection:
            connection.run("BEGIN")
            if not format_version(connection):
                raise self.missing()
            yield connection
            connection.run("COMMIT")

    def _is_built(self) -> bool:
        """Whether there is an index. A foreign or read-only file is refused."""
        with contextlib.suppress(MissingIndexError), self._borrowed(writing=True) as connection:
            return format_version(connection) > 0
        return False

    @contextlib.contextmanager
    def _writer_lock(self) -> Iterator[None]:
        path, process = Path(f"{self.path}-lock"), os.getpid()
        with locks.exclusive(path, self.name) as file:
            if sys.platform != "win32":  # Whoever may write the index must be able to queue too.
                with contextlib.suppress(OSError):
                    index = self.path.stat()
                    writers = index.st_mode & 0o222
                    os.fchmod(file.fileno(), writers | writers << 1)
                    owner = index.st_uid if os.geteuid() == 0 else -1
                    os.fchown(file.fileno(), owner, index.st_gid)
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # Windows cannot remove an open file.
                    if os.getpid() == process:
                        path.unlink()

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"{self.name} cannot be created: {error.strerror}") from error

    def create(self) -> bool:
        """Create an empty file that only its owner can read. Returns False if it exists."""
        with self._failures_named(), contextlib.suppress(FileExistsError):
            open(self.path, "xb", opener=locks.open_private).close()
            return True
        return False

    @contextlib.contextmanager
    def _building(self) -> Iterator[Connection]:
        """The first transaction goes into a draft file, which becomes the index if it commits."""
        with self._failures_named():
            _remove_side_files(self._draft)
            self._draft.unlink(missing_ok=True)  # A killed run may have left one.
            open(self._draft, "xb", opener=locks.open_private).close()
        try:
            with contextlib.closing(Connection(self._draft, self.name)) as connection:
                connection.is_writing = True
                with scratch_transaction(connection):
                    yield connection
                    if connection.sqlite.in_transaction:
                        return
                connection.run("PRAGMA main.journal_mode=WAL")
            self.close()
            with self._failures_named():
                fsync_path(self._draft)
                with contextlib.suppress(FileNotFoundError):  # An empty file keeps its mode.
                    shutil.copymode(self.path, self._draft)
                _remove_side_files(self.path)  # SQLite would apply a deleted index's WAL.
                self._draft.replace(self.path)
            fsync_path(self.path.parent)
        finally:
            self._draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def writing(self, create: bool) -> Iterator[Connection]:
        """A connection in a transaction, which has no effect unless the caller commits it."""
        was_built = self._is_built()
        if not was_built and not create:
            raise self.missing()
        with contextlib.ExitStack() as held:
            if self._scratch:
                self.create()
            else:
                held.enter_context(self._writer_lock())
            if self._scratch or self._is_built():  # Another writer may have built it meanwhile.
                connection = held.enter_context(self._borrowed(writing=True))
                transaction = scratch_transaction if self._scratch else wal_transaction
                held.enter_context(transaction(connection))
            elif was_built:  # It was removed while this writer waited for the lock.
                raise self.missing()
            else:
                connection = held.enter_context(self._building())
            yield connection

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()
