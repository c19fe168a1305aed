"""`fast=True` against its definition, worked out by brute force."""

import math
import random
from collections import Counter
from itertools import chain

import numpy as np
import pytest
from helpers import build, outcome, topical
from oracle import Oracle, bag

from textknn import Index, evaluate
from textknn.common.budget import Budget
from textknn.engine.kernels.csr import Csr
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.label_scores import FeatureWeights
from textknn.engine.search.queries import held_out, tokenize_queries
from textknn.engine.vote.calibration import fitted_shortcut
from textknn.engine.vote.settling import LISTED, ROUTED_LABELS, rank_labels

MIX = FeatureWeights(bayes=1.5, centroid=4.0, share=-0.5, size=0.3)


def slow_scores(texts, labels, query, sizes):
    """Each label's score under `MIX`, with every term weighted 1."""
    bags, own = list(map(bag, texts)), bag(query)
    length = math.sqrt(sum(value**2 for value in own.values()))
    scores = {label: MIX.size * math.log(size) for label, size in sizes.items()}
    for term, value in own.items():
        holders = Counter(label for each, label in zip(bags, labels, strict=True) if term in each)
        for label, amount in holders.items():
            df, rate = holders.total(), amount / sizes[label]
            bayes = math.log1p(5 * rate * sizes.total() / df)
            part = MIX.bayes * bayes + MIX.centroid * rate**0.5 + MIX.share * amount / (df + 1)
            scores[label] += value / length * part
    return scores


def assert_ranked(searcher, queries, expected):
    config = searcher.stats.config({"weighting": "none"})
    ranking, _ = rank_labels(searcher, queries, config, MIX)
    for numbers, found, scores in zip(*ranking, expected, strict=True):
        best = sorted(scores, key=lambda label: (-round(scores[label], 6), label))[:LISTED]
        assert [searcher.stats.names[number] for number in numbers] == best
        assert found == pytest.approx([scores[label] for label in best], abs=1e-6)


@pytest.mark.parametrize(("labels", "max_entries"), [(2, 10**6), (5, 200), (40, 1_000)])
def test_label_scores_follow_their_definition(labels, max_entries, monkeypatch):
    (texts, names), queries = topical(1, 200, labels), [*topical(2, 30, labels)[0], "", "unknown"]
    sizes = Counter(names)
    with build(texts, names, random.Random(labels)) as index, index._runtime.snapshot() as searcher:
        monkeypatch.setattr(Budget, "batch_entries", max_entries)
        tokenized = tokenize_queries(queries, searcher.stats.settings.analysis)
        expected = [slow_scores(texts, names, query, sizes) for query in queries]
        assert_ranked(searcher, tokenized, expected)

        hashes = hashes_of(encode(texts)).tolist()
        stored = fetch_all(searcher, np.array(hashes[:20], np.uint64), with_bags=True)
        expected = [
            slow_scores(
                texts[:at] + texts[at + 1 :], names[:at] + names[at + 1 :], texts[at], sizes
            )
            for at in map(hashes.index, stored.hashes.tolist())
        ]
        rows = np.arange(20, dtype=np.uint32)
        alone = held_out(stored, Csr(np.arange(21), rows, rows), regression=False)
        assert_ranked(searcher, alone, expected)


@pytest.fixture
def index():
    with Index() as index:
        index.add(*topical(1, 1_500))
        yield index


def test_clear_queries_are_settled_at_little_loss_and_the_rest_are_exact(index):
    queries, truth = topical(2, 3_000)
    fast, exact = (list(index.classify_many(queries, fast=fast)) for fast in (True, False))
    settled = np.array([answer.settled for answer in fast])
    assert 0.3 < settled.mean() < 1 and not any(answer.settled for answer in exact)
    assert all(a == b for a, b in zip(fast, exact, strict=True) if not a.settled)
    is_right, was_right = (np.array([a.label for a in each]) == truth for each in (fast, exact))
    assert is_right.mean() > was_right.mean() - 0.015
    confidences = np.array([answer.confidence for answer in fast])
    assert confidences[settled].mean() == pytest.approx(is_right[settled].mean(), abs=0.04)
    assert [index.classify(query, fast=True) for query in queries[:20]] == fast[:20]


def test_a_correction_and_a_new_label_count_at_once(index):
    clear = "t0w1 t0w2 t0w3 t0w4 t0w5"
    assert index.classify(clear, fast=True).settled
    index.add([clear, "zebra quagga okapi"], ["label1", "animals"])
    answer = index.classify(clear, fast=True)
    assert (answer.label, answer.stored, answer.settled) == ("label1", True, False)
    assert index.classify("quagga okapi", fast=True).label == "animals"


def test_a_new_label_is_found_among_labels_of_one_size_before_the_next_fit():
    pairs = list(zip(*topical(1, 4_000, labels=5), strict=True))
    new = [text.replace("t4w", "new") for text, label in pairs if label == "label4"]
    with Index() as index:
        old = [[pair for pair in pairs if pair[1] == f"label{n}"][: 600 + n] for n in range(4)]
        index.add(*zip(*chain(*old), strict=True))
        index.add(new[:60], ["label4"] * 60)
        fast, exact = (
            sum(answer.label == "label4" for answer in index.classify_many(new[60:], fast=fast))
            for fast in (True, False)
        )
    assert fast > 0.9 * exact > 300


