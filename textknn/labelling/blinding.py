"""The index as it would be without its random picks, which is what hard picks are chosen from.

Accuracy is estimated by leaving out each random pick in turn. If hard picks were chosen knowing the
random ones, they would avoid the texts around each of them. Leaving one out would then leave a gap
that no new text meets, and the estimate would be about ten points too low.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from textknn.index.base import BaseIndex
from textknn.kernels.csr import Csr
from textknn.kernels.hashtable import positions_in
from textknn.labelling.pool import stats_of
from textknn.model.stats import IndexStats
from textknn.model.vectors import concat_batches, count_terms
from textknn.search.fetching import fetch_in_batches
from textknn.search.searcher import Hits, QueryVectors, Searcher
from textknn.settings import QueryConfig

_MAX_HIDDEN = 2_000  # An index with more random picks is so dense that one text leaves no gap.
_EXTRA_HITS = 3  # A search asks for up to this many hidden texts for each hit that is wanted.


class _Hidden(NamedTuple):
    """The random picks, what they add to the term counts, and the index's stats without them."""

    hashes: np.ndarray
    terms: np.ndarray
    counts: scipy.sparse.csr_array  # It has one more row, of zeros, for all other terms.
    stats: IndexStats


def _find_hidden(searcher: Searcher, max_entries: int) -> _Hidden:
    stats = searcher.stats
    hashes = searcher.hashes_with("random")[:_MAX_HIDDEN]
    parts, entries = [], 0
    for part in fetch_in_batches(searcher, hashes, max_entries):
        parts.append(part)
        if (entries := entries + len(part.bags.counts.columns)) > max_entries:
            break
    texts = concat_batches(parts)
    if stats.settings.regression:  # It has no margins, so only its neighbours affect the picks.
        return _Hidden(texts.hashes, np.empty(0, np.uint64), scipy.sparse.csr_array((1, 1)), stats)
    counts = count_terms(texts.bags, texts.targets, False).to_scipy(len(stats.names))
    counts.resize((len(texts.bags.terms) + 1, len(stats.names)))
    sizes = np.bincount(texts.targets.columns, minlength=len(stats.names)).tolist()
    labels = {
        number: label._replace(texts=label.texts - sizes[number])
        for number, label in stats.labels.items()
        if label.texts > sizes[number]
    }
    rest = dataclasses.replace(stats, texts=stats.texts - len(texts.hashes), labels=labels)
    return _Hidden(texts.hashes, texts.bags.terms, counts, rest)


class _BlindSearcher:
    """A searcher that neither finds nor counts the hidden texts. Other calls are passed on."""

    def __init__(self, searcher: Searcher, hidden: _Hidden) -> None:
        self._searcher, self._hidden, self.stats = searcher, hidden, hidden.stats

    def __getattr__(self, name: str) -> Any:
        return getattr(self._searcher, name)

    def term_counts(self, terms: np.ndarray) -> Csr:
        stored, hidden = self._searcher.term_counts(terms), self._hidden
        if not len(hidden.terms):
            return stored
        own = hidden.counts[positions_in(hidden.terms, terms)]
        rest = stored.to_scipy(own.shape[1]) - own
        rest.sort_indices()
        return Csr(rest.indptr.astype(np.int64), rest.indices.astype(np.uint32), rest.data)

    def _widened(self, k: int) -> int:
        return k + min(len(self._hidden.hashes), _EXTRA_HITS * k)

    def _visible(self, hits: Hits, k: int) -> Hits:
        positions = positions_in(self._hidden.hashes, hits.hashes.ravel())
        is_hidden = (positions < len(self._hidden.hashes)).reshape(hits.hashes.shape)
        is_kept = hits.is_filled & ~is_hidden
        order = np.argsort(~is_kept, axis=1, kind="stable")[:, :k]
        scores, hashes = (np.take_along_axis(array * is_kept, order, 1) for array in hits[:2])
        return Hits(scores, hashes, np.minimum(is_kept.sum(axis=1), k), hits.candidates)

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        wider = config._replace(k=self._widened(config.k))
        return self._visible(self._searcher.search(queries, wider, count_candidates), config.k)

    def search_embeddings(self, queries: np.ndarray, excluded: Csr, k: int) -> Hits:
        found = self._searcher.search_embeddings(queries, excluded, self._widened(k))
        return self._visible(found, k)


class BlindIndex:
    """An index whose snapshots lack its random picks. It may be shared between threads."""

    def __init__(self, index: BaseIndex) -> None:
        self.index = index
        self._latest: tuple[int, _Hidden] | None = None  # The number is the index's version.

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Searcher]:
        with self.index.snapshot() as searcher:
            if not searcher.stats.provenances.get("random"):
                yield searcher
                return
            latest, version = self._latest, searcher.stats.version
            if latest is None or latest[0] != version:
                hidden = _find_hidden(searcher, self.index.budget.batch_entries // 4)
                latest = self._latest = version, hidden
            blind: Any = _BlindSearcher(searcher, latest[1])
            yield blind

    @property
    def stats(self) -> IndexStats | None:
        """The stats without the random picks, or None if no other text is stored."""
        if not stats_of(self.index):
            return None
        with self.snapshot() as searcher:
            return searcher.stats if searcher.stats.texts else None
