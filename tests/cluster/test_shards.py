"""Shards give the same results as one file."""

# ruff: noqa: B023 (`same` calls its lambda at once)

import pickle
import random
import sys

import pytest
from helpers import outcome, topical
from sharding import LABELS, QUERIES, TEXTS, by_spelling, contents, same, shard_files

import textknn
from textknn import Document
from textknn.cluster import ShardedIndex


@pytest.mark.parametrize("shards", [1, 8])
def test_shards_answer_as_one_file(pair, shards):
    both = pair(shards)
    same(both, lambda index: index.add(TEXTS, LABELS))
    for choices in ({}, {"vote": "majority", "metric": "manhattan", "k": 7}):
        same(both, lambda index: outcome(index, QUERIES, **choices))
    same(both, lambda i: [a.record(3) for a in i.classify_many(QUERIES[:20], explain=True)])
    same(both, lambda index: index.classify(QUERIES[0]))
    same(both, lambda index: sorted(index.postings("w7")))
    same(both, contents)
    assert len(shard_files(both[1])) == shards


@pytest.mark.parametrize(
    ("label", "settings"),
    [
        (lambda n: ["Ab", "aB", "ab", "c", f"rare{n % 40}"][n % 5], {"analyzer": "pairs"}),
        (lambda n: ["a", "b", "c"][: 1 + n % 3], {"keep_text": False}),
        (lambda n: n / 7 - 1e9 * (n % 2), {"regression": True}),
        (lambda n: n % 5 * 3, {"ordinal": True}),
    ],
)
def test_labels_and_numbers_add_up_exactly(pair, label, settings):
    both = pair(**settings)
    same(both, lambda index: index.add(TEXTS[:300], map(label, range(300))))
    same(both, lambda index: outcome(index, QUERIES))
    same(both, lambda index: index.forget(label=label(3)))
    same(both, lambda index: outcome(index, QUERIES))


def test_a_series_of_changes_does_what_it_does_to_one_file(pair):
    both, rng = pair(), random.Random(0)
    texts, ids = [f"w{n} w{n % 3}" for n in range(14)], [f"id{n}" for n in range(14)]
    runs, moved = [], 0
    for step in range(100):
        names = rng.sample([*ids, *[None] * 8], 12)
        runs.append(
            [
                Document(rng.choice(texts), rng.choice("abA"), name, rng.choice(["/x", "/y", None]))
                for name in names
            ]
        )
        options = rng.choice([{}, {}, {"sync": True}, {"replace": False}, {"dry_run": True}])
        run = rng.choice(runs[-2:])
        moved += same(both, lambda index: index.add_documents(run, **options)).replaced
        which = rng.choice(
            [{"ids": ids[step % 14 :][:3]}, {"texts": texts[step % 14 :][:2]}, {"label": "b"}]
        )
        if step % 3 == 1:
            same(both, lambda index: index.relabel(to="c", **which))
        elif step % 3 == 2:
            same(both, lambda index: index.forget(**which))
        same(both, contents)
    assert moved > 10
    same(both, lambda index: outcome(index, texts))
    both[1].check()


def test_embeddings_give_the_same_answers_after_any_change(pair):
    both, queries = pair(embeddings=by_spelling), [*QUERIES, "1111"]
    same(both, lambda index: index.add(TEXTS, LABELS))
    assert same(both, lambda index: outcome(index, queries))[-1][0] is not None
    same(both, lambda i: [a.record(3) for a in i.classify_many(queries[-9:], explain=True)])
    same(both, lambda index: index.forget(TEXTS[:50]))
    same(both, lambda index: index.relabel(texts=TEXTS[50:99], to="d"))
    same(both, lambda index: index.compact())
    same(both, lambda index: [a.scores for a in index.classify_many(queries, word_share=0.1)])
    assert textknn.evaluate(both[1]).accuracy == pytest.approx(textknn.evaluate(both[0]).accuracy)
    both[1].check()
    with pytest.raises(textknn.ModelError):
        ShardedIndex(both[1].path, client=False).add(["w1 w1 w1 new"], ["a"])


