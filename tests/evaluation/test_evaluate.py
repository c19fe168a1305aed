import random
from collections import Counter

import numpy as np
import pytest
from helpers import made_up
from oracle import Oracle, bag
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MultiLabelBinarizer, normalize

import textknn
from textknn import Document, Index, InputError, UsageError, evaluate
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.vote.sample import independent_sample
from textknn.evaluation.baselines.linear import commonest_terms
from textknn.evaluation.splits import stratified_splits

KINDS = ["one label", "several labels", "regression", "ordinal"]


def corpus_of(kind, seed, count):
    """It has copies, some with different labels."""
    texts, labels = made_up(seed, count, labels="abcd")
    rng = random.Random(seed)
    if kind == "several labels":
        labels = [
            sorted({g, rng.choice("abcd"), *["x"] * ("w3" in t)})
            for t, g in zip(texts, labels, strict=True)
        ]
    elif kind != "one label":
        labels = [float(ord(label) - 96 + rng.randint(0, 1)) for label in labels]
    return texts, labels


def built(kind, texts, labels, **options):
    index = Index(regression=kind in KINDS[2:], ordinal=kind == "ordinal", **options)
    index.add(texts, labels)
    return index


def said(kind, answer, mean):
    if kind in KINDS[2:]:
        return mean if answer.value is None else answer.value
    return answer.labels if kind == "several labels" else answer.label or "unsure"


def expected(kind, truth, guesses):
    if kind in KINDS[2:]:
        rmse = metrics.root_mean_squared_error(truth, guesses)
        return {"rmse": rmse, "mae": metrics.mean_absolute_error(truth, guesses)}
    scores, names = {}, sorted({*truth, *guesses} - {"unsure"}) if kind == "one label" else None
    if kind == "several labels":
        both = MultiLabelBinarizer().fit_transform([*truth, *guesses])
        truth, guesses = both[: len(truth)], both[len(truth) :]
    for mean in "macro", "micro":
        scores[f"{mean}_f1"] = metrics.f1_score(truth, guesses, labels=names, average=mean)
    return scores | {"accuracy": metrics.accuracy_score(truth, guesses)}


def assert_scores(result, scores):
    assert {name: getattr(result, name) for name in scores} == pytest.approx(scores)


@pytest.mark.parametrize("kind", KINDS)
def test_scores_on_test_data_are_those_of_classify(kind, shrink):
    shrink(2000)
    train, (texts, truth) = corpus_of(kind, 1, 200), corpus_of(kind, 2, 150)
    texts[0] = "unheard of"
    with built(kind, *train) as index:
        result = evaluate(index, iter(texts), iter(truth))
        guesses = [
            said(kind, answer, index._runtime.stats.mean) for answer in index.classify_many(texts)
        ]
    assert_scores(result, expected(kind, truth, guesses))
    assert (result.documents, result.unsure) == (150, 1)
    assert result.already_indexed == sum(text in train[0] for text in texts) > 0
    assert "already holds" in result.notes[0]


def test_the_tables_follow_from_the_answers():
    texts, truth = made_up(2, 300)
    truth[:5] = ["new"] * 5
    with built("one label", *made_up(1, 200)) as index:
        result = evaluate(
            index, texts, [f" {label.upper()}" for label in truth], min_confidence=0.5
        )
        answers = list(index.classify_many(texts, min_confidence=0.5))
    truth = [label.replace("new", "NEW") for label in truth]
    guesses = [answer.label for answer in answers]
    assert {cell[:2]: cell.documents for cell in result.confusions} == Counter(
        zip(truth, guesses, strict=True)
    )
    names = [score.label for score in result.labels]
    *shares, sizes = metrics.precision_recall_fscore_support(
        truth, list(map(str, guesses)), labels=names, zero_division=0
    )
    assert np.allclose([score[1:5] for score in result.labels], np.transpose([sizes, *shares]))
    sure, right = np.transpose(
        [(a.confidence, a.label == own) for a, own in zip(answers, truth, strict=True) if a.label]
    )
    tenths = np.minimum(sure * 10, 9).astype(int)
    gaps = [abs((sure - right)[tenths == tenth].sum()) for tenth in range(10)]
    assert result.calibration_error == pytest.approx(sum(gaps) / len(sure))
    assert len(result.coverage) > 6
    for least, coverage, accuracy, _ in result.coverage:
        kept = sure >= least
        assert (coverage, accuracy) == pytest.approx((kept.sum() / 300, right[kept].mean()))
    assert result.mistakes[0].confidence == sure[right == 0].max()
    assert "'NEW'" in "".join(result.notes)


