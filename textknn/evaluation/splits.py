"""Stratified folds and hold-outs."""

import numpy as np

from textknn.engine.kernels.csr import Csr
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.sample import Sample

_TEXTS_AT_A_TIME = 2**14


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
