"""A table that textknn wrote reads back exactly, and shows which labels a person gave."""

import csv
import json
import random
import shutil
import subprocess
from collections import Counter

import openpyxl
import pytest
from helpers import invoke, made_up
from hypothesis import given, settings
from hypothesis import strategies as st

import textknn
from textknn import Index, InputError, UsageError, read
from textknn.engine.records.document import normalize_text
from textknn.evaluation.corrections import write_corrections
from textknn.writers.rows import LabelFormat, write_answers

FORMATS = ["csv", "tsv", "xlsx", "jsonl"]
PIECES = [
    *"=@'\"-+,;\t\n\r #[]\\é😀\x07",
    "007",
    "1 March",
    "TRUE",
    "total",
    "text",
    "word",
    "_x0041_",
]
AWKWARD = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).filter(str.strip)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_jsonl(path, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def answer(path, rows, answers, labels=LabelFormat(), multi_label=False, **options):  # noqa: B008
    """Writes the rows with these answers, as `classify` would."""
    write_jsonl("in.jsonl", rows)
    reader = read("in.jsonl", labelled=False, **options)
    answered = ((*row, (a, 0.5)) for row, a in zip(reader.with_records(), answers, strict=True))
    write_answers(reader, path, answered, ["label", "confidence"], labels, multi_label)


def edit(path, change, heading=str):
    """Calls `change(row)` on each row, and saves the table with its rows in another order."""
    if path.endswith(".xlsx"):
        header, *cells = openpyxl.load_workbook(path).active.values
        rows = [dict(zip(header, row, strict=True)) for row in cells]
    else:
        with open(path, encoding="utf-8-sig", newline="") as file:
            dialect = "excel-tab" if path.endswith(".tsv") else "excel"
            is_json = path.endswith(".jsonl")
            rows = list(map(json.loads, file) if is_json else csv.DictReader(file, dialect=dialect))
    rows = [{heading(k): v for k, v in (row | (change(row) or {})).items()} for row in rows[::-1]]
    if path.endswith(".xlsx"):
        book = openpyxl.Workbook()
        for row in [rows[0], *(row.values() for row in rows)]:
            book.active.append(list(row))
        book.save(path)
    elif is_json:
        write_jsonl(path, rows)
    else:
        with open(path, "w", newline="") as file:
            csv.writer(file, dialect).writerows([rows[0], *(row.values() for row in rows)])


def labelled(path, **options):
    return {d.text: (d.label, d.provenance) for d in read(path, **options)}


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=25)
@given(st.lists(st.tuples(AWKWARD, AWKWARD, AWKWARD, AWKWARD.map(str.strip)), min_size=1))
def test_any_texts_ids_and_answers_read_back(format, rows):
    table = [{"key": key, "Was nun": one, "-other": two} for key, one, two, _ in rows]
    options = {"text_columns": ["Was nun", "-other"], "id_column": "key"}
    answer(f"out.{format}", table, [row[-1] for row in rows], **options)
    assert [(*d[:3], d.provenance) for d in read(f"out.{format}", id_column="key")] == [
        (f"{normalize_text(one)}\n{normalize_text(two)}", label, key.strip(), "answer")
        for key, one, two, label in rows
    ]


@pytest.mark.parametrize("heading", [str, str.upper, lambda name: name.replace("_", " ").title()])
@pytest.mark.parametrize("format", FORMATS)
def test_only_what_a_person_filled_in_or_changed_is_theirs(format, heading):
    texts = ["@desk kept", "changed", "filled", "left empty", "emptied", "respelled"]
    answer(path := f"out.{format}", [{"text": t} for t in texts], ["a", "a", None, None, "a", "a"])
    typed = {"changed": "b", "filled": "a", "emptied": None, "respelled": "A "}
    edit(path, lambda row: {"label": typed.get(row["text"], row["label"])}, heading)
    expected = {
        "@desk kept": ("a", "answer"),
        "changed": ("b", "correction"),
        "filled": ("a", "hard"),
        "respelled": ("a", "answer"),
    }
    assert labelled(path) == labelled(path, label_column="label") == expected


def test_a_person_may_use_the_tables_own_column_or_the_answers():
    rows = [{"text": text, "queue": "old" * (text == "given")} for text in "abcde"]
    rows.append({"text": "given", "queue": "old"})
    answer("out.csv", rows, ["x", "x", None, None, "x", "x"], LabelFormat("queue"))
    typed = {"a": {"queue": "x"}, "b": {"queue": "y"}, "c": {"queue": "y"}, "d": {"label": "y"}}
    edit("out.csv", lambda row: typed.get(row["text"]))
    assert labelled("out.csv") == {
        "a": ("x", "confirmation"),
        "b": ("y", "correction"),
        "c": ("y", "hard"),
        "d": ("y", "hard"),
        "e": ("x", "answer"),
        "given": ("old", None),
    }


