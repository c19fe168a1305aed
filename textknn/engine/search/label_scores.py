"""Scoring a query's labels from the term counts alone, without a search.

A label's score is a weighted sum of four features. docs/method.md gives the formulas.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.common import limits
from textknn.engine.kernels import simd
from textknn.engine.kernels.arrays import aligned_zeros
from textknn.engine.kernels.csr import Csr, row_entries, transpose
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.simd import DOUBLES
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.vectors import TEXT_COUNT
from textknn.engine.search.queries import WeightedQueries
from textknn.engine.search.searcher import Searcher
from textknn.engine.search.weights import text_count

_LIFT = 5.0
_RARE = 2  # A term is rare if at most this many texts hold it.
_GRID = 2.0**24  # Scores are rounded, so that they do not depend on the order of summation.
_RANK_BITS = limits.LABELS.bit_length()
_RANKS, _HIGHEST_KEY = 1 << _RANK_BITS, 2**63 - 1


class FeatureWeights(NamedTuple):
    """How much each feature counts in a label's score."""

    bayes: float = 0.0  # How much likelier the query's terms are under the label than overall.
    centroid: float = 0.0  # The query's product with the label's typical text.
    share: float = 0.0  # The label's share of the texts that hold each of the query's terms.
    size: float = 0.0  # The logarithm of the label's number of texts.
    least_size: float = 1.0  # In that feature, a smaller label counts as being of this size.

    def of_sizes(self, sizes: np.ndarray) -> np.ndarray:
        return self.size * np.log(np.maximum(sizes, self.least_size))


class _Labels(NamedTuple):
    """Working arrays, indexed by label number. The last three describe one term at a time."""

    inverse_sizes: np.ndarray
    amounts: np.ndarray
    plain: np.ndarray  # What the term adds for each unit of a query's vector.
    weighted: np.ndarray  # What it adds besides, for each unit of that times the term's weight.


class _Entries(NamedTuple):
    """The entries of some queries' vectors."""

    by_term: Csr  # For each term, the columns are queries, and the values are their entries.
    values: np.ndarray
    weights: np.ndarray
    withheld: Csr  # As in `TokenizedQueries`, but it has no rows if nothing is held out.


@inlined
def _features(
    mix: FeatureWeights, amount: int, df: int, texts: int, inverse_size: float
) -> tuple[float, float]:
    """One label's `plain` and `weighted` parts, if `amount` of a term's `df` texts have it."""
    rate = max(amount, 0) * inverse_size
    bayes = math.log(1 + _LIFT * rate * texts / df) if mix.bayes else 0.0
    return mix.bayes * bayes + mix.share * amount / (df + 1), mix.centroid * math.sqrt(rate)


@kernel
def _add_terms(
    terms: np.ndarray,
    counts: Csr,
    entries: _Entries,
    mix: FeatureWeights,
    texts: int,
    labels: _Labels,
    scores: np.ndarray,
) -> None:
    """Add some terms to the scores of the queries that have them. `counts` has a row for each."""
    inverse_sizes, amounts, plain, weighted = labels
    withheld, width = entries.withheld, len(plain)
    is_held_out = len(withheld.offsets) > 1
    for row, term in enumerate(terms):
        held = counts.columns[counts.offsets[row] : counts.offsets[row + 1]]
        # All held-out queries share this df, though a few also withhold copies that have the term.
        df = max(text_count(counts, row) - is_held_out, 1)
        for entry in row_entries(counts, row):
            label = counts.columns[entry]
            if label != TEXT_COUNT:
                amounts[label] = amount = counts.values[entry]
                plain[label], weighted[label] = _features(
                    mix, amount, df, texts, inverse_sizes[label]
                )
        for use in row_entries(entries.by_term, term):
            own, at = scores[entries.by_term.columns[use]], entries.by_term.values[use]
            value, weight = entries.values[at], entries.weights[at]
            if len(held) * DOUBLES >= width:  # Adding the whole row is then quicker.
                for first in range(0, width, DOUBLES):
                    added = simd.multiply_add(
                        simd.load(weighted, first), weight, simd.load(plain, first)
                    )
                    simd.store(own, first, simd.multiply_add(added, value, simd.load(own, first)))
            else:
                for label in held:
                    own[label] += value * (plain[label] + weight * weighted[label])
            if is_held_out:
                for entry in row_entries(withheld, at):
                    label = withheld.columns[entry]
                    left = amounts[label] - withheld.values[entry]
                    one, other = _features(mix, left, df, texts, inverse_sizes[label])
                    own[label] += value * (one - plain[label] + weight * (other - weighted[label]))
        for label in held:
            amounts[label] = plain[label] = weighted[label] = 0


