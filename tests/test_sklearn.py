import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import made_up
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from textknn import Index, StorageError, TextKNNError, UsageError
from textknn.sklearn import TextKNNClassifier, TextKNNRegressor

TEXTS, LABELS = made_up(1, 300)
QUERIES, TRUTH = made_up(2, 60)
FRUIT = ["red apple", "green apple", "ripe banana", "sour lemon"]


@pytest.fixture(scope="module")
def model():
    return TextKNNClassifier().fit(TEXTS, LABELS)


@pytest.mark.parametrize("kind", [TextKNNClassifier, TextKNNRegressor])
def test_the_estimator_contract(kind):
    estimator_checks.check_set_params(kind.__name__, kind())
    estimator_checks.check_no_attributes_set_in_init(kind.__name__, kind())
    assert (is_classifier if kind is TextKNNClassifier else is_regressor)(kind())
    fresh = clone(kind(k=3, vote="weighted").fit(FRUIT, [1, 1, 2, 2]))
    assert (fresh.k, fresh.vote) == (3, "weighted")
    for method in (fresh.predict, fresh.kneighbors, fresh.kneighbors_graph):
        with pytest.raises(NotFittedError):
            method(["apple"])


@pytest.mark.parametrize("choices", [{}, {"k": 5, "vote": "majority"}, {"metric": "manhattan"}])
def test_it_answers_as_the_library_does(choices):
    with Index() as index:
        index.add(TEXTS, LABELS)
        expected = [answer.label for answer in index.classify_many(QUERIES, **choices)]
    model = TextKNNClassifier(**choices).fit(TEXTS, LABELS)
    assert model.predict(QUERIES).tolist() == expected
    assert model.score(QUERIES, TRUTH) == np.mean(np.array(expected) == TRUTH)
    chances = model.predict_proba(QUERIES)
    assert chances.min() >= 0
    assert chances.sum(axis=1) == pytest.approx(1)
    assert model.classes_[chances.argmax(axis=1)].tolist() == expected


def test_set_params_applies_without_another_fit(model):
    changed = TextKNNClassifier(k=1, vote="majority").fit(TEXTS, LABELS)
    assert changed.predict(QUERIES).tolist() != model.predict(QUERIES).tolist()
    changed.set_params(k=None, vote=None)
    assert changed.predict_proba(QUERIES) == pytest.approx(model.predict_proba(QUERIES))


@pytest.mark.parametrize(
    "hold", [np.array, iter, lambda values: pd.Series(values, index=range(len(values), 0, -1))]
)
def test_any_container_will_do(model, hold):
    other = TextKNNClassifier().fit(hold(TEXTS), hold(LABELS))
    assert other.predict(hold(QUERIES)).tolist() == model.predict(QUERIES).tolist()


@pytest.mark.parametrize(
    "labels",
    [[10, 2, -1, 2], [True, False, True, False], [1.0, 2.0, 3.0, 1.0], ["A", "a", " a", ""]],
)
def test_classes_keep_their_type_and_stay_apart(labels):
    model = TextKNNClassifier().fit(FRUIT, labels)
    predicted = model.predict(["red", "green", "banana", "lemon"])
    assert predicted.tolist() == labels
    assert predicted.dtype == np.array(labels).dtype
    assert model.classes_.tolist() == sorted(set(labels))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_s_text_columns_are_joined_and_found_by_name(library):
    def frame(texts):
        halves = [text.partition(" ") for text in texts]
        return library.DataFrame({"a": [h[0] for h in halves], "b": [h[2] or None for h in halves]})

    def joined(texts):
        return [text.replace(" ", "\n", 1) for text in texts]

    expected = TextKNNClassifier(analyzer="pairs").fit(joined(TEXTS), LABELS)
    model = TextKNNClassifier(analyzer="pairs").fit(frame(TEXTS[:99]), library.Series(LABELS[:99]))
    model.partial_fit(frame(TEXTS[99:])[["b", "a"]], LABELS[99:])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert list(model.index_.documents()) == list(expected.index_.documents())
    for queries in (frame(QUERIES)[["b", "a"]], joined(QUERIES), library.Series(joined(QUERIES))):
        assert np.array_equal(model.predict_proba(queries), expected.predict_proba(joined(QUERIES)))
    with pytest.raises(TextKNNError, match="'b'"):
        model.predict(frame(QUERIES)[["a"]])
    assert cross_val_score(TextKNNClassifier(), frame(TEXTS), LABELS, cv=2).mean() > 0.6
    assert not hasattr(model.fit(FRUIT, [1, 1, 2, 2]), "feature_names_in_")


@pytest.mark.parametrize("hold", [list, pd.Series, lambda cells: pd.DataFrame({"text": cells})])
def test_a_missing_cell_is_unsure(hold):
    cells = hold(["red", None, np.nan, pd.NA])
    model = TextKNNClassifier(unsure_label=-1).fit(FRUIT, [1, 2, 2, 2])
    assert model.predict(cells).tolist() == [1, -1, -1, -1]
    assert model.predict_proba(cells)[1:].tolist() == [[0.25, 0.75]] * 3
    assert TextKNNRegressor().fit(FRUIT, [1, 2, 3, 6]).predict(cells)[1:].tolist() == [3] * 3


