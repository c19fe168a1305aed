"""A search among the texts of a few labels against brute force, and the sorting that speeds it."""

import random

import numpy as np
import pytest
from helpers import build, made_up, outcome
from oracle import Oracle

from textknn import Index
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.queries import tokenize_queries, weight_queries

pytestmark = pytest.mark.usefixtures("small_calibration")

LABELS = "abcdefghijklmnop"


def routed_hits(index, queries, routes, k):
    with index._runtime.snapshot() as searcher:
        stats = searcher.stats
        config = stats.config({"k": k})
        tokenized = tokenize_queries(queries, stats.settings.analysis)
        numbers = np.array([list(map(stats.names.index, route)) for route in routes], np.uint32)
        vectors = weight_queries(searcher, tokenized, config).queries._replace(routes=numbers)
        hits = searcher.search(vectors, config)
    return [row[:found] for row, found in zip(hits.hashes.tolist(), hits.found, strict=True)]


@pytest.mark.parametrize("seed", range(6))
def test_a_route_finds_the_nearest_of_its_labels_in_any_layout(seed, shrink):
    rng = random.Random(seed)
    shrink([600, 3_000, 1_000_000][seed % 3])
    shape = {"words": [60, 3_000][seed % 2], "longest": rng.choice([3, 12]), "labels": LABELS}
    texts, labels = made_up(seed, 900, **shape)
    queries, k = made_up(-seed - 1, 25, **shape)[0], rng.choice([1, 4, 30])
    routes, oracle, held = [rng.sample(LABELS, 2) for _ in queries], Oracle(texts, labels), {}
    for text, label in zip(texts, labels, strict=True):
        held.setdefault(text, set()).add(label)
    expected = []
    for query, route in zip(queries, routes, strict=True):
        ranked = (text for text, _, _ in oracle.neighbors(query, len(texts)))
        allowed = [text for text in ranked if len(held[text]) > 1 or held[text] & set(route)]
        expected.append(hashes_of(encode(allowed[:k])).tolist())
    with build(texts, labels, rng) as index:
        assert routed_hits(index, queries, routes, k) == expected
        index.compact()
        assert routed_hits(index, queries, routes, k) == expected


def test_compact_sorts_by_label_once_and_changes_no_answer(shrink):
    shrink(1_500)
    texts, labels = made_up(1, 3_000, words=2_000, labels=LABELS)
    queries = made_up(2, 40, words=2_000)[0]

    def layout():
        with index._runtime.snapshot() as searcher:
            return [(r.segment, len(r.label_set())) for r in searcher.segments]

    with Index() as index:
        index.add(texts, labels)
        index.forget(texts[:50])
        before = outcome(index, queries)
        assert np.median([count for _, count in layout()]) > 10
        index.compact()
        assert outcome(index, queries) == before
        index.check()
        once = layout()
        assert np.median([count for _, count in once]) <= 2
        index.compact()
        assert layout() == once
