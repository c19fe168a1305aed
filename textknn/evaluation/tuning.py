"""`tune`: compare other settings with the defaults by leave-one-out, and store the best."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack, cast

import numpy as np

from textknn.evaluation.batches import (
    DEFAULT_SAMPLE,
    BatchReader,
    LabelledBatch,
    require_index,
    require_texts,
)
from textknn.evaluation.label_rows import errors_by_row, f1_by_row
from textknn.evaluation.results import as_json
from textknn.evaluation.statistics import Interval, wilson_interval
from textknn.index.base import BaseIndex
from textknn.model.stats import IndexStats
from textknn.search.searcher import Searcher
from textknn.settings import (
    VOTES,
    WEIGHTINGS,
    Budget,
    QueryConfig,
    QueryOptions,
    Vote,
    check_options,
    resolve,
    whole_number,
)
from textknn.vote.predict import predict

# The ridge vote's work grows with the square of k, so its largest k is only for small samples.
_MAX_RIDGE_WORK = DEFAULT_SAMPLE * 128**2
_TUNED = {"k", "vote", "weighting", "word_share"}
_FIRST_ROUND = 250  # The texts in the first round. Each later round doubles the total.
# These three are in standard errors.
_SIGNIFICANT = 1.645  # A one-sided test at 5%.
_STOP_EARLY = 3.0  # This is stricter, because it is tested after every round.
_ALLOWANCE = 1.0  # A candidate is kept while this much more would put it on course to win.


def ks_to_try(vote: Vote, texts: int, queries: int) -> list[int]:
    """The values of k that are worth trying for this many queries in an index of this size."""
    work = min(queries, DEFAULT_SAMPLE) * vote.compares_neighbors
    return [k for k in vote.tuning_ks if k < texts and work * k**2 <= _MAX_RIDGE_WORK]


class CandidateScore(NamedTuple):
    """How one candidate did, on the texts that it was tried on.

    Attributes:
        interval: The 95% confidence interval of the score, if that is an accuracy.
        gain: How much better its score is than that of the defaults on the same texts.
        z: That gain in standard errors.
    """

    settings: QueryConfig
    texts: int
    score: float
    interval: Interval | None
    gain: float
    z: float


@dataclass
class Tuning:
    """What `tune` found.

    Attributes:
        settings: The winning settings, which are the defaults unless `improved`.
        measure: What a score is: `accuracy`, `f1` (the mean over documents) or `rmse`.
        sample: How many of the index's `texts` were classified.
        candidates: Those that were tried on the most texts first, and then the best first. There
            are none if the index has too few typical texts to compare them on.
        notes: What to bear in mind, and what to do next.
    """

    settings: QueryConfig
    improved: bool
    stored: bool
    measure: str
    sample: int
    texts: int
    winner: CandidateScore | None = None
    default: CandidateScore | None = None
    candidates: list[CandidateScore] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        """The fields as a dict for JSON."""
        return self.settings.record() | {name: as_json(v) for name, v in vars(self).items()}


@dataclass
class _PairedTest:
    """A candidate's losses, and its gains over the defaults. A text's copies are one sample."""

    texts: int = 0
    documents: int = 0
    loss: float = 0.0
    gain: float = 0.0
    squared_gain: float = 0.0

    def add(self, documents: int, losses: np.ndarray, default_losses: np.ndarray) -> None:
        gains = default_losses - losses
        self.texts += len(losses)
        self.documents += documents
        self.loss += float(losses.sum())
        self.gain += float(gains.sum())
        self.squared_gain += float(gains @ gains)

    @property
    def z(self) -> float:
        """When each answer is simply right or wrong, this is McNemar's statistic."""
        return self.gain / math.sqrt(self.squared_gain) if self.squared_gain else 0.0

    def may_win(self, sample: int) -> bool:
        """Whether the whole sample could still show a significant gain."""
        needed = _SIGNIFICANT * math.sqrt(self.texts / sample)
        return not self.squared_gain or self.z + _ALLOWANCE >= needed

    def score(self, config: QueryConfig, measure: str) -> CandidateScore:
        own, default = self.loss / self.documents, (self.loss + self.gain) / self.documents
        if measure == "rmse":
            own, default = math.sqrt(own), math.sqrt(max(default, 0))
        score = own if measure == "rmse" else 1 - own
        interval = wilson_interval(score, self.texts) if measure == "accuracy" else None
        return CandidateScore(config, self.texts, score, interval, default - own, self.z)


