"""`without`: an index as it would be if it lacked some texts.

A hidden text is like a deleted one: the search masks it, and it is subtracted from the term counts
and the totals. Folds hide the texts that they test, and `pick` hides the random picks. To give
each query of a batch its own few hidden texts, see `queries.held_out`.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr, add_up, stack
from textknn.engine.kernels.hashtable import factorize
from textknn.engine.records.stats import VALUE_SCALE, IndexStats
from textknn.engine.records.vectors import VectorBatch, count_terms
from textknn.engine.search.searcher import Hits, QueryVectors, Searcher


class Hidden(NamedTuple):
    """Some stored texts of one index version, and what they add to it."""

    hashes: np.ndarray  # They are sorted, as are the terms.
    terms: np.ndarray
    counts: Csr  # What must be added to each term's counts, which is negative.
    stats: IndexStats  # The index's stats without the texts.

    @classmethod
    def of(cls, searcher: Searcher, hashes: np.ndarray) -> "Hidden":
        """The memory that this takes grows with the texts' distinct pairs of a term and a label."""
        hashes, regression = np.unique(hashes), searcher.stats.settings.regression
        terms, counts = np.empty(0, np.uint64), Csr.empty(0, np.int64)
        targets, entries = [Csr.empty(0, np.float64)], 0
        for texts in searcher.fetch(hashes, True, max_entries=searcher.budget.fetched_entries):
            more = count_terms(texts.bags, texts.targets, regression)
            terms, rows = factorize(np.concatenate((terms, texts.bags.terms)))
            counts = add_up([counts, more], [rows], len(terms))
            targets.append(texts.targets)
            entries += len(texts.bags.counts.columns)
        order = np.argsort(terms)
        counts = counts._replace(values=-counts.values).take(order)
        return cls(hashes, terms[order], counts, _rest(searcher, hashes, stack(targets), entries))


def _rest(searcher: Searcher, hashes: np.ndarray, targets: Csr, entries: int) -> IndexStats:
    """The stats without some texts. Each is taken for one document, as no vote counts those."""
    stats = searcher.stats
    sizes = np.bincount(targets.columns, minlength=len(stats.names)).tolist()
    labels = {
        number: label._replace(documents=label.documents - sizes[number], texts=left)
        for number, label in stats.labels.items()
        if (left := label.texts - sizes[number])
    }
    values = targets.values if stats.settings.regression else np.empty(0)
    scaled, (total, squares) = [int(v * VALUE_SCALE) for v in values.tolist()], stats.value_sums
    provenances = {
        name: len(np.setdiff1d(searcher.hashes_with(name), hashes)) for name in stats.provenances
    }
    return dataclasses.replace(
        stats,
        # Confidence may be fitted to the rest, which must change no stored threshold.
        settings=dataclasses.replace(stats.settings, promise=None),
        documents=stats.documents - targets.n_rows,
        texts=stats.texts - targets.n_rows,
        entries=stats.entries - entries,
        labels=labels,
        value_sums=(total - sum(scaled), squares - sum(value * value for value in scaled)),
        provenances=provenances,
    )


def _is_in(sorted_hashes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return sorted_hashes.searchsorted(hashes) < sorted_hashes.searchsorted(hashes, "right")


class _HidingSearcher:
    """A searcher that neither finds nor counts the hidden texts. Documents stay as they are."""

    def __init__(self, searcher: Searcher, hidden: Hidden) -> None:
        self._searcher, self._hidden, self.stats = searcher, hidden, hidden.stats
        self.budget, self.describe = searcher.budget, searcher.describe
        self.representatives, self.documents = searcher.representatives, searcher.documents
        self.postings, self.nearest_values = searcher.postings, searcher.nearest_values

    def _visible(self, hashes: np.ndarray) -> np.ndarray:
        return hashes[~_is_in(self._hidden.hashes, hashes)]

    def term_counts(self, terms: np.ndarray) -> Csr:
        hidden, rows = self._hidden, np.flatnonzero(_is_in(self._hidden.terms, terms))
        own = hidden.counts.take(hidden.terms.searchsorted(terms[rows]))
        stored = self._searcher.term_counts(terms)
        return add_up([stored, own], [np.arange(len(terms)), rows], len(terms))

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        queries = queries._replace(hidden=self._hidden.hashes)
        return self._searcher.search(queries, config, count_candidates)

    def search_embeddings(self, queries: np.ndarray, excluded: Csr, k: int) -> Hits:
        hashes = self._hidden.hashes
        for_all = Csr(np.array([0, len(hashes)]), hashes, hashes)
        return self._searcher.search_embeddings(queries, stack([excluded, for_all]), k)

    def fetch(self, hashes: np.ndarray, *args: Any, **options: Any) -> Iterator[VectorBatch]:
        return self._searcher.fetch(self._visible(hashes), *args, **options)

    def lowest_hashes(self, count: int) -> np.ndarray:
        return self._visible(self._searcher.lowest_hashes(count + len(self._hidden.hashes)))[:count]

    def hashes_with(self, provenance: str) -> np.ndarray:
        return self._visible(self._searcher.hashes_with(provenance))

    def scan(self, max_entries: int) -> Iterator[VectorBatch]:
        for texts in self._searcher.scan(max_entries):
            if len(rows := np.flatnonzero(~_is_in(self._hidden.hashes, texts.hashes))):
                yield texts.take(rows)


def without(searcher: Searcher, hidden: Hidden) -> Searcher:
    """The searcher's index without some of its texts. It gives a smaller index's very votes."""
    return _HidingSearcher(searcher, hidden)