def _rare_labels(counts: Csr) -> np.ndarray:
    rows = np.flatnonzero(counts.lengths == 2)  # These have `TEXT_COUNT`, which is 0, and a label.
    first, labels = counts.offsets[rows], np.zeros(counts.n_rows, np.uint32)
    is_rare = counts.values[first] <= _RARE
    labels[rows] = (counts.columns[first] + counts.columns[first + 1]) * is_rare
    return labels


def label_scores(
    searcher: Searcher,
    weighted: WeightedQueries,
    withheld: Csr | None,
    mixes: Sequence[FeatureWeights],
    rare_labels: np.ndarray | None = None,
) -> Iterator[np.ndarray]:
    """The scores of consecutive queries, as many at a time as fit in memory.

    An array's shape is (mixes, queries, label numbers), and its last axis is padded.

    Args:
        rare_labels: Zeros, one for each term. A rare term whose texts agree gets their label.
    """
    stats, vectors = searcher.stats, weighted.queries.vectors
    terms, width = weighted.queries.terms, -(-len(stats.sizes) // DOUBLES) * DOUBLES
    sizes = np.ones(width)
    sizes[: len(stats.sizes)] = np.maximum(stats.sizes, 1)
    plain, by_weight = aligned_zeros(2 * width, np.float64).reshape(2, width)
    labels = _Labels(1 / sizes, np.zeros(width, np.int64), plain, by_weight)
    numbered = vectors._replace(values=np.arange(len(vectors.values), dtype=np.uint32))
    own = vectors.values, weighted.weights.values, withheld or Csr.empty(0, np.int64)
    queries_at_once = max(searcher.budget.label_score_cells // (width * len(mixes)), 1)
    terms_at_once = max(searcher.budget.label_count_cells // width, 128)
    for start in range(0, vectors.n_rows, queries_at_once):
        some = numbered.slice_rows(start, min(start + queries_at_once, vectors.n_rows))
        entries = _Entries(transpose(some, len(terms)), *own)
        used = np.flatnonzero(entries.by_term.lengths)
        used = used[np.argsort(terms[used])]  # This is the order in which the index stores them.
        scores = aligned_zeros(len(mixes) * some.n_rows * width, np.float64)
        scores = scores.reshape(len(mixes), some.n_rows, width)
        for mix, each in zip(mixes, scores, strict=True):
            each[:] = mix.of_sizes(sizes)
        for first in range(0, len(used), terms_at_once):
            part = used[first : first + terms_at_once]
            counts = searcher.term_counts(terms[part])
            if rare_labels is not None:
                rare_labels[part] = _rare_labels(counts)
            for mix, each in zip(mixes, scores, strict=True):
                if mix.bayes or mix.centroid or mix.share:
                    _add_terms(part, counts, entries, mix, stats.texts, labels, each)
        yield scores


@kernel
def _best(scores: np.ndarray, ranks: np.ndarray, keys: np.ndarray, best: np.ndarray) -> None:
    """Each query's highest keys. A key holds a rounded score, and below it the label's rank.

    A pass for each of them has no branch to mispredict, so it is quicker than one that sorts.
    """
    for query in range(len(scores)):
        own, above = scores[query], _HIGHEST_KEY
        for label in range(len(keys)):
            key = int64(np.rint(own[label] * _GRID)) * _RANKS + ranks[label]
            keys[label] = key if ranks[label] else -_HIGHEST_KEY
        for place in range(best.shape[1]):
            highest = -_HIGHEST_KEY
            for label in range(len(keys)):
                highest = max(highest, keys[label] if keys[label] < above else -_HIGHEST_KEY)
            best[query, place] = above = highest


def best_labels(scores: np.ndarray, stats: IndexStats, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each query's best labels and their scores, best first. A tie goes to the earlier name."""
    numbers = np.flatnonzero(stats.sizes).astype(np.uint32)
    by_rank = numbers[np.argsort(stats.name_ranks[numbers])[::-1]]
    ranks = np.zeros(scores.shape[1], np.int64)  # A number that no label has keeps a rank of 0.
    ranks[by_rank] = np.arange(len(by_rank)) + 1
    best = np.empty((len(scores), min(count, len(by_rank))), np.int64)
    _best(scores, ranks, np.empty_like(ranks), best)
    return by_rank[(best & _RANKS - 1) - 1], (best >> _RANK_BITS) / _GRID