@pytest.mark.parametrize(
    ("kind", "vote"), [("one label", "ridge"), ("one label", "majority"), ("regression", "ridge")]
)
def test_leave_one_out_hides_a_text_with_its_copies(kind, vote, shrink):
    shrink(400)
    texts, labels = corpus_of(kind, 3, 70)
    texts[:3] = texts[3:6]
    with built(kind, texts, labels, keep_text=False) as index:
        result = evaluate(index, k=5, vote=vote)
        with index._runtime.snapshot() as searcher:
            groups = texts_in(independent_sample(searcher, 100).groups, texts)
    assert 30 < len(groups) < len(set(texts))
    truth, guesses = [], []
    for group in groups:
        oracle = Oracle(texts, labels, hidden=set(group))
        truth.append(usual_label(kind, oracle, group[0]))
        if kind == "regression":
            guesses.append(oracle.value(group[0], 5, vote) or oracle.mean)
        else:
            guesses.append(oracle.label(group[0], 5, vote) or "unsure")
    assert_scores(result, expected(kind, truth, guesses))


def texts_in(groups, texts):
    by_hash = dict(zip(hashes_of(encode(texts)).tolist(), texts, strict=True))
    return [[by_hash[h] for h in groups.row(row)[0].tolist()] for row in range(groups.n_rows)]


def usual_label(kind, oracle, text):
    """What most of a text's copies carry."""
    target = oracle.targets[text]
    if kind in KINDS[2:]:
        return target
    best = min(target, key=lambda name: (-target[name], name))
    return best if kind == "one label" else sorted({best, *(n for n in target if target[n] > 0.5)})


@pytest.mark.parametrize("kind", KINDS)
def test_folds_score_as_a_fresh_index_for_each(kind, shrink):
    shrink(2000)
    texts, labels = corpus_of(kind, 4, 150)
    rows, whole = list(zip(texts, labels, strict=True)), Oracle(texts, labels)
    with built(kind, ["gone"], [9.0]) as index:  # leaves a gap among the labels' numbers
        index.add(texts, labels)
        index.forget(["gone"])
        result = evaluate(index, folds=3)
        with index._runtime.snapshot() as searcher:
            folds = stratified_splits(searcher, independent_sample(searcher, 999), 3, None)
    truth, guesses, sure = [], [], []
    for groups in (texts_in(fold, texts) for fold in folds):
        train = [row for row in rows if not any(row[0] in group for group in groups)]
        with built(kind, *zip(*train, strict=True)) as fresh:
            for text, *_ in groups:
                answer = fresh.classify(text)
                truth.append(usual_label(kind, whole, text))
                guesses.append(said(kind, answer, whole.mean if kind in KINDS[2:] else 0))
                sure.append(answer.confidence)
    assert result.documents == len(truth) > 75
    assert_scores(result, expected(kind, truth, guesses))
    assert sum(b.documents * b.confidence for b in result.calibration) == pytest.approx(sum(sure))


def test_splits_are_stratified_and_ignore_order():
    texts = [f"{'ab'[n % 2]} w{n % 7} u{n}" for n in range(100)]
    labels = ["small"] * 10 + ["large"] * 90
    with (
        built("one label", texts, labels) as index,
        built("one label", texts[::-1], labels[::-1]) as reverse,
    ):
        result = evaluate(index, holdout=0.2)
        assert {score.label: score.documents for score in result.labels} == {
            "small": 2,
            "large": 18,
        }
        assert result.confusions == evaluate(reverse, holdout=0.2).confusions
        assert result.mistakes == evaluate(reverse, holdout=0.2).mistakes


def test_the_curve_is_each_k_evaluated_alone():
    with built("one label", *made_up(6, 150)) as index:
        curve = evaluate(index, by_k=True, k=20).by_k
        assert len(curve) > 3
        assert curve == [(k, evaluate(index, k=k).accuracy) for k, _ in curve]


