"""Fitting confidence to how often the index is right, by leave-one-out on a sample of its texts.

The fit for the stored settings is made when the index changes, and is stored with it. A fit holds
only for the settings that it was made with, so any other is made when a query first needs it.
"""

import functools
from collections.abc import Sequence
from itertools import repeat, starmap, zip_longest
from typing import NamedTuple

import numpy as np

from textknn.common.settings import DECISION_OPTIONS, VOTES, QueryConfig
from textknn.common.threads import ThreadPool
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.kernels.rows import stack_rows
from textknn.engine.records.stats import IndexSettings, IndexStats
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.confidence import (
    MIN_PROBABILITY,
    Calibration,
    Probabilities,
    probabilities,
)
from textknn.engine.vote.familiarity import Nearness, fit_floors, if_familiar
from textknn.engine.vote.held_out import LabelledBatch, map_held_out
from textknn.engine.vote.label_weights import bonuses, usual_sharpness
from textknn.engine.vote.mixing import word_share
from textknn.engine.vote.predict import Predictions, max_queries, predict
from textknn.engine.vote.promise import renew_threshold
from textknn.engine.vote.sample import Map, Population, independent_sample
from textknn.engine.vote.settling import (
    MIN_SAMPLE,
    ROUTED_LABELS,
    Candidates,
    Shortcut,
    can_route,
    can_settle,
    fit_shortcuts,
)
from textknn.engine.vote.tally import Tally

SAMPLE = 1_000
_ENOUGH_RANDOM_PICKS = 100
_FEW_INDEPENDENT = 200
_CLEAR_MARGIN = 0.5
_SHORT_TEXT_TERMS, _LONG_TEXT_TERMS = 40, 4_000
_SAMPLE_ENTRIES = 2**22
_REFIT_SHARE = 0.1  # The stored fit is renewed when this share of the texts has changed.
_SHARPNESSES = np.geomspace(0.5, 64, 50)
# These two priors hold a fit near the usual one. They matter only when the sample is small.
_SHARPNESS_SPREAD = 0.75  # The standard deviation of its logarithm.
_PLATT_PRECISION = 25.0  # The inverse variance of the slope and of the shift.
_NEWTON_STEPS = 12


class _Results(NamedTuple):
    """The votes that some held-out texts got."""

    tally: Tally
    right: np.ndarray  # For each text, the share of its copies that carry the winning label.
    nearness: Nearness
    candidates: Candidates


class _Fit(NamedTuple):
    """All that is fitted for one config."""

    calibration: Calibration
    floors: list[float] | None  # See `fit_floors`. They are None if they were never fitted.
    shortcut: Shortcut | None = None
    routed: Calibration | None = None  # A routed vote is clearer, as fewer labels have a say.

    @classmethod
    def of(cls, stored: dict[str, list[float]], texts: int) -> "_Fit":
        def calibration(name: str) -> Calibration:
            return Calibration(*stored[name])._replace(ceiling=(texts + 1) / (texts + 2))

        routed = calibration("routed") if "routed" in stored else None
        shortcut = Shortcut.of(stored.get("shortcut"))
        return cls(calibration("confidence"), stored["floors"], shortcut, routed)


def _held_out_results(
    searcher: Searcher,
    configs: Sequence[QueryConfig],
    groups: Csr,
    map_work: Map = map,
    for_fast: bool = False,
    routes: np.ndarray | None = None,
) -> list[_Results]:
    """The groups' results under each config.

    Args:
        for_fast: Also find each text's `Candidates`.
        routes: A route for each group.
    """

    def vote(batch: LabelledBatch) -> list[_Results]:
        queries = batch.queries
        if routes is not None:
            own = groups.columns[groups.offsets[:-1]]
            queries = queries._replace(routes=routes[positions_in(own, queries.hashes)])
        predictions = predict(searcher, queries, configs)
        likely = Candidates.none()
        if for_fast:
            likely = Candidates.of(searcher, batch, predictions[0].weighted)
        return [
            _Results(
                each.tally,
                batch.share_right(each.tally.winners),
                Nearness.of(searcher, each),
                likely,
            )
            for each in predictions
        ]

    k = max(config.k for config in configs)
    batches = map_held_out(searcher, groups, vote, k, map_work)
    return list(map(stack_rows, zip(*batches, strict=True)))


