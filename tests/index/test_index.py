"""The library as its users meet it."""

import itertools
import os
import pickle
import stat

import numpy as np
import pandas as pd
import pytest
from helpers import CORPORA, made_up, outcome
from oracle import scaled

import textknn
from textknn import Index, InputError, LimitError, MissingIndexError, StorageError, UsageError


@pytest.fixture
def index():
    with Index() as made:
        made.add(*made_up(0, 600, words=300))
        yield made


def test_the_samples_classify():
    with Index() as index:
        assert index.add_documents(textknn.read(CORPORA / "spam")).added == 150
        folder = CORPORA / "unlabelled" / "spam"
        assert index.classify((folder / "prize.txt").read_text()).label == "spam"
        assert index.classify((folder / "meeting.txt").read_text()).label == "ham"


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
@pytest.mark.parametrize("text", ["", "  ...", "never seen", "\ud800"])
def test_an_empty_or_unknown_text_is_unsure(index, text, metric):
    answer = index.classify(text, metric=metric, norm=None if metric == "cosine" else "none")
    assert (answer.label, answer.confidence, answer.scores, answer.labels) == (None, 0, {}, [])
    assert index.neighbors(text, metric=metric, norm=None if metric == "cosine" else "max") == []


def test_one_known_word_among_many_is_not_a_confident_match(index):
    padded = "w31 " + " ".join(f"unknown{n}" for n in range(50))
    assert index.classify(padded).confidence < index.classify("w31 w31").confidence - 0.1


def test_tiny_indexes_work_and_do_not_sound_sure():
    with Index() as index:
        assert index.classify("pills").label is None
        index.add(["cheap pills"], ["spam"])
        assert index.classify("pills", k=10**9).label == "spam"
        assert index.classify("pills").confidence < 0.7
        index.add(["lunch at noon"], ["ham"])
        for vote in "ridge", "weighted", "majority":
            answer = index.classify("lunch", k=5000, vote=vote)
            assert answer.label == "ham"
            assert 0.5 < answer.confidence <= 0.75


def test_a_new_label_with_one_document_counts_at_once_and_harms_no_other(index):
    queries = made_up(1, 300, words=300)[0]
    before = [answer.label for answer in index.classify_many(queries)]
    index.add(["quokka wombat w0 w1 numbat"], ["marsupials"])
    assert index.classify("a quokka and a wombat w0").label == "marsupials"
    after = [answer.label for answer in index.classify_many(queries)]
    assert np.mean([a == b for a, b in zip(before, after, strict=True)]) > 0.95


def test_a_hundred_copies_are_one_neighbour():
    outcomes = []
    for copies in 1, 100:
        with Index() as index:
            texts, labels = made_up(0, 100)
            index.add(texts + ["w1 w2 campaign"] * copies, labels + ["a"] * copies)
            assert len(index) == 100 + copies
            assert index.neighbors("campaign")[0].copies == copies
            outcomes.append([a.scores for a in index.classify_many(["w1 w2", "campaign w3"])])
    assert outcomes[0] == outcomes[1]


def test_a_stored_text_gets_its_stored_label_so_a_correction_sticks(index):
    text = "w0 w3 w6 w9 w12 w15"
    assert index.classify(text).label == "a"
    index.add([text], ["b"])
    answer = index.classify(text)
    assert (answer.label, answer.confidence, answer.stored) == ("b", 1, True)
    assert index.neighbors(text, 50)[0].identical


def test_copies_with_different_labels_split_their_vote():
    with Index() as index:
        index.add(["same words"] * 4 + ["other"], ["a", "b", "b", "b", "c"])
        assert index.classify("same words").scores == {"b": 0.75, "a": 0.25}
        assert index.neighbors("same")[0].label == "b"


def test_a_tied_vote_goes_to_similarity_then_to_the_name():
    with Index() as index:
        index.add(["x", "x y z", "p q", "p r"], ["zed", "abe", "zed", "abe"])
        options = {"vote": "majority", "k": 2, "weighting": "none"}
        assert [a.label for a in index.classify_many(["x x", "p"], **options)] == ["zed", "abe"]


def test_confidence_means_what_it_says():
    texts, labels = made_up(0, 3000, words=2000, longest=8)
    queries, truth = made_up(1, 3000, words=2000, longest=8)
    with Index() as index:
        index.add(texts, labels)
        for vote in "ridge", "weighted", "majority":
            pairs = zip(index.classify_many(queries, vote=vote), truth, strict=True)
            sure, right = np.array(
                [(a.confidence, a.label == t) for a, t in pairs if not a.stored]
            ).T
            gaps = np.bincount((sure * 5).astype(int), sure - right)
            assert np.abs(gaps).sum() / len(sure) < 0.06, vote


def test_min_confidence_keeps_the_scores(index):
    answer = index.classify("w0 w1 w2 w400", min_confidence=0.999)
    assert answer.label is None
    assert max(answer.probabilities.values()) == answer.confidence > 0
    assert sum(answer.probabilities.values()) <= 1 + 1e-9


