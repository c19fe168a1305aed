"""How much each term of a query matters, from its counts. docs/method.md gives the formulas."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.kernels.csr import Csr
from textknn.kernels.jit import inlined, kernel
from textknn.model.stats import IndexStats
from textknn.model.vectors import DIGIT_VALUES, TEXT_COUNT
from textknn.search.searcher import Searcher
from textknn.search.weight_cache import memoized
from textknn.settings import WEIGHTINGS

_LEAST_CONCENTRATION = 1e-6
_TERMS_AT_A_TIME = 2**15  # each may have a count for every label
# Labels come in an order that depends on history. Sums of integers do not.
_FIXED_POINT = 2.0**56


class Counts(NamedTuple):
    """For each term, a row of `held` less its own row of `withheld`."""

    held: Csr
    rows: np.ndarray
    withheld: Csr

    @classmethod
    def whole(cls, held: Csr) -> "Counts":
        rows = np.arange(held.n_rows, dtype=np.uint32)
        return cls(held, rows, Csr.empty(held.n_rows, np.int64))


@inlined
def _entries(counts: Csr, row: int) -> range:
    return range(np.uint64(counts.offsets[row]), np.uint64(counts.offsets[row + 1]))


@inlined
def _text_count(counts: Csr, row: int) -> int:
    for entry in _entries(counts, row):
        if counts.columns[entry] == TEXT_COUNT:
            return counts.values[entry]
    return 0


@kernel
def _text_counts(counts: Counts, df: np.ndarray) -> None:
    for term, row in enumerate(counts.rows):
        df[term] = max(_text_count(counts.held, row) - _text_count(counts.withheld, term), 0)


@kernel
def _divergences(
    counts: Counts, df: np.ndarray, prior: np.ndarray, less: np.ndarray, result: np.ndarray
) -> None:
    """KL of each term's smoothed label distribution from the prior. `less` is zeros, by label."""
    held, withheld = counts.held, counts.withheld
    for term, row in enumerate(counts.rows):
        for entry in _entries(withheld, term):
            less[withheld.columns[entry]] = withheld.values[entry]
        total = -df[term]
        for entry in _entries(held, row):
            total += held.values[entry] - less[held.columns[entry]]
        doubt = 1 / (df[term] + 1)
        trust = (1 - doubt) / total
        divergence = prior_seen = 0
        for entry in _entries(held, row):
            label = held.columns[entry]
            amount = held.values[entry] - less[label]
            if amount and label != TEXT_COUNT:
                smoothed = trust * amount + doubt * prior[label]
                divergence += int64(smoothed * math.log(smoothed / prior[label]) * _FIXED_POINT)
                prior_seen += int64(prior[label] * _FIXED_POINT)
        unseen = doubt * math.log(doubt) * (1 - prior_seen / _FIXED_POINT)
        result[term] = divergence / _FIXED_POINT + unseen
        for entry in _entries(withheld, term):
            less[withheld.columns[entry]] = 0


def _digits(counts: Csr) -> np.ndarray:
    digits = np.zeros((1 + len(DIGIT_VALUES), counts.n_rows))
    digits[np.minimum(counts.columns, len(DIGIT_VALUES)), counts.entry_rows] = counts.values
    return digits[1:]


def _value_concentrations(counts: Counts, df: np.ndarray, stats: IndexStats) -> np.ndarray:
    digits = _digits(counts.held)[:, counts.rows] - _digits(counts.withheld)
    sums = sum(row * value for row, value in zip(digits, DIGIT_VALUES, strict=True))
    return ((sums - df * stats.mean) / (stats.deviation * (df + 1))) ** 2


def term_weights(
    counts: Counts, stats: IndexStats, weighting: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each term's weight, and whether any text holds it."""
    df = np.empty(len(counts.rows), np.int64)
    _text_counts(counts, df)
    known = df > 0
    if weighting == "none":
        return np.ones(len(df)), known
    idf = 1 + np.log((1 + stats.texts) / (1 + df))
    if weighting == "idf":
        return idf, known
    concentration = np.ones(len(df))
    if stats.settings.regression and stats.deviation:
        concentration = _value_concentrations(counts, df, stats)
    elif len(stats.labels) > 1:
        _divergences(counts, df, stats.prior, np.zeros(len(stats.prior), np.int64), concentration)
        concentration /= stats.entropy
    concentration = np.minimum(np.maximum(concentration, _LEAST_CONCENTRATION), 1)
    return np.where(known, np.sqrt(idf * concentration), 1), known


def look_up_weights(
    searcher: Searcher, terms: np.ndarray, weighting: str
) -> tuple[np.ndarray, np.ndarray]:
    """`term_weights` by the corpus's own counts."""

    def signed(missing: np.ndarray) -> np.ndarray:
        found, by_hash = np.empty(len(missing)), np.argsort(missing)
        for start in range(0, len(missing), _TERMS_AT_A_TIME):
            some = by_hash[start : start + _TERMS_AT_A_TIME]
            counts = Counts.whole(searcher.counts(missing[some]))
            weights, known = term_weights(counts, searcher.stats, weighting)
            found[some] = np.where(known, weights, -weights)
        return found

    found = memoized(terms, searcher.stats.version + WEIGHTINGS.index(weighting), signed)
    return np.abs(found), found > 0
