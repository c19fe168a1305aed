"""Giving each neighbour a vote weight, and adding the weights up by label."""

from typing import NamedTuple

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr, offsets_of, row_entries
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.metric import Metric
from textknn.engine.search.neighborhoods import Neighborhood
from textknn.engine.search.searcher import Hits
from textknn.engine.vote.label_weights import bonuses
from textknn.engine.vote.ridge import Mix, NeighborVectors, ridge_weights

LABEL_THRESHOLD = 0.4  # In a multi-label index, a label applies if its support is above this.
_TIE = 1e-9
# Votes are rounded to multiples of the inverse, so they do not depend on the order of summation.
_VOTE_GRID = 2.0**32


class Voters(NamedTuple):
    """Each query's neighbours, with their vote weights. Empty slots have a weight of 0."""

    hits: Hits
    similarities: np.ndarray
    weights: np.ndarray
    scale: np.ndarray  # For each query, the factor that makes a unanimous vote come to about 1.
    is_stored: np.ndarray  # Whether the query's own stored text votes alone, with a weight of 1.
    is_mixed: np.ndarray  # Whether the similarities mix in those of embeddings.


class Tally(NamedTuple):
    """The outcome of each query's vote. A query without neighbours has empty rows.

    Attributes:
        votes: The labels that the neighbours carry, with their votes, the winner first. Under
            regression, a row has one entry, which is the estimate.
        support: The same entries, without the boost for small labels and times `scale`.
        winners: Each winning label's number, or 0.
        margins: The winner's votes less the runner-up's.
        scale, is_stored: As in `Voters`.
        is_settled: Whether `fast` answered without a search. The votes are then probabilities.
    """

    votes: Csr
    support: Csr
    winners: np.ndarray
    margins: np.ndarray
    scale: np.ndarray
    is_stored: np.ndarray
    is_settled: np.ndarray

    def applies(self, multi_label: bool) -> np.ndarray:
        """For each entry of the votes, whether its label is part of the answer."""
        is_chosen = (self.support.values > LABEL_THRESHOLD) & multi_label
        is_chosen[self.votes.offsets[:-1][self.votes.lengths > 0]] = True
        return is_chosen


@kernel
def _power_weights(voters: Voters, power: int) -> None:
    for query, count in enumerate(voters.hits.found):
        best, total = max(voters.similarities[query, 0], 1e-300), 0.0
        for rank in range(count):
            voters.weights[query, rank] = (voters.similarities[query, rank] / best) ** power
            total += voters.weights[query, rank]
        voters.scale[query] = 1 / max(total, 1)


def weight_neighbors(
    near: Neighborhood, config: QueryConfig, compared: NeighborVectors | None, mix: Mix
) -> Voters:
    """`compared` is needed if the vote compares neighbours."""
    hits, vote = near.hits, config.voting
    similarities = Metric.of(config).similarities(near.weighted.queries.vectors, hits.scores.copy())
    is_stored = (near.own_rows < len(near.texts.hashes)) & (hits.found > 0) & vote.trusts_stored
    scale, is_mixed = np.ones(len(is_stored)), np.full(len(is_stored), mix.word_share < 1)
    voters = Voters(hits, similarities, np.zeros(near.rows.shape), scale, is_stored, is_mixed)
    if vote.compares_neighbors:
        assert compared
        found = np.where(is_stored, 0, hits.found)
        ridge_weights(near, found, compared, mix, voters.weights, similarities)
    else:
        _power_weights(voters, vote.power)
    return voters


class _LabelSums(NamedTuple):
    """Working arrays, indexed by label number. The sums are cleared after each query."""

    boosts: np.ndarray
    name_ranks: np.ndarray
    is_listed: np.ndarray
    weights: np.ndarray
    similarities: np.ndarray


@inlined
def _winner(labels: np.ndarray, votes: np.ndarray, top: float, sums: _LabelSums) -> int:
    """The entry with the most votes. A tie goes to the larger similarity, and then to the name."""
    best = -1
    for entry, label in enumerate(labels):
        if votes[entry] >= top - _TIE:
            lead = sums.similarities[label] - sums.similarities[labels[best]] if best >= 0 else 1.0
            if lead > _TIE or (
                lead >= -_TIE and sums.name_ranks[label] < sums.name_ranks[labels[best]]
            ):
                best = entry
    return max(best, 0)


@kernel
def _count(
    voters: Voters,
    rows: np.ndarray,
    own_rows: np.ndarray,
    targets: Csr,
    num_labels: int,
    sums: _LabelSums,
    tally: Tally,
) -> None:
    (offsets, labels, votes), support = tally.votes, tally.support.values
    size = 0
    for query, is_stored in enumerate(voters.is_stored):
        first = size
        for rank in range(1 if is_stored else voters.hits.found[query]):
            row = own_rows[query] if is_stored else rows[query, rank]
            weight = 1.0 if is_stored else voters.weights[query, rank]
            for entry in row_entries(targets, row):
                label, share = targets.columns[entry], targets.values[entry]
                labels[np.uint64(size)] = label
                size += not sums.is_listed[label]
                sums.is_listed[label] = True
                sums.weights[label] += weight * share
                sums.similarities[label] += voters.similarities[query, rank] * share
        offsets[query + 1] = size
        if size == first:
            continue

        # A label that no neighbour carries has a vote of 0, and may be the runner-up.
        top, runner_up = -np.inf, -np.inf if size - first == num_labels > 1 else 0.0
        for entry in range(first, size):
            label = labels[entry]
            support[entry] = sums.weights[label] * voters.scale[query]
            vote = sums.weights[label] * (1.0 if is_stored else sums.boosts[label])
            votes[entry] = vote = np.rint(vote * _VOTE_GRID) / _VOTE_GRID
            top, runner_up = max(top, vote), max(runner_up, min(top, vote))
        best = first + _winner(labels[first:size], votes[first:size], top, sums)
        for label in labels[first:size]:
            sums.is_listed[label] = sums.weights[label] = sums.similarities[label] = 0
        labels[first], labels[best] = labels[best], labels[first]
        votes[first], votes[best] = votes[best], votes[first]
        support[first], support[best] = support[best], support[first]
        tally.winners[query], tally.margins[query] = labels[first], max(top - runner_up, 0)