@pytest.mark.parametrize("how", ["relabelled", "filed elsewhere"])
def test_a_near_copy_of_a_corrected_text_is_searched_for(index, how):
    letter = " ".join(f"t0w{number}" for number in range(12))
    assert index.classify(f"{letter} again", fast=True).settled
    if how == "relabelled":
        index.add([letter], ["label0"])
        index.relabel(texts=[letter], to="label1")
    else:
        index.add([letter := f"{letter} acme weekly"], ["label1"])
    fast, exact = (index.classify(f"{letter} again", fast=fast) for fast in (True, False))
    assert fast == exact and not fast.settled
    assert index.classify("t0w1 t0w20 t0w21 t0w22 t0w23", fast=True).settled


def test_an_unknown_text_gets_no_label_however_large_one_label_is():
    texts, labels = topical(1, 1_500, labels=2)
    with Index() as index:
        index.add(texts, [label if at % 20 == 0 else "label0" for at, label in enumerate(labels)])
        answers = list(index.classify_many(["t0w1 t0w2", "unknown", ""], fast=True))
    assert answers[0].settled and [answer.label for answer in answers] == ["label0", None, None]


def test_evaluate_scores_the_fast_answers_beside_the_exact_ones(index):
    queries, truth = topical(2, 1_000)
    result, answers = (
        evaluate(index, queries, truth, fast=True),
        index.classify_many(queries, fast=True),
    )
    is_right, settled = np.mean(
        [(a.label == t, a.settled) for a, t in zip(answers, truth, strict=True)], 0
    )
    assert (result.accuracy, result.settled) == pytest.approx((is_right, settled))
    assert result.exact_search["accuracy"] == evaluate(index, queries, truth).accuracy != is_right
    assert evaluate(index, fast=True).settled == pytest.approx(settled, abs=0.1)


def test_a_label_weight_holds(index):
    queries, weights = topical(2, 1_000)[0], {"label2": 30}

    def chosen(**options):
        return {
            at
            for at, a in enumerate(index.classify_many(queries, **options))
            if a.label == "label2"
        }

    weighted = chosen(label_weights=weights)
    assert len(weighted - chosen(fast=True)) > 100
    assert len(weighted - chosen(fast=True, label_weights=weights)) < 20


def test_a_stored_threshold_gets_the_answers_that_it_was_tuned_on(index):
    queries = topical(2, 100)[0]
    assert any(a.settled for a in index.classify_many(queries, fast=True, min_confidence=0.6))
    index.configure(min_confidence=0.6, fast=True)
    assert list(index.classify_many(queries)) == list(index.classify_many(queries, fast=False))


def test_an_explanation_searches(index):
    fast, exact = (index.classify("t0w1 t0w2 t0w3", fast=f, explain=True) for f in (True, False))
    assert fast == exact and fast.neighbors


@pytest.mark.parametrize("kind", ["few texts", "several labels", "regression"])
def test_what_cannot_be_settled_is_searched_exactly(kind):
    texts, labels = topical(1, 100 if kind == "few texts" else 600)
    if kind == "several labels":
        labels = [
            [label, f"other{len(text) % 2}"] for text, label in zip(texts, labels, strict=True)
        ]
    if kind == "regression":
        labels = [int(label[-1]) for label in labels]
    queries = topical(2, 50)[0]
    with Index(regression=kind == "regression") as index:
        index.add(texts, labels)
        assert list(index.classify_many(queries, fast=True)) == list(index.classify_many(queries))


def test_routed_votes_are_those_of_the_likeliest_labels_texts_in_any_layout(monkeypatch, shrink):
    monkeypatch.setattr("textknn.engine.vote.settling.ROUTED_TEXTS", 0)
    monkeypatch.setattr("textknn.engine.vote.settling._ALLOWED_LOSS", -1)  # Nothing is settled.
    monkeypatch.setattr("textknn.engine.vote.calibration.SAMPLE", 300)  # Enough for `fast`.
    shrink(4_000)
    (texts, labels), queries = topical(1, 1_500, 20), topical(2, 150, 20)[0]
    options = {"vote": "majority", "k": 9, "fast": True}
    oracle, label_of = Oracle(texts, labels), dict(zip(texts, labels, strict=True))
    with Index() as index:
        index.add(texts, labels)
        with index._runtime.snapshot() as searcher:
            stats, config = searcher.stats, searcher.stats.config(options)
            mix = fitted_shortcut(searcher, config).mix
            tokenized = tokenize_queries(queries, stats.settings.analysis)
            ranking, rivals = rank_labels(searcher, tokenized, config, mix)
            routes = np.column_stack((ranking.labels[:, :ROUTED_LABELS], rivals))
        answers = list(index.classify_many(queries, **options))
        for query, answer, route in zip(queries, answers, routes, strict=True):
            ranked = (label_of[text] for text, _, _ in oracle.neighbors(query, len(texts)))
            voters = [label for label in ranked if stats.names.index(label) in route]
            assert answer.scores == Counter(voters[:9])
        before = outcome(index, queries + texts[:20], fast=True)
        index.compact()
        assert outcome(index, queries + texts[:20], fast=True) == before
        assert [a.label for a in index.classify_many(texts[:50], fast=True)] == labels[:50]
