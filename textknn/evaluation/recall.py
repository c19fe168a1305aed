"""`tune_recall`: the lowest weight at which a label reaches a given recall."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryConfig, QueryOptions, check_share, whole_number
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.tabular import Cells, Tabular
from textknn.engine.vote.held_out import LabelledBatch
from textknn.engine.vote.label_weights import bonuses, label_number, label_weights, usual_sharpness
from textknn.engine.vote.predict import predict
from textknn.engine.vote.tally import LABEL_THRESHOLD, Tally
from textknn.engine.vote.threshold import RISK
from textknn.evaluation.batches import (
    DEFAULT_SAMPLE,
    LabelledTexts,
    as_documents,
    is_stored,
    require_index,
)
from textknn.evaluation.results import as_json
from textknn.evaluation.statistics import Interval, wilson_interval
from textknn.evaluation.threshold import with_stored
from textknn.index.base import BaseIndex

_ROUNDING = 1.001  # A weight is raised by this factor, so that rounding it loses no text.


@dataclass(repr=False)
class Recall(Tabular):
    """What `tune_recall` found.

    Attributes:
        target: The recall that was asked for.
        texts: How many of the classified texts have the label.
        weight: The label's weight, or None if none was shown to reach the target.
        recall: The share of those texts that get the label at that weight.
        precision: The share of the texts that get it which have it.
        unweighted_recall, unweighted_precision: The same at a weight of 1.
        notes: Why there is no weight, and which documents were left out.
    """

    label: str
    target: float
    scheme: str
    texts: int
    weight: float | None = None
    recall: float | None = None
    recall_interval: Interval | None = None
    precision: float | None = None
    unweighted_recall: float | None = None
    unweighted_precision: float | None = None
    stored: bool = False
    notes: list[str] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        """The fields as a dict for JSON."""
        return {name: as_json(value) for name, value in vars(self).items()}

    def _cells(self) -> Cells:
        names = ("label", "weight", "recall", "precision")
        return names, [tuple(getattr(self, name) for name in names)]


def _bonuses_needed(tally: Tally, label: int, stats: IndexStats, config: QueryConfig) -> np.ndarray:
    """The bonus at which each text gets the label. It is infinite if no neighbour has it."""
    votes, rows = tally.votes, tally.votes.entry_rows
    is_own, count = votes.columns == label, len(tally.winners)
    totals = votes.values * tally.scale[rows] + bonuses(votes, stats, config)
    to_beat, needed = np.full(count, np.finfo(float).min), np.full(count, np.inf)
    np.maximum.at(to_beat, rows[~is_own], totals[~is_own])
    to_win = to_beat[rows[is_own]] - totals[is_own]
    to_apply = LABEL_THRESHOLD - tally.support.values[is_own] if stats.multi_label else np.inf
    # Where the answer may have no label, the best one is not part of it unless it applies.
    needed[rows[is_own]] = to_apply if stats.empty_set else np.minimum(to_win, to_apply)
    return needed


def _other_weights(stats: IndexStats, config: QueryConfig, label: int) -> dict[str, float]:
    weights = label_weights(stats, config, stats.settings.query_options.get("label_weights"))
    others = (number for number in stats.labels if number != label and weights[number] != 1)
    return {stats.labels[number].name: float(weights[number]) for number in others}


def _scores(is_given: np.ndarray, is_true: np.ndarray) -> tuple[float, float]:
    """Recall and precision."""
    both = (is_given & is_true).sum()
    return float(both / max(is_true.sum(), 1)), float(both / max(is_given.sum(), 1))


def tune_recall(
    index: BaseIndex,
    label: str,
    recall: float,
    test: Iterable[Any] | None = None,
    labels: Iterable[Any] | None = None,
    *,
    sample: int = DEFAULT_SAMPLE,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Recall:
    """Store the lowest weight, from 1 up, that gives a label this recall, with 90% confidence.

    If there is none, nothing is stored. The other labels' weights and the other stored options
    stay. The arguments after `recall` are as for `tune_threshold`.
    """
    from scipy.special import bdtrc

    require_index(index)
    sample = whole_number("sample", sample)
    if check_share("recall", recall) in (0, 1):
        raise UsageError("`recall=` must be between 0 and 1, such as 0.9")
    documents = as_documents(index, test, labels)
    with index._runtime.snapshot() as searcher:
        stats = searcher.stats
        if stats.settings.regression:
            raise UsageError("regression has no labels, so there is no recall to reach")
        number = label_number(stats, str(label))
        weights = _other_weights(stats, stats.config(options), number)
        config = stats.config(options | {"label_weights": weights})

        def measure(batch: LabelledBatch) -> np.ndarray:
            (found,) = predict(searcher, batch.queries, [config])
            has_label = batch.truth.row_sums(batch.truth.columns == number)
            both = np.stack((_bonuses_needed(found.tally, number, stats, config), has_label))
            # A test document that the index has learned says nothing about new ones.
            return both[:, ~is_stored(searcher, batch.queries.hashes)] if batch.documents else both

        texts, parts = LabelledTexts(index, searcher, documents, sample), [np.empty((2, 0))]
        for part in texts.map(measure, config.k):
            parts.append(part)
            if progress:
                progress(part.shape[1])
    needed, has_label = np.hstack(parts)
    is_true, name = has_label > 0, stats.labels[number].name
    own, scheme = np.sort(needed[is_true]), "leave-one-out" if documents is None else "test data"
    result = Recall(name, recall, scheme, len(own), notes=texts.notes())
    if texts.has_too_few:
        return result
    result.unweighted_recall, result.unweighted_precision = _scores(needed < 0, is_true)
    # The bonuses that find so many of the texts that a lower recall would seldom do so.
    enough = own[bdtrc(np.arange(len(own)), len(own), recall) <= RISK]
    if not len(enough):
        fewest = math.ceil(math.log(RISK) / math.log(recall))
        result.notes.append(
            f"showing a recall of {recall:g} takes {fewest:,} texts of {name!r}, and there are "
            f"{len(own):,}: label more"
        )
        return result
    if enough[0] == np.inf:
        result.notes.append(
            f"no weight is shown to reach {recall:g}, since {np.isinf(own).mean():.0%} of the "
            f"texts of {name!r} have no neighbour with it: raise `k=`, or label more"
        )
        return result

    sharpness = usual_sharpness(stats, config)
    weight = _ROUNDING * math.exp(sharpness * enough[0])
    result.weight = max(float(f"{weight:.4g}"), 1.0)
    result.recall, result.precision = _scores(needed < math.log(result.weight) / sharpness, is_true)
    result.recall_interval = wilson_interval(result.recall, len(own))
    if config.min_confidence:
        result.notes.append("the threshold makes some of those answers unsure, for a person to see")
    if not dry_run:
        weights |= {name: result.weight} if result.weight > 1 else {}
        index.configure(**with_stored(stats, options) | {"label_weights": weights or None})
        result.stored = True
    return result
