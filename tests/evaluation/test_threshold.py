import numpy as np
import pytest
from helpers import made_up
from scipy.stats import binomtest

from textknn import Document, Index, UsageError, evaluate, tune
from textknn.engine.vote.threshold import fewest_answers, lowest_threshold
from textknn.evaluation.statistics import wilson_interval
from textknn.evaluation.threshold import estimate, tune_threshold


def corpus(seed, count):
    texts, labels = made_up(seed, count, longest=25)
    return [f"{text} u{seed}x{n}" for n, text in enumerate(texts)], labels


@pytest.fixture
def index():
    with Index() as index:
        index.add(*corpus(1, 600))
        yield index


@pytest.mark.parametrize(("right", "total"), [(0, 5), (5, 5), (3, 10), (880, 1000)])
def test_the_interval_is_wilsons(right, total):
    expected = binomtest(right, total).proportion_ci(method="wilson")
    assert wilson_interval(right / total, total) == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("size", [60, 300, 3000])
def test_no_threshold_passes_by_luck_more_often_than_its_risk(size):
    """Every threshold is just under the target, which is the worst case for repeated tests."""
    rng = np.random.default_rng(size)
    found = [lowest_threshold(rng.random(size), rng.random(size) < 0.949, 0.95) for _ in range(400)]
    assert sum(threshold is not None for threshold in found) <= 32


def test_the_threshold_is_close_to_the_true_one():
    """Answers are as often right as their confidence says, so 0.8 gives a precision of 0.9."""
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.5, 1, (100, 5000))
    found = [lowest_threshold(row, rng.random(5000) < row, 0.9) for row in confidences]
    assert np.quantile(found, 0.1) >= 0.8
    assert np.median(found) < 0.84


def test_a_mistake_among_the_surest_answers_does_not_end_the_search():
    right = np.arange(2000) > 5
    assert lowest_threshold(np.linspace(1, 0.5, 2000), right, 0.95) == 0.001


def test_a_precision_takes_enough_answers_to_show():
    enough = fewest_answers(0.95)
    assert lowest_threshold(np.full(enough, 0.9), np.ones(enough), 0.95) == 0.001
    assert lowest_threshold(np.full(enough - 1, 0.9), np.ones(enough - 1), 0.95) is None
    assert lowest_threshold(np.empty(0), np.empty(0), 0.95) is None


def test_the_stored_threshold_gives_what_was_reported(index, shrink):
    index.configure(k=20, weighting="idf")
    shrink(4000)
    index.add(*corpus(3, 50))  # Too few to refit confidence, so the stored fit lags.
    texts, labels = corpus(2, 800)
    result = tune_threshold(index, 0.95, texts, labels)
    assert index._runtime.stats.settings.query_options == {
        "k": 20,
        "weighting": "idf",
        "min_confidence": result.min_confidence,
    }
    answers = zip(index.classify_many(texts), labels, strict=True)
    given, right = np.transpose([(a.label, a.label == own) for a, own in answers if a.label])
    right = right == "True"
    assert (result.coverage, result.precision) == pytest.approx((len(right) / 800, right.mean()))
    assert 0.3 < result.coverage < 1
    assert result.precision > 0.95
    by_label = {name: right[given == name].mean() for name in "abc"}
    assert {one.label: one.precision for one in result.short_labels} == pytest.approx(
        {name: share for name, share in by_label.items() if share < 0.95}
    )


def test_a_label_that_falls_short_is_named():
    texts = [f"{('apple', 'saw')[n < 60]} u{n}" for n in range(600)]
    labels = ["fruit" if n >= 60 or n % 4 == 0 else "tool" for n in range(600)]
    with Index() as index:
        index.add(texts, labels)
        result = tune_threshold(index, 0.9)
    assert [one[:2] for one in result.short_labels] == [("tool", 60)]


