"""Each neighbour's ballot, and what the ballots come to."""

from typing import NamedTuple

import numpy as np

from textknn.kernels.csr import Csr
from textknn.kernels.jit import kernel
from textknn.model.stats import IndexStats
from textknn.search.neighborhoods import Neighborhood
from textknn.vote.ridge import ridge_ballots

SIZE_DAMPING = 0.2
LABEL_THRESHOLD = 0.4  # the share of the votes that keeps a label, where there may be several
_TIE = 1e-9
_VOTE_GRID = 2.0**32  # so that votes do not show the order in which their terms were summed


class Poll(NamedTuple):
    """The ballots of a batch. A stored text may vote alone, in place of its neighbours."""

    vote: str
    ballots: np.ndarray  # (questions, k)
    found: np.ndarray
    is_stored: np.ndarray
    scale: np.ndarray  # what makes a question's ballots come to about 1 when the evidence is good


class Tally(NamedTuple):
    votes: Csr  # each question's labels with their votes, the winner first
    support: np.ndarray  # beside those: undamped, and on a scale where about 1 is unanimous
    winners: np.ndarray  # 0 where there is no vote
    margins: np.ndarray
    scale: np.ndarray  # these two are the poll's
    is_stored: np.ndarray


@kernel
def _plain_ballots(
    similarities: np.ndarray,
    found: np.ndarray,
    weighted: bool,
    ballots: np.ndarray,
    scale: np.ndarray,
) -> None:
    for question, count in enumerate(found):
        best, total = max(similarities[question, 0], 1e-300), 0.0
        for position in range(count):
            ballots[question, position] = (
                (similarities[question, position] / best) ** 4 if weighted else 1
            )
            total += ballots[question, position]
        scale[question] = 1 / max(total, 1)


def poll(near: Neighborhood, vote: str, k: int) -> Poll:
    """The ballots of the first k neighbours."""
    found = np.minimum(near.hits.found, k)
    is_stored, scale = np.zeros(len(found), np.bool_), np.ones(len(found))
    if vote == "ridge":
        is_stored = (near.own_rows < len(near.texts.hashes)) & (found > 0)
        ballots = ridge_ballots(near, np.where(is_stored, 0, found))
    else:
        ballots = np.zeros(near.rows.shape)
        _plain_ballots(near.similarities, found, vote == "weighted", ballots, scale)
    return Poll(vote, ballots, found, is_stored, scale)


class _Voters(NamedTuple):
    rows: np.ndarray
    own_rows: np.ndarray
    similarities: np.ndarray
    targets: Csr
    ballots: np.ndarray
    found: np.ndarray


@kernel
def _count(
    voters: _Voters,
    boosts: np.ndarray,
    name_ranks: np.ndarray,
    known: int,
    sums: np.ndarray,
    tally: Tally,
) -> None:
    """`sums` has a row for each label: whether it is met, its ballots and its similarities."""
    targets, (offsets, labels, votes) = voters.targets, tally.votes
    size = 0
    for question, stored in enumerate(tally.is_stored):
        first = size
        for position in range(1 if stored else voters.found[question]):
            row = voters.own_rows[question] if stored else voters.rows[question, position]
            ballot = 1.0 if stored else voters.ballots[question, position]
            for entry in range(
                np.uint64(targets.offsets[row]), np.uint64(targets.offsets[row + 1])
            ):
                label, share = targets.columns[entry], targets.values[entry]
                labels[np.uint64(size)] = label
                size += sums[label, 0] == 0
                sums[label, 0] = 1
                sums[label, 1] += ballot * share
                sums[label, 2] += voters.similarities[question, position] * share
        offsets[question + 1] = size
        if size == first:
            continue
        top = -np.inf
        runner_up = -np.inf if size - first == known > 1 else 0.0  # as an absent label has
        for entry in range(first, size):
            label = labels[entry]
            tally.support[entry] = sums[label, 1] * tally.scale[question]
            vote = sums[label, 1] * (1.0 if stored else boosts[label])
            votes[entry] = vote = np.rint(vote * _VOTE_GRID) / _VOTE_GRID
            top, runner_up = max(top, vote), max(runner_up, min(top, vote))
        best = -1
        for entry in range(first, size):
            if votes[entry] >= top - _TIE:
                lead = sums[labels[entry], 2] - sums[labels[best], 2] if best >= 0 else 1.0
                if lead > _TIE or (
                    lead >= -_TIE and name_ranks[labels[entry]] < name_ranks[labels[best]]
                ):
                    best = entry
        best = max(best, first)
        for label in labels[first:size]:
            sums[label, 0] = sums[label, 1] = sums[label, 2] = 0
        labels[first], labels[best] = labels[best], labels[first]
        votes[first], votes[best] = votes[best], votes[first]
        tally.support[first], tally.support[best] = tally.support[best], tally.support[first]
        tally.winners[question], tally.margins[question] = labels[first], max(top - runner_up, 0)


def count_votes(near: Neighborhood, cast: Poll, stats: IndexStats) -> Tally:
    targets, count, labels = near.texts.targets, len(cast.found), len(stats.names)
    boosts = np.ones(labels)
    if cast.vote == "ridge":
        boosts = (max(stats.sizes.max(), 1) / np.maximum(stats.sizes, 1)) ** SIZE_DAMPING
    most = count * min(labels, near.rows.shape[1] * int(targets.lengths.max(initial=0))) + 1
    votes = Csr.with_capacity(count, most, np.float64)
    tally = Tally(
        votes,
        np.empty(most),
        np.zeros(count, np.int64),
        np.zeros(count),
        cast.scale,
        cast.is_stored,
    )
    voters = _Voters(near.rows, near.own_rows, near.similarities, targets, cast.ballots, cast.found)
    _count(voters, boosts, stats.name_ranks, len(stats.labels), np.zeros((labels, 3)), tally)
    return Tally(votes.trimmed(), tally.support[: votes.offsets[-1]].copy(), *tally[2:])


def estimate_values(near: Neighborhood, cast: Poll, stats: IndexStats) -> np.ndarray:
    """For regression: each question's number, or NaN where it has no neighbour."""
    values = np.append(near.texts.targets.values, stats.mean)
    pull = (cast.ballots * (values[near.rows] - stats.mean)).sum(axis=1) * cast.scale
    grid = (stats.deviation or 1) / _VOTE_GRID
    estimates = (
        stats.mean + np.rint(pull / grid) * grid if cast.vote == "ridge" else stats.mean + pull
    )
    estimates = np.where(cast.is_stored, values[near.own_rows], estimates.clip(*stats.value_range))
    return np.where(cast.found > 0, estimates, np.nan)
