"""The memory, cache and disk of the process that a task runs in."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from textknn.cluster.manifest import ShardManifest
from textknn.cluster.searcher import ShardedSearcher
from textknn.cluster.shard_cache import ShardCache
from textknn.common.budget import Budget

_DASK_BYTES = 112 * 2**20  # Each process holds Dask's modules and the messages in transit.
_shard_cache = ShardCache(0)


def _dask_worker() -> Any:
    """The Dask worker that runs this task, or None if the task runs without one."""
    with contextlib.suppress(KeyError, ValueError, AttributeError):
        return sys.modules["distributed"].get_worker()
    return None


def without_dask(budget: Budget) -> Budget:
    """What is left of a process's budget once Dask is loaded."""
    return Budget(budget.memory - min(_DASK_BYTES, budget.spare // 2), budget.threads)


def reading_budget(memory: int) -> Budget:
    worker = _dask_worker()
    return without_dask(Budget(memory, worker.state.nthreads if worker else 1))


def reading(
    manifest: ShardManifest, memory: int
) -> contextlib.AbstractContextManager[ShardedSearcher]:
    """The shards, under this worker's budget and through the cache that all its tasks share."""
    budget = reading_budget(memory)
    _shard_cache.cache.resize(budget.read_cache)
    return _shard_cache.reading(manifest, budget)


def writing_budget(memory: int) -> Budget:
    """One thread's share, since each of the worker's threads may be writing a shard."""
    _shard_cache.cache.clear()
    whole = reading_budget(memory)
    return Budget(whole.memory - whole.spare + whole.spare // whole.threads, 1)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder on the worker's own disk, which Dask removes even if the worker is killed."""
    parent = getattr(_dask_worker(), "local_directory", None)
    with tempfile.TemporaryDirectory(prefix="textknn-", dir=parent) as folder:
        yield Path(folder)
