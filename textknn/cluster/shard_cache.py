"""Opening the shard files of one state. Any process that reaches the folder can."""

import contextlib
import copy
from collections.abc import Iterator

from textknn.cluster.manifest import ShardManifest
from textknn.cluster.searcher import Search, ShardedSearcher
from textknn.cluster.totals import Totals
from textknn.cluster.transfer import open_sealed
from textknn.errors import DamagedIndexError, StorageError, damaged
from textknn.search.file_searcher import FileSearcher
from textknn.segments.manifest import stored_checksum
from textknn.segments.snapshot import State
from textknn.storage.cache import Cache
from textknn.storage.connection import Connection


@contextlib.contextmanager
def connected(layout: ShardManifest, number: int) -> Iterator[Connection]:
    """One shard, once it is known to be the file that the manifest means."""
    shard = layout.shards[number]
    path, name = layout.path / shard.file, f"shard {number} of {layout.name}"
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
    with contextlib.closing(open_sealed(path, name, len(layout.shards))) as connection:
        if stored_checksum(connection) != shard.checksum:
            raise damaged(name, f"{shard.file} is not the file that was written")
        yield connection


class ShardCache:
    """What a process keeps between readings. It holds no file open, so old ones can vanish."""

    def __init__(self, cache_bytes: int) -> None:
        self.cache = Cache(cache_bytes)
        self._latest: tuple[ShardManifest, list[State], Totals] | None = None

    @contextlib.contextmanager
    def reading(
        self, layout: ShardManifest, search: Search | None = None
    ) -> Iterator[ShardedSearcher]:
        with contextlib.ExitStack() as held:
            numbers = range(len(layout.shards))
            connections = [held.enter_context(connected(layout, number)) for number in numbers]
            latest = self._latest
            if latest is None or latest[0] != layout:
                layout = copy.deepcopy(layout)  # a run goes on to change its profile
                states = list(map(State.read, connections))
                totals = Totals(states, layout.settings)
                # With the joint book, a shard shows its documents' labels as the whole spells them.
                states = [
                    state._replace(label_dictionary=totals.label_dictionary) for state in states
                ]
                latest = self._latest = layout, states, totals
            shards = [
                FileSearcher(connection, self.cache, state)
                for connection, state in zip(connections, latest[1], strict=True)
            ]
            yield ShardedSearcher(shards, latest[2], search)
