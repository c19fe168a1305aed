"""`evaluate`: classify documents whose labels are known, and score the answers."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Unpack

import numpy as np

from textknn.common.errors import InputError, UsageError
from textknn.common.settings import QueryConfig, QueryOptions, whole_number
from textknn.engine.kernels.csr import Csr, spans
from textknn.engine.records.document import Document
from textknn.engine.search.fetching import fetch_in_batches
from textknn.engine.search.hiding import Hidden, without
from textknn.engine.search.queries import as_queries
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.calibration import (
    calibrate,
    calibrated,
    familiar_confidences,
    fast_probabilities,
    is_familiar_only,
)
from textknn.engine.vote.held_out import LabelledBatch, batch_size, majority_labels
from textknn.engine.vote.predict import predict
from textknn.engine.vote.tally import Tally, Voters
from textknn.evaluation.baselines import LINEAR_LABELS, fit_baselines
from textknn.evaluation.batches import (
    DEFAULT_SAMPLE,
    LabelledTexts,
    as_documents,
    require_index,
    require_texts,
)
from textknn.evaluation.fast import FastTrial
from textknn.evaluation.mistakes import WorstMistakes
from textknn.evaluation.results import Evaluation
from textknn.evaluation.scores import RepeatCounter, ScoreKeeper
from textknn.evaluation.splits import (
    stratified_splits,
    with_example_left,
)
from textknn.evaluation.tuning import ks_to_try
from textknn.index.base import BaseIndex

_BASELINE_FOLDS = 5
_BYTES_PER_HIDDEN_ENTRY = 48
# Applies a function to batches that are sized for some number of neighbours.
_MapBatches = Callable[[Callable[[LabelledBatch], Any], int], Iterator[Any]]


class _Answers(NamedTuple):
    """What an index answered for a batch. Each field has a row for each text."""

    labels: Csr  # Empty where the confidence is under the config's threshold.
    confidences: np.ndarray
    routed: np.ndarray  # The confidences that a threshold is compared with.
    voters: Voters
    by_k: dict[int, Csr]  # With no threshold, since confidence is fitted to one k.


def _answer(searcher: Searcher, batch: LabelledBatch, configs: list[QueryConfig]) -> _Answers:
    """The answers under the first config. The others differ from it only in k."""
    predictions = predict(searcher, batch.queries, configs)
    by_k = {config.k: found.labels for config, found in zip(configs, predictions, strict=True)}
    own, config = predictions[0], configs[0]
    confidences = calibrated(searcher, own.tally, config).of_winners
    routed = confidences
    if is_familiar_only(config._replace(min_confidence=1), searcher.stats):
        routed = familiar_confidences(searcher, own, config)
    is_sure = (routed >= config.min_confidence)[own.labels.entry_rows]
    return _Answers(own.labels.keep(is_sure), confidences, routed, own.voters, by_k)


def _with_fast(searcher: Searcher, exact: _Answers, tally: Tally, config: QueryConfig) -> _Answers:
    """The answers of `fast`. A mistake is still shown with the exact search's neighbours."""
    labels = tally.votes.keep(tally.applies(multi_label=False))
    confidences = fast_probabilities(searcher, tally, config).of_winners
    sure = labels.keep((confidences >= config.min_confidence)[labels.entry_rows])
    return exact._replace(labels=sure, confidences=confidences, routed=confidences)


