import csv
import io
import random

import pytest
from reading import pairs, reader_fixture

from textknn.common import limits
from textknn.common.errors import InputError, LimitError

ROWS = [
    ("The café was closed, again", "bad service"),
    ('They call it "the best" in town', "007"),
    ("Two lines\nin one cell here", "NA"),
    ("Nothing to complain about today", "007"),
    ("Cold soup and a long wait", "bad service"),
    ("I have no opinion at all", "NA"),
]


def table(rows=ROWS, header=("text", "label"), **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows([header, *rows][not header :])
    return file.getvalue()


reader = reader_fixture("rows.csv")


SAVED_AS = {
    "clean": table(),
    "crlf": table().replace("\n", "\r\n"),
    "cr": table().replace("\n", "\r"),
    "no final newline": table().rstrip(),
    "byte-order mark": table().encode("utf-8-sig"),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "cp1252": table().encode("cp1252"),
    "semicolons": table(delimiter=";"),
    "pipes": table(delimiter="|"),
    "tabs": table(delimiter="\t"),
    "sep line": "sep=;\n" + table(delimiter=";"),
    "space after separator": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "title": "Reviews\n\n" + table(),
    "padded title": "Customer reviews,\n,\n" + table(),
    "export details": "Exported by,Ann\nDate,2020-01-01\n\n" + table(),
    "blank rows": table().replace("NA\n", "NA\n\n,\n   \n"),
    "many blank lines": "\n" * 3_000 + table().replace("\n", "\n" * 3_000, 1),
    "code fence": f"```csv\n{table()}```\n",
    "header case and spaces": table(header=(" TEXT ", "Label ")),
    "compound names": table(header=("reviewText", "Product Category")),
    "unfamiliar names": table(header=("v1", "v2")),
    "numbered by pandas": table(header=("0", "1")),
    "no header": table(header=None),
    "no header, title": "My list\n\n" + table(header=None),
    "reversed": table([row[::-1] for row in ROWS], ("label", "text")),
    "trailing separator": table([(*row, "") for row in ROWS], ("text", "label", "")),
    "index column": table([(n, *row) for n, row in enumerate(ROWS)], ("", "text", "label")),
    "row names from R": table([(n, *row) for n, row in enumerate(ROWS, 1)]),
    "label's name": table([(*row, "a b c d") for row in ROWS], ("text", "label", "label_text")),
    "two files joined": table(ROWS[:3]) + table(ROWS[3:]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(reader, form):
    assert pairs(reader(SAVED_AS[form])) == ROWS
    assert pairs(reader(SAVED_AS[form], labelled=False)) == [(text, None) for text, _ in ROWS]


def test_summary_names_columns_and_skipped_rows(reader):
    rows = reader('Title\n\ntext,label\n"a\nb",x\n,x\n' + "no label here,\n" * 5)
    assert [document.row for document in rows] == [4]
    assert rows.skipped == 7
    columns, title, no_text, no_label = rows.summary()
    assert columns.endswith("text from 'text'; label from 'label'")
    assert title.endswith("rows.csv:1") and no_text.endswith("rows.csv:6")
    assert no_label.startswith("skipped 5 (no label)") and no_label.endswith(":9 and 2 more")


def test_a_last_row_of_totals_is_not_a_class(reader):
    rows = reader("text,label\nTotal,1\nvery good,1\nnot good,0\nTotal,2\n\n")
    assert pairs(rows) == [("Total", "1"), ("very good", "1"), ("not good", "0")]
    assert "totals" in rows.summary()[-1]


def test_every_row_gets_a_document_with_its_id_when_unlabelled(reader):
    content = "ID,text,label\n7,first one,a\n8,,a\n9,third one,\n"
    found = [(document.id, document.text) for document in reader(content, labelled=False)]
    assert found == [("7", "first one"), ("8", ""), ("9", "third one")]
    assert [document.id for document in reader(content)] == [None]
    assert [document.id for document in reader(content, id_column="id")] == ["7"]


@pytest.mark.parametrize("header", ["text\n", "Anliegen\n", ""])
def test_a_single_column_keeps_its_commas_and_empty_rows(reader, header):
    texts = ["Well, that went badly", "Yes, no, maybe so", "", "Fine by me", "Oh well, never mind"]
    rows = reader(header + "\n".join(texts) + "\n\n", labelled=False)
    assert [document.text for document in rows] == texts


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("later", ['"Hello" she said', 'a 12" pizza', "nothing special"])
def test_a_stray_quote_swallows_no_row(reader, separator, later):
    rows = [('"Never closed at all', "a"), ("plain row here", "b"), (later, "a"), ("the end", "b")]
    lines = [separator.join(row) for row in [("text", "label"), *rows]]
    assert pairs(reader("\n".join(lines))) == rows


def test_stray_quotes_that_pair_up_late_in_a_tab_separated_file(reader):
    rows = [("an ordinary line of text", "a")] * 30_000
    rows += [('"opens here', "b"), ("in between", "a"), ('closes here"', "b")]
    assert pairs(reader("".join(f"{label}\t{text}\n" for text, label in rows), "sms")) == rows


def test_text_that_spills_into_other_columns_is_joined_again(reader):
    content = (
        "v1,v2,,\n" + "a,some words here,,\nb,other words there,,\n" * 3 + "a,one, two, three\n"
    )
    assert pairs(reader(content))[-1] == ("one, two, three", "a")
    assert pairs(reader("text,label\nfine,a\none, two,a\n"))[-1] == ("one, two", "a")
    with pytest.raises(InputError, match=r"rows.csv:3 has 3 cells.*quotes"):
        list(reader("text,label\nfine,a\none, two,b\n"))


def test_quotations_in_a_single_column_are_not_cells(reader):
    texts = ['She said, "no thanks" and left', 'He said, "yes", then, "maybe"', "Nobody spoke"]
    rows = reader("\n".join(["text", *texts * 3]), labelled=False)
    assert [document.text for document in rows] == texts * 3


def test_labels_of_many_classes_need_hardly_repeat(reader):
    rows = [(f"question about topic {n}", f"topic_{n % 29}") for n in range(30)]
    assert pairs(reader(table(rows, None))) == rows


def test_too_many_columns_are_refused(reader):
    with pytest.raises(LimitError, match="columns"):
        list(reader('text,label\n"x"y' + ',"a' * 100_000))


def test_title_and_body_are_both_text(reader):
    rows = [
        (n % 2, f"Headline number {c}", f"The story of {c} goes on") for n, c in enumerate("abcd")
    ]
    expected = [(f"{title}\n{body}", str(label)) for label, title, body in rows]
    assert pairs(reader(table(rows, None))) == expected
    assert pairs(reader(table([r[::-1] for r in rows], ("body", "title", "class")))) == expected


def test_a_wordy_label_stays_out_of_the_text(reader):
    rows = [(f"request about item {n}", f"the team for part {n % 2}") for n in range(12)]
    content = table(rows, ("description", "subject"))
    assert pairs(reader(content)) == rows
    assert [d.text for d in reader(content, labelled=False)] == [text for text, _ in rows]


def test_a_label_that_reads_like_a_heading_is_not_a_header(reader):
    rows = [("how much", "question"), ("thanks a lot", "comment"), ("why so", "question")]
    assert pairs(reader(table([row[::-1] for row in rows], None))) == rows


def test_a_first_row_with_an_odd_label_is_not_a_header(reader):
    rows = [(f"the story of day {n} goes on", str(n % 2) if n else "n/a") for n in range(9)]
    assert pairs(reader(table(rows, None))) == rows
    assert pairs(reader(table(rows[1:], ("What did you make of it?", "Q2")))) == rows[1:]


def test_labels_are_found_by_their_repeats(reader):
    rows = [
        (17 * n, f"Mein Gerät Nummer {n} streikt", ["é", "b", "E\u0301", "b"][n]) for n in range(4)
    ]
    assert pairs(reader(table(rows, ("Kunde", "Anliegen", "Abteilung")))) == [r[1:] for r in rows]
    with pytest.raises(InputError, match="no column of text"):
        list(reader(table([row[::2] for row in rows], ("Kunde", "Abteilung"))))


def test_ambiguous_labels_list_the_columns_and_the_flag(reader):
    content = table([(text, label, "north") for text, label in ROWS], ("text", "team", "region"))
    with pytest.raises(InputError, match=r"'team', 'region'.*`label_column=`"):
        list(reader(content))
    assert pairs(reader(content, label_column="Team")) == ROWS
    assert pairs(reader(content, label_column="2", text_columns=["1"])) == ROWS
    with pytest.raises(InputError, match="no column 'squad'"):
        list(reader(content, label_column="squad"))


def test_a_text_file_is_a_table_only_when_labels_must_come_from_it(reader):
    content = "ham\tsee you at noon\nspam\twin a prize now\n"
    assert len(list(reader(content, "sms.txt"))) == 2
    assert pairs(reader(content, "sms.txt", labelled=False)) == [(content.strip(), None)]
    with pytest.raises(InputError, match="`label=`"):
        list(reader("Dear Ann, how are you?\nAs for me, all is well.\n", "letter.txt"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_the_first_accent_may_come_late(reader, encoding):
    late = [("Привет, как у тебя сегодня дела и что нового", "b")] * 5
    content = table([("plain words in a row", "a")] * 30_000 + late).encode(encoding)
    assert pairs(reader(content))[-5:] == late


def test_a_broken_byte_in_a_long_utf8_file_names_its_line(reader):
    content = table([("très bon café à Noël", "a")] * 2_000).encode() + b"caf\xc3,a\nnext,a\n"
    with pytest.raises(InputError, match=r"rows.csv:2002 .*encoding"):
        list(reader(content))


def test_long_cells_are_read_up_to_the_limit(reader, monkeypatch):
    rows = [("word, and a line\n" * 100_000 + "end", "a"), ("short one", "b")]
    assert pairs(reader(table(rows))) == rows
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 2**19)
    with pytest.raises(LimitError):
        list(reader(table(rows)))


@pytest.mark.parametrize("seed", range(12))
def test_whatever_a_csv_writer_wrote_comes_back(reader, seed):
    chance = random.Random(seed)
    pieces = ["word", "é", " ", " ", ",", ";", "|", '"', "\n", "\u2028", "\\", "'"]
    rows = [
        ("a" + "".join(chance.choices(pieces, k=chance.randrange(60))) + "z", chance.choice("xyz"))
        for _ in range(chance.choice([3, 50, 9_000]))
    ]
    content = table(rows, delimiter=",;\t|"[seed % 4])
    assert pairs(reader(content.replace("\n", chance.choice(["\n", "\r\n"])))) == rows


def test_a_row_has_the_same_text_whatever_rows_are_beside_it(reader):
    rows = [("Help", f"where is parcel number {n}", "ab"[n % 2]) for n in range(6)]
    for count in 1, 6:
        first = next(iter(reader(table(rows[:count], ("subject", "body", "label")))))
        assert first.text == "Help\nwhere is parcel number 0"


@pytest.mark.parametrize("first", ["Great post", "Wrong category", "Thanks"])
def test_a_single_column_keeps_a_first_row_that_ends_like_a_heading(reader, first):
    documents = reader(f"{first}\nfree prize now\nlunch at noon\n", labelled=False)
    assert [document.text for document in documents] == [first, "free prize now", "lunch at noon"]


def test_addresses_are_not_the_text(reader):
    rows = [(f"a.long.name{n}@example.com", f"fine {n}", "ab"[n % 2]) for n in range(4)]
    assert pairs(reader(table(rows, ("Email", "Comment", "Category"))))[0] == ("fine 0", "a")


def test_several_labels_in_a_cell_are_split_only_when_asked(reader):
    content = table([("one two", "spam, urgent"), ("three four", "spam")])
    assert pairs(whole := reader(content))[0][1] == "spam, urgent"
    assert "`label_separator=','`" in " ".join(whole.summary())
    assert pairs(reader(content, label_separator=","))[0][1] == ("spam", "urgent")


def test_a_quoted_cell_of_two_lines_between_tabs_is_one_cell(reader):
    rows = [
        (1, "lunch on Sunday?", "A"),
        (2, "Dear winner,\nclaim it", "B"),
        (3, "cheap pills", "C"),
    ]
    assert pairs(reader(table(rows, ("id", "text", "team"), delimiter="\t"))) == [
        r[1:] for r in rows
    ]


def test_cells_that_are_quoted_without_doubling_their_own_quotes(reader):
    content = '"label","text"\n"a","he said "no", and left"\n"b","a \\"b\\" c"\n'
    assert [d.text for d in reader(content)][1] == 'a "b" c'
    assert pairs(reader('"label","text"\n"a","he said "no" to it"\n')) == [
        ('he said "no" to it', "a")
    ]


ARFF = r"""% A comment
@RELATION notes
@attribute 'the text' string
@attribute class{spam,ham}

@data
'See you at noon, by the gate', ham
% another
'You\'ve won\na "prize"',spam
"not yet labelled",?
"""


def test_arff(reader):
    expected = [("See you at noon, by the gate", "ham"), ('You\'ve won\na "prize"', "spam")]
    assert pairs(found := reader(ARFF, "notes.arff")) == expected and found.skipped == 1
    with pytest.raises(InputError, match="arff:11 has 3 values"):
        list(reader(ARFF + "one, two,ham\n", "notes.arff"))
    with pytest.raises(InputError, match="sparse ARFF"):
        list(reader(ARFF + "{0 one}\n", "notes.arff"))


@pytest.mark.parametrize("first, rows", [("Anliegen", 6), ("Thanks!", 7), ("no thanks", 7)])
def test_one_word_above_a_single_column_of_longer_texts_is_its_heading(reader, first, rows):
    content = first + "".join(f"\nmy parcel number {n} is late" for n in range(6))
    assert len(list(reader(content, labelled=False))) == rows