def by_spelling(texts):
    """An embedding model that counts characters."""
    return [[text.count(character) for character in "w0123456789"] for text in texts]


def test_embeddings_survive_cloning_pickling_and_grid_search():
    queries = [*QUERIES, "1111", ""]  # Only embeddings can label "1111", which is no known word.
    with Index(embeddings=by_spelling) as index:
        index.add(TEXTS, LABELS)
        expected = [answer.label or "?" for answer in index.classify_many(queries, word_share=0.2)]
    assert expected.count("?") == 1
    model = clone(TextKNNClassifier(embeddings=by_spelling, word_share=0.2, unsure_label="?"))
    assert model.fit(TEXTS, LABELS).predict(queries).tolist() == expected
    restored = pickle.loads(pickle.dumps(model.set_params(embeddings=None)))  # until the next fit
    assert restored.predict(queries).tolist() == expected
    assert restored.partial_fit(["w999"], ["z"]).predict(["9999"]).tolist() == ["z"]

    grid = [{"fast": [False, True]}, {"embeddings": [by_spelling], "word_share": [0.1, 1]}]
    search = GridSearchCV(TextKNNClassifier(), grid, cv=2, error_score="raise", refit=False)
    words, also_words, mixed, share_of_1 = search.fit(TEXTS, LABELS).cv_results_["mean_test_score"]
    assert words == also_words == share_of_1 != mixed


def test_fast_is_the_index_s_option(model):
    fast = pickle.loads(pickle.dumps(clone(TextKNNClassifier(fast=True)).fit(TEXTS, LABELS)))
    expected = [answer.label for answer in model.index_.classify_many(QUERIES, fast=True)]
    assert fast.predict(QUERIES).tolist() == expected


def test_batches_equal_one_fit():
    rows = sorted(zip(LABELS, TEXTS, strict=True), reverse=True)  # so that classes arrive late
    labels, texts = map(list, zip(*rows, strict=True))
    whole, grown = TextKNNClassifier().fit(texts, labels), TextKNNClassifier()
    for start, end in [(0, 50), (50, 275), (275, 300)]:  # the last is too small to recalibrate
        grown.partial_fit(texts[start:end], labels[start:end])
    assert grown.predict(QUERIES).tolist() == whole.predict(QUERIES).tolist()
    assert grown.predict_proba(QUERIES) == pytest.approx(whole.predict_proba(QUERIES))
    assert np.array_equal(grown.kneighbors(QUERIES), whole.kneighbors(QUERIES))


def test_a_failed_batch_changes_nothing():
    model = TextKNNClassifier().partial_fit(FRUIT, [1, 1, 2, 2], classes=[0, 1, 2])
    for learn in (model.partial_fit, model.fit):
        with pytest.raises(TextKNNError, match="must be a str"):
            learn(["plum", None], [7, 7])
    assert (model.classes_.tolist(), model.n_samples_fit_, len(model.index_)) == ([0, 1, 2], 4, 4)


def test_no_evidence():
    model = TextKNNClassifier().fit(FRUIT, [1, 2, 2, 2])
    assert model.predict(["zebra", ""]).tolist() == [2, 2]
    assert model.predict_proba(["zebra"]).tolist() == [[0.25, 0.75]]
    assert model.set_params(unsure_label=-1).predict(["zebra", "red"]).tolist() == [-1, 1]
    assert model.set_params(unsure_label="?").predict(["zebra", "red"]).tolist() == ["?", 1]
    assert model.predict([]).shape == (0,)
    assert model.predict_proba([]).shape == (0, 2)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float64])
def test_any_number_can_be_the_unsure_label_of_numbers(dtype):
    model = TextKNNClassifier(unsure_label=-1).fit(FRUIT, np.array([1, 2, 2, 2], dtype))
    assert model.predict(["zebra", "red"]).tolist() == [-1, 1]
    assert model.score(["zebra", "red"], [2, 1]) == 0.5


def test_neighbours_are_training_rows():
    texts = ["", "red apple", "ripe banana", "red apple", "green apple pie"]
    model = TextKNNClassifier(weighting="none").fit(texts, [0, 0, 1, 0, 1])
    distances, rows = model.kneighbors(["red apple", "zebra"], 3)
    assert rows.tolist() == [[1, 4, -1], [-1, -1, -1]]
    assert distances[0] == pytest.approx([0, 1 - 6**-0.5, np.inf], abs=1e-6)
    assert model.kneighbors(None, 1, return_distance=False).ravel().tolist() == [-1, 4, -1, 4, 1]
    assert model.kneighbors_graph(["apple", "zebra"]).toarray().tolist() == [
        [0, 1, 0, 0, 1],
        [0, 0, 0, 0, 0],
    ]
    assert model.kneighbors_graph(["red apple"], mode="distance")[0, 4] == distances[0, 1]


