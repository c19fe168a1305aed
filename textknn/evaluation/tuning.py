"""`tune`: race k, vote and weighting against the defaults, by leave-one-out."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, Unpack, cast

import numpy as np

from textknn.evaluation.cases import Cases, Labels, require_index, require_texts, stored_cases
from textknn.evaluation.guesses import guess
from textknn.evaluation.scores import errors, overlaps
from textknn.index.base import BaseIndex
from textknn.model.stats import IndexStats
from textknn.search.searcher import Searcher, fetch_in_batches
from textknn.settings import (
    VOTES,
    WEIGHTINGS,
    Budget,
    QueryConfig,
    QueryOptions,
    check_options,
    resolve,
    whole_number,
)

DEFAULT_SAMPLE = 20_000
_KS = {
    "ridge": (16, 32, 64, 128, 256),
    "weighted": (5, 10, 20, 30, 50, 100),
    "majority": (1, 3, 5, 7, 9, 15, 21, 31),
}
# The ridge vote's work grows with the square of k, so its largest k is for small samples alone.
_RIDGE_WORK = DEFAULT_SAMPLE * 128**2
_FIRST_ROUND = 250  # texts; each later round doubles the total
_BEYOND_NOISE = 1.645  # standard errors: one-sided, at 5%
_DECISIVE = 3.0  # strict, since the race is looked at after every round
_HOPE = 1.0  # a candidate races on while luck of this many standard errors could make it win


def usual_ks(vote: str, texts: int, asked: int) -> list[int]:
    """The values of k worth trying for so many questions among so many texts."""
    work = min(asked, DEFAULT_SAMPLE) * (vote == "ridge")
    return [k for k in _KS[vote] if k < texts and work * k**2 <= _RIDGE_WORK]


class Trial(NamedTuple):
    """How one candidate did, on the texts that it was tried on.

    Attributes:
        gain: How much better its score is than the defaults' on the same texts.
        z: That gain in standard errors.
    """

    k: int
    vote: str
    weighting: str
    texts: int
    score: float
    gain: float
    z: float


@dataclass
class Tuning:
    """What `tune` found.

    Attributes:
        settings: The winner; the defaults, unless `improved`.
        measure: What a score is: `accuracy`, `f1` (the mean over documents) or `rmse`.
        sample: How many of the index's `texts` were asked about.
        trials: Every candidate: those that lasted longest first, and then the best.
    """

    settings: QueryConfig
    improved: bool
    stored: bool
    measure: str
    sample: int
    texts: int
    winner: Trial
    default: Trial
    trials: list[Trial]

    def record(self) -> dict[str, Any]:
        """As JSON takes it."""
        fields = vars(self) | {"trials": [trial._asdict() for trial in self.trials]}
        fields |= {"winner": self.winner._asdict(), "default": self.default._asdict()}
        return self.settings._asdict() | fields | {"settings": self.settings._asdict()}


@dataclass
class _Record:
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
        """For right and wrong answers, this is McNemar's statistic."""
        return self.gain / math.sqrt(self.squared_gain) if self.squared_gain else 0.0

    def may_win(self, sample: int) -> bool:
        """Whether the whole sample could still show a gain beyond noise."""
        return not self.squared_gain or (
            self.z + _HOPE >= _BEYOND_NOISE * math.sqrt(self.texts / sample)
        )

    def trial(self, config: QueryConfig, regression: bool) -> Trial:
        own, default = self.loss / self.documents, (self.loss + self.gain) / self.documents
        if regression:
            own, default = math.sqrt(own), math.sqrt(max(default, 0))
        score = own if regression else 1 - own
        return Trial(*config[:3], self.texts, score, default - own, self.z)


def _candidates(stats: IndexStats, fixed: dict[str, Any], asked: int) -> list[QueryConfig]:
    """The defaults, then the others. What is fixed does not vary."""
    default = resolve(cast(QueryOptions, fixed), {}, stats.texts)
    grid = (
        default._replace(k=k, vote=vote, weighting=weighting)
        for weighting in WEIGHTINGS
        for vote in VOTES
        if vote != "ridge" or default.vote == "ridge"
        if fixed.get("vote", vote) == vote and fixed.get("weighting", weighting) == weighting
        for k in ([default.k] if "k" in fixed else usual_ks(vote, stats.texts, asked))
    )
    return list(dict.fromkeys([default, *grid]))


