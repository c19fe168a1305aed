import random
import zlib

import numpy as np
import pytest

from textknn import Index, audit, evaluate, tune
from textknn.evaluation.threshold import tune_threshold


class Model:
    """Embeds a text by the first letter of its first word, with a little noise."""

    def __init__(self):
        self.texts = 0

    def __call__(self, texts):
        self.texts += len(texts)
        noise = [np.random.default_rng(zlib.crc32(text.encode())).normal(size=8) for text in texts]
        return np.eye(8)[[ord(text[:1] or "a") % 8 for text in texts]] + 0.1 * np.array(noise)


def corpus(seed, count):
    """No two texts share a word, so only embeddings can tell their labels."""
    labels = random.Random(seed).choices("abc", k=count)
    return [f"{label}{seed}x{n}" for n, label in enumerate(labels)], labels


def test_stored_texts_are_scored_by_their_stored_embeddings(shrink):
    shrink(4000)
    (texts, labels), model = corpus(1, 150), Model()
    labels[0] = "abc"[labels[0] == "a"]
    with Index(embeddings=model) as index:
        index.add(texts, labels)
        model.texts = 0
        for options in {}, {"folds": 3, "baselines": True}, {"holdout": 0.3, "by_k": True}:
            assert evaluate(index, **options).accuracy > 0.95
        assert evaluate(index, word_share=1).unsure == 150
        assert audit(index).suspects[0].snippet == texts[0]
        assert tune(index, sample=40, dry_run=True).winner.score > 0.9
        assert tune_threshold(index, 0.9).coverage > 0.95
        assert model.texts == 0


def test_embeddings_are_suggested_only_where_they_are_missing():
    for model in None, Model():
        with Index(embeddings=model) as index:
            index.add(*corpus(1, 12))
            assert ("--embeddings" in "".join(evaluate(index).notes)) == (model is None)


def test_test_data_is_embedded_as_classify_does():
    texts, labels = corpus(2, 60)
    labels[:6] = ["a"] * 6
    with Index(embeddings=Model()) as index:
        index.add(*corpus(1, 90))
        right = [a.label == own for a, own in zip(index.classify_many(texts), labels, strict=True)]
        assert evaluate(index, texts, labels).accuracy == pytest.approx(np.mean(right))
        assert 0.8 < np.mean(right) < 1


def test_tune_turns_to_words_when_embeddings_mislead():
    """Each text's weak word clue is its twin, and its embedding follows an unrelated letter."""
    rng = random.Random(0)
    labels = [label for label in rng.choices("xyz", k=150) for _ in range(2)]
    filler = [" ".join(f"f{n}w{word}" for word in range(8)) for n in range(300)]
    texts = [f"{rng.choice('abcdefgh')}{n} twin{n // 2} {filler[n]}" for n in range(300)]
    with Index(embeddings=Model()) as index:
        index.add(texts, labels)
        by_words = evaluate(index, word_share=1).accuracy
        assert evaluate(index).accuracy < by_words - 0.1
        assert tune(index, k=16).settings.word_share == 1
        assert evaluate(index).accuracy >= by_words
        held = tune(index, word_share=0.5, sample=20)
        assert {one.settings[1::6] for one in held.candidates} == {("ridge", 0.5)}
