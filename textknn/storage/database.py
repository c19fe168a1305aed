"""An index file's connections, across threads, forks and other processes."""

import contextlib
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from textknn.errors import MissingIndexError, StorageError, UsageError
from textknn.storage import transactions
from textknn.storage.connection import Connection
from textknn.storage.locks import telling_of_a_long_wait
from textknn.storage.schema import format_version
from textknn.storage.transactions import UnfinishedError, has_journal, has_wal

_POLL_SECONDS = 0.02
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_writing: set[tuple[int, Path]] = set()  # (thread, file)


def _before_fork() -> None:
    """The fewer connections a child inherits, the better; see `connection._after_fork`."""
    for database in list(_databases):
        database.close()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_writing.clear)


class Database:
    def __init__(self, path: str | os.PathLike[str], scratch: bool = False) -> None:
        self._transaction = (
            transactions.scratch_transaction if scratch else transactions.transaction
        )
        self.name = os.fspath(path)
        self.path = Path(path).resolve()
        self._idle: list[tuple[Connection, tuple[int, ...]]] = []
        _databases.add(self)

    def missing(self) -> MissingIndexError:
        return MissingIndexError(
            f"there is no index at {self.name}: make one with `textknn index`, "
            "or name yours with --db"
        )

    def _stamp(self, immutable: bool) -> tuple[int, ...]:
        """What must stay the same for an idle connection to remain good.

        SQLite would not notice a backup being copied over the file, and would then damage it.
        """
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            raise self.missing() from None
        except OSError as error:
            raise StorageError(f"{self.name} cannot be opened: {error.strerror}") from error
        return status.st_ino, status.st_size, status.st_mtime_ns, immutable and has_wal(self.path)

    def _stamp_now(self, connection: Connection) -> tuple[int, ...]:
        try:
            return self._stamp(connection.immutable)
        except MissingIndexError:
            return ()

    def _writable(self) -> bool:
        return os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)

    def _take(self, writing: bool) -> tuple[Connection, tuple[int, ...]]:
        with contextlib.suppress(IndexError):
            while True:
                connection, stamp = self._idle.pop()
                usable = not (connection.is_closed or (writing and connection.immutable))
                if usable and stamp == self._stamp_now(connection):
                    return connection, stamp
                connection.close()
        # Without its side files SQLite cannot lock, so it must be told that nothing will change.
        immutable = not self._writable() and not has_wal(self.path)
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
            transactions.refuse_if_being_built(connection)
            yield connection
        except BaseException:
            connection.close()  # which rolls back
            raise
        finally:
            if connection.immutable and stamp != self._stamp(True):
                raise StorageError(f"{self.name} was changed while it was being read: try again")
            inode, stamp = stamp[:1], self._stamp_now(connection) if writing else stamp
            if stamp[:1] != inode:
                connection.close()
                raise UnfinishedError(f"{self.name} was removed while it was being changed")
        connection.is_writing = False
        self._idle.append((connection, stamp))

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection that sees one committed state throughout."""
        if transactions.is_empty(self.path):  # and so it may be removed: see `alone_if_unbuilt`
            raise self.missing()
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

    def _remove_if_empty(self) -> None:
        """Undo `create`, unless something has been written or another process is about to."""
        with contextlib.suppress(StorageError, OSError):
            with self._borrowed(writing=True) as connection:
                empty = not format_version(connection)
            self.close()
            if empty and not has_wal(self.path) and not has_journal(self.path):
                self.path.unlink(missing_ok=True)

    def _begin(self, held: contextlib.ExitStack, create: bool) -> Connection:
        """Enter a transaction, once any first one of another writer's is over."""
        removal, is_ours = held.enter_context(contextlib.ExitStack()), False
        with contextlib.ExitStack() as waiting:
            for attempt in itertools.count():
                with (
                    transactions.alone_if_unbuilt(self.path),
                    contextlib.suppress(UnfinishedError),
                    contextlib.ExitStack() as tried,
                ):
                    if create and self.create():
                        held.callback(self._remove_if_empty)
                        is_ours = True
                    connection = tried.enter_context(self._borrowed(writing=True))
                    tried.enter_context(self._transaction(connection))
                    held.enter_context(tried.pop_all())
                    break
                if not attempt:
                    waiting.enter_context(telling_of_a_long_wait(self.name))
                time.sleep(_POLL_SECONDS)
        if is_ours:  # from before the rollback, so that no other writer begins in a doomed file
            held.callback(removal.enter_context, transactions.alone_if_unbuilt(self.path))
        return connection

    @contextlib.contextmanager
    def writing(self, create: bool) -> Iterator[Connection]:
        """A connection in a transaction, which is rolled back unless the caller commits it."""
        turn = threading.get_ident(), self.path
        if turn in _writing:
            raise UsageError(f"{self.name} cannot be changed from inside another change to it")
        with contextlib.ExitStack() as held:
            _writing.add(turn)
            held.callback(_writing.discard, turn)
            yield self._begin(held, create)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()