def _fit_platt(confidences: np.ndarray, right: np.ndarray, usual: Calibration) -> np.ndarray:
    """The slope and shift of a logistic regression of being right on the confidence's log odds."""
    inputs = np.stack((np.log(confidences / (1 - confidences)), np.ones(len(confidences))))
    prior, line = np.array([usual.slope, usual.shift]), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        fitted = 1 / (1 + np.exp(-(line @ inputs).clip(-50, 50)))
        gradient = inputs @ (right - fitted) - _PLATT_PRECISION * (line - prior)
        hessian = inputs * (fitted * (1 - fitted)) @ inputs.T + _PLATT_PRECISION * np.eye(2)
        line += np.linalg.solve(hessian, gradient)
    return line if line[0] > 0 else prior


def _usual(stats: IndexStats, config: QueryConfig) -> Calibration:
    """The fit that is typical of such an index. It serves until there is evidence of another."""
    slope = 1.0 if stats.multi_label else max(1 - 0.08 * np.log(max(len(stats.labels) / 2, 1)), 0.5)
    return Calibration(usual_sharpness(stats, config), slope)


def _fit(results: _Results, usual: Calibration, stats: IndexStats) -> Calibration:
    """The sharpness, and then the slope and shift, that make the results likeliest."""
    is_answered = results.tally.winners > 0
    right = results.right[is_answered]
    # A sample with no mistake does not prove that there are none. One that was cut short only to
    # save time counts as a whole one here, or long texts would never be sure.
    whole = len(right) * min(stats.texts, SAMPLE) / max(min(stats.texts, _sample_size(stats)), 1)
    smoothing = 1 / (whole + 2)
    right = right.clip(smoothing, 1 - smoothing)

    def confidences(sharpness: float) -> np.ndarray:
        found = probabilities(results.tally, stats, Calibration(sharpness)).of_winners
        return found[is_answered].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)

    def loss(sharpness: float) -> float:
        sure, prior = confidences(sharpness), np.log(sharpness / usual.sharpness)
        likelihood = (right * np.log(sure) + (1 - right) * np.log1p(-sure)).sum()
        return (prior / _SHARPNESS_SPREAD) ** 2 / 2 - float(likelihood)

    low, high = 0, len(_SHARPNESSES) - 1
    while low < high:  # The loss has a single minimum, so a binary search finds it.
        middle = (low + high) // 2
        if loss(_SHARPNESSES[middle]) <= loss(_SHARPNESSES[middle + 1]):
            high = middle
        else:
            low = middle + 1
    line = np.array([1.0, 0.0])
    # With two labels, the sharpness alone already sets the slope of the log odds.
    if len(stats.labels) > 2 and not stats.multi_label:
        line = _fit_platt(confidences(_SHARPNESSES[low]), right, usual)
    return Calibration(_SHARPNESSES[low], *line)


def _with_clear_votes(fit: Calibration, new: _Results | None, copied: Calibration) -> Calibration:
    """Give the votes that are clearer than any mistake the confidence that near-copies earn.

    An archive of a few templates has too few independent texts to show that anything is sure. Yet
    the next text from one of its templates is, and the stored ones measure that.
    """
    least = _CLEAR_MARGIN
    if new:
        least = (new.tally.margins * new.tally.scale)[new.right < 1].max(initial=least)
    if copied.sharpness <= fit.sharpness * fit.slope:
        return fit
    return fit._replace(clear_margin=least, clear_sharpness=copied.sharpness)


def _fit_shortcuts(results: list[_Results], stats: IndexStats) -> list[list[float]]:
    def fit_confidence(tally: Tally, right: np.ndarray) -> Calibration:
        return _fit(results[0]._replace(tally=tally, right=right), Calibration(), stats)

    return fit_shortcuts(results[0].candidates, [each.right for each in results], fit_confidence)