def _candidates(stats: IndexStats, fixed: dict[str, Any], queries: int) -> list[QueryConfig]:
    """The defaults, and then every other combination of the options that are not fixed."""
    default = resolve(cast(QueryOptions, fixed), {}, stats.texts)
    grid = (
        default._replace(k=k, vote=name, weighting=weighting)
        for weighting in WEIGHTINGS
        for name, vote in VOTES.items()
        if default.voting.compares_neighbors or not vote.compares_neighbors
        if fixed.get("vote", name) == name and fixed.get("weighting", weighting) == weighting
        for k in ([default.k] if "k" in fixed else ks_to_try(vote, stats.texts, queries))
    )
    return list(dict.fromkeys([default, *grid]))


def _losses(
    searcher: Searcher, configs: list[QueryConfig], budget: Budget, batch: LabelledBatch
) -> tuple[int, dict[QueryConfig, np.ndarray]]:
    """The batch's number of documents, and each text's loss under each config."""
    stats, losses = searcher.stats, {}
    for weighting in {config.weighting for config in configs}:  # Each needs its own search.
        alike = [config for config in configs if config.weighting == weighting]
        predictions = predict(searcher, batch.queries, alike, budget.batch_entries)
        for config, found in zip(alike, predictions, strict=True):
            predicted = found.labels.take(batch.text_rows)
            if stats.settings.regression:
                loss = errors_by_row(batch.truth, predicted, stats.mean) ** 2
            else:
                loss = 1 - f1_by_row(batch.truth, predicted)
            losses[config] = np.bincount(batch.text_rows, loss)
    return batch.truth.n_rows, losses


def _compare(
    index: BaseIndex,
    searcher: Searcher,
    candidates: list[QueryConfig],
    hashes: np.ndarray,
    progress: Callable[[int], object] | None,
) -> dict[QueryConfig, _PairedTest]:
    """Test each candidate against the first, dropping the hopeless ones after each round."""
    tests = {config: _PairedTest() for config in candidates}
    default, budget, start = candidates[0], index.budget, 0
    reader = BatchReader(searcher, index, max(config.k for config in candidates))
    while start < len(hashes):
        some = hashes[start : (start := max(2 * start, _FIRST_ROUND))]
        work = functools.partial(_losses, searcher, candidates, budget)
        for documents, losses in index.workers.map(work, reader.with_hashes(some)):
            for config, own in losses.items():
                tests[config].add(documents, own, losses[default])
            if progress:
                progress(documents)
        candidates = [config for config in candidates if tests[config].may_win(len(hashes))]
        if len(candidates) == 2 and tests[candidates[1]].z >= _STOP_EARLY:
            break
    return tests


def tune(
    index: BaseIndex,
    *,
    sample: int = DEFAULT_SAMPLE,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Tuning:
    """Choose k, the vote and the weighting from the index's own documents, and store them.

    The defaults stay unless a paired test shows a significant gain for another candidate.

    Args:
        index: Its stored k, vote and weighting are replaced. Its other stored options stay.
        sample: The most texts to classify, chosen by hash. All texts serve as neighbours.
        dry_run: Store nothing.
        progress: Called with the size of each batch of documents as it is scored.
        **options: Any of `QueryOptions`, to hold fixed.
    """
    require_index(index)
    sample, fixed = whole_number("sample", sample), check_options(options)
    with index.snapshot() as searcher:
        stats = searcher.stats
        require_texts(stats, 2, "tuning")
        stored = stats.settings.query_options
        same_metric = fixed.get("metric") in (None, stored.get("metric", "cosine"))
        kept = stored.keys() - _TUNED if same_metric else stored.keys() & {"min_confidence"}
        fixed = {name: stored[name] for name in kept} | fixed
        measure = "rmse" if stats.settings.regression else "f1" if stats.multi_label else "accuracy"
        reader = BatchReader(searcher, index, 1)
        hashes = reader.sample(sample).hashes
        if reader.has_too_few:
            unchanged = stats.config({})
            return Tuning(unchanged, False, False, measure, 0, stats.texts, notes=reader.notes())
        tests = _compare(index, searcher, _candidates(stats, fixed, len(hashes)), hashes, progress)
    scores = [test.score(config, measure) for config, test in tests.items()]
    default, ranked = scores[0], sorted(scores, key=lambda one: (-one.texts, -one.gain))
    proven = (one for one in ranked if one.texts == default.texts and one.z >= _SIGNIFICANT)
    winner, notes = next(proven, default), reader.notes()
    if winner != default:
        fixed |= {name: value for name, value in winner.settings.record().items() if name in _TUNED}
    if not dry_run and fixed != stored:
        index.configure(**fixed)
        threshold = stats.config({}).min_confidence
        if threshold == winner.settings.min_confidence != 0 and winner.settings != stats.config({}):
            notes.append(
                f"the stored threshold of {threshold:g} stays, but was chosen for the old "
                "settings: choose it again with `precision=`"
            )
    outcome = winner.settings, winner != default, not dry_run, measure
    return Tuning(*outcome, default.texts, stats.texts, winner, default, ranked, notes)
