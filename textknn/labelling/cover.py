"""Chooses texts that are both uncertain and typical of many others.

Labelling only the smallest margins wastes labels on outliers, and on several texts of one kind.
This is greedy facility location instead. Each candidate is covered as far as it is similar to its
nearest labelled text, and the next pick is the one that adds the most cover. A candidate counts for
less the larger its margin is.
"""

import functools
import heapq
from collections.abc import Iterable

import numpy as np

from textknn.index.base import BaseIndex
from textknn.index.selection import Candidate, Shortlist, smallest_margins
from textknn.kernels.csr import spans
from textknn.labelling.pool import draw_order, stats_of
from textknn.labelling.vectors import TextVectors
from textknn.search.searcher import fetch_in_batches
from textknn.settings import QueryOptions
from textknn.vote.predict import predict

CANDIDATES = 2_000  # How many texts are compared at once. Their similarities take 16 MB.
_NEARBY = 4  # A candidate's nearest labelled text is looked for among everyone's first neighbours.
_ROWS_AT_A_TIME = 256
_MARGIN_SCALE = 0.25  # A candidate counts for `exp(-margin / _MARGIN_SCALE)`.


def shortlist_candidates(
    index: BaseIndex, pool: Iterable[Candidate], shortlist: Shortlist, options: QueryOptions
) -> None:
    """Keep the pool's smallest margins, or a random sample while there are no margins yet.

    The margins are by words alone, so that a model runs on the shortlist and not on the pool.
    """
    stats = stats_of(index)
    if stats and len(stats.labels) > 1:
        by_words = functools.partial(index.classify_many, **options | {"word_share": 1})
        smallest_margins(pool, by_words, shortlist)
    else:
        for candidate in pool:
            shortlist.offer(draw_order(candidate.text_hash), candidate)


class Cover:
    """Candidates for labelling, with how uncertain and how well covered each one is.

    Attributes:
        hashes: The candidates' text hashes. The methods take and return positions in this array.
        is_open: Which candidates may still be picked.
    """

    def __init__(self, index: BaseIndex, texts: Iterable[str], options: QueryOptions) -> None:
        self._index, self._options = index, options
        self._vectors = TextVectors(index, texts)
        self.hashes = self._vectors.hashes
        self.is_open = np.ones(len(self.hashes), np.bool_)
        self._similarities = self._vectors.similarities()
        self._covered = np.zeros(len(self.hashes), np.float32)
        self._weights = np.ones(len(self.hashes), np.float32)
        self.refresh(np.arange(len(self.hashes)))

    def refresh(self, rows: np.ndarray) -> None:
        """Classify some candidates again, with the index as it is now."""
        if not stats_of(self._index):
            self._covered[rows], self._weights[rows] = 0, 1
            return
        budget, nearby = self._index.budget, []
        with self._index.snapshot() as searcher:
            config = searcher.stats.config(self._options)
            for start, end in spans(np.ones(len(rows), np.int64), _ROWS_AT_A_TIME):
                queries = self._vectors.queries(rows[start:end])
                (found,) = predict(searcher, queries, [config], budget.batch_entries)
                self._weights[rows[start:end]] = np.exp(-found.tally.margins / _MARGIN_SCALE)
                hits = found.voters.hits
                first = hits.hashes[:, :_NEARBY]
                nearby.append(first[np.arange(first.shape[1]) < hits.found[:, None]])
            self._covered[rows] = 0
            for labelled in fetch_in_batches(
                searcher, np.unique(np.concatenate(nearby)), budget.batch_entries // 16
            ):
                for start, end in spans(np.ones(len(labelled.hashes), np.int64), _ROWS_AT_A_TIME):
                    some = labelled.take(np.arange(start, end))
                    similarities = self._vectors.similarities_to(some.bags, some.embeddings)
                    np.maximum(self._covered, similarities.max(axis=0), out=self._covered)

    def nearest(self, row: int, count: int) -> np.ndarray:
        """The candidates that are most similar to one, which a label for it affects the most."""
        return np.argsort(-self._similarities[row], kind="stable")[:count]

    def mark_labelled(self, row: int) -> None:
        self.is_open[row] = False
        np.maximum(self._covered, self._similarities[row], out=self._covered)

    def _gains(self, rows: int | slice) -> np.ndarray:
        return np.maximum(self._similarities[rows] - self._covered, 0) @ self._weights

    def _all_gains(self) -> np.ndarray:
        starts = range(0, len(self.hashes), _ROWS_AT_A_TIME)
        return np.concatenate([self._gains(slice(at, at + _ROWS_AT_A_TIME)) for at in starts])

    def best(self) -> int | None:
        """The open candidate that would add the most cover."""
        if not self.is_open.any():
            return None
        return int(np.where(self.is_open, self._all_gains(), -1).argmax())

    def take(self, count: int) -> list[int]:
        """Pick the best candidates one after another, treating each as labelled."""
        # A gain can only fall, so an old one is an upper bound, and few need working out again.
        gains = self._all_gains().tolist()
        bounds = sorted((-gains[row], row) for row in np.flatnonzero(self.is_open).tolist())
        taken: list[int] = []
        while bounds and len(taken) < count:
            _, row = heapq.heappop(bounds)
            entry = -float(self._gains(row)), row
            if bounds and entry > bounds[0]:
                heapq.heappush(bounds, entry)
            else:
                taken.append(row)
                self.mark_labelled(row)
        return taken
