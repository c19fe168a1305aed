"""Choosing what to label."""

import csv
import os
import random
import stat
import tracemalloc

import numpy as np
import pytest
from helpers import invoke, json_lines, made_up
from hypothesis import given
from hypothesis import strategies as st
from tickets import TOPICS, embed, learn, tickets

from textknn import Document, Index, UsageError
from textknn.engine.search.queries import tokenize_queries
from textknn.engine.vote.predict import predict
from textknn.index.shortlist import Candidate, Shortlist
from textknn.labelling import pick
from textknn.labelling.blinding import BlindIndex
from textknn.labelling.cover import FacilityLocation
from textknn.labelling.vectors import TextVectors


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def texts_of(picks, kind=None):
    return [p.document.text for p in picks if kind in (None, p.document.picked)]


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@given(st.lists(st.integers(0, 30)), st.integers(1, 8))
def test_a_shortlist_is_the_start_of_the_sorted_distinct_offers(keys, size):
    with Shortlist(size) as shortlist:
        for key in keys:
            shortlist.offer(key % 4, Candidate(key, Document(str(key)), None))
        expected = sorted(set(keys), key=lambda key: (key % 4, key))[:size]
        assert [int(each.document.text) for each in shortlist] == expected


def test_lazy_cover_equals_plain_greedy_facility_location():
    texts = sorted(set(made_up(3, 150, words=200, longest=20)[0]))
    with Index() as index:
        similarities = TextVectors(index, texts, {}).similarities().astype(float)
        taken = FacilityLocation(BlindIndex(index), texts, {}).take(15)
    covered = np.zeros(len(texts))
    for row in taken:
        totals = np.maximum(similarities, covered).sum(axis=1)
        assert totals[row] == pytest.approx(totals.max(), rel=1e-5)
        covered = np.maximum(covered, similarities[row])


def test_similarity_is_the_tf_idf_cosine():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = made_up(4, 300)[0]
    rows = TfidfVectorizer(sublinear_tf=True).fit_transform(texts)
    with Index() as index:
        found = TextVectors(index, texts, {}).similarities()
    np.testing.assert_allclose(found, (rows @ rows.T).toarray(), atol=1e-5)


@pytest.mark.parametrize("model", [None, embed])
def test_the_first_picks_cover_every_topic_and_create_an_index_only_to_adapt_it(model):
    truth = tickets(0, 300)
    with Index("new.db", embeddings=model) as index:
        picks = pick(index, list(truth), 7, random=0)
    assert {truth[text] for text in texts_of(picks)} == set(TOPICS)
    assert os.listdir() == (["new.db"] if model else [])


def test_picks_go_to_the_topic_that_the_index_lacks():
    known, truth = tickets(1, 200, list(TOPICS)[:4]), tickets(2, 400)
    with Index() as index:
        index.add(list(known), list(known.values()))
        picks = pick(index, list(truth), 5, random=0)
    assert [truth[text] for text in texts_of(picks)].count("parking") >= 4


def test_blank_repeated_and_indexed_texts_are_passed_over():
    texts = list(tickets(0, 40))
    pool = [*texts, "", " \n", *(f" {text}\r\n" for text in texts)]
    with Index() as index:
        index.add(texts[:10], ["a", "b"] * 5)
        index.configure(vote="majority")
        assert sorted(texts_of(pick(index, pool, 100))) == sorted(texts[10:])
        assert pick(index, texts[:10]) == pick(index, []) == []


def test_picks_do_not_depend_on_the_order_of_the_pool(monkeypatch):
    monkeypatch.setattr("textknn.labelling.picking.CANDIDATES", 30)  # Several parts are needed.
    truth = tickets(0, 300)
    shuffled = random.Random(0).sample(list(truth), len(truth))
    with Index() as index:
        for _ in range(2):
            picks = pick(index, list(truth), 40)
            assert len(set(texts_of(picks))) == 40
            assert texts_of(picks) == texts_of(pick(index, shuffled, 40))
            learn(index, picks, truth)