@pytest.mark.parametrize("kind", KINDS[:3])
def test_the_linear_baseline_is_least_squares(kind, shrink, monkeypatch):
    shrink(1000)
    monkeypatch.setattr("textknn.evaluation.baselines.linear._TOLERANCE", 1e-10)
    train = dict(zip(*corpus_of(kind, 7, 200), strict=True))
    texts, truth = corpus_of(kind, 8, 100)
    with built(kind, list(train), list(train.values())) as index:
        ours = evaluate(index, texts, truth, baselines=True).baselines["linear"]
    vectors = normalize(DictVectorizer(sparse=False).fit_transform(map(bag, [*train, *texts])))
    known, asked = np.split(np.c_[vectors, np.ones(len(vectors))], [len(train)])
    model, given = Ridge(1.0, fit_intercept=False), list(train.values())
    if kind == "regression":
        guesses = model.fit(known, given - np.mean(given)).predict(asked) + np.mean(given)
        guesses = guesses.clip(min(given), max(given))
    else:
        coder = MultiLabelBinarizer()
        outputs = model.fit(known, coder.fit_transform(given)).predict(asked)
        guesses = list(coder.classes_[outputs.argmax(axis=1)])
        if kind == "several labels":
            guesses = [coder.classes_[(row > 0.5) | (row == row.max())] for row in outputs]
    scores = expected(kind, truth, guesses)
    assert {name: ours[name] for name in scores} == pytest.approx(scores)


def test_the_linear_baseline_keeps_the_commonest_terms(shrink):
    shrink(200)
    texts = [f"often u{n}" + " sometimes" * (n % 3 == 0) for n in range(90)]
    with built("one label", texts, list("ab" * 45)) as index, index._runtime.snapshot() as searcher:
        kept = commonest_terms(searcher, 2).tolist()
        assert sorted(len(index_rows(searcher, term)) for term in kept) == [30, 90]


def index_rows(searcher, term):
    return [key for hashes, _ in searcher.postings(term) for key in hashes]


def test_the_rote_learner_knows_only_what_it_has_seen():
    texts, labels = [f"w{n % 5} u{n}" for n in range(300)], list("aab" * 100)
    with built("one label", texts, labels) as index:
        seen = evaluate(index, texts, labels, baselines=True).baselines
        unseen = evaluate(index, baselines=True).baselines
    assert seen["rote"]["accuracy"] == 1
    assert 0.4 < unseen["rote"]["accuracy"] < 0.6
    assert seen["most frequent"]["accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"folds": 2, "holdout": 0.5}, UsageError),
        ({"folds": 1}, UsageError),
        ({"folds": 2, "sample": 2}, UsageError),
        ({"sample": 0}, UsageError),
        ({"folds": 4}, InputError),
        ({"holdout": 20}, UsageError),
        ({"holdout": 0.99}, UsageError),
        ({"holdout": 0.01}, InputError),
        ({"test": []}, InputError),
        ({"test": ["no label"]}, UsageError),
        ({"test": [textknn.Document("no label")]}, InputError),
        ({"labels": ["a"]}, UsageError),
        ({"min_confidence": 2}, UsageError),
    ],
)
def test_what_cannot_be_scored_is_refused(options, error):
    with built("one label", ["a b", "b c", "c d"], ["x", "y", "x"]) as index, pytest.raises(error):
        evaluate(index, **options)


@pytest.mark.parametrize("name", ["evaluate", "tune", "audit"])
def test_a_path_in_place_of_an_index_is_told_so(name):
    with pytest.raises(textknn.UsageError, match="Index"):
        getattr(textknn, name)("index.db")


def test_the_linear_baseline_learns_only_the_largest_of_very_many_labels():
    labels = [f"l{n}" for n in range(600) for _ in range(2 if n < 500 else 1)]
    with built("one label", [f"{label} u{n}" for n, label in enumerate(labels)], labels) as index:
        known, unknown = (
            evaluate(index, names, names, baselines=True) for names in (labels[:50], labels[-50:])
        )
    assert (known.baselines["linear"]["accuracy"], unknown.baselines["linear"]["accuracy"]) == (
        1,
        0,
    )
    assert "500 largest labels" in "".join(known.notes)


def test_a_sample_is_scored_against_the_whole_index():
    texts, labels = made_up(1, 100, longest=30)
    texts = [f"{text} u{n}" for n, text in enumerate(texts)]
    with built("one label", texts, labels) as index:
        result = evaluate(index, sample=25, k=5)
        with index._runtime.snapshot() as searcher:
            groups = texts_in(independent_sample(searcher, 25).groups, texts)
    right = [
        Oracle(texts, labels, group).label(group[0], 5, "ridge") == labels[texts.index(group[0])]
        for group in groups
    ]
    assert (result.documents, result.accuracy) == (25, np.mean(right))