class _Evaluator:
    """The running counts of one evaluation."""

    def __init__(
        self,
        index: BaseIndex,
        searcher: Searcher,
        texts: LabelledTexts,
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
        self._texts, self._voters = texts, sum({config.k, *ks})
        self._scorer = ScoreKeeper(stats, self._threshold)
        self._exact_search, self._fast = ScoreKeeper(stats), FastTrial()
        self._by_k = {k: ScoreKeeper(stats) for k in sorted({*ks, config.k}) if ks}
        self._baselines: dict[str, ScoreKeeper] = defaultdict(lambda: ScoreKeeper(stats))
        self._mistakes = WorstMistakes(texts.labels)
        self._repeats = RepeatCounter()
        self._notes: list[str] = []

    def _rounded(self, labels: Csr) -> Csr:
        """Round ordinal estimates, which the baselines cannot do."""
        if not self._searcher.stats.settings.ordinal:
            return labels
        return labels._replace(
            values=np.array(self._searcher.nearest_values(labels.values.tolist()))
        )

    def _score(
        self, trained: Searcher, map_batches: _MapBatches, baselines: bool, knn: bool = True
    ) -> None:
        """Score the answers of the index `trained`, of baselines fitted to it, or of both."""
        models = fit_baselines(trained) if baselines else {}
        config = trained.stats.config(self._options)
        each_k = [config, *(config._replace(k=k) for k in self._by_k if k != config.k)]
        # Under a stored threshold, `classify` searches exactly, whatever is scored here.
        asked = config._replace(min_confidence=self._threshold)

        def classify(batch: LabelledBatch) -> tuple[LabelledBatch, list[_Answers]]:
            """The answers that are scored come first, and the exact search's last."""
            found = [_answer(trained, batch, each_k)] if knn else []
            if knn and (tally := self._fast.tally(trained, batch.queries, asked)):
                found.insert(0, _with_fast(trained, found[0], tally, config))
            return batch, found

        for batch, results in map_batches(classify, self._voters):
            if batch.documents:
                self._repeats.add(batch.queries.hashes)
            for name, model in models.items():
                self._baselines[name].add(batch.truth, self._rounded(model(batch.queries)))
            if not knn:
                continue
            answers = results[0]
            labels = answers.labels
            self._scorer.add(batch.truth, labels, answers.confidences, answers.routed)
            self._mistakes.add(batch, labels, answers.confidences, answers.voters)
            for k, scorer in self._by_k.items():
                scorer.add(batch.truth, answers.by_k[k])
            if config.fast:
                self._exact_search.add(batch.truth, results[-1].labels)
            if self._progress:
                self._progress(batch.truth.n_rows)

    def score_test_data(self, baselines: bool) -> None:
        self._score(self._searcher, self._texts.map, baselines)
        for scorer in self._scorer, self._exact_search, *self._baselines.values():
            scorer.mean_copies = self._repeats.mean_copies()
        if indexed := self._texts.already_indexed:
            self._notes.append(
                f"the index already holds the text of {indexed:,} of the "
                f"{self._scorer.documents:,} test documents, which makes the scores too high"
            )

    def _map_fold(
        self, hashes: np.ndarray, work: Callable[[LabelledBatch], Any], k: int
    ) -> Iterator[Any]:
        """`work` for some stored texts, as if they were new."""
        stats, budget = self._searcher.stats, self._searcher.budget
        size = batch_size(self._searcher, k)

        def batches() -> Iterator[LabelledBatch]:
            for start in range(0, len(hashes), size):
                some = hashes[start : start + size]
                for texts in fetch_in_batches(self._searcher, some, budget.held_out_entries):
                    queries = as_queries(texts.hashes, texts.bags, texts.embeddings)
                    yield LabelledBatch(queries, majority_labels(texts.targets, stats))

        return self._index._runtime.workers.map(work, batches())

    def score_splits(
        self, folds: int | None, holdout: float | None, baselines: bool, knn: bool = True
    ) -> None:
        searcher, sample = self._searcher, self._texts.sample
        if self._texts.has_too_few or not sample:
            return
        # The hidden texts' term counts are held in memory, which limits the size of a fold.
        length = searcher.stats.entries / searcher.stats.texts + 1
        most = max(int(searcher.budget.spare / _BYTES_PER_HIDDEN_ENTRY / length), 1)
        for whole in stratified_splits(searcher, sample, folds, holdout):
            groups = whole.slice_rows(*next(spans(whole.lengths, most), (0, 0)))
            if groups.n_rows < whole.n_rows:
                self._notes.append(f"only {most:,} texts are held out at a time: raise `memory=`")
            trained = without(searcher, Hidden.of(searcher, groups.columns))
            tested = with_example_left(searcher, trained, groups.columns[groups.offsets[:-1]])
            if holdout and groups.n_rows and not len(tested):
                raise UsageError("the hold-out leaves no text to learn from: make it smaller")
            if len(tested):
                if knn and not searcher.stats.settings.regression:
                    calibrate(trained, trained.stats.settings, self._index._runtime.workers)
                self._score(trained, functools.partial(self._map_fold, tested), baselines, knn)
            del trained  # Its counts would otherwise stay in memory beside the next fold's.

    def score_leave_one_out(self, baselines: bool) -> None:
        if baselines:
            folds = min(_BASELINE_FOLDS, self._searcher.stats.texts)
            self.score_splits(folds, None, baselines=True, knn=False)
            self._notes.append(
                f"the baselines are scored on {folds} folds, so they learn from less"
            )
        self._score(self._searcher, self._texts.map, baselines=False)

    def result(self, scheme: str) -> Evaluation:
        scorer, texts, stats = self._scorer, self._texts, self._searcher.stats
        metrics = scorer.metrics()
        name, primary = self._index.path.name, next(iter(metrics))
        if texts.has_too_few:
            return Evaluation(name, scheme, self._config, 0, 0, 0, primary, notes=texts.notes())
        if not scorer.documents:
            fix = "make it larger" if "hold-out" in scheme else "check that it has texts and labels"
            raise InputError(f"there is no document to score in {scheme}: {fix}")
        notes = [*dict.fromkeys(self._notes), *texts.notes()]
        if self._baselines and len(stats.labels) > LINEAR_LABELS:
            notes.append(f"the linear baseline knows only the {LINEAR_LABELS} largest labels")
        if stats.settings.promise and (hint := stats.confidence_hint()):
            notes.append(hint)
        if hint := stats.embeddings_hint():
            notes.append(hint)
        return Evaluation(
            name,
            scheme,
            self._config,
            scorer.documents,
            scorer.unsure,
            texts.already_indexed,
            primary,
            **metrics,
            calibration_error=scorer.calibration_error(),
            min_confidence=self._threshold or None,
            labels=scorer.by_label(texts.labels.names),
            confusions=scorer.confusions(texts.labels.names),
            coverage=scorer.coverage(),
            calibration=scorer.calibration(),
            exact_search=self._exact_search.metrics() if self._config.fast else {},
            settled=self._fast.settled / scorer.documents if self._config.fast else None,
            speedup=self._fast.speedup() if self._config.fast else None,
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

    A stored text is held out with its near-copies, and such a group counts once. Hard picks,
    corrections and descriptions are learned from, but not scored. If too few texts remain, the
    result has no scores, and a note says why.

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
    with index._runtime.snapshot() as searcher:
        require_texts(searcher.stats, 1 if test is not None else folds or 2, f"scoring on {scheme}")
        texts = LabelledTexts(index, searcher, documents, sample)
        evaluator = _Evaluator(index, searcher, texts, options, by_k, progress)
        if documents is not None:
            evaluator.score_test_data(baselines)
        elif folds or holdout:
            evaluator.score_splits(folds, holdout, baselines)
        else:
            evaluator.score_leave_one_out(baselines)
        return evaluator.result(scheme)