def test_rebuild(filled):
    before, done = contents(filled[1]), []
    for settings in ({"analyzer": "pairs", "embeddings": by_spelling}, {"embeddings": False}):
        for index in filled:
            index.rebuild(**settings, progress=done.append)
        same(filled, lambda index: list(index.classify_many([*QUERIES, "1111"])))
        assert (filled[1].classify("1111").label is None) == (settings["embeddings"] is False)
    assert filled[1].info().analyzer == "pairs"
    assert contents(filled[1]) == before
    assert sum(done) == 4 * filled[1]._runtime.stats.texts
    filled[1].check()


def test_fast_settles_and_routes_as_in_one_file(pair, monkeypatch):
    monkeypatch.setattr("textknn.engine.vote.settling.ROUTED_TEXTS", 0)
    both, (texts, labels), queries = pair(), topical(1, 1_000, 14), topical(2, 200, 14)[0]
    same(both, lambda index: index.add(texts, labels))
    same(both, lambda index: index.configure(fast=True))
    same(both, lambda index: index.relabel(texts=texts[:30], to="label1"))
    queries += [f"{text} again" for text in texts[:30]]
    answers = same(both, lambda index: list(index.classify_many(queries)))
    assert {answer.settled for answer in answers} == {True, False}
    assert max(len(answer.scores) for answer in answers if not answer.settled) <= 6


def test_the_stored_threshold(filled):
    same(filled, lambda index: index.configure(min_confidence=0.7))
    answers = same(filled, lambda index: list(index.classify_many(QUERIES)))
    assert {answer.label is None for answer in answers if answer.confidence} == {True, False}
    assert all((answer.label is None) == (answer.confidence < 0.7) for answer in answers)


def test_picks_are_known_in_every_shard(pair):
    both, kinds = pair(), ["random", "hard", None]
    documents = [Document(TEXTS[n], LABELS[n], provenance=kinds[n % 3]) for n in range(300)]

    def picks(index):
        with index._runtime.snapshot() as searcher:
            return index._runtime.stats.provenances, searcher.hashes_with("random").tolist()

    same(both, lambda index: index.add_documents(documents))
    counts, hashes = same(both, picks)
    assert counts["random"] == len(hashes) > 30
    same(both, lambda index: list(index.classify_many(QUERIES)))
    same(both, contents)


def test_a_correction_follows_its_id_to_another_shard_and_survives_a_rerun(pair):
    both = pair(8)
    first = [Document(f"old {n}", "a", str(n), "/x") for n in range(8)]
    second = [Document(f"new {n}", "b", str(n), "/y") for n in range(8)]
    for index in both:
        index.add_documents(first)
        assert index.add_documents(second).replaced == 8
        index.relabel(ids=["3"], to="c")
        assert index.add_documents(second).unchanged == 8
        assert index.add_documents(second[1:], sync=True).removed == 0  # /x still holds it
        assert index.info().labels == {"b": 7, "c": 1}


def test_a_change_rewrites_only_its_shards_and_settings_are_kept(filled):
    before = set(shard_files(filled[1]))
    key = filled[0].neighbors(TEXTS[0])[0].id
    assert same(filled, lambda index: index.forget(ids=[key, "nobody"])) > 0
    assert len(set(shard_files(filled[1])) - before) == 1
    same(filled, lambda index: index.configure(k=5, vote="weighted"))
    with pickle.loads(pickle.dumps(filled[1])) as again:
        same([filled[0], again], lambda index: list(index.classify_many(QUERIES)))


def test_an_index_inside_its_source_is_not_read(client, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "note.txt").write_text("w1")
    with ShardedIndex(tmp_path / "many", shards=2, client=client) as index:
        for _ in range(2):
            index.add_documents(textknn.read(tmp_path))
        assert index.info().labels == {"a": 1}


def test_few_texts_need_no_dask_and_more_name_the_extra(filled, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with ShardedIndex(filled[1].path) as index:
        same([filled[0], index], lambda index: outcome(index, QUERIES[:9]))
        assert same([filled[0], index], lambda index: index.relabel(texts=TEXTS[:1], to="d"))
        same([filled[0], index], lambda index: index.configure(k=5))  # This refits confidence.
        with pytest.raises(textknn.MissingExtraError, match=r"\[dask\]"):
            list(index.classify_many(QUERIES))