def test_intervals_count_copies_for_less():
    texts, labels = made_up(1, 100, longest=30)
    texts = [f"{text} u{n}" for n, text in enumerate(texts)]
    with (
        built("one label", texts, labels) as once,
        built("one label", texts * 9, labels * 9) as nine,
    ):
        single, repeated = (evaluate(index, baselines=True) for index in (once, nine))
        tested = evaluate(once, [f"{text} new" for text in texts] * 9, labels * 9)
    assert (repeated.documents, tested.documents) == (single.documents, 900)
    for result, count in (repeated, single.documents), (tested, 100):
        for scores in vars(result), *result.baselines.values():
            right = round(scores["accuracy"] * count)
            expected = binomtest(right, count).proportion_ci(method="wilson")
            assert scores["accuracy_interval"] == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_each_label_says_what_it_is_taken_for(kind, shrink):
    shrink(2000)
    texts, truth = corpus_of(kind, 2, 200)
    with built(kind, *corpus_of(kind, 1, 100)) as index:
        result, answers = evaluate(index, texts, truth), list(index.classify_many(texts))
    assert any(score.taken_for for score in result.labels)
    for score in result.labels:
        instead = Counter(
            next((label for label in answer.labels if label not in own), None)
            for answer, own in zip(answers, truth, strict=True)
            if score.label in own and score.label not in answer.labels
        )
        del instead[None]
        assert score.taken_for == dict(sorted(instead.items(), key=lambda c: (-c[1], c[0]))[:3])


def with_picks(random_picks):
    """Only the random picks have a word that tells their label."""
    hard = [Document(f"text h{n}", f"hard{n % 40}", provenance="hard") for n in range(80)]
    typical = [
        Document(f"w{n % 2} r{n}", f"l{n % 2}", provenance="random") for n in range(random_picks)
    ]
    return hard + typical


@pytest.mark.parametrize(
    ("options", "documents"),
    [({}, 40), ({"baselines": True}, 40), ({"folds": 4}, 40), ({"holdout": 0.5}, 20)],
)
def test_hard_picks_are_not_scored(options, documents):
    with Index() as index:
        index.add_documents(with_picks(40))
        result = evaluate(index, **options)
        assert (result.documents, result.accuracy) == (documents, 1)
        assert "rest on 40 texts" in "".join(result.notes)
        assert textknn.tune(index, k=5).default[1:3] == (40, 1)


def test_folds_fit_confidence_without_the_hard_picks():
    with Index() as index:
        index.add_documents(with_picks(60))
        (top,) = evaluate(index, folds=3).calibration
    assert top.confidence == pytest.approx(41 / 42, abs=0.01)  # The most that 40 texts allow.


def test_hard_picks_in_test_data_are_not_scored():
    with built("one label", ["w0 a", "w1 b"], ["l0", "l1"]) as index:
        assert evaluate(index, with_picks(40)).accuracy == 1
        assert evaluate(index, with_picks(29)).accuracy is None


def test_too_few_random_picks_give_no_figure():
    with Index() as index:
        index.add_documents(with_picks(29))
        index.configure(k=3)
        scored = [
            evaluate(index, by_k=True),
            evaluate(index, folds=2),
            evaluate(index, holdout=0.5),
        ]
        tuned = [textknn.tune(index), textknn.tune_threshold(index, 0.5)]
        assert index._runtime.stats.settings.query_options == {"k": 3}
    assert all(r.record()["accuracy"] is r.record()["accuracy_interval"] is None for r in scored)
    assert all("29 of the 30" in result.notes[0] for result in scored + tuned)
    assert not any(result.stored for result in tuned)
    assert "29 of the 30" in scored[0].html()


def test_the_fast_answers_are_scored_beside_the_exact_ones():
    texts, truth = made_up(2, 200)
    with built("one label", *made_up(1, 300)) as index:
        fast, exact = (evaluate(index, texts, truth, fast=fast) for fast in (True, False))
        answers = [answer.label or "unsure" for answer in index.classify_many(texts, fast=True)]
    assert fast.accuracy == metrics.accuracy_score(truth, answers)
    assert (fast.exact_search["accuracy"], exact.exact_search) == (exact.accuracy, {})
    assert f"{fast.accuracy - exact.accuracy:+.4f}" in fast.summary()[-1]
