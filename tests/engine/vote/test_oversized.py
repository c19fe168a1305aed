"""A vote whose neighbours do not fit in memory together equals the ordinary one."""

import pytest
from helpers import made_up

from textknn import Index
from textknn.common.budget import Budget
from textknn.engine.search.fetching import fetch_within
from textknn.engine.vote import oversized, predict


def test_votes_and_explanations_do_not_depend_on_fitting_in_memory(monkeypatch):
    texts, labels = made_up(1, 40, words=400, longest=150)
    queries = made_up(2, 3, words=400, longest=20)[0]
    with Index() as index:
        index.add(texts, labels)
        expected = list(index.classify_many(queries, explain=True))
        passes, fetch = [], oversized.fetch_filtered
        monkeypatch.setattr(oversized, "fetch_filtered", lambda *a: passes.append(a) or fetch(*a))
        monkeypatch.setattr("textknn.common.budget._MIN_QUERY_COST", 1)
        monkeypatch.setattr(Budget, "batch_entries", 1000)
        found = list(index.classify_many(queries, explain=True))
        assert len(passes) > 2 * len(queries)
        for one, other in zip(found, expected, strict=True):
            for near, usual in zip(one.neighbors, other.neighbors, strict=True):
                assert (near.id, near.words) == (usual.id, usual.words)
                assert near.vote == pytest.approx(usual.vote, abs=1e-6)


@pytest.mark.parametrize(("distinct", "fits"), [(False, True), (True, False)])
def test_distinct_terms_count_for_more_in_a_fetch_than_repeated_ones(distinct, fits):
    texts = [f"t{n} " + " ".join(f"w{n * distinct}x{at}" for at in range(100)) for n in range(10)]
    with Index() as index:
        index.add(texts, ["a", "b"] * 5)
        with index._runtime.snapshot() as searcher:
            fetched = fetch_within(searcher, searcher.lowest_hashes(10), False, 1_600)
    assert (fetched is not None) == fits


def test_one_oversized_query_does_not_make_the_rest_go_one_by_one(monkeypatch):
    huge = [f"huge{n} huge " + " ".join(f"x{n}y{at}" for at in range(300)) for n in range(8)]
    with Index(threads=1) as index:
        index.add([*huge, "a b", "a c"], ["p", "q"] * 5)
        sizes, count = [], predict.count_votes
        monkeypatch.setattr(
            predict, "count_votes", lambda *a: sizes.append(len(a[0].rows)) or count(*a)
        )
        monkeypatch.setattr("textknn.common.budget._MIN_QUERY_COST", 1)
        monkeypatch.setattr(Budget, "batch_entries", 3000)
        list(index.classify_many(["huge", *["a"] * 31]))
    assert sizes[0] == 1 and sum(sizes) == 32  # The oversized query went alone.
    assert sum(size for size in sizes if size > 1) > 32 / 2  # Most others went in company.
