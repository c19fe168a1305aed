"""However a table spells its labels, they come out as names, or the reader asks."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import pairs, reader_fixture

from textknn.common.errors import InputError
from textknn.readers import read

NAMES = ["billing", "log in", "o'clock"]
LABELS = [("billing", "o'clock"), ("log in",), ("billing",), ("o'clock",), ("billing", "log in")]
TEXTS = [f"please help with order number {n}" for n in range(len(LABELS))]
EXPECTED = list(zip(TEXTS, LABELS, strict=True))

reader = reader_fixture("rows.csv")


def as_csv(header, rows):
    file = io.StringIO()
    csv.writer(file).writerows([header, *rows])
    return file.getvalue()


def as_jsonl(rows):
    return "\n".join(map(json.dumps, rows))


SPELLINGS = {
    "list": list,
    "flags": lambda some: {name: name in some for name in NAMES},
    "ones": lambda some: {name: float(name in some) for name in NAMES},
    "scores": lambda some: {name: 0.8 if name in some else 0.2 for name in NAMES},
    "scored objects": lambda some: [{"label": n, "score": 0.9 * (n in some)} for n in NAMES],
    "named objects": lambda some: [{"name": name, "color": "red"} for name in some],
    "choices": lambda some: {"choices": list(some)},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_label_cell_reads_the_same_in_json_and_printed_into_csv(reader, spelling):
    rows = [(text, SPELLINGS[spelling](labels)) for text, labels in EXPECTED]
    assert pairs(reader(as_jsonl({"text": t, "cats": c} for t, c in rows), "a.jsonl")) == EXPECTED
    for printed in json.dumps, repr:
        assert (
            pairs(reader(as_csv(["text", "labels"], [(t, printed(c)) for t, c in rows])))
            == EXPECTED
        )


@pytest.mark.parametrize("kind", [np.array, tuple, set])
def test_other_printed_collections(reader, kind):
    content = as_csv(["text", "labels"], [(text, str(kind(labels))) for text, labels in EXPECTED])
    assert [set(document.label) for document in reader(content)] == list(map(set, LABELS))


def test_brackets_do_not_make_a_list(reader):
    labels = ["[URGENT]", "(1)", "{misc}", "[a, b]", "['open"]
    assert [
        d.label for d in reader(as_csv(["text", "label"], zip(TEXTS, labels, strict=True)))
    ] == labels


def test_probabilities_give_their_best_and_other_numbers_are_refused(reader):
    row = {"text": "a", "label": {"x": 0.3, "y": 0.4, "z": 0.3}}
    assert pairs(reader(as_jsonl([row]), "a.jsonl")) == [("a", ("y",))]
    with pytest.raises(InputError, match=r"jsonl:2: 'label' .* not scores"):
        list(reader(as_jsonl([row, {"text": "b", "label": {"x": 3, "y": 1}}]), "a.jsonl"))


def test_parquet_structs_and_maps(tmp_path):
    ones = [SPELLINGS["ones"](labels) for labels in LABELS]
    for kind in None, pa.map_(pa.string(), pa.float64()):
        pq.write_table(
            pa.table({"text": TEXTS, "cats": pa.array(ones, kind)}), tmp_path / "a.parquet"
        )
        assert pairs(read(tmp_path / "a.parquet")) == EXPECTED


@pytest.mark.parametrize("vectors", [[[1, 0, 1], [0, 1, 0]], [[0, 1], [1, 0]], [[0.1, 0.2, 0.7]]])
def test_a_vector_without_names_is_refused(reader, vectors):
    rows = [{"text": "some words", "labels": vector} for vector in vectors]
    for content, name in (
        (as_jsonl(rows), "a.jsonl"),
        (as_csv(rows[0], map(dict.values, rows)), "a.csv"),
    ):
        with pytest.raises(InputError, match=r"'labels' holds a row of 0s and 1s"):
            list(reader(content, name))


def test_lists_of_class_numbers_are_labels(reader):
    rows = [{"text": "a", "labels": labels} for labels in ([0, 1], [1], [0, 2, 5])]
    assert [d.label for d in reader(as_jsonl(rows), "a.jsonl")] == [
        ("0", "1"),
        ("1",),
        ("0", "2", "5"),
    ]


@pytest.mark.parametrize("no, yes", [("0", "1"), ("", "1.0"), ("FALSE", "TRUE")])
def test_columns_of_0_and_1_are_labels(reader, no, yes):
    rows = [
        [n, t, *(yes if name in some else no for name in NAMES)]
        for n, (t, some) in enumerate(EXPECTED)
    ]
    found = reader(
        as_csv(
            ["id", "comment_text", *NAMES],
            [*rows, [9, "none of them apply", no, no, no], ["", "Total", 3, 2, 2]],
        )
    )
    unlabelled = [("none of them apply", ())] if no else []  # Empty cells say nothing.
    assert pairs(found) == EXPECTED + unlabelled and found.skipped == 2 - len(unlabelled)


def test_columns_of_0_and_1_beside_another_candidate_must_be_named(reader):
    rows = [(text, n % 2, 1, "north") for n, text in enumerate(TEXTS)]
    content = as_csv(["text", "late", "paid", "region"], rows)
    with pytest.raises(InputError, match="'late', 'paid', 'region'"):
        list(reader(content))
    assert [d.label for d in reader(content, label_column="late,paid")][:2] == [
        ("paid",),
        ("late", "paid"),
    ]
    with pytest.raises(InputError, match=r"csv:7: 'late' holds '2'"):
        list(reader(content + "one more,2,1,north\n", label_column="late,paid"))


@pytest.mark.parametrize("separator", "#,;|")
def test_a_cell_made_of_other_labels_is_a_question(reader, separator):
    content = as_csv(["text", "label"], [(text, separator.join(some)) for text, some in EXPECTED])
    with pytest.raises(InputError, match=f"`label_separator='[{separator}]'`"):
        list(reader(content))
    assert pairs(reader(content, label_separator=separator)) == EXPECTED
    assert len({d.label for d in reader(content, label_separator="none")}) == 5
    assert len(list(reader("text,label\none,C\ntwo,C#\n"))) == 2


def test_only_accepted_rows_carry_their_label(reader):
    answers = ["accept", "reject", "reject", "accept", "ignore"]
    rows = [{"text": t, "label": "DOCS", "answer": a} for t, a in zip(TEXTS, answers, strict=True)]
    found = reader(as_jsonl(rows), "a.jsonl")
    assert [(d.label, d.row) for d in found] == [("DOCS", 1), ("DOCS", 4)]
    assert "skipped 2 (label rejected)" in "".join(found.summary()) and found.skipped == 3
    assert len(list(reader(as_jsonl(rows), "a.jsonl", labelled=False))) == 5
    assert [d.label for d in reader(as_jsonl(rows), "a.jsonl", label_column="answer")] == answers
    choices = [{"text": "a", "accept": ["x"], "answer": answer} for answer in answers[:2]]
    assert pairs(reader(as_jsonl(choices), "a.jsonl")) == [("a", ("x",))]
