"""How much each term of a query matters, from its counts. docs/method.md gives the formulas."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.common.settings import WEIGHTINGS
from textknn.engine.analysis.bags import Bags
from textknn.engine.kernels.csr import Csr, row_entries
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.vectors import DIGIT_VALUES, TEXT_COUNT
from textknn.engine.search.searcher import Searcher
from textknn.engine.search.weight_cache import cached_by_term

_MIN_CONCENTRATION = 1e-6
# The order of a term's labels depends on the index's history, so they are summed as integers.
_FIXED_POINT = 2.0**56


class TermCounts(NamedTuple):
    """Term counts: term `t` has row `rows[t]` of `stored`, less row `t` of `withheld`."""

    stored: Csr
    rows: np.ndarray
    withheld: Csr

    @classmethod
    def whole(cls, stored: Csr) -> "TermCounts":
        rows = np.arange(stored.n_rows, dtype=np.uint32)
        return cls(stored, rows, Csr.empty(stored.n_rows, np.int64))


@inlined
def text_count(counts: Csr, row: int) -> int:
    for entry in row_entries(counts, row):
        if counts.columns[entry] == TEXT_COUNT:
            return counts.values[entry]
    return 0


@kernel
def _text_counts(counts: TermCounts, df: np.ndarray) -> None:
    for term, row in enumerate(counts.rows):
        df[term] = max(text_count(counts.stored, row) - text_count(counts.withheld, term), 0)


def _frequencies(counts: TermCounts) -> np.ndarray:
    """Each term's document frequency (df): the number of texts that hold it."""
    df = np.empty(len(counts.rows), np.int64)
    _text_counts(counts, df)
    return df


@inlined
def _label_divergence(
    amount: int, per_text: float, smoothing: float, prior: float
) -> tuple[int, int]:
    """What one label adds to a term's divergence, and to the prior of the labels that have it."""
    smoothed = min(per_text * amount + smoothing * prior, 1.0)
    scale = _FIXED_POINT * (amount != 0)
    return int64(smoothed * math.log(smoothed / prior) * scale), int64(prior * scale)


@kernel
def _divergences(
    counts: TermCounts,
    df: np.ndarray,
    order: np.ndarray,
    prior: np.ndarray,
    amounts: np.ndarray,
    result: np.ndarray,
) -> None:
    """The KL divergence of each term's smoothed label distribution from the prior.

    A common term has a count for every label, and every held-out text in a batch may contain it.
    So the sum over its labels is shared by adjacent terms of `order` with the same row and totals,
    and each corrects it for the labels that it withholds. `amounts` is scratch space, by label.
    """
    stored, withheld = counts.stored, counts.withheld
    last_row = last_df = last_total = -1
    row_total = shared_divergence = shared_seen = 0
    for term in order:
        row = int64(counts.rows[term])
        if row != last_row:
            row_total = 0
            for entry in row_entries(stored, row):
                amounts[stored.columns[entry]] = stored.values[entry]
                row_total += stored.values[entry]
        total = row_total - df[term]
        for entry in row_entries(withheld, term):
            total -= withheld.values[entry]
        smoothing = 1 / (df[term] + 1)
        per_text = (1 - smoothing) / max(total, 1)
        if row != last_row or df[term] != last_df or total != last_total:
            last_row, last_df, last_total = row, df[term], total
            shared_divergence = shared_seen = 0
            for entry in row_entries(stored, row):
                label = stored.columns[entry]
                if label != TEXT_COUNT:
                    part, mass = _label_divergence(
                        stored.values[entry], per_text, smoothing, prior[label]
                    )
                    shared_divergence += part
                    shared_seen += mass
        divergence, seen = shared_divergence, shared_seen
        for entry in row_entries(withheld, term):
            label = withheld.columns[entry]
            if label != TEXT_COUNT:
                left = amounts[label] - withheld.values[entry]
                part, mass = _label_divergence(amounts[label], per_text, smoothing, prior[label])
                part_left, mass_left = _label_divergence(left, per_text, smoothing, prior[label])
                divergence += part_left - part
                seen += mass_left - mass
        unseen = smoothing * math.log(smoothing) * (1 - seen / _FIXED_POINT)
        result[term] = divergence / _FIXED_POINT + unseen


