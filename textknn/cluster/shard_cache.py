"""Opening the files of a sharded index, which any process that reaches the folder can do."""

import contextlib
import copy
from collections.abc import Iterator

from textknn.cluster.manifest import CATALOGUE, ShardManifest
from textknn.cluster.searcher import ShardedSearcher, Totals
from textknn.common.budget import Budget
from textknn.common.errors import DamagedIndexError, StorageError, damaged
from textknn.engine import legacy
from textknn.engine.search.file_searcher import FileSearcher
from textknn.engine.segments.manifest import stored_checksum
from textknn.engine.segments.snapshot import Snapshot
from textknn.engine.storage.cache import Cache
from textknn.engine.storage.chunks import evict_others
from textknn.engine.storage.connection import Connection

_PAGE_CACHE_KB = 16_384  # SQLite's page cache, for all shards together.


@contextlib.contextmanager
def open_part(manifest: ShardManifest, number: int) -> Iterator[Connection]:
    """A read-only connection, after checking that the file is the one that the manifest lists."""
    part, name = manifest.parts[number], manifest.name_of(number)
    path = manifest.path / part.file
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        raise DamagedIndexError(
            f"{name} is missing: restore {path}, or check that every worker reaches that path"
        ) from None
    except OSError as error:
        raise StorageError(f"{name} cannot be opened: {error.strerror}") from error
    if size != part.size:
        raise damaged(name, f"{part.file} has {size:,} bytes, not {part.size:,}")
    with contextlib.closing(Connection(path, name, immutable=True)) as connection:
        connection.run(f"PRAGMA cache_size=-{min(_PAGE_CACHE_KB // len(manifest.shards), 2048)}")
        legacy.read_in_place(connection)  # This also refuses a file from a later release.
        if stored_checksum(connection) != part.checksum:
            raise damaged(name, f"{part.file} is not the file that was written")
        yield connection


class ShardCache:
    """What a process keeps between reads. It holds no file open, so old shards can be deleted."""

    def __init__(self, cache_bytes: int) -> None:
        self.cache = Cache(cache_bytes)
        self._latest: tuple[ShardManifest, Totals] | None = None

    @contextlib.contextmanager
    def reading(self, manifest: ShardManifest, budget: Budget) -> Iterator[ShardedSearcher]:
        with contextlib.ExitStack() as stack:
            opened = {n: stack.enter_context(open_part(manifest, n)) for n in manifest.parts}
            latest = self._latest
            if latest is None or latest[0] != manifest:
                manifest = copy.deepcopy(manifest)  # A writer goes on to change its settings.
                totals = Totals(list(map(legacy.read_state, opened.values())), manifest.settings)
                latest = self._latest = manifest, totals
                evict_others(self.cache, (a for s in totals.states for a in s.manifest.all_arrays))
            pairs = zip(opened.values(), latest[1].states, strict=True)
            files = [
                Snapshot(sql, self.cache, state, opened.get(CATALOGUE)) for sql, state in pairs
            ]
            shards = [FileSearcher(file, budget) for file in files[: len(manifest.shards)]]
            yield ShardedSearcher(shards, files[len(shards) :] or files, latest[1])
