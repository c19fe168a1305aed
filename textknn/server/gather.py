"""Single questions that arrive together, answered as one batch."""

import asyncio
from typing import Any

from textknn.index.base import BaseIndex
from textknn.vote.answers import Answer

_Waiting = list[tuple[str, asyncio.Future[Answer]]]


class Gatherer:
    """A text costs several times less in a batch than alone.

    Nothing waits for company: a batch is whatever arrived while every thread was busy.
    """

    def __init__(self, index: BaseIndex) -> None:
        self._index = index
        self._waiting: dict[frozenset[tuple[str, Any]], _Waiting] = {}  # by options
        self._workers: list[asyncio.Task[None]] = []

    def classify(self, text: str, options: dict[str, Any]) -> asyncio.Future[Answer]:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(frozenset(options.items()), []).append((text, answer))
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < self._index.budget.threads:
            self._workers.append(asyncio.create_task(self._work()))
        return answer

    def _answers(self, batch: _Waiting, options: dict[str, Any]) -> list[Answer]:
        return list(self._index.classify_many([text for text, _ in batch], **options))

    async def _work(self) -> None:
        while self._waiting:
            options = next(iter(self._waiting))
            batch = self._waiting.pop(options)
            try:
                answers = await asyncio.to_thread(self._answers, batch, dict(options))
            except Exception as error:
                for _, promised in batch:
                    if not promised.done():
                        promised.set_exception(error)
            else:
                for (_, promised), answer in zip(batch, answers, strict=True):
                    if not promised.done():
                        promised.set_result(answer)
