"""Adapting embeddings to unlabelled texts, and the neighbours that the mixed similarity gives."""

import base64
import contextlib
import json
import random
import sqlite3
import zlib
from functools import cache

import numpy as np
import pytest
from helpers import build, made_up, outcome
from oracle import Oracle

from textknn import DamagedIndexError, Index, InputError, ModelError, UsageError, pick, read
from textknn.cluster import ShardedIndex
from textknn.engine.embeddings import Embedder
from textknn.engine.vote.adaptation import FADED_AT, Adaptation

TOPICS = 12


@cache
def noise(seed):
    return np.random.default_rng(zlib.crc32(seed.encode())).normal(size=48)


def model(texts):
    """The text `t3x17` lies near topic 3. No two texts share a word."""
    return [noise(text.split("x")[0]) + 1.3 * noise(text) + noise("all") for text in texts]


def about(start, count):
    numbers = range(start, start + count)
    return [f"t{n % TOPICS}x{n}" for n in numbers], [f"t{n % TOPICS}" for n in numbers]


POOL, QUERIES = about(1000, 2400)[0], about(9000, 300)


def unit(vector):
    return vector / np.linalg.norm(vector)


def accuracy(index):
    return np.mean(
        [a.label == b for a, b in zip(index.classify_many(QUERIES[0]), QUERIES[1], strict=True)]
    )


@pytest.fixture
def adapted(tmp_path):
    with Index(tmp_path / "i.db", embeddings=model) as index:
        index.add(*about(0, TOPICS))
        assert index.adapt(POOL) == len(POOL)
        yield index


def test_one_example_reaches_its_cluster(adapted):
    with_it = accuracy(adapted)
    adapted.rebuild(adapt=False)
    assert with_it > accuracy(adapted) + 0.1 and not adapted.info().adapted_to


def test_the_step_follows_its_formula_whatever_the_batch(adapted):
    adaptation = Adaptation.of(adapted._runtime.stats.settings)
    rows = Embedder(model, None).embed(QUERIES[0])
    moved = adaptation.moved(rows, 1.5)
    centers = [unit(center.astype(float)) for center in adaptation.centers]
    for row, found in zip(rows[::10], moved[::10], strict=True):
        own = unit(unit(row.astype(float)) - adaptation.mean)
        nearest = sorted(centers, key=lambda center, own=own: -own @ center)[:12]
        cosines = np.array(nearest) @ own
        weights = np.exp(10 * cosines) / np.exp(10 * cosines).sum()
        expected = own + 1.5 * (weights * np.clip(2 * cosines, 0, 1) ** 2) @ nearest
        assert unit(found.astype(float)) @ unit(expected) > 0.999
        assert np.array_equal(adaptation.moved(row[None], 1.5)[0], found)
    assert not adaptation.moved(np.zeros((1, 48), np.int8), 1.5).any()


def test_order_copies_threads_and_shards_change_nothing(adapted, tmp_path, monkeypatch):
    monkeypatch.setattr("textknn.index.adapting.SAMPLE_TEXTS", 2000)
    adapted.adapt(POOL)
    shuffled = random.Random(0).sample([*POOL, *POOL[:500], " "], len(POOL) + 501)
    shards = ShardedIndex(tmp_path / "many", shards=3, client=False, embeddings=model)
    for other in Index(embeddings=model, threads=1), shards:
        with other:
            assert other.adapt(iter(shuffled)) == 2000
            other.add(*about(0, TOPICS))
            assert outcome(other, QUERIES[0][:40]) == outcome(adapted, QUERIES[0][:40])


def test_it_fades_until_it_changes_nothing(adapted):
    examples = about(0, TOPICS * FADED_AT)
    adapted.add(*examples)
    with Index(embeddings=model) as plain:
        plain.add(*examples)
        assert outcome(adapted, QUERIES[0][:20]) == outcome(plain, QUERIES[0][:20])


def test_no_single_texts_embedding_is_kept(adapted):
    adaptation = Adaptation.of(adapted._runtime.stats.settings)
    centered = np.array([unit(unit(row) - adaptation.mean) for row in model(POOL)])
    assert max((centered @ unit(c.astype(float))).max() for c in adaptation.centers) < 0.95


