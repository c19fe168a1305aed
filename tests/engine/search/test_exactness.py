"""The compiled path against brute force."""

import math
import random
import zlib
from collections import Counter
from operator import mul

import numpy as np
import pytest
from helpers import build, made_up, outcome
from oracle import Oracle, bag
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier

from textknn import Index
from textknn.common.settings import NORMS, VOTES, WEIGHTINGS
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.algorithms.topk import merge_into
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.queries import held_out, tokenize_queries, weight_queries
from textknn.engine.search.searcher import Hits
from textknn.engine.vote.answers import as_answers
from textknn.engine.vote.calibration import calibrated
from textknn.engine.vote.predict import predict

pytestmark = pytest.mark.usefixtures("small_calibration")


def assert_same_neighbors(index, oracle, queries, k, **search):
    for query, found in zip(queries, index.neighbors_many(queries, k, **search), strict=True):
        expected = oracle.neighbors(query, k, **search)
        assert [n.snippet for n in found] == [text[:240] for text, _, _ in expected], query
        assert [n.similarity for n in found] == pytest.approx([e[1] for e in expected], abs=1e-5)
        if search.get("metric", "cosine") == "cosine":
            assert [n.similarity for n in found] == pytest.approx(
                [e[1] for e in expected], abs=1e-10
            )
        else:
            squares = [e[2] ** 2 for e in expected]
            assert [n.distance**2 for n in found] == pytest.approx(squares, abs=1e-9)
        assert found.candidates == len(oracle.candidates(query))


def assert_same_votes(index, oracle, queries, **config):
    for query, answer in zip(queries, index.classify_many(queries, **config), strict=True):
        assert answer.scores == pytest.approx(oracle.votes(query, **config), abs=1e-7), query
        assert answer.label == oracle.label(query, **config), query


@pytest.mark.parametrize("seed", range(12))
def test_cosine_neighbours_and_votes(seed, shrink):
    rng = random.Random(seed)
    shrink(rng.choice([400, 3_000, 1_000_000]))
    shape = {"words": rng.choice([6, 60, 900]), "longest": rng.choice([2, 5, 30])}  # few words tie
    texts, labels = made_up(seed, rng.choice([3, 90, 500]), **shape)
    queries = [*made_up(-seed - 1, 14, **shape)[0], texts[0], "", "unknown", f"unknown {texts[1]}"]
    oracle, weighting = Oracle(texts, labels), WEIGHTINGS[seed % 3]
    with build(texts, labels, rng) as index:
        assert_same_neighbors(index, oracle, queries, rng.choice([1, 5, 70]), weighting=weighting)
        for vote in VOTES:
            k = rng.choice([1, 2, 5, 17, 64])
            assert_same_votes(index, oracle, queries, k=k, vote=vote, weighting=weighting)
        index.check()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_distances_equal_cdist(metric, norm, seed, shrink):
    rng = random.Random(f"{metric} {norm} {seed}")
    shrink([500, 4_000, 1_000_000][seed])
    shape = {"words": [12, 400, 80][seed], "longest": [4, 8, 25][seed]}
    texts, labels = made_up(seed, 260, **shape)
    queries = [*made_up(99, 10, **shape)[0], texts[0], "unknown", ""]
    search = {"metric": metric, "norm": norm, "weighting": rng.choice(WEIGHTINGS)}
    with build([*texts, "gone w1 w2"], [*labels, "a"], rng) as index:
        index.forget(["gone w1 w2"])
        oracle = Oracle(texts, labels)
        assert_same_neighbors(index, oracle, queries, 9, **search)
        assert_same_votes(index, oracle, queries[:10], k=7, vote="majority", **search)


def short_texts(rng, count):
    """Rare words that often tie, among frequent ones. A few repeat a word very often."""

    def text():
        words = [f"r{int(rng.paretovariate(0.4)) % 4000}" for _ in range(rng.randint(0, 4))]
        words += rng.sample(["the", "of", "a", "in"], rng.randint(not words, 3))
        return " ".join(words + words[-1:] * rng.choice([0] * 300 + [1] * 40 + [60]))

    return [text() for _ in range(count)]


