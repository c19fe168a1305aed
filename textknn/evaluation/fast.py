"""What `fast` gains: how many texts it settles, and how much quicker it is than exact search."""

import itertools
import time

from textknn.common.settings import QueryConfig
from textknn.engine.search.queries import TokenizedQueries
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.fast import fast_tally
from textknn.engine.vote.predict import predict
from textknn.engine.vote.tally import Tally

_TIMED_BATCHES = 4


class FastTrial:
    """Answers batches under `fast`, from any thread, and times the first few both ways."""

    def __init__(self) -> None:
        self._settled: list[int] = []
        self._seconds: list[tuple[float, float]] = []
        self._batches = itertools.count()

    def tally(
        self, searcher: Searcher, queries: TokenizedQueries, config: QueryConfig
    ) -> Tally | None:
        """As `fast_tally`."""
        if not (tally := fast_tally(searcher, queries, config)):
            return None
        self._settled.append(int(tally.is_settled.sum()))
        # Both have run once by now, so neither is timed while it compiles or fills a cache.
        if next(self._batches) < _TIMED_BATCHES:
            start = time.thread_time()
            predict(searcher, queries, [config])
            middle = time.thread_time()
            fast_tally(searcher, queries, config)
            self._seconds.append((middle - start, time.thread_time() - middle))
        return tally

    @property
    def settled(self) -> int:
        return sum(self._settled)

    def speedup(self) -> float:
        """The exact search's processor time over that of `fast`. Neither includes tokenising."""
        exact, fast = (sum(pair[at] for pair in self._seconds) for at in (0, 1))
        return round(exact / fast, 1) if exact and fast else 1.0
