"""A least-squares linear model of the stored vectors, fitted without holding them in memory."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from textknn.engine.analysis.bags import Bags
from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.records.vectors import TEXT_COUNT
from textknn.engine.search.metric import Metric
from textknn.engine.search.queries import TokenizedQueries
from textknn.engine.search.searcher import Searcher
from textknn.evaluation.label_rows import as_values

_PENALTY = 1.0  # On the squared weights. Without it, a model with many terms overfits.
_LABEL_THRESHOLD = 0.5
_TOLERANCE = 1e-4
_MAX_PASSES = 200
_BYTES_PER_WEIGHT = 8 * 10  # The solver holds about ten arrays of the weights' size.


def commonest_terms(searcher: Searcher, count: int) -> np.ndarray:
    terms, frequencies = np.empty(0, np.uint64), np.empty(0)
    for texts in searcher.scan(searcher.budget.held_out_entries):
        new = texts.bags.terms[positions_in(terms, texts.bags.terms) == len(terms)]
        counts = searcher.term_counts(new)
        terms = np.append(terms, new)
        text_counts = counts.row_sums(counts.values * (counts.columns == TEXT_COUNT))
        frequencies = np.append(frequencies, text_counts)
        if len(terms) > count:
            kept = np.lexsort((terms, -frequencies))[:count]
            terms, frequencies = terms[kept], frequencies[kept]
    return np.sort(terms)


def _replay(spool: IO[bytes]) -> Iterator[sparse.csr_array]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


class LinearModel:
    """Ridge regression from a text's terms to a 0 or 1 for each of some labels, or to its value.

    The feature matrix X is written to a temporary file, and read again in each pass of the solver.
    """

    def __init__(self, searcher: Searcher, labels: list[int]) -> None:
        self._stats = searcher.stats
        self._labels = np.sort(labels or [0])  # Under regression, the one output is column 0.
        self._outputs = len(self._labels)
        self._rows = max(searcher.budget.batch_entries // self._outputs, 1)
        # An index with more labels than the model learns needs more of the memory for itself.
        room = searcher.budget.spare // (3 if len(labels) == len(self._stats.labels) else 8)
        max_terms = room // (_BYTES_PER_WEIGHT * max(self._outputs, 4))
        self.terms = commonest_terms(searcher, max_terms)
        with tempfile.TemporaryFile() as spool:
            self._weights = self._solve(spool, *self._spool(searcher, spool))

    def _features(self, bags: Bags) -> sparse.csr_array:
        counts, width = bags.counts, len(self.terms)
        vectors = Metric(False, "l2").vectors(counts, np.ones(len(counts.columns)))
        positions = positions_in(self.terms, bags.terms)[counts.columns]
        known = vectors._replace(columns=positions).keep(positions < width).to_scipy(width)
        return sparse.hstack([known, sparse.csr_array(np.ones((counts.n_rows, 1)))], "csr")

    def _spool(self, searcher: Searcher, spool: IO[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Write out X. Returns X'Y, and the diagonal of X'X."""
        moments = np.zeros((len(self.terms) + 1, self._outputs))
        diagonal = np.zeros(len(moments))
        for texts in searcher.scan(searcher.budget.fetched_entries):
            targets = texts.targets.keep(np.isin(texts.targets.columns, self._labels))
            outputs = np.searchsorted(self._labels, targets.columns)
            centred = Csr(targets.offsets, outputs, targets.values - self._stats.mean)
            rows = np.flatnonzero(targets.lengths)
            features = self._features(texts.bags)[rows]
            moments += (features.T @ centred.to_scipy(self._outputs)[rows]).toarray()
            diagonal += features.power(2).sum(axis=0)
            for start in range(0, len(rows), self._rows):
                pickle.dump(features[start : start + self._rows], spool)
        return moments, diagonal

    def _solve(self, spool: IO[bytes], moments: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """Conjugate gradients on the normal equations, for all labels in each pass over X."""

        def multiply(flat: np.ndarray) -> np.ndarray:
            weights = flat.reshape(moments.shape)
            product = _PENALTY * weights
            for features in _replay(spool):
                product += features.T @ (features @ weights)
            return product.ravel()

        def precondition(flat: np.ndarray) -> np.ndarray:
            return (flat.reshape(moments.shape) / (diagonal + _PENALTY)[:, None]).ravel()

        system, preconditioner = (
            LinearOperator((moments.size, moments.size), step, dtype=np.float64)
            for step in (multiply, precondition)
        )
        weights, _ = cg(
            system, moments.ravel(), rtol=_TOLERANCE, maxiter=_MAX_PASSES, M=preconditioner
        )
        return weights.reshape(moments.shape)

    def predict(self, queries: TokenizedQueries) -> Csr:
        stats = self._stats
        outputs = self._features(queries.bags) @ self._weights
        if stats.settings.regression:
            return as_values((outputs[:, 0] + stats.mean).clip(*stats.value_range))
        chosen = (outputs > _LABEL_THRESHOLD) & stats.multi_label
        chosen[np.arange(len(chosen)), outputs.argmax(axis=1)] = True
        labels = self._labels[np.nonzero(chosen)[1]].astype(np.uint32)
        return Csr(offsets_of(chosen.sum(axis=1)), labels, outputs[chosen])
