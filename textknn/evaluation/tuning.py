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
from textknn.facts import Facts
from textknn.learner import Learner
from textknn.search.corpus import Corpus, fetch_in_pieces
from textknn.settings import (
    VOTES,
    WEIGHTINGS,
    Budget,
    Choices,
    Method,
    check_choices,
    resolve,
    whole_number,
)

USUAL_SAMPLE = 20_000
_KS = {
    "ridge": (16, 32, 64, 128, 256),
    "weighted": (5, 10, 20, 30, 50, 100),
    "majority": (1, 3, 5, 7, 9, 15, 21, 31),
}
# The ridge vote's work grows with the square of k, so its largest k is for small samples alone.
_RIDGE_WORK = USUAL_SAMPLE * 128**2
_FIRST_ROUND = 250  # texts; each later round doubles the total
_BEYOND_NOISE = 1.645  # standard errors: one-sided, at 5%
_DECISIVE = 3.0  # strict, since the race is looked at after every round
_HOPE = 1.0  # a candidate races on while luck of this many standard errors could make it win


def usual_ks(vote: str, texts: int, asked: int) -> list[int]:
    """The values of k worth trying for so many questions among so many texts."""
    work = min(asked, USUAL_SAMPLE) * (vote == "ridge")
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

    settings: Method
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

    def trial(self, method: Method, regression: bool) -> Trial:
        own, default = self.loss / self.documents, (self.loss + self.gain) / self.documents
        if regression:
            own, default = math.sqrt(own), math.sqrt(max(default, 0))
        score = own if regression else 1 - own
        return Trial(*method[:3], self.texts, score, default - own, self.z)


def _candidates(facts: Facts, fixed: dict[str, Any], asked: int) -> list[Method]:
    """The defaults, then the others. What is fixed does not vary."""
    default = resolve(cast(Choices, fixed), {}, facts.texts)
    grid = (
        default._replace(k=k, vote=vote, weighting=weighting)
        for weighting in WEIGHTINGS
        for vote in VOTES
        if vote != "ridge" or default.vote == "ridge"
        if fixed.get("vote", vote) == vote and fixed.get("weighting", weighting) == weighting
        for k in ([default.k] if "k" in fixed else usual_ks(vote, facts.texts, asked))
    )
    return list(dict.fromkeys([default, *grid]))


def _losses(
    corpus: Corpus, methods: list[Method], budget: Budget, cases: Cases
) -> tuple[int, dict[Method, np.ndarray]]:
    """The batch's documents, and each text's loss under each method. One search per weighting."""
    facts, losses = corpus.facts, {}
    questions = cases.questions(facts, leave_out=True)
    by_weighting = sorted(methods, key=lambda method: method.weighting)
    for _, group in groupby(by_weighting, lambda method: method.weighting):
        alike = list(group)
        for method, guesses in zip(alike, guess(corpus, questions, alike, budget)[0], strict=True):
            guessed = guesses.labels.take(cases.owners)
            if facts.profile.regression:
                loss = errors(cases.truth, guessed, facts.mean) ** 2
            else:
                loss = 1 - overlaps(cases.truth, guessed)
            losses[method] = np.bincount(cases.owners, loss)
    return cases.truth.height, losses


def _rounds(keys: np.ndarray) -> Iterator[np.ndarray]:
    start = 0
    while start < len(keys):
        yield keys[start : (start := max(2 * start, _FIRST_ROUND))]


def _race(
    index: Learner,
    corpus: Corpus,
    candidates: list[Method],
    keys: np.ndarray,
    progress: Callable[[int], object] | None,
) -> dict[Method, _Record]:
    records = {method: _Record() for method in candidates}
    default, labels, budget = candidates[0], Labels(corpus.facts), index.budget
    for some in _rounds(keys):
        widest = max(method.k for method in candidates)
        batches = stored_cases(
            corpus, fetch_in_pieces(corpus, some, budget.batch_entries // 4), labels, budget, widest
        )
        work = functools.partial(_losses, corpus, candidates, budget)
        for documents, losses in index.workers.map(work, batches):
            for method, own in losses.items():
                records[method].add(documents, own, losses[default])
            if progress:
                progress(documents)
        candidates = [method for method in candidates if records[method].may_win(len(keys))]
        if len(candidates) == 2 and records[candidates[1]].z >= _DECISIVE:
            break
    return records


def tune(
    index: Learner,
    *,
    sample: int = USUAL_SAMPLE,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
    **choices: Unpack[Choices],
) -> Tuning:
    """Choose k, the vote and the weighting from the index's own documents, and store them.

    The defaults stay unless a paired test puts another candidate's gain beyond noise.

    Args:
        index: Its stored k, vote and weighting are replaced. Its metric and norm stay.
        sample: The most texts to ask about, chosen by hash. All texts serve as neighbours.
        dry_run: Store nothing.
        progress: Called with the size of each batch of documents as it is scored.
        **choices: Any of `k`, `vote`, `weighting`, `metric` and `norm`, to hold fixed.
    """
    require_index(index)
    sample, fixed = whole_number("sample", sample), check_choices(choices)
    with index.snapshot() as corpus:
        facts = corpus.facts
        require_texts(facts, 2, "tuning")
        stored = facts.profile.choices
        if fixed.get("metric") in (None, stored.get("metric", "cosine")):
            fixed = {name: stored[name] for name in ("metric", "norm") if name in stored} | fixed
        keys = corpus.lowest_keys(sample)
        candidates = _candidates(facts, fixed, len(keys))
        records = _race(index, corpus, candidates, keys, progress)
    regression = facts.profile.regression
    trials = {method: record.trial(method, regression) for method, record in records.items()}
    ranked = sorted(trials, key=lambda method: (-trials[method].texts, -trials[method].gain))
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
        "rmse" if regression else "f1" if facts.multi_label else "accuracy",
        asked,
        facts.texts,
        trials[winner],
        trials[default],
        [trials[method] for method in ranked],
    )
