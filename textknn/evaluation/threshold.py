"""`tune_threshold`: the lowest `min_confidence` whose answers reach a given precision."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import (
    QueryConfig,
    QueryOptions,
    check_options,
    check_share,
    whole_number,
    without_stale,
)
from textknn.engine.kernels.rows import stack_rows, take_rows
from textknn.engine.records.document import Document
from textknn.engine.records.stats import MIN_RANDOM_PICKS, IndexStats
from textknn.engine.records.tabular import Cells, Tabular
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.calibration import familiar_confidences
from textknn.engine.vote.held_out import LabelledBatch
from textknn.engine.vote.predict import predict
from textknn.engine.vote.threshold import RISK, fewest_answers, lowest_threshold
from textknn.evaluation.batches import (
    DEFAULT_SAMPLE,
    LabelledTexts,
    as_documents,
    is_stored,
    require_index,
    require_texts,
)
from textknn.evaluation.label_rows import f1_by_row
from textknn.evaluation.results import as_json
from textknn.evaluation.statistics import Interval, wilson_interval
from textknn.index.base import BaseIndex
from textknn.index.setup import store_options

_ESTIMATE_SAMPLE = 1_000
_MORE_EVIDENCE = (1.5, 2, 4, 8, 16)  # An outlook is tried for these multiples of the texts.
_WORTHWHILE_COVERAGE = 0.05


class Outlook(NamedTuple):
    """The share of texts that a threshold would probably answer, after more random labels."""

    more_labels: int
    coverage: float


class LabelPrecision(NamedTuple):
    """How many texts were given one label at the threshold, and the share of them that is right."""

    label: str
    answered: int
    precision: float
    precision_interval: Interval


@dataclass(repr=False)
class Threshold(Tabular):
    """What `tune_threshold` found.

    Attributes:
        target: The precision that was asked for.
        scheme: `test data` or `leave-one-out`.
        texts: How many distinct texts were classified.
        min_confidence: The threshold, or None if none was shown to reach the target.
        coverage: The share of the texts that are answered at the threshold.
        precision: The share of those answers whose top label is right.
        short_labels: The labels whose own precision is under the target, the lowest first.
        outlook: What more random labels would bring, the fewest first. Empty if that is little.
        notes: Why there is no threshold, and which documents were left out.
    """

    target: float
    scheme: str
    texts: int
    min_confidence: float | None = None
    coverage: float = 0.0
    precision: float | None = None
    precision_interval: Interval | None = None
    short_labels: list[LabelPrecision] = field(default_factory=list)
    outlook: list[Outlook] = field(default_factory=list)
    stored: bool = False
    notes: list[str] = field(default_factory=list)

    def _cells(self) -> Cells:
        return LabelPrecision._fields, self.short_labels

    def record(self) -> dict[str, Any]:
        """The fields as a dict for JSON."""
        return {name: as_json(value) for name, value in vars(self).items()}


class Estimate(NamedTuple):
    """How good an index is now. A field is None if there are too few texts to tell."""

    documents: int
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    min_confidence: float | None = None
    coverage: float = 0.0
    outlook: tuple[Outlook, ...] = ()


class _ScoredTexts(NamedTuple):
    """One row for each distinct text. The last two are shares of the text's copies."""

    hashes: np.ndarray
    copies: np.ndarray
    confidences: np.ndarray
    winners: np.ndarray  # The number of the top label, or 0 if there is no answer.
    winner_is_right: np.ndarray
    is_exact: np.ndarray  # Whether the answer has exactly the right labels.

    def distinct(self, limit: int) -> "_ScoredTexts":
        """The rows of the lowest hashes, with those of the same text merged."""
        _, first, rows = np.unique(self.hashes, return_index=True, return_inverse=True)
        copies = np.bincount(rows, self.copies)
        right, exact = (np.bincount(rows, share * self.copies) / copies for share in self[-2:])
        merged = take_rows(self, first)._replace(
            copies=copies, winner_is_right=right, is_exact=exact
        )
        return take_rows(merged, slice(0, limit))

    def at_least(self, threshold: float) -> "_ScoredTexts":
        return take_rows(self, np.flatnonzero((self.winners > 0) & (self.confidences >= threshold)))

    def threshold(self, precision: float) -> float | None:
        answered = self.at_least(0)
        return lowest_threshold(answered.confidences, answered.winner_is_right, precision)

    def coverage(self, threshold: float | None) -> float:
        return len(self.at_least(threshold).hashes) / len(self.hashes) if threshold else 0.0

    def outlook(self, precision: float) -> list[Outlook]:
        """What more texts like these would show. That they also teach the index is left out."""
        answered, found = self.at_least(0), []
        coverage = self.coverage(self.threshold(precision))
        # Luck in a small sample will not be repeated, so confidence counts as much as outcome.
        likely = (answered.winner_is_right + answered.confidences) / 2
        for times in _MORE_EVIDENCE:
            then = self.coverage(lowest_threshold(answered.confidences, likely, precision, times))
            if then >= coverage + _WORTHWHILE_COVERAGE:
                found.append(Outlook(math.ceil(len(self.hashes) * (times - 1) / 10) * 10, then))
                coverage = then
        return found


