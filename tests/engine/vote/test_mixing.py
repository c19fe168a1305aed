"""The vote with embeddings against brute force."""

import random
import zlib
from functools import cache

import numpy as np
import pytest
from helpers import build, made_up, outcome
from oracle import Oracle

import textknn
from textknn.engine.kernels.csr import Csr
from textknn.engine.search.fetching import fetch_in_batches
from textknn.engine.search.queries import held_out
from textknn.engine.vote.predict import predict

pytestmark = pytest.mark.usefixtures("small_calibration")

SHAPE = {"words": 200, "longest": 5}


@cache
def embed(text):
    """A sum of random word vectors, in which `x5` means the same as `w5`, as stored in 8 bits."""
    seeds = [zlib.crc32(word[1:].encode()) for word in text.split() or [""]]
    vector = sum(np.random.default_rng(seed).normal(size=40) for seed in seeds)
    return np.rint(vector / np.abs(vector).max() * 127)


class Model:
    def __init__(self):
        self.seen = []

    def __call__(self, texts):
        self.seen += texts
        return np.array(list(map(embed, texts)))


@pytest.mark.parametrize("seed", range(4))
def test_votes_equal_the_oracles(seed, shrink, monkeypatch):
    rng = random.Random(seed)
    shrink([600, 1_000_000][seed % 2])
    monkeypatch.setattr("textknn.engine.search.embeddings._BLOCK_BYTES", 2_000)
    monkeypatch.setattr("textknn.engine.search.embeddings._QUERIES_AT_A_TIME", 7)
    texts, labels = made_up(seed, [6, 300, 300, 300][seed], **SHAPE)
    texts, labels = [*texts, "..."], [*labels, "a"]  # This text has no terms.
    if seed == 3:
        labels = [
            (label, "d") if "w1 " in text else label
            for text, label in zip(texts, labels, strict=True)
        ]
    queries = [*made_up(-1, 30, **SHAPE)[0], texts[0], "x5 x17", "...", "--", ""]
    oracle = Oracle(texts, labels, embed=embed)
    with build([*texts, "w5 w17 w5"], [*labels, "b"], rng, embeddings=Model()) as index:
        index.forget(["w5 w17 w5"])
        for k, share in (64, 0.4), (5, 0.1), (17, 0.0):
            options = {"k": k, "vote": "ridge", "word_share": share}
            for query, answer in zip(queries, index.classify_many(queries, **options), strict=True):
                assert answer.scores == pytest.approx(oracle.votes(query, **options), abs=1e-7)


def test_regression_equals_the_oracles():
    texts, labels = made_up(5, 200, **SHAPE)
    values, queries = [float("abc".index(label)) for label in labels], made_up(6, 9, **SHAPE)[0]
    oracle = Oracle(texts, values, embed=embed)
    with textknn.Index(regression=True, embeddings=Model()) as index:
        index.add(texts, values, replace=False)
        found = [answer.value for answer in index.classify_many(queries, word_share=0.3)]
    assert found == pytest.approx([oracle.value(q, 64, "ridge", word_share=0.3) for q in queries])


def test_a_held_out_text_does_not_find_itself_by_its_embedding():
    texts, labels = made_up(7, 60, **SHAPE)
    with textknn.Index(embeddings=Model()) as index:
        index.add(texts, labels, replace=False)
        with index._runtime.snapshot() as searcher:
            (batch,) = fetch_in_batches(searcher, searcher.lowest_hashes(12), 10**6)
            config = searcher.stats.config({"word_share": 0.4, "k": 9})
            rows = np.arange(12, dtype=np.uint32)
            queries = held_out(batch, Csr(np.arange(13), rows, rows), False)
            (found,) = predict(searcher, queries, [config])
            stored, names = searcher.describe(batch.hashes, None), searcher.stats.names
    for row, text in enumerate(stored[text_hash][0].text for text_hash in batch.hashes.tolist()):
        votes = {
            names[label]: vote for label, vote in zip(*found.tally.votes.row(row), strict=True)
        }
        oracle = Oracle(texts, labels, hidden=[text], embed=embed)
        assert votes == pytest.approx(oracle.votes(text, 9, "ridge", word_share=0.4), abs=1e-7)


def test_answers_do_not_depend_on_history(shrink):
    texts, labels = made_up(1, 300, **SHAPE)
    queries, outcomes = made_up(2, 50, **SHAPE)[0], []
    for seed, postings in enumerate([10**6, 500]):
        shrink(postings)
        with build(texts, labels, random.Random(seed), embeddings=Model()) as index:
            outcomes.append(outcome(index, queries))
    assert outcomes[0] == outcomes[1]


def test_the_model_runs_only_when_words_do_not_settle_the_answer():
    model = Model()
    with textknn.Index(embeddings=model) as index:
        index.add(["w1 w2", "w1 w3", "w7 w8", "w7 w9"], ["a", "a", "b", "b"])
        model.seen.clear()
        assert [a.label for a in index.classify_many(["w1", "", " ", "w7 w8"])] == [
            "a",
            None,
            None,
            "b",
        ]
        assert index.classify("x7 x8", word_share=1).label is None
        assert model.seen == []
        answer = index.classify("x7 x8", explain=True)
    assert model.seen == ["x7 x8"]
    assert answer.label == "b"
    nearest = answer.neighbors[0]
    assert (nearest.snippet, nearest.by_embedding, nearest.words) == ("w7 w8", True, [])


def test_a_share_needs_embeddings_and_the_ridge_vote():
    with textknn.Index() as index:
        index.add(["one"], ["a"])
        with pytest.raises(textknn.UsageError, match="no embeddings"):
            index.classify("one", word_share=0.5)
        with pytest.raises(textknn.UsageError, match="words alone"):
            index.classify("one", word_share=0.5, vote="majority")
