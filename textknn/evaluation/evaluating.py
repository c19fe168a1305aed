"""`evaluate`: ask about documents whose labels are known, and score the answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Unpack

import numpy as np

from textknn.errors import InputError, UsageError
from textknn.evaluation.baselines import fit_baselines
from textknn.evaluation.cases import (
    Cases,
    Labels,
    all_cases,
    fetch_held,
    given_cases,
    require_index,
    require_texts,
    stored_cases,
)
from textknn.evaluation.guesses import Guesses, Voters, guess, rounded
from textknn.evaluation.linear import MAX_LABELS
from textknn.evaluation.mistakes import WorstMistakes
from textknn.evaluation.outcome import Evaluation
from textknn.evaluation.scores import Scoreboard
from textknn.evaluation.splits import Part, StratifiedSplitter, texts_of, without
from textknn.evaluation.tuning import DEFAULT_SAMPLE, usual_ks
from textknn.index.base import BaseIndex
from textknn.model.document import Document, zip_documents
from textknn.search.searcher import Searcher
from textknn.settings import QueryOptions, whole_number
from textknn.util.iterables import require_iterable
from textknn.vote.confidence import check_min_confidence

_BASELINE_FOLDS = 5


class _Evaluator:
    """The running counts of one evaluation."""

    def __init__(
        self,
        index: BaseIndex,
        searcher: Searcher,
        options: QueryOptions,
        min_confidence: float,
        by_k: bool,
        progress: Callable[[int], object] | None,
    ) -> None:
        self._index, self._searcher, self._choices = index, searcher, options
        self._min_confidence, self._progress = min_confidence, progress
        stats = searcher.stats
        self._config = stats.config(options)
        self._ks = usual_ks(self._config.vote, stats.texts, DEFAULT_SAMPLE) if by_k else []
        self._widest = max([self._config.k, *self._ks])
        self._labels = Labels(stats)
        self._board = Scoreboard(stats)
        self._other_ks = {k: Scoreboard(stats) for k in self._ks if k != self._config.k}
        self._baselines: dict[str, Scoreboard] = defaultdict(lambda: Scoreboard(stats))
        self._mistakes = WorstMistakes(self._labels)
        self._already_indexed = 0
        self.notes: list[str] = []

    def _count(self, board: Scoreboard, cases: Cases, guesses: Guesses) -> Guesses:
        guesses = rounded(guesses, self._searcher).take(cases.owners).at_least(self._min_confidence)
        board.add(cases.truth, guesses)
        return guesses

    def _score(
        self,
        taught: Searcher,
        batches: Iterable[Cases],
        *,
        leave_out: bool = False,
        knn: bool = True,
        baselines: bool = False,
    ) -> None:
        """Score what `taught` answers, by its neighbours, its baselines or both."""
        budget, config = self._index.budget, taught.stats.config(self._choices)
        configs = [config, *(config._replace(k=k) for k in self._other_ks)]
        learners = fit_baselines(taught, budget) if baselines else {}

        def answer(cases: Cases) -> tuple[Cases, tuple[list[Guesses], Voters] | None]:
            tokenized = cases.tokenized(taught.stats, leave_out)
            return cases, guess(taught, tokenized, configs, budget) if knn else None

        for cases, answers in self._index.workers.map(answer, batches):
            for name, learner in learners.items():
                self._count(self._baselines[name], cases, learner(cases))
            if answers:
                (own, *others), voters = answers
                self._mistakes.add(cases, self._count(self._board, cases, own), voters)
                for board, guesses in zip(self._other_ks.values(), others, strict=True):
                    self._count(board, cases, guesses)
                if self._progress:
                    self._progress(cases.truth.n_rows)

    def _noting_overlap(self, cases: Cases) -> Cases:
        held = fetch_held(self._searcher, np.unique(cases.texts.hashes))
        self._already_indexed += int(np.isin(cases.texts.hashes, held.hashes).sum())
        return cases

    def on_test_data(self, documents: Iterable[Document], baselines: bool) -> None:
        stats, budget = self._searcher.stats, self._index.budget
        batches = given_cases(documents, stats, self._labels, budget, self._widest)
        self._score(self._searcher, map(self._noting_overlap, batches), baselines=baselines)
        if self._already_indexed:
            self.notes.append(
                f"the index already holds the text of {self._already_indexed:,} of the "
                f"{self._board.documents:,} test documents, which flatters the scores"
            )
        if new := self._labels.names[len(stats.names) :]:
            self.notes.append(
                f"the index lacks {len(new):,} of the test data's labels, such as {min(new)!r}"
            )

    def on_parts(self, parts: Iterable[Part], *, baselines: bool, knn: bool = True) -> None:
        searcher, budget = self._searcher, self._index.budget
        for part in parts:
            with without(searcher, part, budget, self._index.workers) as rest:
                if not rest.stats.texts:
                    raise UsageError("the hold-out leaves no text to learn from: make it smaller")
                held = texts_of(searcher, part, budget)
                batches = stored_cases(searcher, held, self._labels, budget, self._widest)
                self._score(rest, batches, knn=knn, baselines=baselines)

    def leaving_one_out(self, baselines: bool) -> None:
        searcher, budget = self._searcher, self._index.budget
        self._score(
            searcher, all_cases(searcher, self._labels, budget, self._widest), leave_out=True
        )
        if baselines:
            folds = min(_BASELINE_FOLDS, searcher.stats.texts)
            self.on_parts(
                StratifiedSplitter(searcher, budget).folds(folds), baselines=True, knn=False
            )
            self.notes.append(f"the baselines are scored on {folds} folds, so they learn from less")

    def result(self, scheme: str) -> Evaluation:
        board, names = self._board, self._labels.names
        figures: dict[str, Any] = board.figures()
        chief = next(iter(figures))
        if board.calibration():  # regression has none, and nor do unsure answers
            figures["calibration_error"] = board.calibration_error()
        if self._baselines and len(self._searcher.stats.labels) > MAX_LABELS:
            self.notes.append(f"the linear baseline knows only the {MAX_LABELS} largest labels")
        boards = self._other_ks | {self._config.k: board} if self._ks else {}
        return Evaluation(
            scheme,
            self._config,
            board.documents,
            board.unsure,
            self._already_indexed,
            chief,
            **figures,
            labels=board.by_label(names),
            confusions=board.confusions(names),
            coverage=board.coverage(),
            calibration=board.calibration(),
            baselines={name: scored.figures() for name, scored in self._baselines.items()},
            by_k=[(k, boards[k].figures()[chief]) for k in sorted(boards)],
            mistakes=self._mistakes.described(self._searcher),
            notes=self.notes,
        )


def evaluate(
    index: BaseIndex,
    test: Iterable[Document] | Iterable[str] | None = None,
    labels: Iterable[Any] | None = None,
    *,
    folds: int | None = None,
    holdout: float | None = None,
    baselines: bool = False,
    by_k: bool = False,
    min_confidence: float = 0.0,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Evaluation:
    """Score an index, on test data or on its own documents. By default, by leave-one-out.

    Args:
        index: It is only read.
        test: Labelled documents, such as those of `textknn.read`; or texts, with `labels`.
        labels: One for each text, as in `Index.add`.
        folds: Cross-validate on this many stratified folds.
        holdout: Test on this stratified share of the texts, and learn from the rest.
        baselines: Also score the most frequent label, a rote learner and a linear model.
        by_k: Also score other values of k, from the same search.
        min_confidence: Below this, an answer is unsure, which counts as wrong.
        progress: Called with the size of each batch of documents as it is scored.
        **choices: `k`, `vote`, `weighting`, `metric` and `norm`; see `QueryOptions`.
    """
    require_index(index)
    if (test is not None) + (folds is not None) + (holdout is not None) > 1:
        raise UsageError("give at most one of test data, folds and holdout")
    if labels is not None and test is None:
        raise UsageError("labels came without their texts: give both")
    if folds is not None and whole_number("folds", folds) < 2:
        raise UsageError("one fold leaves nothing to learn from: give 2 or more")
    if holdout is not None and not (isinstance(holdout, float) and 0 < holdout < 1):
        raise UsageError(f"holdout must be a share between 0 and 1, such as 0.2, not {holdout!r}")
    with index.snapshot() as searcher:
        check_min_confidence(min_confidence, searcher.stats)
        if min_confidence and by_k:
            raise UsageError("confidence is fitted to one k: leave min_confidence out of a report")
        exam = _Evaluator(index, searcher, options, min_confidence, by_k, progress)
        scheme = "leave-one-out"
        if test is not None:
            scheme = "test data"
        elif folds or holdout:
            scheme = f"{folds} folds" if folds else f"a hold-out of {holdout:g}"
        require_texts(searcher.stats, 1 if test is not None else folds or 2, f"scoring on {scheme}")
        if test is not None:
            given = require_iterable("test", test)
            index.prepare_reader(given)
            exam.on_test_data(
                given if labels is None else zip_documents(given, labels, None), baselines
            )
        elif folds:
            exam.on_parts(
                StratifiedSplitter(searcher, index.budget).folds(folds), baselines=baselines
            )
        elif holdout:
            exam.on_parts(
                [StratifiedSplitter(searcher, index.budget).holdout(holdout)], baselines=baselines
            )
        else:
            exam.leaving_one_out(baselines)
        result = exam.result(scheme)
    if not result.documents:
        cure = "make it larger" if holdout else "check that it has texts and labels"
        raise InputError(f"there is no document to score in {scheme}: {cure}")
    return result
