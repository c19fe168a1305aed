"""Telling a text that is like nothing in the index from one that is merely hard.

Confidence compares the labels with each other, and is measured on texts like the stored ones. It
says nothing of a text from elsewhere, for which some label wins all the same. So a text counts as
familiar only if it is about as near to the index as the index's own texts are when held out.
"""

from typing import NamedTuple

import numpy as np

from textknn.engine.kernels.tf import sublinear_tfs
from textknn.engine.search.queries import WeightedQueries
from textknn.engine.search.searcher import Searcher
from textknn.engine.search.weights import look_up_frequencies
from textknn.engine.vote.predict import Predictions

# A sure answer must be nearly as near as the furthest typical texts. One that is less sure must be
# nearer, since most texts from elsewhere get such answers.
_SURE = 0.8
_FURTHEST, _ALLOWANCE = 0.01, 0.8
_FAR = 0.12
_FEWEST_TEXTS = 20


class Nearness(NamedTuple):
    """How near some queries are to the index."""

    # Column 0 is the voters' similarity, summed by their weights. Column 1 is the evidence for the
    # nearest, which is small for a short text however well its few words match. With embeddings,
    # it is that neighbour's similarity alone. Column 2 is how common the text's terms are in the
    # index, which tells a text that is near only to a few strays, as in another language.
    measures: np.ndarray
    is_mixed: np.ndarray  # Whether embeddings had a say, which puts similarity on another scale.

    @classmethod
    def of(cls, searcher: Searcher, found: Predictions) -> "Nearness":
        voters, counts = found.voters, found.weighted.counts
        similarity = (voters.weights * voters.similarities).sum(axis=1) * voters.scale
        entries = sublinear_tfs(counts.values) * found.weighted.weights.values
        length = np.where(voters.is_mixed, 1, np.sqrt(counts.row_sums(entries**2)))
        commonness = np.where(voters.is_mixed, 1, _commonness(searcher, found.weighted))
        measures = similarity, voters.similarities.max(axis=1) * length, commonness
        return cls(np.stack(measures, axis=1), voters.is_mixed)


def _commonness(searcher: Searcher, weighted: WeightedQueries) -> np.ndarray:
    """The mean of `ln(1 + df)` over each query's terms."""
    counts, is_own = weighted.counts, weighted.counts.values > 0
    if weighted.frequencies is None:
        df = look_up_frequencies(searcher, weighted.queries.terms)[counts.columns]
    else:
        df = weighted.frequencies.values
    return counts.row_sums(np.log1p(df) * is_own) / np.maximum(counts.row_sums(is_own * 1.0), 1)


def fit_floors(held_out: Nearness) -> list[float]:
    """The least nearness of a familiar text: by kind of vote, by sureness and by measure."""
    floors = np.zeros((2, 2, 3))
    has_neighbors = held_out.measures[:, 1] != 0
    for is_mixed in False, True:
        measures = held_out.measures[(held_out.is_mixed == is_mixed) & has_neighbors]
        if len(measures) >= _FEWEST_TEXTS:
            quantiles = np.quantile(measures, [_FAR, _FURTHEST], axis=0)
            # Where nearly all texts are equally near, being a little further means nothing.
            far, furthest = np.minimum(quantiles, _ALLOWANCE * np.median(measures, axis=0))
            floors[int(is_mixed)] = far, _ALLOWANCE * furthest
    return floors.ravel().round(4).tolist()


def if_familiar(
    searcher: Searcher, found: Predictions, confidences: np.ndarray, floors: list[float]
) -> np.ndarray:
    """The confidences, with 0 for each text that is not familiar."""
    if not any(floors):
        return confidences
    measures, is_mixed = Nearness.of(searcher, found)
    least = np.reshape(floors, (2, 2, -1))[is_mixed * 1, (confidences >= _SURE) * 1]
    return confidences * ((measures >= least).all(axis=1) | found.tally.is_stored)
