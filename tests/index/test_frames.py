"""Answers in pandas and polars frames."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import made_up

import textknn
from textknn import Index, TextKNNError, UsageError
from textknn.index.frames import classify_frame, frame_texts

TEXTS, LABELS = made_up(1, 200)
QUERIES = [*made_up(2, 30)[0], None, "unheard"]
both_libraries = pytest.mark.parametrize("library", [pd, pl])


@pytest.fixture(scope="module")
def index():
    with Index() as index:
        index.add(TEXTS, LABELS)
        yield index


def cells(frame, name):
    return [None if cell is pd.NA or cell != cell else cell for cell in frame[name].to_list()]


@both_libraries
def test_answers_are_those_of_classify_many(index, library, monkeypatch):
    monkeypatch.setattr("textknn.index.frames._ROWS_AT_A_TIME", 7)
    frame = library.DataFrame({"n": range(len(QUERIES)), "text": QUERIES})
    found = classify_frame(index, frame, k=9, min_confidence=0.7)
    expected = list(index.classify_many([text or "" for text in QUERIES], k=9, min_confidence=0.7))
    assert type(found) is type(frame)
    assert list(found.columns) == ["n", "text", "label", "confidence", "margin"]
    assert list(frame.columns) == ["n", "text"]
    for name in ("label", "confidence", "margin"):
        assert cells(found, name) == [getattr(answer, name) for answer in expected]
    assert 2 < cells(found, "label").count(None) < len(QUERIES)


@pytest.mark.parametrize(
    "rows", [[9, 3, 3], pd.MultiIndex.from_tuples([("b", 1), ("a", 2), ("a", 2)])]
)
def test_any_pandas_index_is_kept(index, rows):
    texts = pd.Series(["w0", "w1", "w0"], rows)
    found = classify_frame(index, texts)
    assert found.index.equals(texts.index)
    assert found[["text", "label"]].to_numpy().tolist() == [["w0", "a"], ["w1", "b"], ["w0", "a"]]


@pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]", "category"])
def test_missing_cells_are_unsure(index, dtype):
    texts = pd.Series(["w1", None, np.nan, pd.NA], dtype=dtype)
    assert cells(classify_frame(index, texts), "label") == ["b", None, None, None]


@both_libraries
def test_a_frame_with_no_text_or_no_rows(index, library):
    nothing = library.DataFrame({"text": [math.nan] * 2})
    assert cells(classify_frame(index, nothing), "confidence") == [0, 0]
    assert classify_frame(index, nothing[:0]).shape == (0, 4)


@both_libraries
def test_columns_are_joined_and_remembered_as_for_a_file(library, tmp_path):
    columns = {
        "x": [" red\r\nfruit ", None, "sour"],
        "y": [1.0, 2.5, None],
        "text": ["not", "this", "one"],
        "label": ["a", "b", "c"],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "rows.parquet")
    with Index() as index:
        index.add_documents(textknn.read(tmp_path / "rows.parquet", text_columns=["x", "y"]))
        frame = library.DataFrame(columns)
        assert list(frame_texts(frame, ["x", "y"])) == [row.text for row in index.documents()]
        found = classify_frame(index, frame)
    assert cells(found, "predicted_label") == cells(found, "label") == ["a", "b", "c"]


@both_libraries
def test_several_labels_and_numbers(library):
    queries = library.Series(["red", "sour", None])
    with Index() as tags, Index(regression=True) as numbers:
        tags.add(["red", "sour"], [["a", "b"], ["c"]])
        numbers.add(["red", "sour"], [1.5, 4])
        labels = classify_frame(tags, queries)["labels"].to_list()
        found = classify_frame(numbers, queries)
    assert list(map(sorted, labels)) == [["a", "b"], ["c"], []]
    assert list(found.columns) == ["text", "value"]
    assert cells(found, "value") == [1.5, 4, None]


def test_columns_with_numbers_for_names(index):
    frame = pd.DataFrame([["w0", "w1"]])
    assert [classify_frame(index, frame, n)["label"][0] for n in (0, 1)] == ["a", "b"]


def test_wrong_arguments_are_named(index):
    for frame in (["w1"], pl.LazyFrame({"text": ["w1"]})):
        with pytest.raises(UsageError, match="pandas or polars"):
            classify_frame(index, frame)
    with pytest.raises(UsageError, match="same name"):
        classify_frame(index, pd.DataFrame([["w0", "w1"]], columns=["text", "text"]))
    with pytest.raises(TextKNNError, match=r"'body'.*'text'"):
        classify_frame(index, pd.DataFrame({"text": ["w1"]}), "body")
    with pytest.raises(TextKNNError, match="text_columns="):
        classify_frame(index, pd.DataFrame({"n": [1], "m": [2]}))


@both_libraries
@pytest.mark.parametrize("threshold", [0, 0.7])
def test_top_gives_the_likeliest_labels(index, library, threshold):
    frame = library.DataFrame({"text": QUERIES})
    found = classify_frame(index, frame, top=4, min_confidence=threshold)
    ranked = [[*answer.probabilities.items()] for answer in index.classify_many(QUERIES)]
    assert ("label_1" in found.columns) == bool(threshold)
    for rank in 2, 3, 4:
        pairs = zip(cells(found, f"label_{rank}"), cells(found, f"confidence_{rank}"), strict=True)
        assert [*pairs] == [each[rank - 1] if each[rank - 1 :] else (None, None) for each in ranked]


@pytest.mark.parametrize("option", [{"explain": True}, {"top": 0}])
def test_an_option_that_gives_no_column_is_refused(index, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        classify_frame(index, pd.Series(["w1"]), **option)