def _digits(counts: Csr) -> np.ndarray:
    digits = np.zeros((1 + len(DIGIT_VALUES), counts.n_rows))
    digits[np.minimum(counts.columns, len(DIGIT_VALUES)), counts.entry_rows] = counts.values
    return digits[1:]


def _value_concentrations(counts: TermCounts, df: np.ndarray, stats: IndexStats) -> np.ndarray:
    digits = _digits(counts.stored)[:, counts.rows] - _digits(counts.withheld)
    sums = sum(row * value for row, value in zip(digits, DIGIT_VALUES, strict=True))
    return ((sums - df * stats.mean) / (stats.deviation * (df + 1))) ** 2


def term_weights(
    counts: TermCounts, stats: IndexStats, weighting: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each term's weight, and its df."""
    df = _frequencies(counts)
    if weighting == "none":
        return np.ones(len(df)), df
    idf = 1 + np.log((1 + stats.texts) / (1 + df))
    if weighting == "idf":
        return idf, df
    concentration = np.ones(len(df))
    if stats.settings.regression and stats.deviation:
        concentration = _value_concentrations(counts, df, stats)
    elif len(stats.labels) > 1:
        order, withheld = np.arange(len(df)), counts.withheld
        if len(withheld.values):
            order = np.lexsort((withheld.row_sums(withheld.values), df, counts.rows))
        amounts = np.zeros(len(stats.prior), np.int64)
        _divergences(counts, df, order, stats.prior, amounts, concentration)
        concentration /= stats.entropy
    concentration = np.minimum(np.maximum(concentration, _MIN_CONCENTRATION), 1)
    return np.where(df > 0, np.sqrt(idf * concentration), 1), df


def _terms_at_a_time(stats: IndexStats) -> int:
    """How many terms' counts to hold in memory. They grow with the labels that a text has."""
    return max(int(2**15 / max(stats.sizes.sum() / max(stats.texts, 1), 1)), 128)


def held_out_weights(
    searcher: Searcher, bags: Bags, withheld: Csr, weighting: str
) -> tuple[np.ndarray, np.ndarray]:
    """`term_weights` for each entry of the bags, whose row of `withheld` is first taken out."""
    columns, step = bags.counts.columns, _terms_at_a_time(searcher.stats)
    weights, df = np.empty(len(columns)), np.empty(len(columns), np.int64)
    for start in range(0, len(bags.terms), step):
        entries = np.flatnonzero((start <= columns) & (columns < start + step))
        stored = searcher.term_counts(bags.terms[start : start + step])
        own = withheld if len(entries) == len(columns) else withheld.take(entries)
        counts = TermCounts(stored, columns[entries] - start, own)
        weights[entries], df[entries] = term_weights(counts, searcher.stats, weighting)
    return weights, df


def look_up_weights(
    searcher: Searcher, terms: np.ndarray, weighting: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each term's weight from the index's own counts, and whether any text holds it."""
    stats = searcher.stats

    def negative_if_unknown(missing: np.ndarray) -> np.ndarray:
        counts = TermCounts.whole(searcher.term_counts(missing))
        weights, df = term_weights(counts, stats, weighting)
        return np.where(df > 0, weights, -weights)

    version = stats.version + WEIGHTINGS.index(weighting)
    found = cached_by_term(terms, version, negative_if_unknown, _terms_at_a_time(stats))
    known = found > 0
    return np.abs(found, out=found), known


def look_up_frequencies(searcher: Searcher, terms: np.ndarray) -> np.ndarray:
    """Each term's df. It is worked back from the idf, since that is cached."""
    idf, _ = look_up_weights(searcher, terms, "idf")
    return np.rint((1 + searcher.stats.texts) * np.exp(1 - idf) - 1)
