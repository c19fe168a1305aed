"""What each request does with the index."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from pathlib import PurePath
from typing import Any, NamedTuple

from starlette.requests import Request

from textknn import mail
from textknn.common.errors import LimitError
from textknn.engine.records.document import Document
from textknn.engine.records.results import Changes, Info
from textknn.engine.vote.passages import show_passages
from textknn.index.base import BaseIndex
from textknn.server import monitoring, schemas
from textknn.server.access import Level, client_name, log
from textknn.server.batcher import QueryBatcher
from textknn.server.limits import run_on_thread

JSON = "application/json"
_MAX_REPLY_ROWS = 100_000  # A reply is built in memory.
_MAX_REPLY_CHARACTERS = 16_000_000
_MAX_BATCHED_CHARACTERS = 200_000  # A longer text would delay the others in its batch.


def _one_or_many(search: schemas.Search, records: list[dict[str, Any]]) -> dict[str, Any]:
    return {"results": records} if search.text is None else records[0]


def check_index_exists(index: BaseIndex) -> None:
    """Raise if the index's file is gone. Call it before a change, which would create a new one."""
    len(index)


def log_write(request: Request, **counts: int) -> None:
    """The line has only numbers, because texts, ids and labels are private."""
    done = ", ".join(f"{count} {name}" for name, count in counts.items() if count) or "no change"
    log.info("%s from %s: %s", request.scope["path"], client_name(request), done)


class Operation(NamedTuple):
    """One path of the service. It is a POST if it has a body, and otherwise a GET.

    Attributes:
        run: Takes the request and its parsed body, and returns the reply. Unless the media type is
            JSON, that is bytes, or an open file which is closed once it is sent.
        body: The body's model, or `bytes` if the media type is not JSON.
        reply: The reply's type, for the OpenAPI description. None leaves the operation out of it.
        parameters: The model of the query string, for the description.
    """

    path: str
    level: Level
    run: Callable[[Request, Any], Awaitable[Any]]
    body: Any = None
    reply: Any = None
    summary: str = ""
    media_type: str = JSON
    parameters: type[schemas.Body] | None = None

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"


