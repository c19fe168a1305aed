"""Simpler models to compare an index with: the most frequent label, rote learning and linear."""

from collections.abc import Callable

import numpy as np

from textknn.engine.kernels.csr import Csr, stack
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.queries import TokenizedQueries
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.held_out import majority_labels
from textknn.evaluation.label_rows import as_labels, as_values

Baseline = Callable[[TokenizedQueries], Csr]  # From queries to their predicted labels.

# The linear model scores every text against every label. Without a limit on the labels, its time
# would grow with the product of the two.
LINEAR_LABELS = 500


def fit_baselines(searcher: Searcher) -> dict[str, Baseline]:
    """The baselines by name, each trained on the searcher's texts."""
    from textknn.evaluation.baselines.linear import LinearModel

    stats, regression = searcher.stats, searcher.stats.settings.regression
    by_name = sorted(stats.labels, key=stats.labels.__getitem__)
    by_size = sorted(by_name, key=lambda number: -stats.labels[number].texts)
    numbers = np.array(by_name)

    def constant(queries: TokenizedQueries) -> Csr:
        same = np.full(len(queries.hashes), stats.mean if regression else by_size[0])
        return as_values(same) if regression else as_labels(same)

    def rote(queries: TokenizedQueries) -> Csr:
        # An unknown text gets a random answer, seeded by hash bits that the folds do not use.
        hashes, draws = queries.hashes, (queries.hashes >> np.uint64(32)) / 2**32
        if regression:
            random = as_values(np.interp(draws, (0, 1), stats.value_range))
        else:
            random = as_labels(numbers[(draws * len(numbers)).astype(np.int64)])
        stored = fetch_all(searcher, np.unique(hashes))
        positions, known = positions_in(stored.hashes, hashes), len(stored.hashes)
        rows = np.where(positions < known, positions, known + np.arange(len(hashes)))
        return stack([majority_labels(stored.targets, stats), random]).take(rows)

    linear = LinearModel(searcher, by_size[:LINEAR_LABELS]).predict
    return {"mean" if regression else "most frequent": constant, "rote": rote, "linear": linear}
