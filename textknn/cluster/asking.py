"""Answering on the workers. A batch is weighed by one, searched by all, and voted on by one.

Each worker searches the same shards every time, so its cache holds their posting lists. Only the
queries and the top k cross the wire: the voter reads the hits' vectors from the shard files.
"""

import pickle
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from textknn.cluster import worker
from textknn.cluster.layout import Layout
from textknn.cluster.pool import Pool
from textknn.search.corpus import Hits, Queries
from textknn.search.questions import asked, weigh
from textknn.search.top import merged
from textknn.settings import Method
from textknn.vote.requests import Request

if TYPE_CHECKING:
    from distributed import Future

Result = TypeVar("Result")
SearchArguments = tuple[Queries, Method, bool]  # of `Corpus.search`


def weigh_batch(
    layout: Layout, memory: int, request: Request[Result], texts: list[str]
) -> SearchArguments:
    with worker.shelf(memory).reading(layout) as corpus:
        method = corpus.facts.method(request.choices)
        questions = asked(texts, layout.profile.analyzer)
        return weigh(corpus, questions, method).queries, method, request.counts_candidates


def search_shards(layout: Layout, memory: int, numbers: range, search: SearchArguments) -> Hits:
    with worker.shelf(memory).reading(layout) as corpus:
        return corpus.search_among(numbers, *search)


def answer_batch(
    layout: Layout, memory: int, request: Request[Result], texts: list[str], *found: Hits
) -> bytes:
    """Given hits, it takes them for the one search that a request makes. Else it searches."""
    search = (lambda *_: merged(found)) if found else None
    with worker.shelf(memory).reading(layout, search) as corpus:
        results = request.answer(corpus, texts, worker.reading_budget(memory).batch_entries)
    # Dask would pickle a list item by item, each answer with its own copy of the batch's arrays.
    return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)


def _shares(pool: Pool, shards: int) -> list[tuple[range, list[str]]]:
    """Groups of shards, each with the workers that look after it."""
    workers = list(pool.threads())
    groups = max(min(shards, len(workers)), 1)
    return [(range(group, shards, groups), workers[group::groups]) for group in range(groups)]


def search_on(pool: Pool, layout: Layout, memory: int, search: SearchArguments) -> Hits:
    futures = [
        pool.submit(partial(search_shards, layout, memory, numbers, search), near=workers)
        for numbers, workers in _shares(pool, len(layout.shards))
    ]
    return merged(map(pool.result, futures))


def answer_on(
    pool: Pool, layout: Layout, memory: int, request: Request[Result], texts: list[str]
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
