"""Turning votes into probabilities, and fitting the temperature that makes those true."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.compiled.sparse import Sparse
from textknn.errors import UsageError
from textknn.facts import Facts, Profile
from textknn.search.corpus import Corpus, fetch_in_pieces
from textknn.search.neighborhoods import neighborhoods
from textknn.search.questions import each_held_out
from textknn.settings import VOTES, Budget
from textknn.vote.tally import LABEL_THRESHOLD, Tally, count_votes, poll
from textknn.workers import Workers

SAMPLE = 1_000
_REFIT_SHARE = 0.1
_TEMPERATURES = np.geomspace(0.5, 32, 43)
_UNFITTED = 2.0
_PRIOR_SPREAD = 0.75  # of the temperature's logarithm around that; it matters to tiny indexes only


def probabilities(tally: Tally, facts: Facts, temperature: float) -> np.ndarray:
    """The probability of each entry of the tally's votes."""
    if facts.multi_label:
        return 1 / (1 + np.exp(np.clip(temperature * (LABEL_THRESHOLD - tally.support), -50, 50)))
    votes, lengths = tally.votes, tally.votes.lengths
    rows = votes.entry_rows
    logits = votes.values * (temperature * tally.scale)[rows]
    top = np.maximum(np.append(logits, 0)[votes.offsets[:-1]], 0)
    odds = np.exp(logits - top[rows])
    # A label that no neighbour has, has a vote of 0. A lone label competes with one such.
    absent = (max(len(facts.labels), 2) - lengths) * np.exp(-top)
    return odds / (np.bincount(rows, odds, votes.height) + absent)[rows]


def calibrated(tally: Tally, is_stored: np.ndarray, facts: Facts, vote: str) -> np.ndarray:
    """Probabilities no surer than the sample behind them allows. A stored text's are its shares."""
    profile = facts.profile
    found = probabilities(tally, facts, profile.temperatures.get(vote, _UNFITTED))
    found = np.minimum(found, (profile.calibrated_on + 1) / (profile.calibrated_on + 2))
    if is_stored.any():
        return np.where(is_stored[tally.votes.entry_rows], tally.support, found)
    return found


def check_min_confidence(least: float, facts: Facts) -> None:
    if not (isinstance(least, int | float) and 0 <= least <= 1):
        raise UsageError(f"min_confidence must be from 0 to 1, not {least!r}")
    if least and facts.profile.regression:
        raise UsageError("regression has no confidence: leave out min_confidence")


def of_winners(votes: Sparse, entries: np.ndarray) -> np.ndarray:
    return np.where(votes.lengths > 0, np.append(entries, 0)[votes.offsets[:-1]], 0)


def share_right(targets: Sparse, winners: np.ndarray) -> np.ndarray:
    """For each text, the share of its copies that carry the winning label."""
    return targets.row_sums(targets.values * (targets.columns == winners[targets.entry_rows]))


class _Trial(NamedTuple):
    tally: Tally
    right: np.ndarray


def _fit(trials: Sequence[_Trial], facts: Facts) -> float:
    """The temperature under which the winners' being right or wrong is likeliest."""
    answered = np.concatenate([trial.tally.winners > 0 for trial in trials])
    right = np.concatenate([trial.right for trial in trials])[answered]
    doubt = 1 / (len(right) + 2)  # a sample without a mistake does not prove that there are none
    right = right.clip(doubt, 1 - doubt)

    def loss(temperature: float) -> float:
        sure = [of_winners(t.votes, probabilities(t, facts, temperature)) for t, _ in trials]
        said = np.concatenate(sure)[answered].clip(1e-12, 1 - 1e-12)
        prior = 0.5 * (np.log(temperature / _UNFITTED) / _PRIOR_SPREAD) ** 2
        return prior - float((right * np.log(said) + (1 - right) * np.log1p(-said)).sum())

    low, high = 0, len(_TEMPERATURES) - 1
    while low < high:  # the loss has one valley
        middle = (low + high) // 2
        if loss(_TEMPERATURES[middle]) <= loss(_TEMPERATURES[middle + 1]):
            high = middle
        else:
            low = middle + 1
    return round(float(_TEMPERATURES[low]), 3)


def is_due(facts: Facts) -> bool:
    profile = facts.profile
    return not profile.regression and profile.changes > _REFIT_SHARE * facts.texts


def calibrate(corpus: Corpus, profile: Profile, budget: Budget, workers: Workers) -> None:
    """Fit each vote's temperature by leave-one-out, and put it in the profile."""
    facts, keys = corpus.facts, corpus.lowest_keys(SAMPLE)
    usual = facts.method({})
    votes = [vote for vote in VOTES if vote != "ridge" or usual.metric == "cosine"]
    ks = {vote: facts.method({"vote": vote}).k for vote in votes}
    widest = usual._replace(k=max(ks.values()), vote=votes[0])

    def try_out(keys: np.ndarray) -> list[dict[str, _Trial]]:
        trials = []
        for texts in fetch_in_pieces(corpus, keys, budget.asked_entries):
            start = 0
            questions = each_held_out(texts, regression=False)
            for near in neighborhoods(corpus, questions, widest, budget.batch_entries):
                truth = texts.targets.between(start, start + len(near.rows))
                start += len(near.rows)
                tallies = {v: count_votes(near, poll(near, v, k), facts) for v, k in ks.items()}
                trials.append(
                    {v: _Trial(t, share_right(truth, t.winners)) for v, t in tallies.items()}
                )
        return trials

    parts = np.array_split(keys, workers.threads if len(keys) == SAMPLE else 1) if len(keys) else []
    done = workers.map(try_out, parts, is_small=lambda _: len(parts) == 1)
    trials = [trial for part in done for trial in part]
    profile.temperatures = {v: _fit([t[v] for t in trials], facts) for v in votes if trials}
    profile.calibrated_on, profile.changes = len(keys), 0
