"""Classifies single texts that arrive at the same time as one batch."""

import asyncio
from typing import Any

from textknn.engine.vote.answers import Answer
from textknn.index.base import BaseIndex


class QueryBatcher:
    """Batches concurrent queries, because a text costs several times less in a batch than alone.

    No query is delayed to fill a batch: a batch is whatever arrived while every thread was busy.
    """

    def __init__(self, index: BaseIndex) -> None:
        self._index = index
        self._threads = asyncio.Semaphore(index._runtime.budget.threads)
        # For each set of options, the batch that has no thread yet: its texts and its task.
        self._open: dict[str, tuple[list[str], asyncio.Task[list[Answer]]]] = {}

    async def classify(self, text: str, options: dict[str, Any]) -> Answer:
        key = repr(sorted(options.items()))  # Label weights cannot be hashed.
        if key not in self._open:
            self._open[key] = [], asyncio.create_task(self._run(key, options))
        texts, task = self._open[key]
        position = len(texts)
        texts.append(text)
        return (await asyncio.shield(task))[position]

    async def _run(self, key: str, options: dict[str, Any]) -> list[Answer]:
        async with self._threads:
            texts, _ = self._open.pop(key)
            return await asyncio.to_thread(
                lambda: list(self._index.classify_many(texts, **options))
            )