def test_least_sure_ranks_by_margin(index):
    texts = list(dict.fromkeys(f"{text} new" for text in made_up(1, 200, words=300)[0]))
    documents = [textknn.Document(text) for text in ["", *texts, *texts]]
    chosen = index.least_sure(documents, 7)
    margins = sorted(answer.margin for answer in index.classify_many(texts))
    assert [answer.margin for _, answer in chosen] == margins[:7]
    assert len({document.text for document, _ in chosen}) == 7


def test_an_explanation_adds_up_to_the_answer():
    with Index() as index:
        index.add(
            ["Cheap pills now", "pills and lunch", "lunch now", "cheap lunch"], ["s", "h", "h", "s"]
        )
        answer = index.classify("CHEAP pills, cheap!", explain=True)
    for label, votes in answer.scores.items():
        assert sum(n.vote for n in answer.neighbors if n.label == label) == pytest.approx(votes)
    best = answer.neighbors[1]
    assert (best.snippet, [word for word, _ in best.words]) == (
        "Cheap pills now",
        ["CHEAP", "pills"],
    )
    assert sum(share for _, share in best.words) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("norm", ["l1", "l2", "none"])
def test_shares_of_a_manhattan_overlap_follow_the_norm(norm):
    choices = {"metric": "manhattan", "norm": norm, "weighting": "none"}
    with Index() as index:
        index.add(["x x y"], ["a"])
        (nearest,) = index.classify("x y", explain=True, **choices).neighbors
    stored, asked = (scaled(np.array(v), norm) for v in ([1 + np.log(2), 1], [1, 1]))
    minima = np.minimum(stored, asked)
    assert [share for _, share in nearest.words] == pytest.approx(minima / minima.sum(), abs=1e-6)


def test_storing_a_threshold_keeps_the_fit_that_it_was_chosen_for(index):
    index.add(*made_up(5, 20))
    changes = index._runtime.stats.settings.changes
    index.configure(min_confidence=0.9)
    assert index._runtime.stats.settings.changes == changes > 0
    index.configure(min_confidence=0.9, k=5)
    assert index._runtime.stats.settings.changes == 0


def test_a_second_label_does_not_inherit_the_fit_for_one(index):
    """One document makes the index multi-label, long before its confidence is fitted anew."""
    index.add(["both"], [["a", "b"]])
    temperature, *bend = index._runtime.stats.settings.calibration["majority"]["confidence"][:3]
    assert bend != [1, 0]
    answer, k = index.classify("w0 w1 w2 w7", vote="majority"), 15
    logistic = {
        label: 1 / (1 + np.exp(-temperature * (votes / k - 0.4)))
        for label, votes in answer.scores.items()
    }
    assert answer.probabilities == pytest.approx(logistic)


def test_half_a_surrogate_pair_is_learned_and_explained(index):
    index.add(["hel\udcfflo"], ["odd"])
    words = index.classify("hel\udcfflo", explain=True).neighbors[0].words
    assert {word for word, _ in words} == {"hel", "\udcff", "lo"}
    index.check()


def test_several_labels():
    with Index() as index:
        index.add(
            ["wheat corn crop", "corn feed", "gold"], [["wheat", "corn"], ["corn"], "[metal]"]
        )
        assert index.classify("wheat crop").labels == ["wheat", "corn"]
        assert index.classify("gold bar").labels == ["[metal]"]
        index.relabel(label="wheat", to="corn")
        assert index.info().labels == {"corn": 2, "[metal]": 1}
        assert not index.info().multi_label


def test_numbers_are_classes_unless_told_otherwise():
    texts, stars = ["bad film", "dull film", "good film", "great film"], [1, 2, 4, 5]
    with Index() as classes, Index(regression=True) as numbers, Index(ordinal=True) as rounded:
        for index in classes, numbers, rounded:
            index.add(texts, np.array(stars))
        assert classes.classify("great").label == "5"
        value = numbers.classify("good great").value
        assert 4 < value < 5
        assert rounded.classify("good great").value == round(value)
        with pytest.raises(InputError, match="document 1: regression needs a number"):
            numbers.add(["x"], ["nan"])


def test_classify_many_is_lazy_and_in_order(index):
    answers = index.classify_many(itertools.cycle(["w0 w3 w6 new", "", "w1 w4 w7 new"]))
    assert [answer.label for answer in itertools.islice(answers, 9000)] == ["a", None, "b"] * 3000