def _estimates(near: Neighborhood, voters: Voters, stats: IndexStats, config: QueryConfig) -> Csr:
    values = np.append(near.texts.targets.values, stats.mean)
    shifts = (voters.weights * (values[near.rows] - stats.mean)).sum(axis=1) * voters.scale
    if config.voting.compares_neighbors:
        step = (stats.deviation or 1) / _VOTE_GRID
        shifts = np.rint(shifts / step) * step
    estimates = (stats.mean + shifts).clip(*stats.value_range)
    estimates = np.where(voters.is_stored, values[near.own_rows], estimates)
    is_answered = voters.hits.found > 0
    columns = np.zeros(is_answered.sum(), np.uint32)
    return Csr(offsets_of(is_answered), columns, estimates[is_answered])


def _with_label_weights(tally: Tally, stats: IndexStats, config: QueryConfig) -> Tally:
    """Put the weighted winner first. The votes stay, but a weight also helps a label to apply."""
    rows, votes = tally.votes.entry_rows, tally.votes
    bonus = bonuses(votes, stats, config) * ~tally.is_stored[rows]
    order = np.lexsort((-(votes.values * tally.scale[rows] + bonus), rows))
    ranked = Csr(votes.offsets, votes.columns[order], votes.values[order])
    support = ranked._replace(values=(tally.support.values + bonus * stats.multi_label)[order])
    winners = np.where(ranked.lengths > 0, np.append(ranked.columns, 0)[ranked.offsets[:-1]], 0)
    return tally._replace(votes=ranked, support=support, winners=winners.astype(np.int64))


def _with_empty_answers(tally: Tally, empty_set: int) -> Tally:
    """Let the empty set of labels win wherever no label applies, and drop it everywhere else.

    Its support lies as far above the threshold as the best label's lies below.
    """
    count, rows = len(tally.winners), tally.votes.entry_rows
    is_label = tally.votes.columns != empty_set
    best = np.zeros(count)
    np.maximum.at(best, rows[is_label], tally.support.values[is_label])
    empty = np.flatnonzero((best <= LABEL_THRESHOLD) & (tally.votes.lengths > 0))
    lead = np.where(tally.is_stored, 1 - best, 2 * LABEL_THRESHOLD - best)[empty]
    rows = np.concatenate((empty, rows[is_label]))
    columns = np.concatenate((np.full_like(empty, empty_set), tally.votes.columns[is_label]))
    votes = np.concatenate((lead / tally.scale[empty], tally.votes.values[is_label]))
    support = np.concatenate((lead, tally.support.values[is_label]))
    order = np.lexsort((-votes, support <= LABEL_THRESHOLD, columns != empty_set, rows))
    offsets = offsets_of(np.bincount(rows, minlength=count))
    ranked = Csr(offsets, columns[order].astype(np.uint32), votes[order])
    winners = np.where(ranked.lengths > 0, np.append(ranked.columns, 0)[offsets[:-1]], 0)
    return tally._replace(
        votes=ranked, support=ranked._replace(values=support[order]), winners=winners
    )


def count_votes(
    near: Neighborhood, voters: Voters, stats: IndexStats, config: QueryConfig
) -> Tally:
    targets, count, width = near.texts.targets, len(voters.scale), len(stats.names)
    flags = voters.is_stored, np.zeros(count, np.bool_)
    by_query = np.zeros(count, np.int64), np.zeros(count), voters.scale, *flags
    if stats.settings.regression:
        if config.label_weights:
            raise UsageError("regression has no labels to weight: leave out `label_weights=`")
        estimates = _estimates(near, voters, stats, config)
        return Tally(estimates, estimates, *by_query)
    boosts = (max(stats.sizes.max(), 1) / np.maximum(stats.sizes, 1)) ** config.voting.size_damping
    sums = _LabelSums(boosts, stats.name_ranks, np.zeros(width, np.bool_), *np.zeros((2, width)))
    most = count * min(width, near.rows.shape[1] * int(targets.lengths.max(initial=0))) + 1
    votes = Csr.with_capacity(count, most, np.float64)
    tally = Tally(votes, votes._replace(values=np.empty(most)), *by_query)
    _count(voters, near.rows, near.own_rows, targets, len(stats.labels), sums, tally)
    votes = votes.trimmed()
    support = votes._replace(values=tally.support.values[: len(votes.values)].copy())
    tally = Tally(votes, support, *by_query)
    if config.label_weights:
        tally = _with_label_weights(tally, stats, config)
    return _with_empty_answers(tally, stats.empty_set) if stats.empty_set else tally
