"""`tune`: compare other settings with the defaults by leave-one-out, and store the best."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack, cast

from textknn.common.settings import (
    VOTES,
    WEIGHTINGS,
    QueryConfig,
    QueryOptions,
    Vote,
    check_options,
    resolve,
    whole_number,
    without_stale,
)
from textknn.engine.kernels.csr import Csr
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.tabular import Cells, Tabular, cells_of
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.held_out import map_held_out
from textknn.engine.vote.mixing import word_share
from textknn.evaluation.analyzers import AnalyzerScore, better_analyzer, compare_analyzers
from textknn.evaluation.batches import DEFAULT_SAMPLE, LabelledTexts, require_index, require_texts
from textknn.evaluation.comparison import SIGNIFICANT, PairedTest, measure_for, text_losses
from textknn.evaluation.results import as_json
from textknn.evaluation.statistics import Interval
from textknn.index.base import BaseIndex

_TUNED = {"k", "vote", "weighting", "word_share"}
_WORD_SHARES = (0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0)
# The ridge vote's work grows with the square of k, so its largest k is only for small samples.
_MAX_RIDGE_WORK = DEFAULT_SAMPLE * 128**2
_FIRST_ROUND = 250  # The texts in the first round. Each later round doubles the total.
_STOP_EARLY = 3.0  # In standard errors. It is strict, because it is tested after every round.


def ks_to_try(vote: Vote, texts: int, queries: int) -> list[int]:
    """The values of k that are worth trying for this many queries in an index of this size."""
    work = min(queries, DEFAULT_SAMPLE) if vote.compares_neighbors else 0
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


@dataclass(repr=False)
class Tuning(Tabular):
    """What `tune` found.

    Attributes:
        settings: The winning settings, which are the defaults unless `improved`.
        measure: What a score is: `accuracy`, `f1` (the mean over documents) or `rmse`.
        sample: How many of the index's `texts` were classified.
        candidates: Those that were tried on the most texts first, and then the best first. There
            are none if the index has too few typical texts to compare them on.
        analyzers: Each analyser's score, the best first, if the index keeps its texts.
        better_analyzer: One that beat the index's own. Only `rebuild` changes the analyser.
        notes: What to bear in mind, and what to do next.
    """

    settings: QueryConfig
    measure: str
    texts: int
    sample: int = 0
    improved: bool = False
    stored: bool = False
    winner: CandidateScore | None = field(default=None, repr=False)
    default: CandidateScore | None = field(default=None, repr=False)
    candidates: list[CandidateScore] = field(default_factory=list, repr=False)
    analyzers: list[AnalyzerScore] = field(default_factory=list, repr=False)
    better_analyzer: str | None = None
    notes: list[str] = field(default_factory=list)

    def _cells(self) -> Cells:
        tuned = (f"settings.{name}" for name in QueryConfig._fields if name in _TUNED)
        return cells_of(self.candidates, *tuned, *CandidateScore._fields[1:])

    def record(self) -> dict[str, Any]:
        """The fields as a dict for JSON."""
        return self.settings.record() | {name: as_json(v) for name, v in vars(self).items()}


def _fixed_options(given: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, and the stored ones that `tune` does not choose."""
    kept = without_stale(stored, given)
    return {name: value for name, value in kept.items() if name not in _TUNED} | given


def _references(stats: IndexStats, fixed: dict[str, Any]) -> list[QueryConfig]:
    """The defaults and, if those use embeddings that may be switched off, words alone."""
    default = resolve(cast(QueryOptions, fixed), {}, stats.texts)
    may_choose = word_share(default, stats) < 1 and "word_share" not in fixed
    return [default, default._replace(word_share=1.0)] if may_choose else [default]


def _challengers(
    stats: IndexStats, references: list[QueryConfig], fixed: dict[str, Any], queries: int
) -> list[QueryConfig]:
    """The other combinations of the options that are not fixed."""
    default, found = references[0], []
    if len(references) > 1:
        shares = [share for share in _WORD_SHARES if share != word_share(default, stats)]
        found += [default._replace(word_share=share) for share in shares]
    for name, vote in VOTES.items():
        if vote.compares_neighbors:
            bases = references if default.voting.compares_neighbors else []
        else:  # Such a vote uses words alone.
            bases = [default] if fixed.get("word_share", 1) == 1 else []
        found += (
            base._replace(k=k, vote=name, weighting=weighting)
            for base in bases
            for weighting in WEIGHTINGS
            if fixed.get("vote", name) == name and fixed.get("weighting", weighting) == weighting
            for k in ([default.k] if "k" in fixed else ks_to_try(vote, stats.texts, queries))
        )
    return [config for config in dict.fromkeys(found) if config not in references]