def _losses(
    searcher: Searcher, configs: list[QueryConfig], budget: Budget, cases: Cases
) -> tuple[int, dict[QueryConfig, np.ndarray]]:
    """The batch's documents, and each text's loss under each method. One search per weighting."""
    stats, losses = searcher.stats, {}
    tokenized = cases.tokenized(stats, leave_out=True)
    by_weighting = sorted(configs, key=lambda config: config.weighting)
    for _, group in groupby(by_weighting, lambda config: config.weighting):
        alike = list(group)
        for config, guesses in zip(
            alike, guess(searcher, tokenized, alike, budget)[0], strict=True
        ):
            guessed = guesses.labels.take(cases.owners)
            if stats.settings.regression:
                loss = errors(cases.truth, guessed, stats.mean) ** 2
            else:
                loss = 1 - overlaps(cases.truth, guessed)
            losses[config] = np.bincount(cases.owners, loss)
    return cases.truth.n_rows, losses


def _rounds(hashes: np.ndarray) -> Iterator[np.ndarray]:
    start = 0
    while start < len(hashes):
        yield hashes[start : (start := max(2 * start, _FIRST_ROUND))]


def _race(
    index: BaseIndex,
    searcher: Searcher,
    candidates: list[QueryConfig],
    hashes: np.ndarray,
    progress: Callable[[int], object] | None,
) -> dict[QueryConfig, _Record]:
    records = {config: _Record() for config in candidates}
    default, labels, budget = candidates[0], Labels(searcher.stats), index.budget
    for some in _rounds(hashes):
        widest = max(config.k for config in candidates)
        batches = stored_cases(
            searcher,
            fetch_in_batches(searcher, some, budget.batch_entries // 4),
            labels,
            budget,
            widest,
        )
        work = functools.partial(_losses, searcher, candidates, budget)
        for documents, losses in index.workers.map(work, batches):
            for config, own in losses.items():
                records[config].add(documents, own, losses[default])
            if progress:
                progress(documents)
        candidates = [config for config in candidates if records[config].may_win(len(hashes))]
        if len(candidates) == 2 and records[candidates[1]].z >= _DECISIVE:
            break
    return records


def tune(
    index: BaseIndex,
    *,
    sample: int = DEFAULT_SAMPLE,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Tuning:
    """Choose k, the vote and the weighting from the index's own documents, and store them.

    The defaults stay unless a paired test puts another candidate's gain beyond noise.

    Args:
        index: Its stored k, vote and weighting are replaced. Its metric and norm stay.
        sample: The most texts to ask about, chosen by hash. All texts serve as neighbours.
        dry_run: Store nothing.
        progress: Called with the size of each batch of documents as it is scored.
        **choices: Any of `k`, `vote`, `weighting`, `measure` and `norm`, to hold fixed.
    """
    require_index(index)
    sample, fixed = whole_number("sample", sample), check_options(options)
    with index.snapshot() as searcher:
        stats = searcher.stats
        require_texts(stats, 2, "tuning")
        stored = stats.settings.query_options
        if fixed.get("metric") in (None, stored.get("metric", "cosine")):
            fixed = {name: stored[name] for name in ("metric", "norm") if name in stored} | fixed
        hashes = searcher.lowest_hashes(sample)
        candidates = _candidates(stats, fixed, len(hashes))
        records = _race(index, searcher, candidates, hashes, progress)
    regression = stats.settings.regression
    trials = {config: record.trial(config, regression) for config, record in records.items()}
    ranked = sorted(trials, key=lambda config: (-trials[config].texts, -trials[config].gain))
    default, asked = candidates[0], trials[candidates[0]].texts
    proven = (m for m in ranked if trials[m].texts == asked and trials[m].z >= _BEYOND_NOISE)
    winner = next(proven, default)
    if winner != default:
        fixed |= {"k": winner.k, "vote": winner.vote, "weighting": winner.weighting}
    if not dry_run and fixed != stored:
        index.configure(**fixed)
    return Tuning(
        winner,
        winner != default,
        not dry_run,
        "rmse" if regression else "f1" if stats.multi_label else "accuracy",
        asked,
        stats.texts,
        trials[winner],
        trials[default],
        [trials[config] for config in ranked],
    )