def _sample_size(stats: IndexStats) -> int:
    """How many texts to fit on.

    There are fewer than usual if the texts are so long that each query is slow, or have so many
    labels that the tallies would not fit in memory.
    """
    terms = max(stats.entries / max(stats.texts, 1), 1)
    share = np.clip((_SHORT_TEXT_TERMS / terms) ** 0.5, 0.5, 1)
    share = min(share, (_LONG_TEXT_TERMS / terms) ** 2)
    return max(int(min(SAMPLE * share, max_queries(stats, 64, _SAMPLE_ENTRIES))), 1)


def _fit_all(
    searcher: Searcher, configs: Sequence[QueryConfig], map_work: Map = map
) -> tuple[list[dict[str, list[float]]], int]:
    """Each config's fitted constants, and how many texts the highest confidence may rest on."""
    stats, count, population = searcher.stats, _sample_size(searcher.stats), Population(searcher)
    unbiased = Population(searcher, with_sources=True) if population.biased else population
    if population.size < _ENOUGH_RANDOM_PICKS:
        population = unbiased  # Confidence that is somewhat low is better than none.
    sample = independent_sample(searcher, count, map_work, population)
    for_fast = can_settle(stats, configs[0]) and len(sample) >= MIN_SAMPLE
    results = _held_out_results(searcher, configs, sample.groups, map_work, for_fast)
    usual = [_usual(stats, config) for config in configs]
    fits = list(map(_fit, results, usual, repeat(stats))) or usual
    if len(sample) < min(sample.copies, _FEW_INDEPENDENT):
        hashes = unbiased.lowest_hashes(count)
        each_alone = Csr(np.arange(len(hashes) + 1), hashes, hashes)
        copied = _held_out_results(searcher, configs, each_alone, map_work)
        of_copies = map(_fit, copied, usual, repeat(stats))
        fits = list(starmap(_with_clear_votes, zip_longest(fits, results, of_copies)))
    constants = [
        {
            "confidence": [round(float(number), 4) for number in fit[:-1]],
            "floors": fit_floors(found.nearness) if found else [],
        }
        for fit, found in zip_longest(fits, results)
    ]
    if for_fast:
        for each, shortcut in zip(constants, _fit_shortcuts(results, stats), strict=True):
            each["shortcut"] = shortcut
    if for_fast and can_route(stats) and (first := Shortcut.of(constants[0]["shortcut"])):
        ranking, _ = results[0].candidates.ranked(first.mix)
        rows = ranking.least_clear(first.margin)
        groups, routes = sample.groups.take(rows), ranking.labels[rows, :ROUTED_LABELS]
        routed = _held_out_results(searcher, configs, groups, map_work, routes=routes)
        for each, fit in zip(constants, map(_fit, routed, fits, repeat(stats)), strict=True):
            each["routed"] = [round(float(number), 4) for number in fit[:-1]]
    return constants, min(max(unbiased.size, len(stats.labels)), count)


def _as_fitted(config: QueryConfig, stats: IndexStats) -> QueryConfig:
    """The same for any two configs that give the same votes."""
    unused = {name: QueryConfig._field_defaults[name] for name in DECISION_OPTIONS}
    return config._replace(**unused, word_share=word_share(config, stats))


def _stored_config(stats: IndexStats, vote: str) -> QueryConfig:
    return _as_fitted(stats.config({"vote": vote}), stats)


def _stored_configs(stats: IndexStats) -> dict[str, QueryConfig]:
    """The configs whose fits the index stores: its settings, under each possible vote."""
    is_cosine = stats.config({}).metric == "cosine"
    names = [name for name, vote in VOTES.items() if is_cosine or not vote.compares_neighbors]
    return {name: _stored_config(stats, name) for name in names}


def is_due(stats: IndexStats) -> bool:
    """Whether enough has changed for the stored fits to be renewed."""
    return not stats.settings.regression and stats.settings.changes > _REFIT_SHARE * stats.texts