def test_several_labels_in_a_cell():
    answers = [("a", "b"), ("a", "b"), ("c, d", "e"), ("a",)]
    answer("out.csv", [{"text": text} for text in "wxyz"], answers, multi_label=True)
    edit("out.csv", lambda row: {"x": {"label": "b,a"}, "z": {"label": "a, c"}}.get(row["text"]))
    reader = read("out.csv")
    reader.prepare("index.db", {"label_column": "label", "label_separator": "#"}, 1, 2**29)
    assert [(d.label, d.provenance) for d in reader][::-1] == [
        *((labels, "answer") for labels in answers[:3]),
        (("a", "c"), "correction"),
    ]


@pytest.mark.parametrize(
    ("written", "saved", "provenance"),
    [
        ("007", "7", "answer"),
        ("1.50", "1,5", "answer"),
        ("3-4", "04-Mar", "answer"),
        ("1.2.3", "01.02.2003", "answer"),
        ("1/2", "2027-01-02", "answer"),
        ("true", "TRUE", "answer"),
        (3.14159265358979, "3,141592654", "answer"),
        ("007", "8", "correction"),
        ("1.1", "1.10", "correction"),
        ("1.2.13", "1.2.14", "correction"),
        ("3-4", "5-6", "correction"),
        (3.14159265358979, "3", "correction"),
    ],
)
def test_what_a_spreadsheet_rewrites_is_no_persons_change(written, saved, provenance):
    answer("out.csv", [{"text": "words"}], [written])
    edit("out.csv", lambda row: {"label": saved})
    label = written if provenance == "answer" else saved
    assert labelled("out.csv") == {"words": (label, provenance)}


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_a_table_saved_again_by_libreoffice(tmp_path):
    texts = ["@desk lost my bag", "=1+1", "007", "'quoted", "-5 °C outside", "two\nlines", "1e3"]
    labels = ["007", "1.50", "true", "@home", "2027-01-02", "1e3", "-"]
    answer("out.csv", [{"text": text} for text in texts], labels)
    command = ["soffice", f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}", "--headless"]
    command += ["--infilter=CSV:44,34,76", "--convert-to", "xlsx", "out.csv"]
    subprocess.run(command, check=True, capture_output=True, timeout=170)
    assert labelled("out.xlsx") == {t: (a, "answer") for t, a in zip(texts, labels, strict=True)}


def test_a_damaged_mark_is_named_and_a_missing_one_teaches_nothing():
    answer("out.csv", [{"text": "one"}, {"text": "two"}], ["a", "b"])
    edit("out.csv", lambda row: {"textknn_row": "{oops"} if row["text"] == "one" else None)
    with pytest.raises(InputError, match=r"out\.csv:3: 'textknn_row' is no longer"):
        labelled("out.csv")
    edit("out.csv", lambda row: {"textknn_row": ""})
    with pytest.raises(InputError, match="holds guesses"):
        labelled("out.csv")


def test_picks_of_the_last_release_are_read_in_any_case():
    stated = '"{""text_columns"":[""topic"",""says""],""label_column"":""team""}"'
    with open("old.csv", "w") as file:
        file.write("TOPIC,SAYS,TEAM,PREDICTED_LABEL,CONFIDENCE,PICKED,TEXTKNN_COLUMNS,EXACT_TEXT\n")
        file.write(f'bag,lost,a,b,0.5,hard,{stated},\n7,x,b,,,random,{stated},"""007\\nx"""\n')
    assert labelled("old.csv") == {"bag\nlost": ("a", "hard"), "007\nx": ("b", "random")}


@pytest.fixture
def index():
    with Index("textknn.db") as index:
        index.add(*made_up(1, 200))
        yield index


def test_answers_stay_answers_when_they_are_classified_again(index):
    write_jsonl("new.jsonl", ({"text": f"@desk {text}"} for text in made_up(2, 20)[0]))
    textknn.classify_table(index, read("new.jsonl", labelled=False), "once.csv")
    textknn.classify_table(index, read("once.csv", labelled=False), "twice.jsonl")
    assert labelled("twice.jsonl") == labelled("once.csv")
    assert {provenance for _, provenance in labelled("once.csv").values()} == {"answer"}
    assert labelled("once.csv").keys() == {d.text for d in read("new.jsonl", labelled=False)}


def test_a_list_of_files_gives_those_files_and_never_their_names(index, tmp_path):
    (tmp_path / "notes").write_text("w1 w2")
    invoke("classify", "notes", "-o", "out.csv", "--review", "review.csv", "--min-confidence", 1)
    for path in "out.csv", "review.csv":
        edit(path, lambda row: {"label": "a"})
        assert labelled(path) == {"w1 w2": ("a", "hard")}
    invoke("classify", "notes", "--lines", "-o", "lines.csv")
    assert "without their texts" in invoke("index", "lines.csv").stderr
    (tmp_path / "notes").unlink()
    assert labelled("out.csv") == {}