def test_export_and_rebuild_keep_it_until_the_model_changes(adapted, tmp_path):
    expected, path = outcome(adapted, QUERIES[0][:20]), tmp_path / "all.jsonl"
    path.write_text("\n".join(map(json.dumps, adapted.export())))
    with Index(embeddings=model) as copy:
        copy.add_documents(read(path))
        assert outcome(copy, QUERIES[0][:20]) == expected
    adapted.rebuild()
    assert outcome(adapted, QUERIES[0][:20]) == expected
    adapted.rebuild(embeddings=lambda texts: np.array(model(texts))[:, :30])
    assert not adapted.info().adapted_to
    adapted.rebuild(embeddings=model, adapt=POOL)
    assert outcome(adapted, QUERIES[0][:20]) == expected


@pytest.mark.parametrize("damaged", ["?", 3, base64.b64encode(bytes(300)).decode()])
def test_a_damaged_adaptation_in_an_export_is_refused(adapted, tmp_path, damaged):
    row = next(adapted.export())
    row["textknn"]["adaptation"] = damaged
    (tmp_path / "all.jsonl").write_text(json.dumps(row))
    with Index(embeddings=model) as copy, pytest.raises(ModelError, match="adaptation is damaged"):
        copy.add_documents(read(tmp_path / "all.jsonl"))


def test_a_small_commit_does_not_write_it_again_and_damage_is_noticed(adapted):
    with contextlib.closing(sqlite3.connect(adapted.path, isolation_level=None)) as connection:
        connection.execute("UPDATE adaptation SET rowid = 77")
        adapted.add(["t1x50"], ["t1"])
        assert connection.execute("SELECT rowid FROM adaptation").fetchall() == [(77,)]
        assert connection.execute("SELECT length(state) FROM manifest").fetchone()[0] < 5_000
        connection.execute("UPDATE adaptation SET data = lower(data)")
    with pytest.raises(DamagedIndexError, match="adaptation fails its checksum"):
        adapted.check()


def test_it_needs_embeddings_and_enough_texts(adapted):
    with pytest.raises(InputError, match="at least 100 different texts, and found 50"):
        adapted.adapt(POOL[:50] * 3)
    with Index() as index, pytest.raises(UsageError, match="no embeddings"):
        index.adapt(POOL)
    assert adapted.info().adapted_to == len(POOL)


@pytest.mark.parametrize(
    ("examples", "size", "adapt", "expected"),
    [(0, 300, True, 300), (0, 300, False, 0), (0, 99, True, 0), (1, 300, True, 0)],
)
def test_pick_adapts_only_an_index_without_examples(examples, size, adapt, expected):
    with Index(embeddings=model) as index:
        index.describe(["t0", "t1"])
        index.add(*about(0, examples))
        assert len(pick(index, iter(POOL[:size]), 5, adapt=adapt)) == 5
        assert index.info().adapted_to == expected


def by_words(text):
    vector = sum(noise(word[1:]) for word in text.split())
    return np.rint(vector / np.abs(vector).max() * 127)


@pytest.mark.parametrize("k", [3, 70, 2000])
def test_neighbors_have_the_votes_similarity(k):
    texts, labels = made_up(0, 200, words=200, longest=5)
    oracle = Oracle(texts, labels, embed=by_words)
    queries = [*made_up(1, 5, words=200)[0], texts[0], "x5 x17"]
    with build(
        texts, labels, random.Random(0), embeddings=lambda some: [*map(by_words, some)]
    ) as index:
        found = index.neighbors_many(queries, k, word_share=0.3, full_text=True)
        for query, near in zip(queries, found, strict=True):
            stored = list(oracle.texts)
            dense = np.array([unit(by_words(text)) @ unit(by_words(query)) for text in stored])
            words = oracle._word_cosines([query, *stored], "class")[0, 1:]
            mixed = dict(zip(stored, 0.3 * words + 0.7 * np.exp(2 * (dense - 1)), strict=True))
            similarities = [neighbor.similarity for neighbor in near]
            assert similarities == pytest.approx(sorted(mixed.values())[::-1][:k], abs=1e-6)
            assert similarities == pytest.approx([mixed[n.text] for n in near], abs=1e-6)
        assert all(neighbor.by_embedding for neighbor in near)
        assert not index.neighbors("x5 x17", word_share=1) and not index.neighbors(" ")
