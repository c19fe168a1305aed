"""Label weights, which make some labels count for more when the winner is chosen.

A weight multiplies its label's probability, which is the same as adding a bonus to its votes. The
bonus comes from the usual sharpness, not the fitted one, so the winner does not depend on history.
"""

from typing import Any

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr
from textknn.engine.records.labels import label_key
from textknn.engine.records.stats import IndexStats


def usual_sharpness(stats: IndexStats, config: QueryConfig) -> float:
    """About what a fit of confidence finds, on most corpora, for an index of this shape."""
    sharpness = 1 + 2.8 * np.log(max(len(stats.labels), 2))
    if not config.voting.compares_neighbors:
        return 0.7 * sharpness
    # With few examples the neighbours are far, so the same certainty comes with smaller votes.
    few = 2.0 if stats.settings.embedding_model and config.word_share != 1 else 1.5
    return sharpness * np.interp(np.log(stats.texts_per_label), np.log([5, 100]), [few, 1])


def label_number(stats: IndexStats, name: str) -> int:
    """The number of a label that the user has named, however it is spelled."""
    key = label_key(name)
    for number, label in stats.labels.items():
        if label_key(label.name) == key:
            return number
    raise UsageError(f"the index has no label {name!r}: `textknn info` lists those it has")


def label_weights(stats: IndexStats, config: QueryConfig, stored: Any = None) -> np.ndarray:
    """Each label's weight, at its number. A weight that is `stored` may outlive its label."""
    if stats.settings.regression:
        raise UsageError("regression has no labels to weight: leave out `label_weights=`")
    if isinstance(config.label_weights, str):
        return max(stats.sizes.sum(), 1) / max(len(stats.labels), 1) / np.maximum(stats.sizes, 1)
    weights = np.ones(len(stats.names))
    numbers = {label_key(label.name): number for number, label in stats.labels.items()}
    for name, weight in config.label_weights or ():
        if label_key(name) in numbers or not (isinstance(stored, dict) and name in stored):
            weights[numbers.get(label_key(name)) or label_number(stats, name)] = weight
    return weights


def bonuses(by_label: Csr, stats: IndexStats, config: QueryConfig) -> np.ndarray:
    """What the weights add to each entry of some votes, on the scale of a unanimous vote."""
    weights = label_weights(stats, config, stats.settings.query_options.get("label_weights"))
    return np.log(weights)[by_label.columns] / usual_sharpness(stats, config)
