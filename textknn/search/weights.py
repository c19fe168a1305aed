"""How much each term of a query matters, from its counts. docs/method.md gives the formulas."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.compiled.jit import inlined, kernel
from textknn.compiled.sparse import Sparse
from textknn.facts import Facts
from textknn.search.corpus import Corpus
from textknn.search.memo import memoized
from textknn.settings import WEIGHTINGS
from textknn.texts import DIGIT_VALUES, TEXT_COUNT

_LEAST_CONCENTRATION = 1e-6
_TERMS_AT_A_TIME = 2**15  # each may have a count for every label
# Labels come in an order that depends on history. Sums of integers do not.
_FIXED_POINT = 2.0**56


class Counts(NamedTuple):
    """For each term, a row of `held` less its own row of `withheld`."""

    held: Sparse
    rows: np.ndarray
    withheld: Sparse

    @classmethod
    def whole(cls, held: Sparse) -> "Counts":
        rows = np.arange(held.height, dtype=np.uint32)
        return cls(held, rows, Sparse.empty(held.height, np.int64))


@inlined
def _entries(counts: Sparse, row: int) -> range:
    return range(np.uint64(counts.offsets[row]), np.uint64(counts.offsets[row + 1]))


@inlined
def _text_count(counts: Sparse, row: int) -> int:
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


def _digits(counts: Sparse) -> np.ndarray:
    digits = np.zeros((1 + len(DIGIT_VALUES), counts.height))
    digits[np.minimum(counts.columns, len(DIGIT_VALUES)), counts.entry_rows] = counts.values
    return digits[1:]


def _value_concentrations(counts: Counts, df: np.ndarray, facts: Facts) -> np.ndarray:
    digits = _digits(counts.held)[:, counts.rows] - _digits(counts.withheld)
    sums = sum(row * value for row, value in zip(digits, DIGIT_VALUES, strict=True))
    return ((sums - df * facts.mean) / (facts.deviation * (df + 1))) ** 2


def term_weights(counts: Counts, facts: Facts, weighting: str) -> tuple[np.ndarray, np.ndarray]:
    """Each term's weight, and whether any text holds it."""
    df = np.empty(len(counts.rows), np.int64)
    _text_counts(counts, df)
    known = df > 0
    if weighting == "none":
        return np.ones(len(df)), known
    idf = 1 + np.log((1 + facts.texts) / (1 + df))
    if weighting == "idf":
        return idf, known
    concentration = np.ones(len(df))
    if facts.profile.regression and facts.deviation:
        concentration = _value_concentrations(counts, df, facts)
    elif len(facts.labels) > 1:
        _divergences(counts, df, facts.prior, np.zeros(len(facts.prior), np.int64), concentration)
        concentration /= facts.entropy
    concentration = np.minimum(np.maximum(concentration, _LEAST_CONCENTRATION), 1)
    return np.where(known, np.sqrt(idf * concentration), 1), known


def look_up_weights(
    corpus: Corpus, terms: np.ndarray, weighting: str
) -> tuple[np.ndarray, np.ndarray]:
    """`term_weights` by the corpus's own counts."""

    def signed(missing: np.ndarray) -> np.ndarray:
        found, by_hash = np.empty(len(missing)), np.argsort(missing)
        for start in range(0, len(missing), _TERMS_AT_A_TIME):
            some = by_hash[start : start + _TERMS_AT_A_TIME]
            counts = Counts.whole(corpus.counts(missing[some]))
            weights, known = term_weights(counts, corpus.facts, weighting)
            found[some] = np.where(known, weights, -weights)
        return found

    found = memoized(terms, corpus.facts.salt + WEIGHTINGS.index(weighting), signed)
    return np.abs(found), found > 0
