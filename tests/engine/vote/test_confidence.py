import gc

import numpy as np
import pytest
from helpers import made_up

import textknn
from textknn.engine.vote.passages import show_passages

SHAPE = {"words": 150, "longest": 20, "labels": "abcde"}


@pytest.fixture(scope="module")
def index():
    with textknn.Index() as index:
        index.add(*made_up(0, 2_000, **SHAPE))
        yield index


@pytest.mark.parametrize(
    "options",
    [{}, {"k": 3}, {"vote": "majority", "k": 1}, {"weighting": "none"}, {"metric": "manhattan"}],
    ids=str,
)
def test_confidence_matches_accuracy_under_any_settings(index, options):
    texts, labels = made_up(1, 2_000, **SHAPE)
    pairs = zip(index.classify_many(texts, **options), labels, strict=True)
    said, right = np.array([(a.confidence, a.label == t) for a, t in pairs if not a.stored]).T
    bins = (said * 10).astype(int)
    assert np.abs(np.bincount(bins, said - right)).sum() / len(said) < 0.05


def test_a_stored_threshold_applies_unless_another_is_given():
    with textknn.Index() as index:
        index.add(["cheap pills", "lunch today"], ["spam", "ham"])
        index.configure(min_confidence=0.99)
        assert index.classify("pills").label is None
        assert index.classify("pills", min_confidence=0).label == "spam"


def test_a_missing_text_is_unsure(index):
    import pandas

    answers = index.classify_many([None, "w1 w6", float("nan"), pandas.NA], explain=True)
    assert [answer.label is None for answer in answers] == [True, False, True, True]


def test_a_passage_shows_where_a_neighbour_matched():
    text = (
        "From: someone\n"
        + "The usual preamble goes on. " * 40
        + "Your Parcel is lost. "
        + "Bye. " * 90
    )
    with textknn.Index() as index:
        index.add([text, "the invoice is late"], ["delivery", "billing"])
        neighbors = index.classify("where is the lost parcel", explain=True).neighbors
        with index._runtime.snapshot() as searcher:
            show_passages(searcher, neighbors)
    (found,) = (neighbor for neighbor in neighbors if neighbor.label == "delivery")
    marked = {found.snippet[start:end].lower(): share for start, end, share in found.marks}
    assert marked == dict(found.words)
    assert found.snippet.startswith("…")


def test_answering_leaves_nothing_for_the_cycle_collector(index):
    """The command line rarely runs the collector, so a cycle would keep whole batches alive."""
    texts = made_up(2, 5, **SHAPE)[0]
    for _ in range(2):  # The first round compiles and loads kernels.
        gc.collect()
        for explain in False, True:
            assert all(answer.record() for answer in index.classify_many(texts, explain=explain))
    assert gc.collect() == 0
