"""Answering queries on the workers.

One worker answers a whole batch, as it would from one file, except that it sends each search to all
workers. Each of those always searches the same shards, so its cache holds their posting lists. Only
the queries and the top k cross the network; everything else is read from the shard files.
"""

import pickle
from functools import partial
from typing import TypeVar

from textknn.cluster import worker
from textknn.cluster.manifest import ShardManifest
from textknn.cluster.pool import Pool
from textknn.cluster.searcher import ShardSearch
from textknn.engine.search.algorithms.topk import merged
from textknn.engine.search.searcher import Hits
from textknn.engine.vote.requests import Request

Result = TypeVar("Result")


def search_shards(manifest: ShardManifest, memory: int, search: ShardSearch, which: slice) -> Hits:
    with worker.reading(manifest, memory) as searcher:
        return search.run(searcher.shards[which])


def search_on_workers(
    pool: Pool, manifest: ShardManifest, memory: int, search: ShardSearch
) -> Hits:
    """Deal the shards into groups, and have each group's own workers search it."""
    workers = list(pool.threads())
    count = max(min(len(manifest.shards), len(workers)), 1)
    futures = [
        pool.submit(partial(search_shards, manifest, memory, search, group), workers[group])
        for group in (slice(first, None, count) for first in range(count))
    ]
    return merged(map(pool.result, futures))


def answer_batch(
    manifest: ShardManifest, memory: int, request: Request[Result], texts: list[str], locally: bool
) -> bytes:
    """The pickled results. If `locally`, this worker searches every shard itself."""

    def fan_out(search: ShardSearch) -> Hits:
        from distributed import worker_client

        with worker_client() as client:  # The worker runs other tasks while this one waits.
            return search_on_workers(Pool(client), manifest, memory, search)

    with worker.reading(manifest, memory) as searcher:
        if not locally:
            searcher.run_search = fan_out
        results = request.answer(searcher, texts)
    # Dask would pickle a list item by item, which is slow and repeats what the items share.
    return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)
