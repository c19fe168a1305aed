"""How much each term of a query matters, from its counts. docs/method.md gives the formulas."""

import math

import numpy as np
from numba import int64

from textknn.compiled.jit import inlined, kernel
from textknn.compiled.pieces import fill
from textknn.compiled.sparse import Sparse
from textknn.facts import Facts
from textknn.texts import DIGIT_VALUES, TEXT_COUNT

_LEAST_CONCENTRATION = 1e-6
# Labels come in an order that depends on history. Sums of integers do not.
_FIXED_POINT = 2.0**56


@inlined
def _concentration(labels: np.ndarray, amounts: np.ndarray, df: int, prior: np.ndarray) -> float:
    """KL of the term's smoothed label distribution from the prior."""
    total = 0
    for at, label in enumerate(labels):
        total += amounts[at] * (label != TEXT_COUNT)
    doubt = 1 / (df + 1)
    divergence = prior_seen = 0
    for at, label in enumerate(labels):
        if label != TEXT_COUNT:
            smoothed = (1 - doubt) * amounts[at] / total + doubt * prior[label]
            divergence += int64(smoothed * math.log(smoothed / prior[label]) * _FIXED_POINT)
            prior_seen += int64(prior[label] * _FIXED_POINT)
    return divergence / _FIXED_POINT + doubt * math.log(doubt) * (1 - prior_seen / _FIXED_POINT)


@kernel
def _text_counts(counts: Sparse, df: np.ndarray) -> None:
    fill(df, 0, len(df), 0)
    for term in range(len(df)):
        for entry in range(np.uint64(counts.offsets[term]), np.uint64(counts.offsets[term + 1])):
            if counts.columns[entry] == TEXT_COUNT:
                df[term] = max(counts.values[entry], 0)
                break


@kernel
def _divergences(counts: Sparse, df: np.ndarray, prior: np.ndarray, result: np.ndarray) -> None:
    for term in range(len(df)):
        start, end = counts.offsets[term], counts.offsets[term + 1]
        result[term] = _concentration(
            counts.columns[start:end], counts.values[start:end], df[term], prior
        )


def _value_concentrations(counts: Sparse, df: np.ndarray, facts: Facts) -> np.ndarray:
    digits = np.zeros((1 + len(DIGIT_VALUES), counts.height))
    digits[np.minimum(counts.columns, len(DIGIT_VALUES)), counts.entry_rows] = counts.values
    sums = (digits[1:] * DIGIT_VALUES[:, None]).sum(axis=0)
    return ((sums - df * facts.mean) / (facts.deviation * (df + 1))) ** 2


def term_weights(counts: Sparse, facts: Facts, weighting: str) -> tuple[np.ndarray, np.ndarray]:
    """Each term's weight, and whether any text holds it."""
    df = np.empty(counts.height, np.int64)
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
        _divergences(counts, df, facts.prior, concentration)
        concentration /= facts.entropy
    concentration = np.minimum(np.maximum(concentration, _LEAST_CONCENTRATION), 1)
    return np.where(known, np.sqrt(idf * concentration), 1), known
