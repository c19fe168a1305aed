"""`evaluate`: classify documents whose labels are known, and score the answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Unpack

import numpy as np

from textknn.errors import InputError, UsageError
from textknn.evaluation.baselines import LINEAR_LABELS, fit_baselines
from textknn.evaluation.batches import (
    DEFAULT_SAMPLE,
    BatchReader,
    LabelledBatch,
    as_documents,
    require_index,
    require_texts,
)
from textknn.evaluation.mistakes import WorstMistakes
from textknn.evaluation.results import Evaluation
from textknn.evaluation.scores import RepeatCounter, Scorer
from textknn.evaluation.splits import (
    StratifiedSplitter,
    temporary_index,
    texts_where,
    training_picks,
)
from textknn.evaluation.tuning import ks_to_try
from textknn.index.base import BaseIndex
from textknn.kernels.csr import Csr
from textknn.model.document import Document
from textknn.search.searcher import Searcher
from textknn.settings import QueryConfig, QueryOptions, whole_number
from textknn.vote.calibration import calibrated
from textknn.vote.predict import predict
from textknn.vote.tally import Voters

_BASELINE_FOLDS = 5


class _Answers(NamedTuple):
    """What an index answered for a batch. Each field has a row for each text."""

    labels: Csr  # Empty where the confidence is under the config's threshold.
    confidences: np.ndarray
    voters: Voters
    by_k: dict[int, Csr]  # With no threshold, since confidence is fitted to one k.


def _answer(
    searcher: Searcher, batch: LabelledBatch, configs: list[QueryConfig], max_entries: int
) -> _Answers:
    """The answers under the first config. The others differ from it only in k."""
    predictions = predict(searcher, batch.queries, configs, max_entries)
    by_k = {config.k: found.labels for config, found in zip(configs, predictions, strict=True)}
    own, config = predictions[0], configs[0]
    confidences = calibrated(searcher, own.tally, config, max_entries).of_winners
    is_sure = (confidences >= config.min_confidence)[own.labels.entry_rows]
    return _Answers(own.labels.keep(is_sure), confidences, own.voters, by_k)


class _Evaluator:
    """The running counts of one evaluation."""

    def __init__(
        self,
        index: BaseIndex,
        searcher: Searcher,
        options: QueryOptions,
        by_k: bool,
        progress: Callable[[int], object] | None,
    ) -> None:
        self._index, self._searcher, self._progress = index, searcher, progress
        stats = searcher.stats
        # A stored threshold is reported, but only one that the caller gives makes answers unsure.
        self._threshold = stats.config(options).min_confidence
        self._options = options | {"min_confidence": options.get("min_confidence") or 0.0}
        self._config = config = stats.config(self._options)
        ks = ks_to_try(config.voting, stats.texts, DEFAULT_SAMPLE) if by_k else []
        # A batch holds the voters for every k at once.
        self._reader = BatchReader(searcher, index, sum({config.k, *ks}))
        self._scorer = Scorer(stats, self._threshold)
        self._exact_search = Scorer(stats)
        self._by_k = {k: Scorer(stats) for k in sorted({*ks, config.k}) if ks}
        self._baselines: dict[str, Scorer] = defaultdict(lambda: Scorer(stats))
        self._mistakes = WorstMistakes(self._reader.labels)
        self._notes: list[str] = []

    def _rounded(self, labels: Csr) -> Csr:
        """Round ordinal estimates, which the baselines and the temporary indexes cannot do."""
        if not self._searcher.stats.settings.ordinal:
            return labels
        return labels._replace(
            values=np.array(self._searcher.nearest_values(labels.values.tolist()))
        )

    def _score(
        self, trained: Searcher, batches: Iterable[LabelledBatch], baselines: bool, knn: bool = True
    ) -> None:
        """Score the answers of the index `trained`, of baselines fitted to it, or of both."""
        max_entries = self._index.budget.batch_entries
        models = fit_baselines(trained, self._index.budget) if baselines else {}
        config = trained.stats.config(self._options)
        each_k = [config, *(config._replace(k=k) for k in self._by_k if k != config.k)]
        exact = [config._replace(fast=False)]

        def classify(batch: LabelledBatch) -> tuple[LabelledBatch, list[_Answers]]:
            searches = [each_k, exact] if config.fast else [each_k]
            return batch, [_answer(trained, batch, one, max_entries) for one in searches if knn]

        def rounded(labels: Csr) -> Csr:
            return labels if trained is self._searcher else self._rounded(labels)

        for batch, results in self._index.workers.map(classify, batches):
            for name, model in models.items():
                self._baselines[name].add(batch, self._rounded(model(batch.queries)))
            if not knn:
                continue
            answers = results[0]
            labels = rounded(answers.labels)
            self._scorer.add(batch, labels, answers.confidences)
            self._mistakes.add(batch, labels, answers.confidences, answers.voters)
            for k, scorer in self._by_k.items():
                scorer.add(batch, rounded(answers.by_k[k]))
            if config.fast:
                self._exact_search.add(batch, rounded(results[1].labels))
            if self._progress:
                self._progress(batch.truth.n_rows)

    def score_test_data(self, documents: Iterable[Document], baselines: bool) -> None:
        repeats = RepeatCounter()
        self._score(self._searcher, map(repeats.add, self._reader.test_data(documents)), baselines)
        for scorer in self._scorer, self._exact_search, *self._baselines.values():
            scorer.squared_copies = scorer.documents * repeats.mean_copies()
        if indexed := self._reader.already_indexed:
            self._notes.append(
                f"the index already holds the text of {indexed:,} of the "
                f"{self._scorer.documents:,} test documents, which makes the scores too high"
            )

    def score_splits(
        self, folds: int | None, holdout: float | None, baselines: bool, knn: bool = True
    ) -> None:
        searcher, budget = self._searcher, self._index.budget
        sample = self._reader.sample()
        if self._reader.has_too_few:
            return
        splitter = StratifiedSplitter(searcher, sample)
        for is_test in [splitter.holdout(holdout)] if holdout else splitter.folds(folds or 0):
            training = texts_where(searcher, budget, is_test, False)
            picks = training_picks(searcher, is_test) if knn else None
            with temporary_index(self._index, searcher.stats, training, picks) as trained:
                if not trained.stats.texts:
                    raise UsageError("the hold-out leaves no text to learn from: make it smaller")
                test = texts_where(searcher, budget, is_test, True)
                self._score(trained, self._reader.stored(test, leave_out=False), baselines, knn)
            del trained  # Its labels would otherwise stay in memory beside the next fold's.

    def score_leave_one_out(self, sample: int | None, baselines: bool) -> None:
        # The folds come first, so that their indexes are not open beside a full cache.
        if baselines:
            folds = min(_BASELINE_FOLDS, self._searcher.stats.texts)
            self.score_splits(folds, None, baselines=True, knn=False)
            self._notes.append(
                f"the baselines are scored on {folds} folds, so they learn from less"
            )
        self._score(self._searcher, self._reader.typical(sample), baselines=False)

    def result(self, scheme: str) -> Evaluation:
        scorer, reader, stats = self._scorer, self._reader, self._searcher.stats
        metrics = scorer.metrics()
        primary = next(iter(metrics))
        if reader.has_too_few:
            return Evaluation(scheme, self._config, 0, 0, 0, primary, notes=reader.notes())
        if not scorer.documents:
            fix = "make it larger" if "hold-out" in scheme else "check that it has texts and labels"
            raise InputError(f"there is no document to score in {scheme}: {fix}")
        notes = self._notes + reader.notes()
        if self._baselines and len(stats.labels) > LINEAR_LABELS:
            notes.append(f"the linear baseline knows only the {LINEAR_LABELS} largest labels")
        if hint := stats.embeddings_hint():
            notes.append(hint)
        return Evaluation(
            scheme,
            self._config,
            scorer.documents,
            scorer.unsure,
            reader.already_indexed,
            primary,
            **metrics,
            calibration_error=scorer.calibration_error(),
            min_confidence=self._threshold or None,
            labels=scorer.by_label(reader.labels.names),
            confusions=scorer.confusions(reader.labels.names),
            coverage=scorer.coverage(),
            calibration=scorer.calibration(),
            exact_search=self._exact_search.metrics() if self._config.fast else {},
            baselines={name: other.metrics() for name, other in self._baselines.items()},
            by_k=[(k, other.metrics()[primary]) for k, other in self._by_k.items()],
            mistakes=self._mistakes.describe(self._searcher),
            notes=notes,
        )


def evaluate(
    index: BaseIndex,
    test: Iterable[Document] | Iterable[str] | None = None,
    labels: Iterable[Any] | None = None,
    *,
    folds: int | None = None,
    holdout: float | None = None,
    sample: int | None = None,
    baselines: bool = False,
    by_k: bool = False,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Evaluation:
    """Score an index on test data or on its own documents. The default is leave-one-out.

    Documents that were picked for being hard are learned from, but not scored. If too few
    others remain, the result has no scores, and a note says so.

    Args:
        index: The index, which is only read.
        test: Labelled documents, such as those of `textknn.read`; or texts, with `labels`.
        labels: One for each text, as in `Index.add`.
        folds: Cross-validate on this many stratified folds.
        holdout: Test on this stratified share of the texts, and learn from the rest.
        sample: Leave out only this many texts, chosen by hash, which is quicker on a large index.
        baselines: Also score the most frequent label, a rote learner and a linear model.
        by_k: Also score other values of k, from the same search.
        progress: Called with the size of each batch of documents as it is scored.
        **options: See `QueryOptions`. An answer below a `min_confidence` that is given here
            counts as wrong. With `fast`, the exact search is scored too.
    """
    require_index(index)
    if sum(one is not None for one in (test, folds, holdout, sample)) > 1:
        raise UsageError("give at most one of test data, `folds=`, `holdout=` and `sample=`")
    documents = as_documents(index, test, labels)
    if folds is not None and whole_number("folds", folds) < 2:
        raise UsageError("one fold leaves nothing to learn from: give 2 or more")
    if holdout is not None and not (isinstance(holdout, float) and 0 < holdout < 1):
        raise UsageError(f"`holdout=` must be between 0 and 1, such as 0.2, not {holdout!r}")
    sample = None if sample is None else whole_number("sample", sample)
    scheme = "leave-one-out" if test is None else "test data"
    if folds or holdout:
        scheme = f"{folds} folds" if folds else f"a hold-out of {holdout:g}"
    with index.snapshot() as searcher:
        require_texts(searcher.stats, 1 if test is not None else folds or 2, f"scoring on {scheme}")
        evaluator = _Evaluator(index, searcher, options, by_k, progress)
        if documents is not None:
            evaluator.score_test_data(documents, baselines)
        elif folds or holdout:
            evaluator.score_splits(folds, holdout, baselines)
        else:
            evaluator.score_leave_one_out(sample, baselines)
        return evaluator.result(scheme)
