"""Stratified folds and hold-outs, and the temporary indexes that are trained on them."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from textknn.index.base import BaseIndex
from textknn.indexer.copying import copy_texts
from textknn.indexer.index_file import IndexFile
from textknn.model.document import PICKS
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch
from textknn.search.fetching import fetch_all
from textknn.search.file_searcher import FileSearcher
from textknn.search.sample import Sample
from textknn.search.searcher import Searcher
from textknn.segments.snapshot import Snapshot
from textknn.settings import Budget
from textknn.vote.calibration import calibrate

Split = Callable[[np.ndarray], np.ndarray]  # Tells which of some text hashes are in the test set.

_TEXTS_AT_A_TIME = 2**14
_BYTES_PER_LABEL = 1_000  # What an open index takes for a label's name and counts.


def _strata(texts: VectorBatch, stats: IndexStats) -> np.ndarray:
    """Each text's value, or a code for its rarest label that does not depend on label numbers."""
    targets = texts.targets
    if stats.settings.regression:
        return targets.values
    rarity = stats.sizes * len(stats.names) + stats.name_ranks
    return np.minimum.reduceat(rarity[targets.columns], targets.offsets[:-1])


class StratifiedSplitter:
    """Ranks an index's texts by label and then by hash, and assigns them to folds in rotation.

    Only typical texts are ever tested; hard picks are always in the training set. If an index has
    more texts than the sample, the rest are assigned by their hash alone.
    """

    def __init__(self, searcher: Searcher, sample: Sample) -> None:
        self._hashes = hashes = sample.hashes
        self._is_restricted = sample.is_restricted
        strata = np.zeros(len(hashes))
        for start in range(0, len(hashes), _TEXTS_AT_A_TIME):
            texts = fetch_all(searcher, hashes[start : start + _TEXTS_AT_A_TIME])
            strata[np.searchsorted(hashes, texts.hashes)] = _strata(texts, searcher.stats)
        self._ranks = np.argsort(np.argsort(strata, kind="stable"))

    def _split(self, is_test_rank: Callable[[np.ndarray], np.ndarray]) -> Split:
        def is_test(hashes: np.ndarray) -> np.ndarray:
            positions = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
            is_ranked = self._hashes[positions] == hashes
            ranks = np.where(is_ranked, self._ranks[positions], hashes.astype(np.uint32))
            return is_test_rank(ranks) & (is_ranked | (not self._is_restricted))

        return is_test

    def folds(self, count: int) -> list[Split]:
        def fold(number: int) -> Split:
            return self._split(lambda ranks: ranks % count == number)

        return list(map(fold, range(count)))

    def holdout(self, share: float) -> Split:
        """A text is tested if it raises the rounded share of the texts so far by one."""
        return self._split(lambda r: np.floor((r + 1) * share + 0.5) > np.floor(r * share + 0.5))


def texts_where(
    searcher: Searcher, budget: Budget, split: Split, is_test: bool
) -> Iterator[VectorBatch]:
    """The texts of a split's test set, or of its training set."""
    for texts in searcher.scan(budget.batch_entries // 8):
        yield texts.take(np.flatnonzero(split(texts.hashes) == is_test))


def training_picks(searcher: Searcher, is_test: Split) -> dict[str, np.ndarray]:
    """The hashes of each kind of pick in a split's training set."""
    picks = {
        kind: searcher.hashes_with(kind) for kind in PICKS if searcher.stats.provenances.get(kind)
    }
    return {kind: hashes[~is_test(hashes)] for kind, hashes in picks.items()}


class _TemporarySearcher(FileSearcher):
    """A temporary index has no documents to mark its picks, so it is told them."""

    def __init__(self, snapshot: Snapshot, picks: dict[str, np.ndarray]) -> None:
        super().__init__(snapshot)
        self.stats.provenances = {kind: len(hashes) for kind, hashes in picks.items()}
        self._picks = picks

    def hashes_with(self, kind: str) -> np.ndarray:
        return self._picks.get(kind, np.empty(0, np.uint64))


@contextlib.contextmanager
def temporary_index(
    index: BaseIndex,
    stats: IndexStats,
    texts: Iterable[VectorBatch],
    picks: dict[str, np.ndarray] | None = None,
) -> Iterator[Searcher]:
    """An index of some of another's texts, with the settings and label numbers of `stats`.

    Given its `picks`, it fits confidence as a real index of those texts would.
    """
    # Two indexes are open at once, so this one gets half of the spare memory, less its labels'.
    spare = index.budget.spare
    taken = spare // 2 + min(len(stats.labels) * _BYTES_PER_LABEL, spare // 4)
    budget = replace(index.budget, memory=index.budget.memory - taken)
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        file = IndexFile(Path(folder, "fold.db"), budget, index.workers)
        with contextlib.closing(file):
            copy_texts(file, stats, texts)
            with file.reading() as snapshot:
                searcher = _TemporarySearcher(snapshot, picks or {})
                if picks is not None and not stats.settings.regression:
                    calibrate(searcher, searcher.stats.settings, budget, index.workers)
                yield searcher
