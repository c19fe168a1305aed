"""Bounded search against its definition, worked out by brute force."""

import math
import random

import pytest
from helpers import build, made_up, outcome
from oracle import Oracle, bag

import textknn
from textknn.analysis.tokenizer import locate
from textknn.search import bounded
from textknn.vote.requests import ClassifyRequest

SHAPE = {"words": 300, "longest": 25}


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(bounded, "EXACT_POSTINGS", 1_500)
    monkeypatch.setattr(bounded, "POSTING_BUDGET", 250)
    monkeypatch.setattr(bounded, "MIN_CANDIDATES", 20)


def expected_neighbors(oracle, query, k, analysis):
    exact, df = oracle.neighbors(query, 10**6), {w: len(oracle.holders[w]) for w in bag(query)}
    if sum(df.values()) <= bounded.EXACT_POSTINGS:
        return exact[:k]
    weights = {w: value * oracle.weight(w, "class") for w, value in bag(query).items() if df[w]}
    order = sorted(weights, key=lambda w: (-(weights[w] ** 2) / df[w], locate(w, analysis)[0].term))
    kept = [order.pop(0)]
    while order and sum(df[word] for word in [*kept, order[0]]) <= bounded.POSTING_BUDGET:
        kept.append(order.pop(0))

    def partial_score(text):
        stored = bag(text)
        return sum(weights[w] * stored.get(w, 0) for w in kept) / math.hypot(*stored.values())

    texts = sorted(filter(partial_score, oracle.texts), key=oracle.text_hash)
    candidates = sorted(texts, key=lambda text: -round(partial_score(text), 10))[: max(20, 3 * k)]
    return [neighbor for neighbor in exact if neighbor[0] in candidates][:k]


@pytest.mark.parametrize("seed", range(2))
def test_bounded_search_follows_its_definition(seed, shrink):
    shrink([2_000, 1_000_000][seed])
    texts, labels = made_up(seed, 900, **SHAPE)
    queries, oracle = [*made_up(9, 14, **SHAPE)[0], "w0 w1 w2 w3", "", "new"], Oracle(texts, labels)
    with build(texts, labels, random.Random(seed)) as index:
        fast = list(index.neighbors_many(queries, 8, fast=True))
        assert fast != list(index.neighbors_many(queries, 8))
        for query, found in zip(queries, fast, strict=True):
            expected = expected_neighbors(oracle, query, 8, index.stats.settings.analysis)
            assert [n.snippet for n in found] == [text for text, _, _ in expected], query
            assert [n.similarity for n in found] == pytest.approx(
                [e[1] for e in expected], abs=1e-8
            )


def test_bounded_answers_do_not_depend_on_history_and_can_be_stored(shrink):
    texts, labels = made_up(1, 900, **SHAPE)
    queries, outcomes = made_up(2, 40, **SHAPE)[0], []
    for seed, postings in enumerate([10**6, 1_500]):
        shrink(postings)
        with build(texts, labels, random.Random(seed)) as index:
            outcomes.append(outcome(index, queries, fast=True))
            exact = outcome(index, queries)
            index.configure(fast=True)
            assert outcome(index, queries) == outcomes[-1] != exact
            assert outcome(index, queries, fast=False) == exact
    assert outcomes[0] == outcomes[1]


def test_bounded_search_needs_cosine():
    with textknn.Index() as index, pytest.raises(textknn.UsageError, match="needs cosine"):
        index.classify("a", fast=True, metric="manhattan")


def test_bounded_search_of_a_large_index_takes_fewer_and_larger_batches(monkeypatch):
    monkeypatch.setattr("textknn.index.base.LARGE_INDEX", 1)
    sizes, answer = [], ClassifyRequest.answer
    monkeypatch.setattr(ClassifyRequest, "answer", lambda *a: sizes.append(len(a[2])) or answer(*a))
    with textknn.Index(threads=6) as index:
        index.add(["a b", "a c"], ["p", "q"])
        for fast, batches in (False, 6), (True, 2):
            sizes.clear()
            assert [a.label for a in index.classify_many(["b"] * 600, fast=fast)] == ["p"] * 600
            assert len(sizes) == batches