def _classify(
    index: BaseIndex,
    searcher: Searcher,
    config: QueryConfig,
    texts: LabelledTexts,
    limit: int,
    progress: Callable[[int], object] | None = None,
) -> _ScoredTexts:
    """The answers for at most `limit` distinct texts, which are those with the lowest hashes."""

    def classify(batch: LabelledBatch) -> _ScoredTexts:
        hashes = batch.queries.hashes
        (found,) = predict(searcher, batch.queries, [config])
        answers = _ScoredTexts(
            hashes,
            np.ones(len(hashes)),
            familiar_confidences(searcher, found, config),
            found.tally.winners,
            batch.share_right(found.tally.winners),
            f1_by_row(batch.truth, found.labels) == 1,
        )
        # A test document that the index has learned says nothing about new ones.
        return take_rows(answers, ~is_stored(searcher, hashes)) if batch.documents else answers

    kept = _ScoredTexts(np.empty(0, np.uint64), *np.empty((5, 0), np.int64))
    for answers in texts.map(classify, config.k):
        kept = stack_rows([kept, answers]).distinct(limit)
        if progress:
            progress(len(answers.hashes))
    return kept


def _short_labels(answers: _ScoredTexts, names: list[str], target: float) -> list[LabelPrecision]:
    answered = np.bincount(answers.winners)
    shares = np.bincount(answers.winners, answers.winner_is_right) / np.maximum(answered, 1)
    short = [
        LabelPrecision(name, count, share, wilson_interval(share, count))
        for name, count, share in zip(names, answered.tolist(), shares.tolist(), strict=False)
        if count and share < target
    ]
    return sorted(short, key=lambda one: (one.precision, -one.answered, one.label))


def _why_none(answers: _ScoredTexts, target: float) -> str:
    failure = (
        f"no threshold gives a precision of {target:g} with {1 - RISK:.0%} confidence "
        f"on these {len(answers.hashes):,} texts"
    )
    if len(answers.at_least(0).hashes) < fewest_answers(target):
        return f"{failure}: that takes at least {fewest_answers(target):,} answers, so label more"
    lower = (percent / 100 for percent in range(99, 49, -1) if percent / 100 < target)
    best = next((one for one in lower if answers.threshold(one) is not None), None)
    return f"{failure}: label more" + (f", or ask for {best:g}" if best else "")


def with_stored(stats: IndexStats, options: QueryOptions) -> Any:
    """The options to store: those given, and the stored ones that they do not displace."""
    given = check_options(options)
    return without_stale(stats.settings.query_options, given) | given


