"""Simple learners to set beside an index's scores."""

import functools
from collections.abc import Callable

import numpy as np

from textknn.evaluation.cases import Cases, fetch_held
from textknn.evaluation.guesses import Guesses
from textknn.evaluation.rows import as_labels, as_values, only
from textknn.kernels.csr import Csr, stack
from textknn.kernels.hashtable import positions_in
from textknn.model.stats import IndexStats
from textknn.search.searcher import Searcher
from textknn.settings import Budget

Baseline = Callable[[Cases], Guesses]


def _most_frequent(stats: IndexStats, largest: int, cases: Cases) -> Guesses:
    count = len(cases.texts.hashes)
    if stats.settings.regression:
        return Guesses.certain(as_values(np.full(count, stats.mean)))
    return Guesses.certain(as_labels(np.full(count, largest)))


def _random(stats: IndexStats, by_name: np.ndarray, hashes: np.ndarray) -> Csr:
    """Seeded by the texts' hashes, with bits that play no part in choosing folds."""
    draws = (hashes >> np.uint64(32)) / 2**32
    if stats.settings.regression:
        return as_values(np.interp(draws, (0, 1), stats.value_range))
    return as_labels(by_name[(draws * len(by_name)).astype(np.int64)])


def _commonest(targets: Csr, stats: IndexStats) -> Csr:
    """Of the labels of each text's copies, the one that most of them carry; or several such."""
    rows = targets.entry_rows
    order = np.lexsort((stats.name_ranks[targets.columns], -targets.values, rows))
    kept = (targets.values > 0.5) & stats.multi_label
    kept[order[targets.offsets[:-1]]] = True
    return only(targets, kept)


def _rote(searcher: Searcher, by_name: np.ndarray, cases: Cases) -> Guesses:
    hashes = cases.texts.hashes
    stored = fetch_held(searcher, np.unique(hashes))
    positions = positions_in(stored.hashes, hashes)
    known = len(stored.hashes)
    stats = searcher.stats
    answers = stack([_commonest(stored.targets, stats), _random(stats, by_name, hashes)])
    rows = np.where(positions < known, positions, known + np.arange(len(hashes)))
    return Guesses.certain(answers.take(rows))


def fit_baselines(searcher: Searcher, budget: Budget) -> dict[str, Baseline]:
    from textknn.evaluation.linear import LinearModel

    stats = searcher.stats
    by_name = sorted(stats.labels, key=stats.labels.__getitem__)
    largest = max(by_name, key=lambda number: stats.labels[number].documents, default=0)
    constant = "mean" if stats.settings.regression else "most frequent"
    return {
        constant: functools.partial(_most_frequent, stats, largest),
        "rote": functools.partial(_rote, searcher, np.array(by_name)),
        "linear": LinearModel(searcher, budget),
    }