@pytest.mark.parametrize(
    "call",
    [
        lambda index: index.add("text", ["a"]),
        lambda index: index.add(["one", "two"], "ab"),
        lambda index: index.add(["one", "two"], ["a"]),
        lambda index: index.add(["one"], ["a"], ids=["1", "2"]),
        lambda index: index.add(pd.DataFrame({"text": ["one"]}), ["a"]),
        lambda index: index.add_documents("corpus/"),
        lambda index: index.add_documents(["text"]),
        lambda index: index.classify_many("text"),
        lambda index: index.classify(["text"]),
        lambda index: list(index.classify_many([7])),
        lambda index: index.forget("text"),
        lambda index: index.forget(ids="12"),
        lambda index: index.forget(),
        lambda index: index.classify("x", k=0),
        lambda index: index.neighbors("x", k=2.5),
        lambda index: index.classify("x", vote="loud"),
        lambda index: index.classify_many(["x"], votes="ridge"),
        lambda index: index.classify("x", vote="ridge", metric="manhattan"),
        lambda index: index.classify("x", min_confidence=99),
        lambda index: index.configure(vote="ridge", metric="euclidean"),
        lambda index: index.configure(k=2000),
        lambda index: list(index.postings("two words")),
        lambda index: Index(memory="10MB"),
        lambda index: Index(index.path, analyzer="chars").add(["x"], ["a"]),
        lambda index: index.add((str(index.forget(["x"])) for _ in "a"), ["a"]),
    ],
)
def test_wrong_usage(index, call):
    with pytest.raises(UsageError):
        call(index)
    assert len(index) == 600


@pytest.mark.parametrize(
    ("text", "label", "name", "error"),
    [
        (None, "a", "x", "a text must be a str"),
        ("x", None, "x", "no label"),
        ("x", float("nan"), "x", "no label"),
        ("x", object(), "x", "a label must be"),
        ("x", {"a": 1}, "x", "a label must be"),
        ("x", np.array([0, 1, 1]), "x", "0s and 1s"),
        ("x", "l" * 1001, "x", "1,000 characters"),
        ("x", "a", "i" * 4097, "4,096 characters"),
        ("x" * (32 * 2**20 + 1), "a", "x", "32 MB"),
    ],
    ids=range(9),
)
def test_a_bad_document_is_named_and_nothing_is_added(index, text, label, name, error):
    with pytest.raises(InputError, match=f"document 2: .*{error}"):
        index.add(["fine", text], ["new", label], ["ok", name])
    assert len(index) == 600
    assert "new" not in index.info().labels


def test_too_many_labels(monkeypatch):
    monkeypatch.setattr("textknn.common.limits.LABELS", 5)
    with Index() as index, pytest.raises(LimitError, match="regression=True"):
        index.add(["x"] * 6, range(6))


def test_reading_never_creates_an_index_and_nor_does_a_failed_run(tmp_path):
    with Index(tmp_path / "a#b?.db") as index:
        for call in index.info, index.check, index.compact, lambda: index.forget(["x"]):
            with pytest.raises(MissingIndexError, match="textknn index"):
                call()
        with pytest.raises(InputError):
            index.add(["x"], [None])
        assert os.listdir(tmp_path) == []
        index.add(["x"], ["a"])
    assert os.listdir(tmp_path) == ["a#b?.db"]
    assert stat.S_IMODE(index.path.stat().st_mode) == 0o600


def test_a_temporary_index_goes_away():
    with Index() as index:
        assert index.path.exists()
    assert not index.path.parent.exists()


def test_a_pickled_index_opens_the_same_file(index):
    assert pickle.loads(pickle.dumps(index)).classify("w1 w2") == index.classify("w1 w2")
    assert index.path.exists()


def test_stored_choices_apply_until_others_are_given(index):
    index.configure(k=3, vote="majority", weighting="idf")
    assert index.classify("w1 w2 w0") == index.classify(
        "w1 w2 w0", k=3, vote="majority", weighting="idf"
    )
    assert index._runtime.stats.config({"vote": "ridge"})[:3] == (64, "ridge", "idf")
    assert index._runtime.stats.config({"metric": "manhattan"})[:5] == (
        30,
        "weighted",
        "idf",
        "manhattan",
        "l1",
    )


def test_without_text_the_answers_are_the_same_and_no_word_is_in_the_file(index):
    queries = made_up(1, 30, words=300)[0]
    with Index(keep_text=False) as bare:
        bare.add(*made_up(0, 600, words=300))
        assert outcome(bare, queries) == outcome(index, queries)
        assert bare.neighbors("w1")[0].snippet == ""
        with pytest.raises(StorageError, match="keep_text=False"):
            list(bare.export())


def test_the_docstring_example():
    import doctest

    assert doctest.testmod(textknn.index.single)[:] == (0, 1)


def test_an_error_counts_documents_as_the_caller_gave_them():
    with textknn.Index() as index, pytest.raises(textknn.InputError, match=r"^document 3:"):
        index.add(["fine", "", "no label", "", ""], ["a", "a", None, "a", "a"])


def test_a_reader_frees_its_cache_of_segments_that_are_gone(tmp_path):
    texts, labels = made_up(3, 200)
    with Index(tmp_path / "index.db") as reader, Index(reader.path) as writer:
        writer.add(texts, labels)
        reader.classify("w0 w1")
        with reader._runtime.snapshot() as searcher:
            cache, old = searcher.chunks.cache, searcher.manifest.segments[0].postings.payload
        assert cache.get(old) is not None
        writer.forget(texts[:50])
        writer.compact()
        reader.classify("w0 w1")
        assert cache.get(old) is None
