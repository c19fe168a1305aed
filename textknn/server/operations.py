"""What each request does with the index."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from textknn.analysis.tokenizer import locate
from textknn.errors import LimitError
from textknn.index.base import BaseIndex
from textknn.model.document import Document
from textknn.model.results import Changes, Info
from textknn.server import schemas
from textknn.server.batcher import QueryBatcher

_MAX_NEIGHBORS = 100_000  # in one reply, which is built in memory
_MAX_BATCHED_CHARACTERS = 200_000  # A longer text would delay the others in its batch.


def _mark_shared_words(text: str, neighbors: list[dict[str, Any]], analyzer: str) -> None:
    """Give each neighbour the spans of its snippet that hold the text's terms, apart and sorted."""
    terms = {found.term for found in locate(text, analyzer)}
    for neighbor in neighbors:
        marks: list[list[int]] = []
        shared = (found for found in locate(neighbor["snippet"], analyzer) if found.term in terms)
        for start, end in sorted(found[1:] for found in shared):
            if marks and start <= marks[-1][1]:
                marks[-1][1] = max(marks[-1][1], end)
            else:
                marks.append([start, end])
        neighbor["marks"] = marks


def _one_or_many(search: schemas.Search, records: list[dict[str, Any]]) -> dict[str, Any]:
    return {"results": records} if search.text is None else records[0]


class Operation(NamedTuple):
    """One path of the service. It is a POST if it has a body, and otherwise a GET."""

    name: str
    summary: str
    run: Callable[..., Awaitable[Any]]
    body: type[schemas.Body] | None
    reply: Any
    reads: bool = True  # whether the reply tells what the index holds
    writes: bool = False

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"


class Service:
    """The handlers. They call the index on threads, so that the event loop stays free."""

    def __init__(self, index: BaseIndex) -> None:
        self._index, self._batcher = index, QueryBatcher(index)
        # Writes may wait long for another process, and must not take the readers' threads.
        self._writer = ThreadPoolExecutor(1, "textknn-writer")

    def operations(self) -> list[Operation]:
        answers = schemas.Answer | schemas.Results[schemas.Answer]
        neighbors = schemas.NeighborList | schemas.Results[schemas.NeighborList]
        return [
            Operation("classify", "Label texts", self.classify, schemas.Query, answers),
            Operation("neighbors", "Find the nearest", self.neighbors, schemas.Search, neighbors),
            Operation("add", "Learn or correct", self.add, schemas.Addition, Changes, writes=True),
            Operation(
                "forget", "Remove", self.forget, schemas.Removal, schemas.Forgotten, writes=True
            ),
            Operation("info", "What the index holds", self.info, None, Info),
            Operation(
                "health", "Whether it can be read", self.health, None, schemas.Health, reads=False
            ),
        ]

    def _check_reply_size(self, search: schemas.Search, k: int) -> None:
        if len(search.all_texts) * min(k, self._index.stats.texts) > _MAX_NEIGHBORS:
            raise LimitError(
                f"the reply would list over {_MAX_NEIGHBORS:,} neighbours: "
                "send fewer texts, or lower k"
            )

    def _classify(self, query: schemas.Query) -> dict[str, Any]:
        stats, texts = self._index.stats, query.all_texts
        if query.explain:
            config = stats.config({"vote": query.vote, "metric": query.metric})
            self._check_reply_size(query, query.k or config.k)
        answers = self._index.classify_many(texts, **query.options())
        records = [answer.record(query.top) for answer in answers]
        if query.explain:
            for text, record in zip(texts, records, strict=True):
                _mark_shared_words(text, record["neighbors"], stats.settings.analyzer)
        return _one_or_many(query, records)

    async def classify(self, query: schemas.Query) -> dict[str, Any]:
        text = query.text
        if text is None or query.explain or len(text) > _MAX_BATCHED_CHARACTERS:
            return await asyncio.to_thread(self._classify, query)
        return (await self._batcher.classify(text, query.options())).record(query.top)

    def _neighbors(self, search: schemas.Search) -> dict[str, Any]:
        self._check_reply_size(search, search.k or 1)  # the default k fits any batch
        found = self._index.neighbors_many(search.all_texts, **search.options())
        return _one_or_many(search, [neighbors.record() for neighbors in found])

    async def neighbors(self, search: schemas.Search) -> dict[str, Any]:
        return await asyncio.to_thread(self._neighbors, search)

    async def add(self, addition: schemas.Addition) -> Changes:
        documents = (Document(**dict(document)) for document in addition.documents)

        def add() -> Changes:
            len(self._index)  # a lost index is a failure, and not a reason to start an empty one
            return self._index.add_documents(documents, replace=addition.replace)

        return await asyncio.wrap_future(self._writer.submit(add))

    async def forget(self, removal: schemas.Removal) -> schemas.Forgotten:
        forgetting = self._writer.submit(self._index.forget, **dict(removal))
        return {"forgotten": await asyncio.wrap_future(forgetting)}

    async def info(self) -> Info:
        return await asyncio.to_thread(self._index.info)

    async def health(self) -> schemas.Health:
        await asyncio.to_thread(len, self._index)
        return {"status": "ok"}
