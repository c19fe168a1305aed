"""Stratified folds and hold-outs, and the temporary indexes that are trained on them."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from textknn.index.base import BaseIndex
from textknn.indexer.copying import copy_texts
from textknn.indexer.index_file import IndexFile
from textknn.kernels.csr import Csr
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch
from textknn.search.fetching import fetch_all
from textknn.search.file_searcher import FileSearcher
from textknn.search.sample import Sample
from textknn.search.searcher import Searcher
from textknn.segments.snapshot import Snapshot
from textknn.settings import Budget
from textknn.vote.calibration import calibrate

_TEXTS_AT_A_TIME = 2**14
_BYTES_PER_LABEL = 1_000  # What an open index takes for a label's name and counts.


def _strata(texts: VectorBatch, stats: IndexStats) -> np.ndarray:
    """Each text's value, or a code for its rarest label that does not depend on label numbers."""
    targets = texts.targets
    if stats.settings.regression:
        return targets.values
    rarity = stats.sizes * len(stats.names) + stats.name_ranks
    return np.minimum.reduceat(rarity[targets.columns], targets.offsets[:-1])


def stratified_splits(
    searcher: Searcher, sample: Sample, folds: int | None, holdout: float | None
) -> list[Csr]:
    """The groups that each fold, or the hold-out, tests.

    The texts are ranked by label and then by hash, and dealt to the folds in rotation.
    """
    hashes, strata = sample.hashes, np.zeros(len(sample))
    for start in range(0, len(hashes), _TEXTS_AT_A_TIME):
        texts = fetch_all(searcher, hashes[start : start + _TEXTS_AT_A_TIME])
        strata[np.searchsorted(hashes, texts.hashes)] = _strata(texts, searcher.stats)
    ranks = np.argsort(np.argsort(strata, kind="stable"))
    if holdout:  # A text is tested if it raises the rounded share of the texts so far by one.
        tested = [np.floor((ranks + 1) * holdout + 0.5) > np.floor(ranks * holdout + 0.5)]
    else:
        tested = [ranks % (folds or 1) == fold for fold in range(folds or 0)]
    return [sample.groups.take(np.flatnonzero(is_tested)) for is_tested in tested]


def with_example_left(searcher: Searcher, trained: Searcher, hashes: np.ndarray) -> np.ndarray:
    """Those of some stored texts for which `trained` has an example of one of their labels."""
    if searcher.stats.settings.regression:
        return hashes if trained.stats.texts else hashes[:0]
    texts = fetch_all(searcher, hashes)
    known = texts.targets.row_sums(np.isin(texts.targets.columns, list(trained.stats.labels)))
    return np.sort(texts.hashes[(known > 0) | (texts.targets.lengths == 0)])


def texts_without(searcher: Searcher, budget: Budget, hidden: np.ndarray) -> Iterator[VectorBatch]:
    for texts in searcher.scan(budget.batch_entries // 8):
        yield texts.take(np.flatnonzero(~np.isin(texts.hashes, hidden)))


def training_picks(searcher: Searcher, hidden: np.ndarray) -> dict[str, np.ndarray]:
    """The hashes of each provenance in a split's training set."""
    kinds = searcher.stats.provenances
    return {kind: np.setdiff1d(searcher.hashes_with(kind), hidden) for kind in kinds}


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
