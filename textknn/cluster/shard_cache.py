"""Opening the shard files, which any process that reaches the folder can do."""

import contextlib
import copy
from collections.abc import Iterator

from textknn.cluster.manifest import ShardManifest
from textknn.cluster.searcher import ShardedSearcher, Totals
from textknn.errors import DamagedIndexError, StorageError, damaged
from textknn.search.file_searcher import FileSearcher
from textknn.segments.manifest import stored_checksum
from textknn.segments.snapshot import Snapshot, State
from textknn.storage.cache import Cache
from textknn.storage.chunks import evict_others
from textknn.storage.connection import Connection
from textknn.storage.schema import format_version

_PAGE_CACHE_KB = 16_384  # SQLite's page cache, for all shards together.


@contextlib.contextmanager
def open_shard(manifest: ShardManifest, number: int) -> Iterator[Connection]:
    """A read-only connection, after checking that the file is the one that the manifest lists."""
    shard = manifest.shards[number]
    path = manifest.path / shard.file
    name = f"shard {number} of {manifest.name}"
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        raise DamagedIndexError(
            f"{name} is missing: restore {path}, or check that every worker reaches that path"
        ) from None
    except OSError as error:
        raise StorageError(f"{name} cannot be opened: {error.strerror}") from error
    if size != shard.size:
        raise damaged(name, f"{shard.file} has {size:,} bytes, not {shard.size:,}")
    with contextlib.closing(Connection(path, name, immutable=True)) as connection:
        connection.run(f"PRAGMA cache_size=-{min(_PAGE_CACHE_KB // len(manifest.shards), 2048)}")
        format_version(connection)  # This refuses a file from a later release.
        if stored_checksum(connection) != shard.checksum:
            raise damaged(name, f"{shard.file} is not the file that was written")
        yield connection


@contextlib.contextmanager
def open_shards(manifest: ShardManifest) -> Iterator[list[Connection]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(open_shard(manifest, n)) for n in range(len(manifest.shards))]


@contextlib.contextmanager
def open_snapshot(manifest: ShardManifest, number: int, cache_bytes: int) -> Iterator[Snapshot]:
    with open_shard(manifest, number) as connection:
        yield Snapshot(connection, Cache(cache_bytes), State.read(connection))


class ShardCache:
    """What a process keeps between reads. It holds no file open, so old shards can be deleted."""

    def __init__(self, cache_bytes: int) -> None:
        self.cache = Cache(cache_bytes)
        self._latest: tuple[ShardManifest, Totals] | None = None

    @contextlib.contextmanager
    def reading(self, manifest: ShardManifest) -> Iterator[ShardedSearcher]:
        with open_shards(manifest) as connections:
            latest = self._latest
            if latest is None or latest[0] != manifest:
                manifest = copy.deepcopy(manifest)  # A writer goes on to change its settings.
                totals = Totals(list(map(State.read, connections)), manifest.settings)
                latest = self._latest = manifest, totals
                evict_others(self.cache, (a for s in totals.states for a in s.manifest.all_arrays))
            pairs = zip(connections, latest[1].states, strict=True)
            shards = [FileSearcher(Snapshot(sql, self.cache, state)) for sql, state in pairs]
            yield ShardedSearcher(shards, latest[1])
