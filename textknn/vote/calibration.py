"""Fitting confidence to how often the index is right, by leave-one-out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.kernels.csr import Csr
from textknn.model.stats import IndexSettings, IndexStats
from textknn.search.neighborhoods import neighborhoods
from textknn.search.queries import leave_one_out
from textknn.search.searcher import Searcher, fetch_in_batches
from textknn.settings import VOTES, Budget
from textknn.util.threads import ThreadPool
from textknn.vote.confidence import LEAST_DOUBT, UNFITTED, probabilities
from textknn.vote.tally import Tally, count_votes, poll

SAMPLE = 1_000
_REFIT_SHARE = 0.1
_TEMPERATURES = np.geomspace(0.5, 32, 43)
_PRIOR_SPREAD = 0.75  # of the temperature's logarithm; priors matter to small indexes only
_BEND_PRIOR = 25.0  # the precision with which a bend is held to none
_NEWTON_STEPS = 12


def share_right(targets: Csr, winners: np.ndarray) -> np.ndarray:
    """For each text, the share of its copies that carry the winning label."""
    return targets.row_sums(targets.values * (targets.columns == winners[targets.entry_rows]))


class _Trial(NamedTuple):
    tally: Tally
    right: np.ndarray


def _fit_bend(said: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Logistic regression of being right on the log odds that were given."""
    inputs = np.stack((np.log(said / (1 - said)), np.ones(len(said))))
    straight, bend = np.array(UNFITTED[1:]), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        chances = 1 / (1 + np.exp(-(bend @ inputs).clip(-50, 50)))
        slope = inputs @ (right - chances) - _BEND_PRIOR * (bend - straight)
        curvature = inputs * (chances * (1 - chances)) @ inputs.T + _BEND_PRIOR * np.eye(2)
        bend += np.linalg.solve(curvature, slope)
    return bend if bend[0] > 0 else straight


def _fit(trials: Sequence[_Trial], stats: IndexStats) -> list[float]:
    """The temperature, and then the bend, that make the winners' record likeliest."""
    answered = np.concatenate([trial.tally.winners > 0 for trial in trials])
    right = np.concatenate([trial.right for trial in trials])[answered]
    doubt = 1 / (len(right) + 2)  # a sample without a mistake does not prove that there are none
    right = right.clip(doubt, 1 - doubt)

    def said(temperature: float) -> np.ndarray:
        fit = temperature, *UNFITTED[1:]
        sure = [probabilities(trial.tally, stats, fit).of_winners for trial in trials]
        return np.concatenate(sure)[answered].clip(LEAST_DOUBT, 1 - LEAST_DOUBT)

    def loss(temperature: float) -> float:
        sure, prior = said(temperature), np.log(temperature / UNFITTED[0]) / _PRIOR_SPREAD
        return prior**2 / 2 - float((right * np.log(sure) + (1 - right) * np.log1p(-sure)).sum())

    low, high = 0, len(_TEMPERATURES) - 1
    while low < high:  # the loss has one valley
        middle = (low + high) // 2
        if loss(_TEMPERATURES[middle]) <= loss(_TEMPERATURES[middle + 1]):
            high = middle
        else:
            low = middle + 1
    # Between two labels, the temperature alone already sets the slope of the log odds.
    bends = len(stats.labels) > 2 and not stats.multi_label
    bend = _fit_bend(said(_TEMPERATURES[low]), right) if bends else UNFITTED[1:]
    return [round(float(number), 3) for number in (_TEMPERATURES[low], *bend)]


def is_due(stats: IndexStats) -> bool:
    settings = stats.settings
    return not settings.regression and settings.changes > _REFIT_SHARE * stats.texts


def calibrate(
    searcher: Searcher, settings: IndexSettings, budget: Budget, workers: ThreadPool
) -> None:
    """Fit each vote's confidence by leave-one-out, and put it in the profile."""
    stats, hashes = searcher.stats, searcher.lowest_hashes(SAMPLE)
    usual = stats.config({})
    votes = [vote for vote in VOTES if vote != "ridge" or usual.metric == "cosine"]
    ks = {vote: stats.config({"vote": vote}).k for vote in votes}
    widest = usual._replace(k=max(ks.values()), vote=votes[0])

    def try_out(hashes: np.ndarray) -> list[dict[str, _Trial]]:
        trials = []
        for texts in fetch_in_batches(searcher, hashes, budget.held_out_entries):
            start = 0
            tokenized = leave_one_out(texts, regression=False)
            for near in neighborhoods(searcher, tokenized, widest, budget.batch_entries):
                truth = texts.targets.slice_rows(start, start + len(near.rows))
                start += len(near.rows)
                tallies = {v: count_votes(near, poll(near, v, k), stats) for v, k in ks.items()}
                trials.append(
                    {v: _Trial(t, share_right(truth, t.winners)) for v, t in tallies.items()}
                )
        return trials

    parts = (
        np.array_split(hashes, workers.threads if len(hashes) == SAMPLE else 1)
        if len(hashes)
        else []
    )
    done = workers.map(try_out, parts, is_small=lambda _: len(parts) == 1)
    trials = [trial for part in done for trial in part]
    settings.calibration = {v: _fit([t[v] for t in trials], stats) for v in votes if trials}
    settings.calibrated_on, settings.changes = len(hashes), 0
