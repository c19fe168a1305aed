"""A least-squares linear model of the stored vectors, fitted without holding them in memory."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from textknn.analysis.bags import Bags
from textknn.evaluation.cases import Cases
from textknn.evaluation.guesses import Guesses
from textknn.evaluation.rows import as_values, only
from textknn.kernels.csr import Csr, offsets_of
from textknn.kernels.hashtable import positions_in
from textknn.model.vectors import TEXT_COUNT
from textknn.search.metric import Metric
from textknn.search.searcher import Searcher
from textknn.settings import Budget

PENALTY = 1.0  # on the squared weights; without one, a model with many terms learns by heart
# Every text is scored against every label, so with no limit the time would grow with their product.
MAX_LABELS = 500
_THRESHOLD = 0.5
_TOLERANCE = 1e-4
_MOST_PASSES = 200
_BYTES_PER_WEIGHT = 8 * 10  # the solver holds about ten arrays of them


def commonest_terms(searcher: Searcher, most: int, budget: Budget) -> np.ndarray:
    terms, holders = np.empty(0, np.uint64), np.empty(0)
    for texts in searcher.scan(budget.held_out_entries):
        new = texts.bags.terms[positions_in(terms, texts.bags.terms) == len(terms)]
        counts = searcher.counts(new)
        terms = np.append(terms, new)
        holders = np.append(
            holders, counts.row_sums(counts.values * (counts.columns == TEXT_COUNT))
        )
        if len(terms) > most:
            kept = np.lexsort((terms, -holders))[:most]
            terms, holders = terms[kept], holders[kept]
    return np.sort(terms)


def _matrix(rows: Csr, width: int) -> sparse.csr_array:
    return sparse.csr_array((rows.values, rows.columns, rows.offsets), (rows.n_rows, width))


def _replay(spool: IO[bytes]) -> Iterator[sparse.csr_array]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


class LinearModel:
    """For each label, the weights of the terms and a constant that best give its 0 or 1."""

    def __init__(self, searcher: Searcher, budget: Budget) -> None:
        self._facts = stats = searcher.stats
        largest = np.lexsort((stats.name_ranks, -stats.sizes))[: min(len(stats.labels), MAX_LABELS)]
        # Under regression, the one output is column 0 of the targets.
        self._labels = np.sort(largest) if len(largest) else np.zeros(1, np.int64)
        self._outputs = len(self._labels)
        self._rows = max(budget.batch_entries // self._outputs, 1)
        most = budget.spare // (3 * _BYTES_PER_WEIGHT * max(self._outputs, 4))
        self.terms = commonest_terms(searcher, most, budget)
        with tempfile.TemporaryFile() as spool:
            self._weights = self._solve(spool, *self._spool(searcher, spool, budget))

    def _features(self, bags: Bags) -> sparse.csr_array:
        counts, width = bags.counts, len(self.terms)
        vectors = Metric(False, "l2").vectors(counts, np.ones(len(counts.columns)))
        positions = positions_in(self.terms, bags.terms)[counts.columns]
        known = _matrix(only(vectors._replace(columns=positions), positions < width), width)
        return sparse.hstack([known, sparse.csr_array(np.ones((counts.n_rows, 1)))], "csr")

    def _spool(
        self, searcher: Searcher, spool: IO[bytes], budget: Budget
    ) -> tuple[np.ndarray, np.ndarray]:
        """Write out X. Returns X'Y, and the diagonal of X'X."""
        moments = np.zeros((len(self.terms) + 1, self._outputs))
        diagonal = np.zeros(len(moments))
        for texts in searcher.scan(budget.batch_entries // 4):
            targets = only(texts.targets, np.isin(texts.targets.columns, self._labels))
            outputs = np.searchsorted(self._labels, targets.columns)
            centred = Csr(targets.offsets, outputs, targets.values - self._facts.mean)
            rows = np.flatnonzero(targets.lengths)
            features = self._features(texts.bags)[rows]
            moments += (features.T @ _matrix(centred, self._outputs)[rows]).toarray()
            diagonal += features.power(2).sum(axis=0)
            for start in range(0, len(rows), self._rows):
                pickle.dump(features[start : start + self._rows], spool)
        return moments, diagonal

    def _solve(self, spool: IO[bytes], moments: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Conjugate gradients on the normal equations, for all labels in each pass over X."""

        def multiply(flat: np.ndarray) -> np.ndarray:
            weights = flat.reshape(moments.shape)
            product = PENALTY * weights
            for features in _replay(spool):
                product += features.T @ (features @ weights)
            return product.ravel()

        def precondition(flat: np.ndarray) -> np.ndarray:
            return (flat.reshape(moments.shape) / (diagonal + PENALTY)[:, None]).ravel()

        system, guide = (
            LinearOperator((moments.size, moments.size), step, dtype=np.float64)
            for step in (multiply, precondition)
        )
        weights, _ = cg(system, moments.ravel(), rtol=_TOLERANCE, maxiter=_MOST_PASSES, M=guide)
        return weights.reshape(moments.shape)

    def __call__(self, cases: Cases) -> Guesses:
        stats = self._facts
        outputs = self._features(cases.texts.bags) @ self._weights
        if stats.settings.regression:
            return Guesses.certain(as_values((outputs[:, 0] + stats.mean).clip(*stats.value_range)))
        chosen = (outputs > _THRESHOLD) & stats.multi_label
        chosen[np.arange(len(chosen)), outputs.argmax(axis=1)] = True
        labels = self._labels[np.nonzero(chosen)[1]].astype(np.uint32)
        return Guesses.certain(Csr(offsets_of(chosen.sum(axis=1)), labels, outputs[chosen]))
