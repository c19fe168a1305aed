"""Stratified folds and hold-outs, and the index that is left when one is taken out."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from textknn.evaluation.cases import fetch_held
from textknn.indexer.copying import copy_texts
from textknn.indexer.file import IndexFile
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch
from textknn.search.file_searcher import FileSearcher
from textknn.search.searcher import Searcher
from textknn.settings import Budget
from textknn.util.threads import ThreadPool
from textknn.vote.calibration import calibrate

Part = Callable[[np.ndarray], np.ndarray]  # tells which of some keys are held out

_KEYS_AT_A_TIME = 2**14


def _strata(texts: VectorBatch, stats: IndexStats) -> np.ndarray:
    """Each text's value, or its rarest label, as a number that no history changes."""
    targets = texts.targets
    if stats.settings.regression:
        return targets.values
    rarity = stats.sizes * len(stats.names) + stats.name_ranks
    return np.minimum.reduceat(rarity[targets.columns], targets.offsets[:-1])


class StratifiedSplitter:
    """An index's texts, ordered by label and then by hash, to be dealt out in turn.

    Texts beyond those that the budget has room to order take their turn from their hash alone.
    """

    def __init__(self, searcher: Searcher, budget: Budget) -> None:
        hashes = searcher.lowest_hashes(budget.batch_entries // 4)
        strata = np.zeros(len(hashes))
        for start in range(0, len(hashes), _KEYS_AT_A_TIME):
            texts = fetch_held(searcher, hashes[start : start + _KEYS_AT_A_TIME])
            strata[np.searchsorted(hashes, texts.hashes)] = _strata(texts, searcher.stats)
        self._hashes, self._ranks = hashes, np.argsort(np.argsort(strata, kind="stable"))

    def _turns(self, hashes: np.ndarray) -> np.ndarray:
        positions = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        is_ranked = self._hashes[positions] == hashes
        return np.where(is_ranked, self._ranks[positions], hashes.astype(np.uint32))

    def folds(self, count: int) -> list[Part]:
        def fold(number: int) -> Part:
            return lambda hashes: self._turns(hashes) % count == number

        return list(map(fold, range(count)))

    def holdout(self, share: float) -> Part:
        def is_held(hashes: np.ndarray) -> np.ndarray:
            turns = self._turns(hashes)
            return np.floor((turns + 1) * share + 0.5) > np.floor(turns * share + 0.5)

        return is_held


def texts_of(
    searcher: Searcher, part: Part, budget: Budget, inside: bool = True
) -> Iterator[VectorBatch]:
    for texts in searcher.scan(budget.batch_entries // 8):
        yield texts.take(np.flatnonzero(part(texts.hashes) == inside))


@contextlib.contextmanager
def without(
    searcher: Searcher, part: Part, budget: Budget, workers: ThreadPool
) -> Iterator[Searcher]:
    """A temporary index of all the other texts, with a confidence fitted to them alone."""
    halved = replace(budget, memory=budget.memory - budget.spare // 2)  # two indexes are open
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        file = IndexFile(Path(folder, "fold.db"), halved, workers)
        with contextlib.closing(file):
            copy_texts(file, searcher.stats, texts_of(searcher, part, budget, inside=False))
            with file.reading(FileSearcher) as rest:
                if not rest.stats.settings.regression:
                    calibrate(rest, rest.stats.settings, halved, workers)
                yield rest
