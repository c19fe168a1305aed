"""An index file, as snapshots to read and transactions to write."""

import contextlib
import functools
import os
from collections.abc import Iterator

from textknn.common.budget import Budget
from textknn.common.links import Followed
from textknn.common.threads import ThreadPool
from textknn.engine import legacy
from textknn.engine.indexing.writer import Writer
from textknn.engine.segments.manifest import Manifest, stored_checksum, write_manifest
from textknn.engine.segments.snapshot import Snapshot, State
from textknn.engine.storage import schema
from textknn.engine.storage.cache import Cache
from textknn.engine.storage.chunks import evict_others
from textknn.engine.storage.connection import Connection
from textknn.engine.storage.database import Database
from textknn.engine.storage.locks import wait_for_readers
from textknn.engine.storage.transactions import checkpoint

_QUIET_WAIT_SECONDS = 2.0


class IndexFile:
    """One index file, with the cache that its snapshots and writers share."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        budget: Budget,
        workers: ThreadPool,
        scratch: bool = False,
    ) -> None:
        self._database = Followed(path, lambda place: Database(place, scratch, os.fspath(path)))
        self._budget, self._workers = budget, workers
        self._cache = Cache(budget.read_cache)
        self._latest: tuple[int, State] | None = None

    @property
    def database(self) -> Database:
        """The file that the path leads to now, so that a link can be pointed at a new index."""
        return self._database.get()

    def limit(self, budget: Budget) -> None:
        """Keep to a smaller budget from now on."""
        self._budget = budget
        self._cache.resize(min(self._cache.limit, budget.read_cache))

    def _state(self, connection: Connection) -> State:
        checksum, latest = stored_checksum(connection), self._latest
        if latest is None or latest[0] != checksum:
            latest = self._latest = checksum, legacy.read_state(connection)
            evict_others(self._cache, latest[1].manifest.all_arrays)
        return latest[1]

    @contextlib.contextmanager
    def reading(self) -> Iterator[Snapshot]:
        with self.database.reading() as connection:
            legacy.read_in_place(connection)
            yield Snapshot(connection, self._cache, self._state(connection))

    @contextlib.contextmanager
    def writing(self, create: bool = False) -> Iterator[Writer]:
        """A transaction, which is rolled back unless the caller commits it."""
        writer = None
        try:
            with self.database.writing(create) as connection:
                if not schema.format_version(connection):
                    schema.create(connection)
                    write_manifest(connection, Manifest())
                legacy.migrate(connection)
                snapshot = Snapshot(connection, self._cache, legacy.read_state(connection))
                writer = Writer(snapshot, self._budget, self._workers)
                yield writer
        finally:
            if writer and writer.own_texts.inverted.was_large:
                self._cache.resize(self._budget.read_cache)
                self.database.close()  # This frees SQLite's temporary file.

    def compact(self, wait_seconds: float) -> None:
        """Rewrite the file without what was forgotten, and leave none of that in the WAL."""
        with self.writing() as writer:
            writer.own_texts.inverted.compact()
            writer.changed = True
            writer.commit()
            connection = writer.connection
            checkpoint(connection, 0)
            connection.run("VACUUM")
            empty_wal = functools.partial(checkpoint, connection)
            wait_for_readers(connection.name, empty_wal, wait_seconds, _QUIET_WAIT_SECONDS)

    def close(self) -> None:
        self.database.close()
        self._cache.clear()