@pytest.mark.parametrize("label", [("a", "c, d"), "=a", "007", "[1]"])
def test_an_audit_keeps_any_label(label):
    with Index() as index:
        index.add(["one two"] * 2 + ["two three"], [label, label, "b"])
        write_corrections(index, textknn.audit(index), "fixes.csv")
    edit("fixes.csv", lambda row: {"label": row["label"].lstrip("0")})
    assert labelled("fixes.csv")["one two"] == (label, None)


def test_a_review_has_every_unsure_row_and_a_uniform_sample_of_all(index):
    texts = [f"{text} n{number}" for number, text in enumerate(made_up(3, 2_000)[0])]
    write_jsonl("new.jsonl", ({"text": text} for text in texts))
    flags = "--min-confidence", 0.8, "--random", 300
    assert (
        invoke("classify", "new.jsonl", "-o", "all.csv", "--review", "r.csv", *flags).exit_code == 0
    )
    unsure = set(texts) - labelled("all.csv").keys()
    assert 0.2 < len(unsure) / len(texts) < 0.8
    edit("r.csv", lambda row: {"label": "a"})
    kinds = {text: kind for text, (_, kind) in labelled("r.csv").items()}
    drawn = {text for text, kind in kinds.items() if kind == "random"}
    assert kinds.keys() == unsure | drawn and Counter(kinds.values())["hard"] == len(unsure - drawn)
    assert len(drawn) == 300
    assert len(drawn & unsure) / 300 == pytest.approx(len(unsure) / len(texts), abs=0.07)
    with pytest.raises(UsageError, match="may hold your edits"):
        textknn.classify_table(index, read("new.jsonl", labelled=False), review="r.csv")


def test_a_review_without_an_output_still_prints_the_answers(index):
    texts = random.Random(0).sample(made_up(4, 100)[0], 50)
    write_jsonl("new.jsonl", ({"text": text} for text in texts))
    with_review = invoke("classify", "new.jsonl", "--review", "r.xlsx")
    assert with_review.stdout == invoke("classify", "new.jsonl").stdout
    assert list(read("r.xlsx", labelled=False))


@pytest.mark.parametrize("path", ["r.csv", "r.xlsx", "r.jsonl"])
@pytest.mark.parametrize("drawn", [0, 5])
def test_only_a_review_with_rows_asks_to_be_filled_in(index, path, drawn):
    write_jsonl("new.jsonl", ({"text": text} for text in made_up(4, 100)[0]))
    result = invoke("classify", "new.jsonl", "--review", path, "--random", drawn)
    assert result.exit_code == 0
    assert ("fill in its empty column" if drawn else "no row to label") in result.stderr


def test_the_least_sure_rows_are_hard_picks(index):
    write_jsonl("new.jsonl", ({"text": text} for text in made_up(5, 50)[0]))
    least = index.least_sure(read("new.jsonl", labelled=False), 5)
    invoke("classify", "new.jsonl", "--least-sure", 5, "-o", "next.csv")
    edit("next.csv", lambda row: {"label": row["predicted_label"]})
    assert labelled("next.csv") == {d.text: (a.label, d.picked) for d, a in least}
    assert {document.picked for document, _ in least} == {"hard"}


def test_a_correction_that_is_changed_back_is_gone(index):
    answer("out.csv", [{"text": "one"}, {"text": "two"}], ["a", "b"])
    edit("out.csv", lambda row: {"label": "mine"})
    index.add_documents(read("out.csv"))
    # A later run of `classify` repeats the correction as its answer, which takes nothing back.
    answer("out.csv", [{"text": "one"}, {"text": "two"}], ["a", "mine"])
    changes = index.add_documents(read("out.csv"))
    assert (changes.unchanged, changes.unconfirmed, changes.gone, changes.removed) == (1, 1, 1, 0)
    index.add_documents(read("out.csv"), sync=True)
    kept = {d.text: d.label for d in index.documents() if d.text in ("one", "two")}
    assert kept == {"two": "mine"}


def test_answers_under_another_heading_are_not_learned():
    answer("out.csv", [{"text": "one"}, {"text": "two"}], ["a", "b"])
    edit("out.csv", lambda row: None, lambda name: "category" if name == "label" else name)
    with pytest.raises(InputError, match="'label', was renamed or deleted"):
        labelled("out.csv")


@pytest.mark.parametrize("format", FORMATS)
def test_a_classified_export_reads_back(index, format):
    index.describe({"fees": "charges and rates"})
    index.add(["@desk w1", "w2 w3"], ["c, d", ["a", "c, d"]], ids=["007", "x"])
    index.add_documents([textknn.Document("w4 w5", "b", provenance="correction")])
    with open("all.jsonl", "w") as file:
        file.write(invoke("export").stdout)
    invoke("classify", "all.jsonl", "-o", f"out.{format}")
    exported, classified = (
        [(d.text, d.label, d.id, d.provenance) for d in read(path)]
        for path in ("all.jsonl", f"out.{format}")
    )
    assert classified == exported
