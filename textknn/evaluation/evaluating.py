"""`evaluate`: classify documents whose labels are known, and score the answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Unpack

import numpy as np

from textknn.errors import InputError, UsageError
from textknn.evaluation.baselines import LINEAR_LABELS, fit_baselines
from textknn.evaluation.batches import (
    BatchReader,
    LabelledBatch,
    fetch_all,
    require_index,
    require_texts,
)
from textknn.evaluation.label_rows import keep_entries
from textknn.evaluation.mistakes import WorstMistakes
from textknn.evaluation.results import Evaluation
from textknn.evaluation.scores import Scorer
from textknn.evaluation.splits import Split, StratifiedSplitter, temporary_index, texts_where
from textknn.evaluation.tuning import DEFAULT_SAMPLE, ks_to_try
from textknn.index.base import BaseIndex
from textknn.model.document import Document, zip_documents
from textknn.search.searcher import Searcher
from textknn.settings import QueryOptions, whole_number
from textknn.util.iterables import require_iterable
from textknn.vote.calibration import calibrated
from textknn.vote.predict import Predictions, predict

_BASELINE_FOLDS = 5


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
        self._index, self._searcher, self._options = index, searcher, options
        self._progress, stats = progress, searcher.stats
        self._config = config = stats.config(options)
        ks = ks_to_try(config.voting, stats.texts, DEFAULT_SAMPLE) if by_k else []
        self._batches = BatchReader(searcher, index.budget, max([config.k, *ks]))
        self._scorer = Scorer(stats)
        self._by_k = {k: Scorer(stats) for k in sorted({*ks, config.k}) if ks}
        self._baselines: dict[str, Scorer] = defaultdict(lambda: Scorer(stats))
        self._mistakes = WorstMistakes(self._batches.labels)
        self._already_indexed = 0
        self._notes: list[str] = []

    def _score(
        self, trained: Searcher, batches: Iterable[LabelledBatch], baselines: bool, knn: bool = True
    ) -> None:
        """Score the answers of the index `trained`, of baselines fitted to it, or of both."""
        budget, config = self._index.budget, trained.stats.config(self._options)
        configs = {k: config._replace(k=k) for k in [config.k, *self._by_k]}
        models = fit_baselines(trained, budget) if baselines else {}

        def classify(batch: LabelledBatch) -> tuple[LabelledBatch, dict[int, Predictions], Any]:
            if not knn:
                return batch, {}, None
            found = predict(trained, batch.queries, [*configs.values()], budget.batch_entries)
            confidences = calibrated(trained, found[0].tally, config, budget.batch_entries)
            return batch, dict(zip(configs, found, strict=True)), confidences.of_winners

        for batch, predictions, confidences in self._index.workers.map(classify, batches):
            truth, rows = batch.truth, batch.text_rows
            for name, model in models.items():
                self._baselines[name].add(truth, model(batch.queries).take(rows))
            if knn:
                for k, scorer in self._by_k.items():
                    scorer.add(truth, predictions[k].labels.take(rows))
                labels, confidences = predictions[config.k].labels.take(rows), confidences[rows]
                is_sure = confidences >= config.min_confidence
                labels = keep_entries(labels, is_sure[labels.entry_rows])
                self._scorer.add(truth, labels, confidences)
                self._mistakes.add(batch, labels, confidences, predictions[config.k].voters)
                if self._progress:
                    self._progress(truth.n_rows)

    def _count_already_indexed(self, batch: LabelledBatch) -> LabelledBatch:
        stored = fetch_all(self._searcher, np.unique(batch.queries.hashes))
        self._already_indexed += int(np.isin(batch.queries.hashes, stored.hashes).sum())
        return batch

    def score_test_data(self, documents: Iterable[Document], baselines: bool) -> None:
        batches = map(self._count_already_indexed, self._batches.test_data(documents))
        self._score(self._searcher, batches, baselines)
        if self._already_indexed:
            self._notes.append(
                f"the index already holds the text of {self._already_indexed:,} of the "
                f"{self._scorer.documents:,} test documents, which makes the scores too high"
            )
        if new := self._batches.labels.names[len(self._searcher.stats.names) :]:
            self._notes.append(
                f"the index lacks {len(new):,} of the test data's labels, such as {min(new)!r}"
            )

    def score_splits(self, splits: Iterable[Split], baselines: bool, knn: bool = True) -> None:
        searcher, budget = self._searcher, self._index.budget
        for is_test in splits:
            training = texts_where(searcher, budget, is_test, False)
            with temporary_index(self._index, searcher.stats, training, calibrated=knn) as trained:
                if not trained.stats.texts:
                    raise UsageError("the hold-out leaves no text to learn from: make it smaller")
                test = texts_where(searcher, budget, is_test, True)
                self._score(trained, self._batches.stored(test, leave_out=False), baselines, knn)

    def score_leave_one_out(self, baselines: bool) -> None:
        self._score(self._searcher, self._batches.stored(), baselines=False)
        if baselines:
            folds = min(_BASELINE_FOLDS, self._searcher.stats.texts)
            splits = StratifiedSplitter(self._searcher, self._index.budget).folds(folds)
            self.score_splits(splits, baselines=True, knn=False)
            self._notes.append(
                f"the baselines are scored on {folds} folds, so they learn from less"
            )

    def result(self, scheme: str) -> Evaluation:
        scorer, names = self._scorer, self._batches.labels.names
        metrics: dict[str, Any] = scorer.metrics()
        primary = next(iter(metrics))
        if self._baselines and len(self._searcher.stats.labels) > LINEAR_LABELS:
            self._notes.append(f"the linear baseline knows only the {LINEAR_LABELS} largest labels")
        return Evaluation(
            scheme,
            self._config,
            scorer.documents,
            scorer.unsure,
            self._already_indexed,
            primary,
            **metrics,
            calibration_error=scorer.calibration_error(),
            labels=scorer.by_label(names),
            confusions=scorer.confusions(names),
            coverage=scorer.coverage(),
            calibration=scorer.calibration(),
            baselines={name: other.metrics() for name, other in self._baselines.items()},
            by_k=[(k, other.metrics()[primary]) for k, other in self._by_k.items()],
            mistakes=self._mistakes.describe(self._searcher),
            notes=self._notes,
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
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Evaluation:
    """Score an index on test data or on its own documents. The default is leave-one-out.

    Args:
        index: The index, which is only read.
        test: Labelled documents, such as those of `textknn.read`; or texts, with `labels`.
        labels: One for each text, as in `Index.add`.
        folds: Cross-validate on this many stratified folds.
        holdout: Test on this stratified share of the texts, and learn from the rest.
        baselines: Also score the most frequent label, a rote learner and a linear model.
        by_k: Also score other values of k, from the same search.
        progress: Called with the size of each batch of documents as it is scored.
        **options: See `QueryOptions`. An answer below `min_confidence` counts as wrong.
    """
    require_index(index)
    if (test is not None) + (folds is not None) + (holdout is not None) > 1:
        raise UsageError("give at most one of test data, `folds=` and `holdout=`")
    if labels is not None and test is None:
        raise UsageError("labels came without their texts: give both")
    if folds is not None and whole_number("folds", folds) < 2:
        raise UsageError("one fold leaves nothing to learn from: give 2 or more")
    if holdout is not None and not (isinstance(holdout, float) and 0 < holdout < 1):
        raise UsageError(f"`holdout=` must be between 0 and 1, such as 0.2, not {holdout!r}")
    scheme = "leave-one-out" if test is None else "test data"
    if folds or holdout:
        scheme = f"{folds} folds" if folds else f"a hold-out of {holdout:g}"
    with index.snapshot() as searcher:
        require_texts(searcher.stats, 1 if test is not None else folds or 2, f"scoring on {scheme}")
        evaluator = _Evaluator(index, searcher, options, by_k, progress)
        if test is not None:
            given = require_iterable("test", test)
            index.prepare_reader(given)
            documents = given if labels is None else zip_documents(given, labels, None)
            evaluator.score_test_data(documents, baselines)
        elif folds:
            splits = StratifiedSplitter(searcher, index.budget).folds(folds)
            evaluator.score_splits(splits, baselines)
        elif holdout:
            split = StratifiedSplitter(searcher, index.budget).holdout(holdout)
            evaluator.score_splits([split], baselines)
        else:
            evaluator.score_leave_one_out(baselines)
        result = evaluator.result(scheme)
    if not result.documents:
        cure = "make it larger" if holdout else "check that it has texts and labels"
        raise InputError(f"there is no document to score in {scheme}: {cure}")
    return result