def ranked_hashes(oracle, queries, manhattan):
    """The oracle's order, without its dense matrices, which would not do for so many texts."""

    def unit(vector):
        size = sum(vector.values()) if manhattan else math.hypot(*vector.values())
        return {word: value / size for word, value in vector.items()}

    stored, overlap = {text: unit(bag(text)) for text in oracle.texts}, min if manhattan else mul
    hashes = dict(zip(stored, hashes_of(encode(oracle.texts)).tolist(), strict=True))
    for query in queries:
        vector = unit({w: value * oracle.weight(w, "class") for w, value in bag(query).items()})
        scores = Counter()
        for word, value in vector.items():
            for text in oracle.holders.get(word, []):
                scores[hashes[text]] += overlap(value, stored[text][word])
        yield sorted(scores, key=lambda key: (-round(scores[key], 11), key))


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_every_route_through_large_segments_finds_the_same_hits(seed, shrink):
    """MaxScore, MaxScore that gives up, bound scans of several blocks, and uncached segments."""
    rng = random.Random(seed)
    shrink([12_000, 1_000_000][seed % 2])
    texts = list(dict.fromkeys(short_texts(rng, 30_000)))
    labels = [f"l{zlib.crc32(max(text.split(), key=len).encode()) % 7}" for text in texts]
    queries = [*short_texts(rng, 60), "r3999 the", "r777 of of a"]
    manhattan = {"metric": "manhattan", "norm": "l1"} if seed > 3 else {}
    with Index() as index:
        index.add(texts, labels)
        index.forget(texts[::40])
        del texts[::40], labels[::40]
        expected = [*ranked_hashes(Oracle(texts, labels), queries[:16], bool(manhattan))]
        with index._runtime.snapshot() as searcher:
            for k in 1, 15, 64, 300:
                config = searcher.stats.config({"k": k, "vote": "weighted", **manhattan})
                vectors = weight_queries(
                    searcher, tokenize_queries(queries, searcher.stats.settings.analysis), config
                ).queries
                hits, scanned = (searcher.search(vectors, config, count) for count in (False, True))
                np.testing.assert_array_equal(hits.hashes, scanned.hashes)
                np.testing.assert_array_equal(hits.scores, scanned.scores)
                for hashes, found, best in zip(hits.hashes, hits.found, expected, strict=False):
                    assert hashes[:found].tolist() == best[:k]


