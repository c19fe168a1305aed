"""Results in a notebook: a short repr, a table in which text stays text, and a data frame."""

import pickle

import numpy as np
import pytest
from helpers import made_up
from selectolax.lexbor import LexborHTMLParser

import textknn

ODD = '<img src=x onerror="alert(1)"> &amp; $a$ </td>'


@pytest.fixture(scope="module")
def results():
    texts, labels = made_up(1, 600, words=300, longest=150, labels=["a", "b", ODD])
    texts = [f"{ODD} {text}" for text in texts]
    pool = [f"{ODD} v{n % 2} v{n % 2}x y{n} " * 50 for n in range(60)]
    with textknn.Index() as index:
        changes = index.add(texts, labels)
        answer = index.classify(texts[0] + " w1", explain=True)
        yield {
            "changes": changes,
            "info": index.info(),
            "answer": answer,
            "explanation": answer.neighbors,
            "neighbors": index.neighbors(texts[0], 100, full_text=True),
            "evaluation": textknn.evaluate(index, baselines=True),
            "tuning": textknn.tune(index, vote="weighted", sample=100, dry_run=True),
            "threshold": textknn.tune_threshold(index, 0.6, dry_run=True),
            "audit": textknn.audit(index, 100),
            "picks": textknn.pick(index, pool, 40),
            "keywords": textknn.keywords(index, top=50),
            "discovery": textknn.discover(index, pool),
        }


def test_a_repr_is_short(results):
    assert {name: len(repr(r)) for name, r in results.items() if len(repr(r)) > 700} == {}
    assert repr(results["picks"]).endswith("... and 38 more]")
    assert repr(textknn.Document("hello", "a")) == "Document(text='hello', label='a')"
    for label in [], np.int64(3), np.array([1, 2]):
        assert repr(textknn.Document("hello", label)) == f"Document(text='hello', label={label!r})"


def test_text_stays_text_in_a_notebook(results):
    for name, result in results.items():
        page = LexborHTMLParser(result._repr_html_())
        assert page.css("table") and not page.css("img, script"), name
        if name not in ("changes", "tuning", "threshold"):
            assert any(ODD in cell.text() for cell in page.css("td")), name
    assert "and 70 more rows" in results["neighbors"]._repr_html_()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_has_the_whole_table(results, library):
    frames = {name: result.to_frame(library) for name, result in results.items()}
    assert [*frames["neighbors"]["text"]] == [each.text for each in results["neighbors"]]
    assert [*frames["explanation"]["vote"]] == [each.vote for each in results["explanation"]]
    assert [*frames["picks"]["text"]] == [each.document.text for each in results["picks"]]
    assert [*frames["evaluation"]["f1"]] == [each.f1 for each in results["evaluation"].labels]
    assert [*frames["tuning"]["k"]] == [each.settings.k for each in results["tuning"].candidates]
    assert [*frames["audit"]["id"]] == [each.id for each in results["audit"].suspects]
    assert [*frames["answer"]["probability"]] == [*results["answer"].probabilities.values()]
    assert sum(frames["info"]["documents"]) == sum(frames["changes"]["documents"]) == 600


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_of_label_sets_and_of_nothing(library):
    with textknn.Index() as index:
        index.add(["red apple", "red car", "red"], [["a", "b"], "a", []])
        labels = [*map(list, index.neighbors("red").to_frame(library)["label"])]
        assert sorted(labels) == [[], ["a"], ["a", "b"]]
        assert len(index.neighbors("unknown").to_frame(library)["similarity"]) == 0


def test_a_list_of_results_is_still_a_list(results):
    picks = results["picks"]
    assert picks == list(picks) and isinstance(picks, list)
    assert pickle.loads(pickle.dumps(picks)).to_frame().equals(picks.to_frame())


def test_filed_files_are_a_table_too(tmp_path):
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/a.txt").write_text("red apple")
    with textknn.Index() as index:
        index.add(["apple", "car"], ["fruit", "vehicle"])
        filed = textknn.file_documents(index, tmp_path / "inbox", tmp_path / "to", dry_run=True)
        assert [*filed.to_frame()["label"]] == ["fruit"]
        assert [*index.least_sure([textknn.Document("a car")], 1).to_frame()["label"]] == [
            "vehicle"
        ]