def test_leave_one_out_agrees_with_evaluate_and_estimate(index):
    before, quick = evaluate(index), estimate(index, 0.95)
    result = tune_threshold(index, 0.95)
    after = evaluate(index)
    assert quick[:5] == (
        before.documents,
        before.accuracy,
        before.accuracy_interval,
        *list(vars(result).values())[3:5],
    )
    (row,) = (row for row in after.coverage if row.min_confidence == result.min_confidence)
    assert (row.coverage, row.accuracy) == pytest.approx((result.coverage, result.precision))
    assert (after.accuracy, after.min_confidence) == (before.accuracy, result.min_confidence)
    assert evaluate(index, min_confidence=result.min_confidence).unsure > after.unsure


@pytest.mark.parametrize("options", [{"precision": 0.9999}, {"precision": 0.9, "dry_run": True}])
def test_a_failure_or_a_dry_run_stores_nothing(index, options):
    index.configure(min_confidence=0.25)
    result = tune_threshold(index, **options)
    assert not result.stored
    assert (result.min_confidence is None) == ("no threshold" in "".join(result.notes))
    assert index._runtime.stats.settings.query_options == {"min_confidence": 0.25}


def test_learned_repeated_and_hard_test_documents_are_no_evidence(index):
    texts, labels = corpus(2, 300)
    hard = [
        Document(text, label, provenance="hard") for text, label in zip(texts, labels, strict=True)
    ]
    for test in corpus(1, 600), (texts[:5] * 100, labels[:5] * 100), (hard,):
        result = tune_threshold(index, 0.8, *test)
        assert result.min_confidence is None
        assert result.texts <= 5


def test_a_given_vote_is_stored_without_the_k_of_another(index):
    index.configure(k=200)
    threshold = tune_threshold(index, 0.85, vote="weighted").min_confidence
    assert index._runtime.stats.settings.query_options == {
        "vote": "weighted",
        "min_confidence": threshold,
    }


def test_a_stored_k_above_the_size_of_the_index_stays(index):
    index.configure(k=1000, vote="weighted")
    assert tune_threshold(index, 0.7, sample=100).stored
    assert index._runtime.stats.settings.query_options["k"] == 1000


def test_tuning_does_not_void_a_stored_threshold(index):
    stored = {"k": 3, "vote": "majority", "min_confidence": 0.7}
    index.configure(**stored)
    refused = tune(index, sample=100, weighting="idf")
    assert (refused.stored, index._runtime.stats.settings.query_options) == (False, stored)
    assert "`precision=P` `k=" in refused.notes[-1]
    assert tune(index, sample=100, weighting="idf", min_confidence=0).stored
    assert index._runtime.stats.config({})[2:6:3] == ("idf", 0)
    assert "min_confidence" not in index._runtime.stats.settings.query_options


def test_conflicting_copies_in_test_data_count_by_their_shares(index):
    texts, labels = corpus(2, 200)
    rows = [*zip(texts * 3, labels * 2 + ["other"] * 200, strict=True)]
    first, second = (
        tune_threshold(index, 0.5, *zip(*order, strict=True), dry_run=True)
        for order in (rows, rows[::-1])
    )
    answers = zip(index.classify_many(texts, familiar_only=True), labels, strict=True)
    accuracy = np.mean([answer.label == own for answer, own in answers if answer.label])
    assert (first.precision, second.precision) == pytest.approx([accuracy * 2 / 3] * 2)


@pytest.mark.parametrize("precision", [0, 1, 95, "0.9", None])
def test_a_precision_must_be_a_share(index, precision):
    with pytest.raises(UsageError, match="precision"):
        tune_threshold(index, precision)


def test_regression_and_tiny_indexes_have_no_threshold():
    with Index(regression=True) as numbers, Index() as tiny:
        assert estimate(tiny) == (0, None, None, None, 0, ())
        numbers.add(["a b", "b c"], [1, 2])
        tiny.add(["a b", "b c"], ["x", "y"])
        assert estimate(tiny).accuracy is estimate(numbers).accuracy is None
        assert "nothing can be measured" in tune_threshold(tiny, 0.95).notes[0]
        tiny.add(["a d", "c e"], ["x", "y"])
        assert "at least 52" in tune_threshold(tiny, 0.95).notes[0]
        with pytest.raises(UsageError, match="regression"):
            tune_threshold(numbers, 0.9)