def tune_threshold(
    index: BaseIndex,
    precision: float,
    test: Iterable[Document] | Iterable[str] | None = None,
    labels: Iterable[Any] | None = None,
    *,
    sample: int = DEFAULT_SAMPLE,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Threshold:
    """Store the lowest `min_confidence` whose precision is at least this, with 90% confidence.

    If there is none, nothing is stored. The other stored options stay. As the index changes, it
    chooses the threshold again by itself, or says that it cannot.

    Args:
        index: The index.
        precision: The share of the answers that must be right, such as 0.95.
        test: Labelled documents that the index does not hold; or texts, with `labels`. Without
            them, the index's own texts are classified by leave-one-out.
        labels: One for each text, as in `Index.add`.
        sample: The most texts to use, chosen by hash.
        dry_run: Store nothing.
        progress: Called with the size of each batch of texts as it is scored.
        **options: See `QueryOptions`. They are stored with the threshold, which holds for them.
    """
    require_index(index)
    sample, given = whole_number("sample", sample), check_options(options)
    if check_share("precision", precision) in (0, 1):
        raise UsageError("`precision=` must be between 0 and 1, such as 0.95")
    if "min_confidence" in given:
        raise UsageError("`min_confidence=` is what this finds: leave it out")
    if "familiar_only" in given:
        raise UsageError("a threshold holds only for familiar texts: leave out `familiar_only=`")
    documents = as_documents(index, test, labels)
    with index._runtime.snapshot() as searcher:
        stats = searcher.stats
        if stats.settings.regression:
            raise UsageError("regression has no confidence, so there is no threshold to find")
        require_texts(stats, 2 if documents is None else 1, "finding a threshold")
        config = stats.config(options)
        texts = LabelledTexts(index, searcher, documents, sample)
        answers = _classify(index, searcher, config, texts, sample, progress)
    scheme = "leave-one-out" if documents is None else "test data"
    result = Threshold(precision, scheme, len(answers.hashes), notes=texts.notes())
    if texts.already_indexed:
        result.notes.append(
            f"left out {texts.already_indexed:,} test documents whose text the index holds"
        )
    if texts.has_too_few:
        return result
    result.min_confidence = threshold = answers.threshold(precision)
    result.outlook = answers.outlook(precision)
    if threshold is None:
        result.notes.append(_why_none(answers, precision))
    if result.outlook:
        steps = (f"{more:,} more would give {share:.0%}" for more, share in result.outlook)
        result.notes.append(
            f"labels on random texts would raise coverage: about {', '.join(steps)}"
        )
    if threshold is None:
        return result

    sure = answers.at_least(threshold)
    result.coverage = answers.coverage(threshold)
    result.precision = float(sure.winner_is_right.mean())
    result.precision_interval = wilson_interval(result.precision, len(sure.hashes))
    result.short_labels = _short_labels(sure, texts.labels.names, precision)
    if not dry_run:
        promise = {"precision": precision, "sample": sample if documents is None else None}
        changed = with_stored(stats, options) | {"min_confidence": threshold}
        index._runtime.change_settings(lambda now: store_options(now, changed, promise))
        result.stored = True
    return result


def estimate(
    index: BaseIndex, precision: float = 0.95, **options: Unpack[QueryOptions]
) -> Estimate:
    """The index's accuracy, and the threshold and coverage at a precision, cheaply.

    It classifies at most 1,000 typical texts by leave-one-out, and stores nothing.
    """
    with index._runtime.snapshot() as searcher:
        if searcher.stats.settings.regression:
            return Estimate(0)
        config = searcher.stats.config(options)
        labelled = LabelledTexts(index, searcher, count=_ESTIMATE_SAMPLE)
        if len(labelled.sample or ()) < MIN_RANDOM_PICKS:
            return Estimate(len(labelled.sample or ()))
        answers = _classify(index, searcher, config, labelled, _ESTIMATE_SAMPLE)
    texts, accuracy = len(answers.hashes), float(answers.is_exact.mean())
    threshold = answers.threshold(precision)
    found = threshold, answers.coverage(threshold), tuple(answers.outlook(precision))
    return Estimate(texts, accuracy, wilson_interval(accuracy, texts), *found)
