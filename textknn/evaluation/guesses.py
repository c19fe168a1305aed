"""What an index answers for a batch, as arrays, under many methods from one search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.evaluation.rows import as_values, is_first, only
from textknn.kernels.csr import Csr, stack
from textknn.model.stats import IndexStats
from textknn.search.neighborhoods import Neighborhood, neighborhoods
from textknn.search.queries import TokenizedQueries
from textknn.search.searcher import Searcher
from textknn.settings import Budget, QueryConfig
from textknn.vote.confidence import calibrated
from textknn.vote.tally import LABEL_THRESHOLD, Poll, Tally, count_votes, estimate_values, poll


class Guesses(NamedTuple):
    labels: Csr  # in the form of `Texts.targets`, the winner first; an empty row is unsure
    confidences: np.ndarray

    @classmethod
    def certain(cls, labels: Csr) -> "Guesses":
        return cls(labels, np.ones(labels.n_rows))

    def take(self, rows: np.ndarray) -> "Guesses":
        return Guesses(self.labels.take(rows), self.confidences[rows])

    def at_least(self, confidence: float) -> "Guesses":
        sure = self.confidences >= confidence
        return self._replace(labels=only(self.labels, sure[self.labels.entry_rows]))


class Voters(NamedTuple):
    """Each question's neighbours. Places past the last have a ballot of 0."""

    hashes: np.ndarray
    similarities: np.ndarray
    ballots: np.ndarray


def chosen_labels(tally: Tally, stats: IndexStats) -> Csr:
    """As `Answer.labels`, for a whole batch."""
    others = (tally.support > LABEL_THRESHOLD) & stats.multi_label
    return only(tally.votes, is_first(tally.votes) | others)


def _decided(near: Neighborhood, cast: Poll, stats: IndexStats, confident: bool) -> Guesses:
    if stats.settings.regression:
        return Guesses.certain(as_values(estimate_values(near, cast, stats)))
    tally = count_votes(near, cast, stats)
    labels = chosen_labels(tally, stats)
    if not confident:
        return Guesses.certain(labels)
    return Guesses(labels, calibrated(tally, stats, cast.vote).of_winners)


def _nearest(near: Neighborhood, k: int) -> Neighborhood:
    """Without the neighbours past k, so that a small k costs little."""
    rows, similarities = (np.ascontiguousarray(a[:, :k]) for a in (near.rows, near.similarities))
    return near._replace(rows=rows, similarities=similarities)


def _voters(near: Neighborhood, cast: Poll) -> Voters:
    hashes = near.hits.hashes[:, : near.rows.shape[1]]
    alone = cast.is_stored[:, None] & (hashes == near.tokenized.hashes[:, None])
    return Voters(hashes, near.similarities, cast.ballots + alone)


def guess(
    searcher: Searcher, tokenized: TokenizedQueries, configs: Sequence[QueryConfig], budget: Budget
) -> tuple[list[Guesses], Voters]:
    """The answers under methods that differ only in k and vote.

    The voters and the confidences are those of the first method; the others' confidences are 1.
    """
    widest = configs[0]._replace(k=max(config.k for config in configs))
    vectors = any(config.vote == "ridge" for config in configs)
    parts: list[list[Guesses]] = [[] for _ in configs]
    voters = []
    for found in neighborhoods(searcher, tokenized, widest, budget.batch_entries, vectors=vectors):
        for position, config in enumerate(configs):
            near = _nearest(found, config.k)
            cast = poll(near, config.vote, config.k)
            parts[position].append(_decided(near, cast, searcher.stats, confident=not position))
            if not position:
                voters.append(_voters(near, cast))
    joined = [
        Guesses(stack([g.labels for g in part]), np.concatenate([g.confidences for g in part]))
        for part in parts
    ]
    return joined, Voters(*map(np.concatenate, zip(*voters, strict=True)))


def rounded(guesses: Guesses, index: Searcher) -> Guesses:
    """An ordinal index answers with the values that it has seen."""
    if not index.stats.settings.ordinal:
        return guesses
    values = np.array(index.nearest_values(guesses.labels.values.tolist()), np.float64)
    return guesses._replace(labels=guesses.labels._replace(values=values))
