"""What the index says of itself must hold on fresh texts, whatever it has been fed."""

import random

import numpy as np
import pytest
from helpers import made_up

from textknn import Document, Index, discover, evaluate, tune, tune_threshold
from textknn.cluster import ShardedIndex


def corpus(seed, count, labels="abcd"):
    texts, given = made_up(seed, count, words=1500, longest=30, labels=labels)
    return [f"{text} w{seed + n % 900} u{seed}x{n}" for n, text in enumerate(texts)], given


FRESH = corpus(2, 2000)


def precision_and_coverage(index, texts=FRESH[0], labels=FRESH[1]):
    pairs = zip(index.classify_many(texts), labels, strict=True)
    right = [answer.label == own for answer, own in pairs if answer.label]
    return np.mean(right or [1]), len(right) / len(texts)


def altered(text):
    words = text.split()
    misspelt = [word + "x" * (number % 4 == 1) for number, word in enumerate(words)]
    return {"text": text, "cut": " ".join(words[len(words) // 4 :]), "misspelt": " ".join(misspelt)}


@pytest.mark.parametrize(
    "copy",
    [
        "Re: {text}",
        "is there any news on this thanks > {text}",
        "is there any news on this thanks > {cut}",
        "{misspelt}",
        "{first} ticket {n}",
    ],
)
def test_copies_do_not_flatter_the_index(copy):
    texts, labels = corpus(1, 900)
    rows = list(enumerate(texts))
    copies = [copy.format(**altered(text), first=texts[n % 3], n=n) for n, text in rows]
    their_labels = [labels[n % 3 if "first" in copy else n] for n, _ in rows]
    with Index() as index:
        index.add(texts + copies, labels + their_labels)
        tested = evaluate(index, *FRESH)
        assert tested.calibration_error < 0.05
        for scheme in {}, {"folds": 5}:
            assert evaluate(index, **scheme).accuracy == pytest.approx(tested.accuracy, abs=0.05)
        assert tune_threshold(index, 0.95).stored
        assert precision_and_coverage(index)[0] > 0.94


def test_an_archive_of_templates_is_sure_of_their_next_texts_alone():
    templates = [" ".join(f"t{n}w{word}" for word in range(30)) for n in range(4)]
    with Index() as index:
        index.add([f"{templates[n % 4]} no{n}" for n in range(400)], list("abcd") * 100)
        assert "nothing can be measured" in evaluate(index).notes[0]
        assert index.classify(f"{templates[0]} no999").confidence > 0.95
        assert index.classify("t0w1 and other words that are new here").confidence < 0.8


def test_one_example_a_label_gives_no_figure_but_a_fair_confidence():
    topics = [[f"t{n}w{word}" for word in range(12)] for n in range(40)]
    rng, common = random.Random(0), [word for topic in topics for word in topic]
    texts = [" ".join(rng.sample(topics[n % 40], 4) + rng.sample(common, 6)) for n in range(1040)]
    labels = [f"l{n % 40}" for n in range(1040)]
    with Index() as index:
        index.add(texts[:40], labels[:40])
        for result in evaluate(index), evaluate(index, folds=2), tune(index):
            assert "nothing can be measured" in result.notes[0]
        assert evaluate(index, texts[40:], labels[40:]).calibration_error < 0.3
        assert np.mean([a.confidence for a in index.classify_many(texts[40:])]) > 0.2


def test_no_tuned_threshold_routes_texts_from_elsewhere():
    rng = random.Random(0)
    foreign = [
        " ".join([f"x{rng.randrange(999)}" for _ in range(25)] + text.split()[:2])
        for text in FRESH[0][:200]
    ]
    with Index() as index:
        index.add(*corpus(1, 900))
        assert all(answer.label for answer in index.classify_many(foreign))
        assert tune_threshold(index, 0.5).min_confidence < 0.1
        assert precision_and_coverage(index, foreign, [None] * 200)[1] < 0.05
        assert precision_and_coverage(index)[1] > 0.8
        assert all(answer.label for answer in index.classify_many(foreign, min_confidence=0))


def test_a_few_strays_do_not_make_their_language_familiar():
    strays, foreign = made_up(3, 12, longest=9)[0], made_up(4, 200, longest=9)[0]
    strays, foreign = ([text.replace("w", "y") for text in each] for each in (strays, foreign))
    with Index() as index:
        index.add(*corpus(1, 3000))
        index.add(strays, ["a"] * 12)
        tune_threshold(index, 0.5)
        new = [text for text in foreign if text not in strays]
        assert precision_and_coverage(index, new, [None] * len(new))[1] < 0.1
        assert precision_and_coverage(index)[1] > 0.8


@pytest.mark.parametrize("shards", [None, 2])
def test_a_threshold_follows_the_index(shards, tmp_path):
    with ShardedIndex(tmp_path / "s", shards=shards, client=False) if shards else Index() as index:
        index.add(*corpus(1, 900))
        first = tune_threshold(index, 0.9).min_confidence
        texts, labels = corpus(3, 900)
        index.add(texts, ["a" if n % 8 == 0 else label for n, label in enumerate(labels)])
        renewed = index._runtime.stats.config({}).min_confidence
        assert first != renewed == tune_threshold(index, 0.9, dry_run=True).min_confidence
        assert index._runtime.stats.confidence_hint() is None

        index.add(corpus(4, 3000)[0], random.Random(0).choices("abcd", k=3000))
        assert "no threshold gives a precision of 0.9" in index._runtime.stats.confidence_hint()
        assert precision_and_coverage(index)[1] == 0
        index.configure(min_confidence=0.5)
        assert index._runtime.stats.confidence_hint() is None


@pytest.mark.parametrize(("test_data", "provenance"), [(FRESH, None), ((), "hard")])
def test_a_threshold_that_cannot_be_checked_is_said_to_be_stale(test_data, provenance):
    with Index() as index:
        index.add(*corpus(1, 900))
        threshold = tune_threshold(index, 0.9, *test_data, k=20).min_confidence
        assert index._runtime.stats.confidence_hint() is None
        rows = zip(*corpus(3, 200), strict=True)
        index.add_documents(Document(*row, provenance=provenance) for row in rows)
        assert index._runtime.stats.config({}).min_confidence == threshold
        assert "cannot check it" in index._runtime.stats.confidence_hint()


def test_the_outlook_is_about_what_more_labels_give():
    with Index() as index:
        index.add(*corpus(1, 900))
        few = tune_threshold(index, 0.95, FRESH[0][:250], FRESH[1][:250], dry_run=True)
        more, coverage = few.outlook[0]
        count = 250 + more
        then = tune_threshold(index, 0.95, FRESH[0][:count], FRESH[1][:count], dry_run=True)
    assert coverage > few.coverage
    assert then.coverage == pytest.approx(coverage, abs=0.15)
    assert f"{more} more would give" in few.notes[-1]


def test_an_ordinary_pool_has_nothing_to_discover():
    new = [f"solar panel inverter roof w{n} v{n}" for n in range(25)]
    with Index() as index:
        index.add(*corpus(1, 1500))
        assert discover(index, FRESH[0]).groups == []
        assert "solar" in discover(index, FRESH[0] + new).groups[0].keywords
