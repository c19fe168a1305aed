"""Threads for the kernels, which run without the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class ThreadPool:
    """Maps a function over a stream in order, with a bounded number of items in memory."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pools: dict[int, ThreadPoolExecutor] = {}  # By process, as a fork has no threads.

    def _pool(self) -> ThreadPoolExecutor:
        process = os.getpid()
        return self._pools.get(process) or self._pools.setdefault(
            process, ThreadPoolExecutor(self.threads, "textknn")
        )

    def map(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        ahead: int | None = None,
        is_small: Callable[[Item], bool] = lambda item: False,
    ) -> Iterator[Result]:
        """Results in order, with at most `ahead` items under way.

        The caller's thread reads the items. It also does the small ones itself when no other
        work is under way, since handing them over would cost more.
        """
        running: deque[Future[Result]] = deque()
        try:
            for item in items:
                while running and (
                    len(running) >= (ahead or self.threads + 1) or running[0].done()
                ):
                    yield running.popleft().result()
                if self.threads == 1 or (not running and is_small(item)):
                    yield work(item)
                else:
                    running.append(self._pool().submit(work, item))
                del item  # It may be large, and the next one may be slow to come.
            while running:
                yield running.popleft().result()
        finally:
            wait([future for future in running if not future.cancel()])

    def close(self) -> None:
        pool = self._pools.pop(os.getpid(), None)
        if pool:
            pool.shutdown(cancel_futures=True)