class Service:
    """The handlers. They call the index on threads, so that the event loop stays free.

    Args:
        writer: Runs the changes to the index, one at a time.
    """

    def __init__(self, index: BaseIndex, writer: Executor) -> None:
        self._index, self._writer = index, writer
        self._batcher = QueryBatcher(index)
        self.monitor = monitoring.Monitor()

    def operations(self) -> list[Operation]:
        answers = schemas.AnswerReply | schemas.Results[schemas.AnswerReply]
        neighbors = schemas.NeighborList | schemas.Results[schemas.NeighborList]
        public, labels, documents = Level
        return [
            Operation("/classify", labels, self.classify, schemas.Query, answers, "Label texts"),
            Operation(
                "/neighbors",
                documents,
                self.neighbors,
                schemas.NeighborSearch,
                neighbors,
                "Find neighbours",
            ),
            Operation(
                "/filter",
                labels,
                self.filter,
                body=bytes,
                reply=bytes,
                summary=f"Add an {mail.HEADER} header to a mail message",
                media_type="message/rfc822",
                parameters=schemas.FilterOptions,
            ),
            Operation("/add", documents, self.add, schemas.Addition, Changes, "Learn or correct"),
            Operation(
                "/forget", documents, self.forget, schemas.Removal, schemas.Forgotten, "Remove"
            ),
            Operation("/info", labels, self.info, None, Info, "What the index holds"),
            Operation("/health", public, self.health, None, schemas.Health, "Can it be read?"),
            Operation(
                "/metrics", labels, self.metrics, None, str, "Metrics", monitoring.MEDIA_TYPE
            ),
        ]

    def warm_up(self) -> None:
        """Fail now if the index is missing, and load what the first request would wait for."""
        text = mail.text_of(self._index, b"Content-Type: text/html\n\n<p>the first request")
        self._index.classify(text, explain=True)
        self._index.classify("qzxjv")  # Words cannot settle this, so an embedding model is loaded.

    def _check_reply_size(self, search: schemas.Search, rows_per_text: int) -> None:
        if (
            len(search.all_texts) * min(rows_per_text, self._index._runtime.stats.texts)
            > _MAX_REPLY_ROWS
        ):
            raise LimitError(
                f"the reply would list over {_MAX_REPLY_ROWS:,} neighbours or labels: "
                "send fewer texts, or lower k or top"
            )

    def _classify(self, query: schemas.Query) -> list[dict[str, Any]]:
        stats = self._index._runtime.stats
        if query.explain:
            config = stats.config({"k": query.k, "vote": query.vote, "metric": query.metric})
            self._check_reply_size(query, config.k)
        self._check_reply_size(query, min(query.top or 0, len(stats.labels)))
        records = []
        for answer in self._index.classify_many(query.all_texts, **query.options()):
            if answer.neighbors:
                with self._index._runtime.snapshot() as searcher:
                    show_passages(searcher, answer.neighbors)
            records.append(answer.record(query.top))
        return records

    async def classify(self, request: Request, query: schemas.Query) -> dict[str, Any]:
        text = query.text
        if text is None or query.explain or len(text) > _MAX_BATCHED_CHARACTERS:
            records = await run_on_thread(request, lambda: self._classify(query))
        else:
            records = [(await self._batcher.classify(text, query.options())).record(query.top)]
        self.monitor.count_answers(records)
        return _one_or_many(query, records)

    async def neighbors(self, request: Request, search: schemas.NeighborSearch) -> dict[str, Any]:
        def find() -> list[dict[str, Any]]:
            self._check_reply_size(search, search.k or 1)  # The default k suits any request.
            records, characters = [], 0
            for neighbors in self._index.neighbors_many(search.all_texts, **search.options()):
                characters += sum(len(neighbor.text or "") for neighbor in neighbors)
                if characters > _MAX_REPLY_CHARACTERS:
                    raise LimitError(
                        f"the whole texts come to over {_MAX_REPLY_CHARACTERS:,} characters: "
                        "send fewer texts, or lower k"
                    )
                records.append(neighbors.record())
            return records

        return _one_or_many(search, await run_on_thread(request, find))

    async def filter(self, request: Request, message: bytes) -> bytes:
        options = schemas.FilterOptions.model_validate(dict(request.query_params)).options()

        def run() -> tuple[mail.Verdict, bytes]:
            verdict = mail.judge(self._index, message, **options)
            return verdict, mail.stamp(message, verdict)

        verdict, stamped = await run_on_thread(request, run)
        self.monitor.count_answers([verdict._asdict()])
        return stamped

    async def add(self, request: Request, addition: schemas.Addition) -> Changes:
        documents = (Document(**dict(document)) for document in addition.documents)

        def add() -> Changes:
            check_index_exists(self._index)
            return self._index.add_documents(documents, replace=addition.replace)

        changes = await asyncio.wrap_future(self._writer.submit(add))
        log_write(request, **changes.counts())
        return changes

    async def forget(self, request: Request, removal: schemas.Removal) -> schemas.Forgotten:
        count = await asyncio.wrap_future(self._writer.submit(self._index.forget, **dict(removal)))
        log_write(request, forgotten=count)
        return {"forgotten": count}

    async def info(self, request: Request, _: None) -> Info:
        info = await asyncio.to_thread(self._index.info)
        if info.embedding_model and not request.state.has_token:
            info.embedding_model = PurePath(info.embedding_model).name  # It may be a folder's path.
        return info

    async def health(self, request: Request, _: None) -> schemas.Health:
        await asyncio.to_thread(check_index_exists, self._index)
        return {"status": "ok"}

    async def metrics(self, request: Request, _: None) -> bytes:
        return self.monitor.exposition(with_labels=request.state.has_token)
