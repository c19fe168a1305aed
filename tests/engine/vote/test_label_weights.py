import numpy as np
import pytest
from helpers import invoke, made_up

from textknn import Index, UsageError, audit, tune_recall, tune_threshold
from textknn.engine.vote.label_weights import usual_sharpness
from textknn.sklearn import TextKNNClassifier


def skewed(seed, count):
    """The label `c` has about one text in ten."""
    rows = enumerate(zip(*made_up(seed, count, words=200, longest=14), strict=True))
    kept = [(f"{text} u{seed}x{n}", own) for n, (text, own) in rows if own != "c" or n % 4 == 0]
    return [text for text, _ in kept], np.array([own for _, own in kept])


TRAIN, (TEXTS, TRUTH) = skewed(1, 1500), skewed(2, 3000)


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "a.db") as index:
        index.add(*TRAIN)
        yield index


def recall(index, **options):
    answers = index.classify_many(np.array(TEXTS)[TRUTH == "c"], **options)
    return np.mean(["c" in answer.labels for answer in answers])


def test_a_weight_chooses_the_winner_and_changes_no_vote_or_probability(index):
    bonus = np.log(5) / usual_sharpness(index._runtime.stats, index._runtime.stats.config({}))
    plain = list(index.classify_many(TEXTS[:300]))
    weighted = list(index.classify_many(TEXTS[:300], label_weights={" C": 5}))
    for before, after in zip(plain, weighted, strict=True):
        assert after.scores == before.scores
        assert after.probabilities == pytest.approx(before.probabilities)
        assert after.label == max(
            before.scores, key=lambda n: before.scores[n] + bonus * (n == "c")
        )
        assert after.confidence == pytest.approx(before.probabilities[after.label])
    assert sum(a.label != b.label for a, b in zip(plain, weighted, strict=True)) > 5


@pytest.mark.parametrize("several", [False, True])
def test_a_tuned_weight_gives_its_recall_on_new_texts(index, several):
    if several:
        index.add(["one of both"], [["a", "b"]])
    assert recall(index) < 0.83
    found = tune_recall(index, "c", 0.9)
    assert found.stored and found.precision < found.unweighted_precision
    assert 0.88 < recall(index) < 0.99
    assert tune_recall(index, "c", 0.9, TEXTS, TRUTH).recall == pytest.approx(recall(index))


def test_a_stored_weight_outlasts_a_threshold_a_rename_and_its_label(index):
    db = "--db", index.path
    assert "without a weight" in invoke("tune", "--recall", "c=0.8", *db).output
    (weight,) = index._runtime.stats.settings.query_options["label_weights"].values()
    assert tune_threshold(index, 0.8).stored
    index.relabel(label="C", to="rare")
    assert index._runtime.stats.settings.query_options["label_weights"] == {"rare": weight}
    index.forget(label="rare")
    assert index.classify(TRAIN[0][0] + " w1", min_confidence=0).label


def test_a_stored_weight_makes_no_label_suspect(index):
    before = audit(index).disputed
    index.configure(label_weights={"c": 50})
    assert audit(index).disputed == before


def test_too_few_texts_give_no_weight(index):
    found = tune_recall(index, "c", 0.999)
    assert (found.weight, found.stored) == (None, False)
    assert "takes 2,302 texts" in found.notes[-1]


@pytest.mark.parametrize("weights", [{"d": 2}, {"c": 0}, {"c": np.nan}, {"c": "2"}, "even", 2])
def test_bad_weights_are_refused(index, weights):
    with pytest.raises(UsageError):
        index.classify("w1", label_weights=weights)
    with pytest.raises(UsageError):
        index.configure(label_weights=weights)


@pytest.mark.parametrize("flags", [["c"], ["c=x"], ["c=1", "c=2"], ["balanced", "c=2"]])
def test_bad_flags_are_refused(index, flags):
    given = [f"--label-weight={flag}" for flag in flags]
    assert invoke("evaluate", "--db", index.path, *given).exit_code == 2


@pytest.mark.parametrize("weights", ["balanced", {2: 4}])
def test_the_estimator_weights_its_classes(weights):
    numbers = np.unique(TRAIN[1], return_inverse=True)[1]
    model = TextKNNClassifier().fit(TRAIN[0], numbers)
    before = model.predict(TEXTS)
    after = model.set_params(class_weight=weights).predict(TEXTS)
    assert (after[TRUTH == "c"] == 2).mean() > (before[TRUTH == "c"] == 2).mean() + 0.05
    assert (model.predict_proba(TEXTS).argmax(axis=1) == after).all()