def calibrate(searcher: Searcher, settings: IndexSettings, workers: ThreadPool) -> None:
    """Renew the stored fits, and a tuned threshold with them, in `settings`."""
    stats = searcher.stats
    configs, config = _stored_configs(stats), stats.config({})
    fits, texts = _fit_all(searcher, [*configs.values()], workers.map)
    settings.calibration = dict(zip(configs, fits, strict=True))
    settings.calibrated_on, settings.changes = texts, 0
    fit = _Fit.of(settings.calibration[config.vote], texts)

    def confidences(found: Predictions) -> np.ndarray:
        plain = _probabilities(found.tally, stats, config, fit).of_winners
        return if_familiar(searcher, found, plain, fit.floors or [])

    renew_threshold(searcher, settings, confidences, workers.map)


@functools.lru_cache(maxsize=64)
def _cache_slot(version: int, config: QueryConfig) -> list[_Fit]:
    """A list that holds the fit for this index version and config, once it has been made."""
    return []


def _new_fit(searcher: Searcher, config: QueryConfig) -> _Fit:
    config = _as_fitted(config, searcher.stats)
    slot = _cache_slot(searcher.stats.version, config)
    if not slot:
        (fit,), texts = _fit_all(searcher, [config])
        slot.append(_Fit.of(fit, texts))
    return slot[0]


def _fit_for(searcher: Searcher, config: QueryConfig) -> _Fit:
    stats, config = searcher.stats, _as_fitted(config, searcher.stats)
    if stats.settings.regression:
        return _Fit(Calibration(), [])
    fit = stats.settings.calibration.get(config.vote)
    if fit and config == _stored_config(stats, config.vote)._replace(fast=config.fast):
        return _Fit.of(fit, stats.settings.calibrated_on)
    return _new_fit(searcher, config)


def _probabilities(
    tally: Tally, stats: IndexStats, config: QueryConfig, fit: _Fit
) -> Probabilities:
    if config.label_weights and stats.multi_label:  # A weight makes no label more probable.
        support = tally.support
        is_weighted = ~tally.is_stored[support.entry_rows] & (support.columns != stats.empty_set)
        plain = support.values - bonuses(support, stats, config) * is_weighted
        tally = tally._replace(support=support._replace(values=plain))
    return probabilities(tally, stats, fit.calibration)


def calibrated(searcher: Searcher, tally: Tally, config: QueryConfig) -> Probabilities:
    """The probabilities of a tally that was made under `config`. They are 0 under regression."""
    return _probabilities(tally, searcher.stats, config, _fit_for(searcher, config))


def fitted_shortcut(searcher: Searcher, config: QueryConfig) -> Shortcut | None:
    """What `fast` goes by under this config, or None if the index must be searched exactly."""
    return _fit_for(searcher, config).shortcut


def is_routed(searcher: Searcher, config: QueryConfig) -> bool:
    """Whether `fast` routes. A label weight may favour a label that a route would pass over."""
    return bool(_fit_for(searcher, config).routed) and not config.label_weights


def fast_probabilities(searcher: Searcher, tally: Tally, config: QueryConfig) -> Probabilities:
    """`calibrated`, for a tally that `fast` made."""
    fit = _fit_for(searcher, config)
    # A settled query's support is its probability already, as a stored text's is.
    tally = tally._replace(is_stored=tally.is_stored | tally.is_settled)
    routed = fit.routed if is_routed(searcher, config) else None
    return probabilities(tally, searcher.stats, routed or fit.calibration)


def is_familiar_only(config: QueryConfig, stats: IndexStats) -> bool:
    """Whether a text must be like the stored ones, on which alone a threshold was measured."""
    if config.familiar_only is not None:
        return config.familiar_only
    return bool(config.min_confidence and stats.settings.query_options.get("min_confidence"))


def familiar_confidences(searcher: Searcher, found: Predictions, config: QueryConfig) -> np.ndarray:
    """Each text's confidence, or 0 if it is like nothing in the index."""
    fit = _fit_for(searcher, config)
    plain = _probabilities(found.tally, searcher.stats, config, fit).of_winners
    floors = _new_fit(searcher, config).floors if fit.floors is None else fit.floors
    return if_familiar(searcher, found, plain, floors or [])
