"""Chooses texts that are both uncertain and typical of many others.

Labelling only the smallest margins wastes labels on outliers, and on several texts of one kind.
This is greedy facility location instead. Each candidate is covered as far as it is similar to its
nearest labelled text, and the next pick is the one that adds the most cover. A candidate counts for
less the larger its margin is.
"""

import functools
import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from textknn.common.settings import QueryConfig, QueryOptions
from textknn.engine.search.batching import in_batches
from textknn.engine.search.fetching import fetch_in_batches
from textknn.engine.search.queries import tokenize_queries
from textknn.engine.vote.mixing import word_share
from textknn.engine.vote.predict import max_queries, predict
from textknn.index.shortlist import Candidate, Shortlist, smallest_margins
from textknn.labelling.blinding import BlindIndex
from textknn.labelling.pool import draw_order
from textknn.labelling.vectors import ROWS_AT_A_TIME, TextVectors

CANDIDATES = 2_000  # How many texts are compared at once. Their similarities take 16 MB.
_FEW_TEXTS = 5  # for each label, on average
_NEARBY = 4  # Cover is measured against this many of each candidate's nearest stored texts.
_MARGIN_SCALE = 0.25  # A candidate counts for `exp(-margin / _MARGIN_SCALE)`.


def _in_parts(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[at : at + ROWS_AT_A_TIME] for at in range(0, len(array), ROWS_AT_A_TIME))


class _Margin(NamedTuple):
    margin: float


def shortlist_candidates(
    blind: BlindIndex, pool: Iterable[Candidate], shortlist: Shortlist, options: QueryOptions
) -> None:
    """Keep the pool's smallest margins, or a random sample while there are no margins yet.

    The pool's margins are by words alone, so that a model does not run on all of it. Words say
    little while the labels have few texts, so they then keep twice as many for the whole vote.
    """
    embedder = (
        blind.index._runtime.embedder
    )  # This comes first, since the model's memory is in the budget.
    stats, budget = blind.stats, blind.index._runtime.budget
    if not stats or len(stats.labels) < 2:
        for candidate in pool:
            shortlist.offer(draw_order(candidate.text_hash), candidate)
        return

    def classify(config: QueryConfig, texts: list[str]) -> list[_Margin]:
        with blind.snapshot() as searcher:
            analysis = searcher.stats.settings.analysis
            queries = tokenize_queries(texts, analysis, embedder.embed if embedder else None)
            (found,) = predict(searcher, queries, [config])
        return list(map(_Margin, found.tally.margins.tolist()))

    def keep(candidates: Iterable[Candidate], config: QueryConfig, kept: Shortlist) -> None:
        size = max_queries(stats, 2 * config.k, budget.batch_entries)
        limits = size, budget.batch_bytes, blind.index._runtime.workers
        work = functools.partial(classify, config)
        smallest_margins(candidates, lambda texts: in_batches(work, texts, *limits), kept)

    vote, by_words = stats.config(options), stats.config(options | {"word_share": 1})
    if word_share(vote, stats) == 1 or stats.texts_per_label >= _FEW_TEXTS:
        keep(pool, by_words, shortlist)
        return
    with Shortlist(2 * shortlist.size) as longer:
        keep(pool, by_words, longer)
        keep(longer, vote, shortlist)


class FacilityLocation:
    """Candidates for labelling, with how uncertain and how well covered each one is.

    Attributes:
        hashes: The candidates' text hashes. The methods take and return positions in this array.
        is_open: Which candidates may still be picked.
    """

    def __init__(self, blind: BlindIndex, texts: Iterable[str], options: QueryOptions) -> None:
        self._blind, self._options = blind, options
        self._vectors = TextVectors(blind.index, texts, options)
        self.hashes = self._vectors.hashes
        self.is_open = np.ones(len(self.hashes), np.bool_)
        self._similarities = self._vectors.similarities()
        self._covered = np.zeros(len(self.hashes), np.float32)
        self._weights = np.ones(len(self.hashes), np.float32)
        self.refresh(np.arange(len(self.hashes)))

    def refresh(self, rows: np.ndarray) -> None:
        """Classify some candidates again, with the index as it is now."""
        self._covered[rows], self._weights[rows] = 0, 1
        if not self._blind.stats:
            return
        nearby = []
        with self._blind.snapshot() as searcher:
            config, most = searcher.stats.config(self._options), searcher.budget.held_out_entries
            for some in _in_parts(rows):
                (found,) = predict(searcher, self._vectors.queries(some), [config])
                self._weights[some] = np.exp(-found.tally.margins / _MARGIN_SCALE)
                first = found.voters.hits.top(_NEARBY)
                nearby.append(first.hashes[first.is_filled])
            for hashes in _in_parts(np.unique(np.concatenate(nearby))):
                for labelled in fetch_in_batches(searcher, hashes, most):
                    similarities = self._vectors.similarities_to(labelled.bags, labelled.embeddings)
                    np.maximum(self._covered, similarities.max(axis=0), out=self._covered)

    def row_of(self, text_hash: int) -> int | None:
        """The text's position, or None if it is not a candidate."""
        rows = np.flatnonzero(self.hashes == np.uint64(text_hash))
        return int(rows[0]) if len(rows) else None

    def nearest(self, row: int, count: int) -> np.ndarray:
        """The candidates that are most similar to one, which a label for it affects the most."""
        return np.argsort(-self._similarities[row], kind="stable")[:count]

    def mark_labelled(self, row: int) -> None:
        self.is_open[row] = False
        np.maximum(self._covered, self._similarities[row], out=self._covered)

    def _gains(self, similarities: np.ndarray) -> np.ndarray:
        return np.maximum(similarities - self._covered, 0) @ self._weights

    def _all_gains(self) -> np.ndarray:
        return np.concatenate(list(map(self._gains, _in_parts(self._similarities))))

    def best(self) -> int:
        """The open candidate that would add the most cover. There must be one."""
        return int(np.where(self.is_open, self._all_gains(), -1).argmax())

    def take(self, count: int) -> list[int]:
        """Pick the best candidates one after another, treating each as labelled."""
        # A gain can only fall, so an old one is an upper bound, and few need working out again.
        gains = self._all_gains().tolist()
        bounds = sorted((-gains[row], row) for row in np.flatnonzero(self.is_open).tolist())
        taken: list[int] = []
        while bounds and len(taken) < count:
            _, row = heapq.heappop(bounds)
            entry = -float(self._gains(self._similarities[row])), row
            if bounds and entry > bounds[0]:
                heapq.heappush(bounds, entry)
            else:
                taken.append(row)
                self.mark_labelled(row)
        return taken
