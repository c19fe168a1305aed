"""Splitting a label into parts."""

import pytest
from helpers import invoke, json_lines, write_jsonl
from labelling.tickets import embed, tickets

from textknn import Index, InputError, UsageError, evaluate, read, split_label
from textknn.cluster import ShardedIndex

PARTS = "billing", "login"
OLD, NEW, FRESH = tickets(0, 400), tickets(1, 24, PARTS), tickets(2, 100, PARTS)
MERGED = ["account" if topic in PARTS else topic for topic in OLD.values()]


def accuracy(index):
    return evaluate(index, list(FRESH), list(FRESH.values())).accuracy


@pytest.mark.parametrize("kind", ["words", "embeddings", "shards"])
def test_the_old_documents_stop_outvoting_the_parts_for_good(tmp_path, kind):
    source = write_jsonl(tmp_path / "old.jsonl", OLD, MERGED)
    if kind == "shards":
        index = ShardedIndex(tmp_path / "many", shards=2, client=False)
    else:
        index = Index(embeddings=embed if kind == "embeddings" else None)
    with index:
        index.add_documents(read(source))
        index.describe(["account"])
        index.add(list(NEW), list(NEW.values()))
        planned = split_label(index, "Account", PARTS, dry_run=True)
        assert accuracy(index) < 0.3
        assert split_label(index, "Account", PARTS) == planned
        assert sum(planned.values()) == MERGED.count("account")
        assert index.add_documents(read(source)).unchanged == len(OLD)
        assert accuracy(index) > 0.9 and "account" not in index.info().labels
        assert index._runtime.stats.provenances["confirmation"] == MERGED.count("account")
        index.check()


def test_other_labels_stay_and_so_does_a_text_like_no_part(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = ["refund now", "password now", "zzz", "refund", "password"]
    write_jsonl(tmp_path / "t.jsonl", texts, [["old", "urgent"], "old", "old", "Billing", "login"])
    invoke("index", "t.jsonl")
    result = invoke("relabel", "--from", "old", "--split", "--to", "billing", "--to", "login")
    assert "1 share no word" in result.stderr
    labels = {row["text"]: row["label"] for row in json_lines(invoke("export"))}
    assert [labels[text] for text in texts[:3]] == [["Billing", "urgent"], "login", "old"]


@pytest.mark.parametrize(
    ("label", "parts", "fault"),
    [
        ("a", ["b"], "two or more others"),
        ("a", ["a", "b"], "two or more others"),
        ("a", ["b", "d"], "index some examples"),
        ("d", ["b", "c"], "no document has the label 'd'"),
    ],
)
def test_what_cannot_be_split(label, parts, fault):
    with Index() as index:
        index.add(["one", "two", "three"], ["a", "b", "c"])
        with pytest.raises((UsageError, InputError), match=fault):
            split_label(index, label, parts)
