"""What a task has of the worker process that it runs in."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from textknn.cluster.pool import beside_dask, import_distributed
from textknn.cluster.shard_cache import ShardCache
from textknn.settings import Budget

# Only a cache: a worker that replaces another needs nothing from it.
_shard_cache = ShardCache(0)


def _threads() -> int:
    try:
        return import_distributed().get_worker().state.nthreads
    except ValueError:  # a data frame may be computed without workers
        return 1


def reading_budget(memory: int) -> Budget:
    return beside_dask(Budget(memory, _threads()))


def shard_cache(memory: int) -> ShardCache:
    _shard_cache.cache.resize(reading_budget(memory).read_cache)
    return _shard_cache


def writing_budget(memory: int) -> Budget:
    """One thread's share, since each of the worker's threads may be writing a shard."""
    _shard_cache.cache.clear()
    whole = reading_budget(memory)
    return Budget(whole.memory - whole.spare + whole.spare // whole.threads, 1)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the worker's own disk, where Dask clears up after one that was killed."""
    local = import_distributed().get_worker().local_directory
    with tempfile.TemporaryDirectory(prefix="textknn-", dir=local) as folder:
        yield Path(folder)
