"""Answering on the workers. A batch is weighed by one, searched by all, and voted on by one.

Each worker searches the same shards every time, so its cache holds their posting lists. Only the
queries and the top k cross the wire: the voter reads the hits' vectors from the shard files.
"""

import pickle
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from textknn.cluster import worker
from textknn.cluster.manifest import ShardManifest
from textknn.cluster.pool import Pool
from textknn.search.algorithms.topk import merged
from textknn.search.queries import tokenize_queries, weight_queries
from textknn.search.searcher import Hits, QueryVectors
from textknn.settings import QueryConfig
from textknn.vote.requests import Request

if TYPE_CHECKING:
    from distributed import Future

Result = TypeVar("Result")
SearchArguments = tuple[QueryVectors, QueryConfig, bool]  # of `Corpus.search`


def weigh_batch(
    layout: ShardManifest, memory: int, request: Request[Result], texts: list[str]
) -> SearchArguments:
    with worker.shard_cache(memory).reading(layout) as searcher:
        config = searcher.stats.config(request.options)
        tokenized = tokenize_queries(texts, layout.settings.analyzer)
        return (
            weight_queries(searcher, tokenized, config).queries,
            config,
            request.counts_candidates,
        )


def search_shards(
    layout: ShardManifest, memory: int, numbers: range, search: SearchArguments
) -> Hits:
    with worker.shard_cache(memory).reading(layout) as searcher:
        return searcher.search_among(numbers, *search)


def answer_batch(
    layout: ShardManifest, memory: int, request: Request[Result], texts: list[str], *found: Hits
) -> bytes:
    """Given hits, it takes them for the one search that a request makes. Else it searches."""
    search = (lambda *_: merged(found)) if found else None
    with worker.shard_cache(memory).reading(layout, search) as searcher:
        results = request.answer(searcher, texts, worker.reading_budget(memory).batch_entries)
    # Dask would pickle a list item by item, each answer with its own copy of the batch's arrays.
    return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)


def _shares(pool: Pool, shards: int) -> list[tuple[range, list[str]]]:
    """Groups of shards, each with the workers that look after it."""
    workers = list(pool.threads())
    groups = max(min(shards, len(workers)), 1)
    return [(range(group, shards, groups), workers[group::groups]) for group in range(groups)]


def search_on(pool: Pool, layout: ShardManifest, memory: int, search: SearchArguments) -> Hits:
    futures = [
        pool.submit(partial(search_shards, layout, memory, numbers, search), near=workers)
        for numbers, workers in _shares(pool, len(layout.shards))
    ]
    return merged(map(pool.result, futures))


def answer_on(
    pool: Pool, layout: ShardManifest, memory: int, request: Request[Result], texts: list[str]
) -> list[Result]:
    found: list[Future] = []
    if len(shares := _shares(pool, len(layout.shards))) > 1:
        search = pool.submit(partial(weigh_batch, layout, memory, request, texts))
        found = [
            pool.submit(partial(search_shards, layout, memory, numbers), search, near=workers)
            for numbers, workers in shares
        ]
        del search  # so that the workers drop it once it is used
    answered = pool.submit(partial(answer_batch, layout, memory, request, texts), *found)
    return pickle.loads(pool.result(answered))
