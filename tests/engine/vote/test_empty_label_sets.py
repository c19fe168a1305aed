"""A multi-label index can learn that a document has no labels."""

import random

import pytest
from helpers import invoke, json_lines, write_jsonl

import textknn
from textknn import Index
from textknn.cluster import ShardedIndex

TAGS = ["rain", "sun", "wind"]


def corpus(seed, count):
    """A text has two words for each of its tags, among words that say nothing."""
    chance = random.Random(seed)
    tag_sets = [sorted(chance.sample(TAGS, chance.randrange(3))) for _ in range(count)]
    texts = [
        " ".join(
            [f"{tag}{chance.randrange(3)}" for tag in tags * 2]
            + [f"w{chance.randrange(40)}" for _ in range(5)]
        )
        for tags in tag_sets
    ]
    return texts, tag_sets


@pytest.mark.parametrize("shards", [0, 2])
@pytest.mark.parametrize("vote", ["ridge", "weighted"])
def test_untagged_texts_get_no_tag(tmp_path, shards, vote):
    texts, tag_sets = corpus(1, 100)
    with ShardedIndex(tmp_path / "many", shards=2, client=False) if shards else Index() as index:
        index.add(*corpus(0, 400))
        answers = list(index.classify_many(texts, vote=vote))
        untagged = [answer for answer, tags in zip(answers, tag_sets, strict=True) if not tags]
        assert len(untagged) > 20
        assert all(a.is_empty and a.labels == [] and a.label is None for a in untagged)
        assert min(answer.confidence for answer in untagged) > 0.5
        assert sum(sorted(a.labels) == tags for a, tags in zip(answers, tag_sets, strict=True)) > 85
        assert not index.classify("unheard").is_empty
        index.check()


def test_the_empty_set_is_stored_corrected_and_forgotten():
    with Index() as index:
        index.add(["red apple", "green pear", "grey day"], [["fruit"], ["fruit", "green"], []])
        assert index.info().multi_label and index.classify("grey day").is_empty
        index.relabel(label="green", to=[])
        index.relabel(texts=["red apple"], to=[])
        assert [d.label for d in index.documents()] == [(), "fruit", ()]
        assert index.forget(label=[]) == 2
        assert not index.info().multi_label
        assert index.classify("pear and day").labels == ["fruit"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_an_empty_cell_is_not_labelled_and_an_empty_answer_is_not_unsure(tmp_path, suffix):
    db, output = ["--db", tmp_path / "index.db"], tmp_path / f"out{suffix}"
    texts, tag_sets = corpus(0, 200)
    rows = write_jsonl(tmp_path / "rows.jsonl", [*texts, "skipped"], [*tag_sets, None])
    assert json_lines(invoke("index", rows, *db, "--json"))[0]["added"] == 200
    asked = write_jsonl(tmp_path / "asked.jsonl", ["w1 w2 w3 w4 w5", "unheard"], [None, None])
    shown = invoke("classify", asked, *db).stdout
    assert ("[]" in shown.splitlines()[0], "unsure" in shown.splitlines()[1]) == (True, True)
    invoke("classify", asked, *db, "-o", output)
    assert [(d.label, d.provenance) for d in textknn.read(output)] == [((), "answer")]
    (tmp_path / "all.jsonl").write_text(invoke("export", *db).stdout)
    exported = {d.text: d.label for d in textknn.read(tmp_path / "all.jsonl")}
    assert [exported[text] == () for text in texts] == [not tags for tags in tag_sets]


@pytest.mark.parametrize("copies", [1, 2])
def test_an_audit_disputes_only_the_wrong_empty_sets(copies):
    texts, tag_sets = corpus(0, 300)
    wrong = {"rain0 rain1 rain2 w1": [], "w1 w2 w3 w4 w5 w6": ["sun"]}
    with Index() as index:
        for copy in range(copies):
            index.add(texts, tag_sets, [f"{copy} {number}" for number in range(len(texts))])
        index.add(list(wrong), list(wrong.values()))
        found = textknn.audit(index, top=1000)
    disputes = {suspect.snippet: (suspect.label, suspect.suggested) for suspect in found.suspects}
    assert [disputes[text] for text in wrong] == [((), "rain"), ("sun", ())]
    assert found.disputed < 0.2 * found.documents


def test_discover_counts_empty_answers_in_the_new_texts_too():
    with Index() as index:
        index.add(*corpus(0, 400))
        assert textknn.discover(index, corpus(1, 200)[0]).shifts == []
