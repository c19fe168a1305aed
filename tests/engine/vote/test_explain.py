import contextlib
import sqlite3

import pytest
from helpers import made_up

from textknn import Index, UsageError
from textknn.common.budget import Budget
from textknn.engine.storage.connection import checksum


@pytest.fixture(scope="module")
def index():
    with Index() as index:
        index.add(*made_up(1, 200))
        yield index


@pytest.mark.parametrize("most", [1, 5, 1000])
@pytest.mark.parametrize("vote", ["ridge", "majority"])
def test_a_short_explanation_has_the_largest_votes_of_the_whole_one(index, most, vote):
    queries = [*made_up(2, 12)[0], made_up(1, 200)[0][0], "", None, " w1\r\nW2 ", "unknown"]
    wholes = index.classify_many(queries, explain=True, vote=vote)
    shorts = index.classify_many(queries, explain=most, vote=vote)
    for whole, short in zip(wholes, shorts, strict=True):
        by_vote = sorted(whole.neighbors, key=lambda neighbor: -abs(neighbor.vote))
        expected = [neighbor for neighbor in whole.neighbors if neighbor in by_vote[:most]]
        assert [n.record() for n in short.neighbors] == [n.record() for n in expected]
        assert sorted(short.neighbors.other_votes) == sorted(n.vote for n in by_vote[most:])
        assert short.record().get("other_votes", []) == short.neighbors.other_votes
        assert short == whole


def test_words_are_spelled_as_each_query_spells_them(index):
    answers = index.classify_many([" \r\nW1 w1", "é w1 W1"], explain=1)
    assert [answer.neighbors[0].words for answer in answers] == [[("W1", 1.0)], [("w1", 1.0)]]


@pytest.mark.parametrize("most", [-1, 1.5, "all"])
def test_the_length_of_an_explanation_is_checked(index, most):
    with pytest.raises(UsageError, match="explain="):
        index.classify("w1", explain=most)


def test_shares_under_manhattan_do_not_depend_on_fitting_in_memory(index, monkeypatch):
    def explained():
        answer = index.classify("w0 w0 w0 w1 w2 w9", explain=True, metric="manhattan")
        return [neighbor.words for neighbor in answer.neighbors]

    expected = explained()
    monkeypatch.setattr("textknn.common.budget._MIN_QUERY_COST", 1)
    monkeypatch.setattr(Budget, "batch_entries", 100)
    assert explained() == expected


def test_a_forged_bag_that_repeats_a_term_cannot_overrun_an_explanation(tmp_path):
    words = [f"w{number}" for number in range(5000)]
    with Index(tmp_path / "forged.db") as index:
        index.add([" ".join(words)], ["a"])
        with index._runtime.snapshot() as searcher:
            payload = searcher.manifest.segments[0].forward.payload
    with contextlib.closing(sqlite3.connect(index.path)) as connection, connection:
        where = f"WHERE number = {payload.first_row}"
        (data,) = connection.execute(f"SELECT data FROM chunks {where}").fetchone()
        data = data[:5].ljust(len(data), b"\0")  # After the labels, every gap between terms is 0.
        forged = data, checksum(data, payload.seed)
        connection.execute(f"UPDATE chunks SET data = ?, checksum = ? {where}", forged)
    with Index(index.path) as index:
        answers = index.classify_many(words, explain=True)
        assert max(len(answer.neighbors[0].words) for answer in answers) == 1