def test_the_random_picks_of_many_rounds_are_one_sample_whatever_else_was_labelled():
    truth = tickets(0, 500)
    with Index() as index:
        at_once, by_rounds = texts_of(pick(index, list(truth), 20, random=20)), []
        for count in 25, 3, 1, 1, 30, 40:
            picks = pick(index, list(truth), count)
            by_rounds += texts_of(picks, "random")
            learn(index, picks, truth)
        assert by_rounds == at_once
        assert index._runtime.stats.provenances == {"random": 20, "hard": 80}


def test_random_rows_that_were_left_empty_do_not_fill_the_next_round():
    truth = tickets(0, 500)
    with Index() as index:
        first = pick(index, list(truth), 20, random=20)
        learn(index, first[1::2], truth)
        assert not {*texts_of(first)} & {*texts_of(pick(index, list(truth), 20, random=20))}
        assert len(pick(index, list(truth), 1000)) == 490


def test_words_alone_need_no_model():
    truth = tickets(0, 100)
    with Index("a.db", embeddings=embed) as index:
        learn(index, pick(index, list(truth), 30), truth)
    with Index("a.db") as index:
        assert len(pick(index, list(truth), 5, word_share=1)) == 5


def test_random_picks_are_uniform_and_spread_through_the_list():
    with Index() as index:
        drawn = pick(index, (f"text {n}" for n in range(4000)), 400, random=400)
        counts = np.bincount([(p.document.row - 1) // 1000 for p in drawn])
        assert counts.min() > 70 and counts.max() < 130
        kinds = [p.document.picked for p in pick(index, list(tickets(0, 200)), 20)]
        assert kinds == (["hard"] * 4 + ["random"]) * 4


@pytest.mark.parametrize("model", [None, embed])
def test_the_blind_index_answers_like_one_without_the_random_picks(model):
    texts, labels = made_up(5, 260, longest=20)
    rows = list(dict(zip(texts, labels, strict=True)).items())
    hard = [Document(*row, provenance="hard") for row in rows[:120]]
    drawn = [Document(*row, provenance="random") for row in [*rows[120:150], ("w1 w2 rare", "z")]]

    def margins(index):
        with BlindIndex(index).snapshot() as searcher:
            stats, asked = searcher.stats, [text for text, _ in rows[150:]] + ["rare"]
            queries = tokenize_queries(
                asked, stats.settings.analysis, model and index._runtime.embedder.embed
            )
            return predict(searcher, queries, [stats.config({})])[0].tally.margins

    with Index(embeddings=model) as whole, Index(embeddings=model) as part:
        whole.add_documents(drawn + hard)
        part.add_documents(hard)
        np.testing.assert_allclose(margins(whole), margins(part), atol=1e-4)


@pytest.mark.parametrize(("labelled", "candidates"), [(20, 100), (40, 50)])
def test_the_model_runs_only_on_the_candidates(monkeypatch, labelled, candidates):
    monkeypatch.setattr("textknn.labelling.picking.CANDIDATES", 50)
    truth, embedded = tickets(0, 1000), set()
    with Index(embeddings=lambda texts: embedded.update(texts) or embed(texts)) as index:
        learn(index, pick(index, list(truth), labelled), truth)
        embedded.clear()
        assert len(pick(index, list(truth), 10)) == 10
    assert candidates <= len(embedded & truth.keys()) <= candidates + 2


def test_memory_does_not_grow_with_the_pool(monkeypatch):
    monkeypatch.setattr("textknn.labelling.picking.CANDIDATES", 50)

    def peak(size):
        tracemalloc.start()
        pick(index, (f"refund {n} {'x' * 2000}" for n in range(size)), 10)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    with Index(threads=1) as index:
        index.add(["refund", "parcel"], ["a", "b"])
        peak(10)
        assert peak(16_000) < peak(6_000) + 4_000_000  # The extra texts alone are 20 MB.


@pytest.mark.parametrize(
    ("options", "labels", "kind"),
    [
        ({"regression": True}, lambda topic: len(topic), float),
        ({}, lambda topic: [topic, "all"], tuple),
        ({"keep_text": False, "analyzer": "chars"}, str, str),
        ({}, lambda topic: "the only label", str),
    ],
)
def test_every_kind_of_index(options, labels, kind):
    truth = {text: labels(topic) for text, topic in tickets(0, 200).items()}
    with Index(**options) as index:
        learn(index, pick(index, list(truth), 30), truth)
        picks = pick(index, list(truth), 10)
    assert [type(p.predicted_label) for p in picks] == [kind] * 10


@pytest.mark.parametrize(
    "arguments", [{"count": 0}, {"random": 101}, {"random": -1}, {"output": "a.csv"}, {"kk": 3}]
)
def test_wrong_arguments(arguments):
    with Index() as index, pytest.raises(UsageError):
        pick(index, ["a text"], **arguments)


def test_the_file_has_the_users_rows_and_is_read_back_under_the_remembered_column():
    truth = {f"@shop {text}": topic for text, topic in tickets(0, 60).items()}
    write_csv("pool.csv", [{"who": f"u{n}", "body": text} for n, text in enumerate(truth)])
    write_csv("seed.csv", [{"body": words, "queue": topic} for topic, words in TOPICS.items()])
    invoke("index", "seed.csv", "--label-column", "queue")
    assert invoke("pick", "pool.csv", "-n", 20, "-o", "next.csv").exit_code == 0
    assert stat.S_IMODE(os.stat("next.csv").st_mode) == 0o600
    rows = read_csv("next.csv")
    assert list(rows[0])[:4] == ["who", "body", "queue", "predicted_label"]
    assert [row["queue"] for row in rows] == [""] * 20
    assert all(row["predicted_label"] == truth[row["body"].lstrip("'")] for row in rows)
    write_csv("next.csv", [row | {"queue": "checked"} for row in rows[:10]] + rows[10:])
    assert invoke("index", "next.csv").exit_code == 0
    with Index("textknn.db") as index:
        assert index.info().labels["checked"] == len(index) - len(TOPICS) == 10
        assert index._runtime.stats.provenances == {"hard": 8, "random": 2}
    for command in ["info"], ["classify", "--text", "refund"]:
        assert "random picks" in invoke(*command).stderr
    left = json_lines(invoke("pick", "pool.csv", "--json"))
    assert len(left) == 50
    assert all(row["id"].startswith("pool.csv:") and row["predicted_label"] for row in left)


def test_a_file_that_exists_is_never_overwritten(here):
    write_csv("pool.csv", [{"text": text} for text in tickets(0, 20)])
    (here / "done.csv").write_text("text,label\nan hour of work,x\n")
    for name in "done.csv", "pool.csv":
        before = (here / name).read_bytes()
        result = invoke("pick", "pool.csv", "-o", name)
        assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
        assert (here / name).read_bytes() == before


def test_picks_from_the_same_line_of_two_pipes_are_two_documents():
    for name, line in ("a.csv", "where is my parcel"), ("b.csv", "reset my password"):
        invoke("pick", "-", "--lines", "-o", name, input=line)
        write_csv(name, [row | {"label": name} for row in read_csv(name)])
        assert invoke("index", name).exit_code == 0
    assert len(json_lines(invoke("export"))) == 2


def test_a_pipe_of_lines_and_a_label_column_of_ones_own():
    lines = "\n".join(tickets(0, 30))
    invoke("pick", "-", "--lines", "-n", 5, "-o", "a.csv", "--label-column", "team", input=lines)
    rows = read_csv("a.csv")
    write_csv("a.csv", [row | {"team": "ours"} for row in rows])
    invoke("index", "a.csv")
    exported = json_lines(invoke("export"))
    assert {(r["text"], r["label"]) for r in exported} == {(r["text"], "ours") for r in rows}
    result = invoke("pick", "a.csv", "-o", "b.csv")
    assert "nothing to pick" in result.stderr and not os.path.exists("b.csv")
    assert "rebuild --embeddings" in invoke("pick", "a.csv", "--embeddings").stderr
