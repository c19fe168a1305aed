"""Which columns are read: those asked for, those remembered, and never textknn's own guesses."""

import csv

import pytest
from helpers import invoke, json_lines
from reading import pairs, reader_fixture

from textknn import Index
from textknn.common.errors import InputError
from textknn.readers import read

reader = reader_fixture("rows.csv")

TICKETS = "ask,detail,queue,label\n" + "".join(
    f"help,my {topic} is number {n},{topic},other\n"
    for n, topic in enumerate(["card", "parcel"] * 4)
)


def remembering(found, **saved):
    found.prepare("index.db", saved, 1, 2**29)
    return found


@pytest.mark.parametrize("text_columns", [2, [2], "2"])
def test_a_column_can_be_given_as_an_integer(reader, text_columns):
    first, *_ = reader(TICKETS, text_columns=text_columns, label_column=3, id_column=1)
    assert first[:3] == ("my card is number 0", "card", "help")


def test_remembered_columns_win_when_a_file_has_them(reader):
    named = reader(TICKETS, text_columns=["ask", "detail"], label_column="queue")
    expected = pairs(named)
    assert expected[0] == ("help\nmy card is number 0", "card")
    assert pairs(remembering(reader(TICKETS), **named.report.options_used)) == expected
    other = remembering(reader("text,label\nfine,a\n"), **named.report.options_used)
    assert pairs(other) == [("fine", "a")] and other.report.options_used == {}
    overruled = reader(TICKETS, text_columns="detail", label_column="ask")
    assert pairs(remembering(overruled, **named.report.options_used))[0] == (
        "my card is number 0",
        "help",
    )


def test_the_id_column_and_the_separator_are_remembered(reader):
    content = "key,text,tags\n7,one,a+b\n"
    named = reader(content, id_column="key", label_separator="+")
    assert [d[:3] for d in named] == [("one", ("a", "b"), "7")]
    assert list(remembering(reader(content), **named.report.options_used)) == list(named)
    assert [
        d.id for d in remembering(reader(content, id_column=""), **named.report.options_used)
    ] == [None]


def test_tables_with_different_columns_are_read_alike_the_next_time(tmp_path):
    (tmp_path / "a.csv").write_text("subject,body,label\nHello,how are you,x\n")
    (tmp_path / "b.csv").write_text("body,label\nsee you soon,y\n")
    with Index() as index:
        for names in ["a", "b"], ["b"], ["a"], ["a", "b"]:
            index.add_documents(read(*(tmp_path / f"{name}.csv" for name in names)))
            assert len(index) == 2


def fill_in(path, column, value):
    with open(path, newline="") as file:
        rows = [row | {column: value} for row in csv.DictReader(file)]
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize("flags", [[], ["--top", 2]])
def test_classified_rows_are_never_learned_from_their_guesses(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.csv").write_text(TICKETS)
    (tmp_path / "new.csv").write_text("ask,detail\nhelp,where is my card\nhelp,my parcel is late\n")
    invoke(
        "index",
        "old.csv",
        "--label-column",
        "queue",
        "--text-column",
        "ask",
        "--text-column",
        "detail",
    )
    invoke("classify", "new.csv", "-o", "out.csv", *flags)
    fill_in("out.csv", "queue", "checked")
    guesses = [(d.label, d.provenance) for d in read("out.csv")]
    assert guesses == [("card", "answer"), ("parcel", "answer")]
    invoke("index", "out.csv")
    learned = [(row["text"], row["label"]) for row in json_lines(invoke("export"))]
    assert ("help\nwhere is my card", "checked") in learned and len(learned) == 10
    assert "text from 'ask', 'detail'; label from 'queue'" in invoke("evaluate", "old.csv").stderr


@pytest.mark.parametrize(
    "header, row",
    [
        ("text,label,confidence", "a,0.9"),
        ("text,label,mine,confidence", "a,b,0.9"),
        ("text,predicted_label,label,confidence", "a,a,0.9"),
        ("text,confidence,label,predicted_confidence", "0.1,a,0.9"),
        ("text,predicted_label,confidence", "a,0.9"),
        ("text,predicted_value", "2.5"),
    ],
)
def test_guesses_are_no_labels_whatever_is_remembered(reader, header, row):
    content = header + f"\nsome words here,{row}" * 4
    for saved in {}, {"label_column": "label"}:
        with pytest.raises(InputError, match="`label_column=`"):
            list(remembering(reader(content), **saved))


def test_the_users_own_label_is_read_beside_a_guess(reader):
    assert pairs(reader("text,label,predicted_label,confidence\nfine,a,b,0.9\n")) == [("fine", "a")]


def test_a_ticket_is_its_summary_and_description_without_the_comments(reader):
    content = (
        "Summary,Issue Type,Description,Comment,Status Category\n"
        "Search shows an error,Bug,,We looked at this with the whole team today,Done\n"
        "Add a dark theme,Story,It is too bright at night,,Done\n"
        "Export is empty,Bug,,,To Do\nRename my projects,Story,,,To Do\n"
    )
    with pytest.raises(InputError, match="labels could be in 'Status Category', 'Issue Type'"):
        list(reader(content))
    assert pairs(reader(content, label_column="issue type"))[:2] == [
        ("Search shows an error", "Bug"),
        ("Add a dark theme\nIt is too bright at night", "Story"),
    ]


@pytest.mark.parametrize("header", ["comments\tflagged\thate", "Anliegen\tmarkiert\thate"])
def test_a_column_may_be_named_after_one_of_its_labels(reader, header):
    rows = [f"row {n} of this table\t{n % 3 == 0}\t{['hate', 'none'][n % 2]}" for n in range(40)]
    content = "\n".join([header, *rows])
    assert len(list(reader(content, label_column="3"))) == 40
    with pytest.raises(InputError, match="'hate'"):
        list(reader(content))


def test_an_unclear_header_is_a_question(reader):
    rows = [(f"this is complaint number {n} today", f"team {n % 3}") for n in range(4)]
    content = "Customer complaint,Assigned team\n" + "\n".join(map(",".join, rows))
    with pytest.raises(InputError, match="cannot tell whether its first row is a header"):
        list(reader(content))
    assert pairs(reader(content, text_columns="Customer complaint")) == rows
    assert len(list(reader(content, text_columns="1"))) == 5


def test_a_column_of_guesses_must_be_named_each_time(reader):
    content = "text,predicted_label,confidence\nsome words,a,0.9\n"
    checked = reader(content, label_column="predicted_label")
    assert pairs(checked) == [("some words", "a")]
    with pytest.raises(InputError, match="`label_column=`"):
        list(remembering(reader(content), **checked.report.options_used))


def test_an_empty_description_does_not_hide_the_prose_beside_it(reader):
    content = "title,description,details,label\nHi,,where is my parcel,a\nYo,,my card is lost,b\n"
    assert pairs(reader(content))[0] == ("Hi\nwhere is my parcel", "a")
