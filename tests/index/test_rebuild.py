"""Rebuilding an index, and the embeddings that it stores. A cheap function is the model."""

import pickle
import zlib

import numpy as np
import pytest
from helpers import invoke, json_lines, made_up, outcome

import textknn
from textknn import Changes, Document, Index, UsageError
from textknn.common.budget import Budget
from textknn.common.errors import ModelError

TEXTS, LABELS = made_up(0, 90)
QUERIES = [*made_up(1, 20)[0], "unknown"]
embedded = []


def letters(texts):
    embedded.extend(texts)
    return [[text.count(letter) + 0.5 for letter in "w0123456"] for text in texts]


def noise(texts):
    return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=5) for text in texts]


def failing(texts):
    if "poison" in texts:
        raise ZeroDivisionError
    return letters(texts)


def built(path=None, **settings):
    index = Index(path, **settings)
    labels = list(map(len, TEXTS)) if settings.get("regression") else LABELS
    index.add_documents(
        Document(t, label, source="/s") for t, label in zip(TEXTS, labels, strict=True)
    )
    index.relabel(texts=TEXTS[:9], to=7)
    index.forget(TEXTS[9:20])
    return index


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({}, {"analyzer": "chars"}),
        ({"regression": True}, {"analyzer": "pairs"}),
        ({}, {"embeddings": letters}),
        ({"embeddings": letters}, {"embeddings": noise}),
        ({"embeddings": letters}, {"embeddings": False}),
        ({"embeddings": letters}, {"analyzer": "pairs"}),
    ],
)
def test_a_rebuilt_index_answers_as_a_fresh_one(before, change, monkeypatch):
    monkeypatch.setattr(Budget, "segment_postings", 300)
    monkeypatch.setattr(Budget, "batch_bytes", 300)
    with built(**before) as index, built(**before | change) as fresh:
        done, documents = [], list(index.documents())
        index.rebuild(**change, progress=done.append)
        index.check()
        assert outcome(index, QUERIES) == outcome(fresh, QUERIES)
        assert (list(index.documents()), sum(done)) == (documents, index.info().texts)
        label = len(TEXTS[0]) if "regression" in before else LABELS[0]
        assert index.add_documents([Document(TEXTS[0], label, source="/s")]).unchanged == 1


def test_only_new_texts_are_embedded():
    with built(embeddings=letters) as index:
        embedded.clear()
        index.relabel(label="a", to="d")
        index.add([TEXTS[30], "w1 fresh", "w1 fresh"], ["e"] * 3)
        assert index.add_documents([Document("w2 never", "a")], dry_run=True).added == 1
        index.compact()
        index.rebuild(analyzer="pairs")
        assert [text for text in embedded if text.startswith("w")] == ["w1 fresh"]


def test_a_correction_needs_no_model(tmp_path):
    built(tmp_path / "a.db", embeddings=letters).close()
    with Index(tmp_path / "a.db") as index:
        assert index.add([TEXTS[30]], ["e"]).relabelled
        assert "letters" in index.info().embedding_model
        with pytest.raises(ModelError, match="letters"):
            index.add(["new"], ["e"])


def test_a_failing_model_leaves_the_index_as_it_was(tmp_path):
    with built(tmp_path / "a.db", embeddings=failing) as index, built(tmp_path / "b.db") as words:
        words.add(["poison"], ["a"])
        before = index.path.read_bytes(), words.path.read_bytes()
        with pytest.raises((ModelError, ZeroDivisionError)):
            index.add(["fine", "poison"], ["a", "a"])
        with pytest.raises((ModelError, ZeroDivisionError)):
            words.rebuild(embeddings=failing)
        assert (index.path.read_bytes(), words.path.read_bytes()) == before
        assert words.add(["fine"], ["a"]) == Changes(added=1)
    with (
        Index(tmp_path / "c.db", embeddings=tmp_path / "no model") as new,
        pytest.raises(ModelError),
    ):
        new.add(["x"], ["a"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.db", "b.db"]


@pytest.mark.parametrize(
    ("first", "then", "error"),
    [(None, letters, UsageError), (letters, False, UsageError), (letters, noise, ModelError)],
)
def test_adding_cannot_change_the_model(first, then, error, tmp_path):
    built(tmp_path / "a.db", embeddings=first).close()
    with Index(tmp_path / "a.db", embeddings=then) as index, pytest.raises(error):
        index.add(["x"], ["a"])


def test_an_open_index_notices_that_another_has_rebuilt_it(tmp_path):
    with built(tmp_path / "a.db", embeddings=letters) as reader, Index(reader.path) as other:
        assert reader.classify("unknown").label
        other.rebuild(embeddings=False)
        assert reader.classify("unknown").label is None


def test_embeddings_survive_pickling_and_an_export(tmp_path):
    with built(tmp_path / "a.db", embeddings=letters) as index:
        expected = outcome(index, QUERIES)
        with pickle.loads(pickle.dumps(index)) as copy:
            assert outcome(copy, QUERIES) == expected
    (export := tmp_path / "all.jsonl").write_text(invoke("export", "--db", index.path).stdout)
    with Index(embeddings=letters) as copy, Index() as lacking, Index(embeddings=False) as words:
        copy.add_documents(textknn.read(export))
        assert outcome(copy, QUERIES) == expected
        with pytest.raises(ModelError, match="letters"):
            lacking.add_documents(textknn.read(export))
        assert words.add_documents(textknn.read(export)).added == len(copy)


def test_the_command(tmp_path):
    built(tmp_path / "a.db", embeddings=letters).close()
    flags = "--analyzer", "chars", "--no-embeddings", "--json"
    (info,) = json_lines(invoke("rebuild", "--db", tmp_path / "a.db", *flags))
    assert (info["analyzer"], info["embedding_model"]) == ("chars", None)
    built(tmp_path / "b.db", keep_text=False).close()
    refused = invoke("rebuild", "--db", tmp_path / "b.db")
    assert refused.exit_code and "--no-text" in refused.stderr


@pytest.mark.parametrize(
    ("count", "words", "reason"), [(20, 60, "few examples"), (90, 4, "short"), (90, 60, None)]
)
def test_index_suggests_embeddings_where_they_may_help(count, words, reason, tmp_path):
    rows = (f"{' '.join(f'w{n + w}' for w in range(words))},{'ab'[n % 2]}\n" for n in range(count))
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(rows))
    first, again = (invoke("index", tmp_path / "a.csv", "--db", tmp_path / "a.db") for _ in "12")
    assert reason in first.stderr if reason else "--embeddings" not in first.stderr
    assert "--embeddings" not in again.stderr
