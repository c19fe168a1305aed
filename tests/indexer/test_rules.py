"""The identity rules themselves, with no index."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textknn.indexer import identity
from textknn.indexer.identity import Copy, Incoming, Pairing, SourceLabel
from textknn.storage.documents import Row
from textknn.storage.origins import NO_SOURCE, Origin
from textknn.storage.schema import UNKNOWN_TEXT

A, B = 1, 2  # Two sources.


def row(number, label, text=1, **fields):
    return Row(number, None, label, None, None, None, text, text)._replace(**fields)


def incoming(source, label, text=1, **fields):
    return Incoming(row(99, label, text, **fields), Origin(99, source, label))


def said(**labels):
    return {globals()[name]: Origin(1, globals()[name], label) for name, label in labels.items()}


@pytest.mark.parametrize(
    ("source", "label", "text", "by_id", "by_file"),
    [
        (A, "ham", 1, ("unchanged", "spam"), ("unchanged", "spam")),
        (A, "HAM", 1, ("unchanged", "spam"), ("unchanged", "spam")),
        (A, "news", 1, ("relabelled", "news"), ("relabelled", "news")),
        (B, "ham", 1, ("relabelled", "ham"), ("relabelled", "ham")),
        (NO_SOURCE, "ham", 1, ("relabelled", "ham"), ("relabelled", "ham")),
        (A, "ham", 2, ("replaced", "ham"), ("replaced", "spam")),
        (A, "news", 2, ("replaced", "news"), ("replaced", "news")),
    ],
)
def test_a_document_that_was_corrected_from_ham_to_spam(source, label, text, by_id, by_file):
    old, origins = row(1, "spam", id="7", picked="hard"), said(A="ham", NO_SOURCE="ham")
    for rule, expected in (identity.match_id, by_id), (identity.match_file, by_file):
        match = rule(incoming(source, label, text), old, origins)
        assert (match.outcome, match.new.label) == expected
        assert (match.new.number, match.new.id, match.new.picked) == (1, "7", "hard")
        assert match.origins == [Origin(1, source, label)]


def test_the_file_follows_a_sole_source_only():
    old, new = row(1, "a", file="old"), incoming(A, "a", file="new")
    assert identity.kept(new, old, said(A="a", NO_SOURCE="a")).new.file == "new"
    assert identity.kept(new, old, said(A="a", B="a")).new.file == "old"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        (Origin(1, A, "a", 5), True),
        (Origin(1, A, "a", UNKNOWN_TEXT), True),
        (Origin(1, A, "a", 6), False),
        (Origin(1, A, "b", 5), False),
        (Origin(1, A, "a", None), False),
        (Origin(1, NO_SOURCE, "a", 5), False),
        (None, False),
    ],
)
def test_a_row_is_outdated_only_if_its_source_repeats_both_text_and_label(origin, expected):
    assert identity.is_outdated(origin, "a", 5) == expected


def test_a_text_resembles_one_that_holds_most_of_it():
    short, long = np.arange(10), np.arange(2, 500)
    assert identity.resemblance(short, long) == identity.resemblance(long, short) == 0.8
    assert not identity.resemblance(short, long + 3)
    assert not identity.resemblance(short[:0], long)


def pairings(rows, copies):
    """Rows are (source, label) and numbered from 101; copies are (label, said) and from 1."""
    row_groups, copy_groups = defaultdict(list), defaultdict(list)
    for number, saying in enumerate(rows, 101):
        row_groups[SourceLabel(*saying)].insert(0, number)
    for number, (label, origins) in enumerate(copies, 1):
        copy_groups[Copy(label, tuple(origins.items()))].insert(0, number)
    return list(identity.match_text(row_groups, copy_groups))


@pytest.mark.parametrize(
    ("rows", "copies", "expected"),
    [
        # A further copy shares the correction.
        ([(A, "a")] * 2, [("b", {A: "a"})], [(101, 1), (102, None, "b")]),
        # Two sources give one document.
        ([(A, "a"), (B, "a")], [("a", {A: "a", B: "a"})], [(101, 1), (102, 1)]),
        # A source mends one of its two copies.
        ([(A, "a")] * 2, [("a", {A: "a"}), ("b", {A: "b"})], [(101, 1), (102, 2, "a")]),
        # A new source takes up the copy that it agrees with, and the other one follows.
        ([(B, "b")], [("a", {A: "a"}), ("b", {A: "b"})], [(101, 2), (None, 1, "b", [])]),
        # A source overrules its own copy first.
        ([(B, "c")], [("a", {A: "a"}), ("b", {B: "b"})], [(101, 2, "c"), (None, 1, "c", [])]),
        ([(A, "b")], [("a", {A: "a"})] * 2, [(101, 1, "b"), (None, 2, "b", [A])]),
    ],
)
def test_copies_of_one_text(rows, copies, expected):
    assert pairings(rows, copies) == [Pairing(*fields) for fields in expected]


sources, labels = st.sampled_from([NO_SOURCE, A, B]), st.sampled_from("abc")
any_copies = st.lists(st.tuples(labels, st.dictionaries(sources, labels, min_size=1)), max_size=6)


@given(st.lists(st.tuples(sources, labels), min_size=1, max_size=6), any_copies)
def test_each_row_is_used_once_and_no_document_gets_two_labels(rows, copies):
    found = pairings(rows, copies)
    assert sorted(p.incoming_number for p in found if p.incoming_number) == list(
        range(101, 101 + len(rows))
    )
    uses = Counter(p.stored_number for p in found)
    assert all(uses[p.stored_number] == 1 for p in found if p.stored_number and p.label)


@given(any_copies)
def test_sources_that_repeat_themselves_change_nothing(copies):
    rows = [pair for _, origins in copies for pair in origins.items() if pair[0] != NO_SOURCE]
    assert all(
        p.incoming_number and p.stored_number and p.label is None for p in pairings(rows, copies)
    )