def test_the_regressor():
    values = [float(ord(label)) for label in LABELS]
    with Index(regression=True) as index:
        index.add(TEXTS, values)
        expected = [answer.value for answer in index.classify_many(QUERIES)]
    grown = TextKNNRegressor().partial_fit(TEXTS[:99], values[:99])
    grown.partial_fit(TEXTS[99:], values[99:])
    assert pickle.loads(pickle.dumps(grown)).predict(QUERIES).tolist() == expected
    assert TextKNNRegressor().fit(FRUIT, [1, 2, 3, 6]).predict(["zebra"]).tolist() == [3]


@pytest.mark.parametrize(
    ("texts", "labels", "cause"),
    [
        ("abcd", [1, 1, 2, 2], "not one str"),
        (pd.DataFrame({"text": FRUIT, "id": range(4)}), [1, 1, 2, 2], "'id' is not text"),
        (pd.Series([1, 1, 2, 2]), FRUIT, "is not text"),
        (FRUIT, [1, 2], "differ in length"),
        (FRUIT, [1, "1", 2, 2], "one type"),
        (FRUIT, pd.Series(["a", None, "b", "b"]), "missing labels"),
        (FRUIT, [1, None, 2, 2], "missing labels"),
        (FRUIT, [["a"], ["a", "b"], ["b"], ["b"]], "several labels"),
        (FRUIT, [0.5, 1.5, 2, 2], "continuous"),
        ([], [], "empty"),
    ],
)
def test_bad_input_is_named(texts, labels, cause):
    with pytest.raises(ValueError, match=cause):
        TextKNNClassifier().fit(texts, labels)


def test_a_bad_parameter_fails_in_fit():
    with pytest.raises(UsageError, match="`vote=` must be"):
        TextKNNClassifier(vote="loudest").fit(FRUIT, [1, 1, 2, 2])


def test_a_pipeline_cross_validates_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), TextKNNClassifier())
    assert cross_val_score(pipeline, TEXTS, LABELS, cv=3).mean() > 0.6
    pipeline.fit(TEXTS, LABELS).fit(TEXTS, LABELS)
    assert len(list(tmp_path.iterdir())) == 1
    del pipeline
    assert not list(tmp_path.iterdir())


ELSEWHERE = """
import pickle, sys
from sklearn.model_selection import GridSearchCV
model, texts, labels, queries = pickle.load(sys.stdin.buffer)
search = GridSearchCV(model, {"k": [1, 30]}, cv=2, n_jobs=2, error_score="raise").fit(texts, labels)
pickle.dump((model.predict_proba(queries), search), sys.stdout.buffer)
"""


def test_pickles_and_parallel_search_in_another_process(tmp_path):
    model = TextKNNClassifier().fit(TEXTS, LABELS)
    sent, expected = pickle.dumps((model, TEXTS, LABELS, QUERIES)), model.predict_proba(QUERIES)
    model.index_.close()  # its file is gone, as on another machine
    done = subprocess.run(
        [sys.executable, "-c", ELSEWHERE],
        input=sent,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        check=True,
        timeout=180,
    )
    chances, search = pickle.loads(done.stdout)
    assert np.array_equal(chances, expected)
    assert search.best_params_ == {"k": 30}
    assert search.best_estimator_.partial_fit(["zebra"], ["z"]).predict(["zebra"]) == ["z"]
    assert not list(tmp_path.glob("textknn*"))


def test_a_saved_class_keeps_its_name_unless_another_has_it(tmp_path):
    model = TextKNNClassifier().fit(FRUIT[:3], ["Lost Luggage", "C#", "late"])
    model.partial_fit(FRUIT[3:], ["LATE"]).save(tmp_path / "a")
    assert model.predict(FRUIT).tolist() == ["Lost Luggage", "C#", "late", "LATE"]
    with Index(tmp_path / "a") as index:
        *plain, clashing = (answer.label for answer in index.classify_many(FRUIT))
    assert plain == ["Lost Luggage", "C#", "late"] and clashing.startswith("LATE #")


def test_no_other_index_is_destroyed(tmp_path):
    model, path = TextKNNClassifier().fit(FRUIT, ["pome", "pome", "other", "other"]), tmp_path / "a"
    model.save(path)
    model.fit(TEXTS, LABELS)
    with pytest.raises(StorageError, match="exists already"):
        model.save(path)
    with Index(path) as index:
        index.check()
        assert index.classify("apple").label == "pome"


def test_a_failed_save_leaves_no_file(tmp_path):
    model = TextKNNClassifier().fit(FRUIT, [1, 1, 2, 2])
    with pytest.raises(StorageError, match="cannot be created"):
        model.save(tmp_path / "no folder" / "a")
    model.index_.close()
    with pytest.raises(StorageError, match="no index"):
        model.save(tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_a_pickle_without_the_newer_attributes_still_predicts():
    model = TextKNNClassifier().fit(TEXTS, LABELS)
    newer = {"fast", "word_share", "embeddings", "_fitted_embeddings"}
    restored = TextKNNClassifier.__new__(TextKNNClassifier)
    restored.__setstate__({n: v for n, v in model.__getstate__().items() if n not in newer})
    assert restored.predict(QUERIES).tolist() == model.predict(QUERIES).tolist()