def _compare(
    index: BaseIndex,
    searcher: Searcher,
    references: list[QueryConfig],
    challengers: list[QueryConfig],
    groups: Csr,
    progress: Callable[[int], object] | None,
) -> dict[QueryConfig, PairedTest]:
    """Test each config against the first reference, dropping hopeless challengers in rounds."""
    tests = {config: PairedTest() for config in references + challengers}
    start, k = 0, max(config.k for config in tests)
    while start < groups.n_rows:
        end = min(max(2 * start, _FIRST_ROUND), groups.n_rows)
        work = functools.partial(text_losses, searcher, references + challengers)
        some = groups.slice_rows(start, end)
        for losses in map_held_out(searcher, some, work, k, index._runtime.workers.map):
            for config, own in losses.items():
                tests[config].add(own, losses[references[0]])
            if progress:
                progress(len(losses[references[0]]))
        challengers = [config for config in challengers if tests[config].may_win(groups.n_rows)]
        rivals = references[1:] + challengers
        if len(rivals) == 1 and tests[rivals[0]].z >= _STOP_EARLY:
            break
        start = end
    return tests


def _winner(references: list[CandidateScore], ranked: list[CandidateScore]) -> CandidateScore:
    """The best candidate with a significant gain, or else the best reference.

    Words alone win with any gain at all. They are faster, so embeddings must do as well.
    """
    finished = (one for one in ranked if one.texts == references[0].texts)
    return next(one for one in finished if one in references or one.z >= SIGNIFICANT)


def _analyzer_note(better: AnalyzerScore, result: Tuning) -> str:
    note = (
        f"the {better.analyzer} analyser is better by {better.gain:.3f} in {result.measure}: "
        f"to change to it, run textknn rebuild `analyzer={better.analyzer!r}` and tune again"
    )
    if better.indexed < result.texts:
        note += f" (measured on {better.indexed:,} texts; the gain may be smaller on all of them)"
    return note


def _threshold_note(threshold: float, config: QueryConfig, stats: IndexStats) -> str:
    chosen = config._replace(min_confidence=0.0, label_weights=None).record()
    if stats.settings.embedding_model and config.voting.compares_neighbors:
        chosen["word_share"] = word_share(config, stats)
    arguments = " ".join(f"`{name}={value!r}`" for name, value in chosen.items())
    return (
        f"the stored threshold of {threshold:g} holds only for the present settings: to change "
        f"both, tune with `precision=P` {arguments}; to drop it, tune with `min_confidence=0`"
    )


def tune(
    index: BaseIndex,
    *,
    sample: int = DEFAULT_SAMPLE,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Tuning:
    """Choose k, the vote, the weighting and the words' share by leave-one-out, and store them.

    The defaults stay unless a paired test shows a significant gain for another candidate. The other
    analysers are tried too, but not applied: that would rewrite the index and slow its queries.

    A stored threshold was chosen for the present settings, so while there is one, other settings
    are stored only if `min_confidence` is given too.

    Args:
        index: Its stored values of those four options are replaced. Its other options stay.
        sample: The most texts to classify, chosen by hash. All texts serve as neighbours.
        dry_run: Store nothing.
        progress: Called with the size of each batch of documents as it is scored.
        **options: Any of `QueryOptions`, to hold fixed.
    """
    require_index(index)
    sample, given = whole_number("sample", sample), check_options(options)
    with index._runtime.snapshot() as searcher:
        stats = searcher.stats
        require_texts(stats, 2, "tuning")
        before = stats.config({})
        fixed = _fixed_options(given, stats.settings.query_options)
        texts = LabelledTexts(index, searcher, count=sample)
        result = Tuning(before, measure_for(stats), stats.texts, notes=texts.notes())
        if texts.has_too_few or not texts.sample:
            return result
        references, groups = _references(stats, fixed), texts.sample.groups
        challengers = _challengers(stats, references, fixed, groups.n_rows)
        tests = _compare(index, searcher, references, challengers, groups, progress)
        scores = [CandidateScore(c, *test.outcome(result.measure)) for c, test in tests.items()]
        result.candidates = sorted(scores, key=lambda one: (-one.texts, -one.gain))
        result.default = default = scores[0]
        result.winner = winner = _winner(scores[: len(references)], result.candidates)
        result.settings, result.improved = winner.settings, winner != default
        result.sample = default.texts
        if stats.settings.keep_text:
            result.analyzers = compare_analyzers(index, searcher, winner.settings, groups)
    if better := better_analyzer(result.analyzers):
        result.better_analyzer = better.analyzer
        result.notes.append(_analyzer_note(better, result))
    if result.improved:
        fixed |= {name: value for name, value in winner.settings.record().items() if name in _TUNED}
    result.stored = not dry_run
    if before.min_confidence and "min_confidence" not in given and winner.settings != before:
        result.stored = False
        result.notes.append(_threshold_note(before.min_confidence, winner.settings, stats))
    if result.stored and fixed != stats.settings.query_options:
        index.configure(**fixed)
    return result