def test_light_lists_that_hold_most_of_a_segment_still_give_their_hits():
    """The heavy term has too few texts, so MaxScore goes on until it has no room for more."""
    texts = [f"light{n % 21} " + f"own{n} " * (1 + n // 21) for n in range(2_100)]
    query = "heavy " * 10**5 + " ".join(f"light{n}" for n in range(21))
    with Index() as index:
        index.add([*texts, "heavy"], ["a"] * 2_101)
        (answer,) = index.classify_many([query], k=22, weighting="idf", vote="weighted")
        expected = Oracle([*texts, "heavy"], ["a"] * 2_101).votes(
            query, 22, "weighted", weighting="idf"
        )
        assert answer.scores == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_merging_hits_equals_sorting_them(seed):
    rng = np.random.default_rng(seed)
    k, count = rng.choice([1, 7, 64, 300]), rng.integers(1, 700)
    scores = rng.integers(-5, rng.choice([1, 8, 2**20]), count) * rng.choice([2.0**-36, 1, 1e9])
    hashes, best = rng.integers(0, 2**64, count, np.uint64), Hits.none(1, k)
    for some in np.array_split(np.arange(count), rng.integers(1, 9)):
        sizes = np.array([len(some)]), np.array([0])
        merge_into(best, Hits(scores[some][None], hashes[some][None], *sizes))
    expected = np.lexsort((hashes, -scores))[:k]
    assert best.hashes[best.is_filled].tolist() == hashes[expected].tolist()
    assert best.scores[best.is_filled].tolist() == scores[expected].tolist()


def test_counts_too_large_for_a_byte_or_a_word():
    counts = [1, 2, 47, 48, 49, 255, 256, 65_535, 65_536, 70_000]
    texts = [f"t{n}" + " common" * n + " rare" * n * (n > 60_000) for n in counts]
    labels, queries = list("ab" * 5), ["common t1", "rare common", "common " * 300 + "rare t2"]
    with Index() as index:
        index.add(texts, labels)
        oracle = Oracle(texts, labels)
        assert_same_neighbors(index, oracle, queries, 10)
        assert_same_votes(index, oracle, queries, k=10, vote="ridge")
        assert sorted(posting.occurrences for posting in index.postings("common")) == counts
        assert sorted(posting.occurrences for posting in index.postings("rare")) == counts[-3:]


@pytest.mark.parametrize("seed", range(4))
def test_several_labels(seed, shrink):
    rng = random.Random(seed)
    shrink(2_000)
    texts, first = made_up(seed, 150, longest=5)
    labels = [tuple({label, *rng.sample("abcd", rng.randint(0, 2))}) for label in first]
    with build(texts, labels, rng) as index:
        for vote in VOTES:
            assert_same_votes(index, Oracle(texts, labels), made_up(7, 10)[0], k=20, vote=vote)


@pytest.mark.parametrize("scale", [1.0, 1e-9, -1e12])
@pytest.mark.parametrize("vote", VOTES)
def test_regression(vote, scale, shrink):
    rng = random.Random(3)
    shrink(2_000)
    texts, classes = made_up(3, 150, longest=6)
    values = [scale * ("abc".index(label) + rng.random()) for label in classes]
    queries, oracle = [*made_up(4, 10)[0], texts[0], "unknown"], Oracle(texts, values)
    with build([*texts, "w1 w2 outlier"], [*values, 1e17], rng, regression=True) as index:
        index.forget(["w1 w2 outlier"])
        found = [answer.value for answer in index.classify_many(queries, k=12, vote=vote)]
        expected = [oracle.value(query, 12, vote) for query in queries]
        assert found[:-1] == pytest.approx(expected[:-1], rel=1e-6, abs=0)
        assert found[-1] is None
        index.check()


@pytest.mark.parametrize("vote", VOTES)
def test_held_out_texts_leave_the_search_and_the_term_counts(vote):
    texts, labels = made_up(11, 120, words=200)
    distinct = list(dict.fromkeys(texts))
    groups = [distinct[:1], distinct[1:4], distinct[4:6], distinct[6:7]]
    with Index() as index:
        index.add(texts, labels)
        with index._runtime.snapshot() as searcher:
            hashes = hashes_of(encode(distinct[:7]))
            stored, config = (
                fetch_all(searcher, hashes, True),
                searcher.stats.config({"vote": vote, "k": 9}),
            )
            rows = positions_in(stored.hashes, hashes)
            tokenized = held_out(stored, Csr(np.array([0, 1, 4, 6, 7]), rows, rows), False)
            (found,) = predict(searcher, tokenized, [config])
            answers = as_answers(
                searcher.stats, found.tally, calibrated(searcher, found.tally, config), 0
            )
    for group, answer in zip(groups, answers, strict=True):
        expected = Oracle(texts, labels, hidden=group).votes(group[0], 9, vote)
        assert answer.scores == pytest.approx(expected, abs=1e-7)


def test_no_history(shrink):
    texts, labels = made_up(1, 400, words=25, longest=4)
    queries = made_up(2, 60, words=25, longest=4)[0]
    outcomes = []
    for seed, postings in enumerate([10**6, 5_000, 300]):
        shrink(postings)
        with build(texts, labels, random.Random(seed)) as index:
            outcomes.append([outcome(index, queries, vote=vote) for vote in VOTES])
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_only_posting_list_candidates_are_scored():
    with Index() as index:
        index.add([f"filler{n} more{n % 7}" for n in range(500)], ["a", "b"] * 250)
        index.add(["needle one", "needle two", "three needle"], ["a", "b", "a"])
        found = index.neighbors("needle", k=100)
    assert (len(found), found.candidates, found.texts) == (3, 3, 503)


def test_the_textbook_method_agrees_with_scikit_learn():
    texts, labels = made_up(5, 600, words=300, longest=40, labels="ab")
    texts, labels = map(list, zip(*dict(zip(texts, labels, strict=True)).items(), strict=True))
    queries = made_up(6, 200, words=100, longest=40, labels="ab")[0]
    vectorizer = TfidfVectorizer(use_idf=False, sublinear_tf=True, analyzer=str.split)
    peer = KNeighborsClassifier(5, metric="cosine").fit(vectorizer.fit_transform(texts), labels)
    distances = peer.kneighbors(vectorizer.transform(queries), 6)[0]
    untied = distances[:, 5] - distances[:, 4] > 1e-9
    with Index() as index:
        index.add(texts, labels)
        ours = [
            a.label for a in index.classify_many(queries, weighting="none", vote="majority", k=5)
        ]
        near = [
            [n.similarity for n in ns] for ns in index.neighbors_many(queries, 6, weighting="none")
        ]
    assert untied.sum() > 150
    assert list(np.array(ours)[untied]) == list(peer.predict(vectorizer.transform(queries))[untied])
    np.testing.assert_allclose(near, 1 - distances, atol=1e-10)
