"""A file for a person to label must come back with the very same texts."""

import csv
import json
import re

import openpyxl
import pytest

from textknn.common.errors import UsageError
from textknn.readers import read
from textknn.writers.rows import LabelFormat, write_picks

TEXTS = [
    "plain words here",
    '@support my card, it\'s "lost"',
    "=1+1",
    "007",
    "1 March",
    "TRUE",
    "two\nlines in a café",
    "a bell \x07 and _x0041_",
    "<r>markup & more</r>",
    "long 😀 " * 9_000 + "end",
]
GUESSES = {"predicted_label": "guess", "confidence": 0.5, "predicted_label_2": "other guess"}


def pool(tmp_path, rows):
    (tmp_path / "pool.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path / "pool.jsonl"


def pick_all(reader, path, label_column="label", label_separator=None):
    kinds = ["hard", "random"]
    picks = [
        (d._replace(provenance=kinds[n % 2]), row, GUESSES)
        for n, (d, row) in enumerate(reader.with_records())
    ]
    write_picks(reader, path, picks[::-1], LabelFormat(label_column, label_separator))
    return [document for document, *_ in picks[::-1]]


def as_excel_saves(cell):
    assert len(cell.encode("utf-16-le")) <= 2 * 32_767 and not cell.startswith(("=", "@"))
    return re.sub(r"^0+(?=\d+$)", "", {"1 March": "01-Mar"}.get(cell, cell))


def fill_in(path, column, labels):
    """Types the labels into the first rows, and saves the file as the usual program would."""
    if path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        position = [cell.value for cell in book.active[1]].index(column) + 1
        for row, label in enumerate(labels, 2):
            book.active.cell(row, position, label)
        book.save(path)
        return
    if path.suffix == ".jsonl":
        rows = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    else:
        with open(path, encoding="utf-8-sig", newline="") as file:
            rows = [{k: as_excel_saves(v) for k, v in row.items()} for row in csv.DictReader(file)]
    assert not any(row[column] for row in rows)
    for row, label in zip(rows, labels, strict=False):
        row[column] = label
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(rows)


@pytest.mark.parametrize("extension", ["csv", "xlsx", "jsonl"])
@pytest.mark.parametrize("shape", ["text", "two columns", "files"])
def test_picks_come_back_with_their_texts(tmp_path, extension, shape):
    if shape == "text":
        reader = read(pool(tmp_path, [{"text": t, "label": "old"} for t in TEXTS]), labelled=False)
    elif shape == "two columns":
        rows = [
            {"a": t, "b": "x", "body": "a longer column of prose", "region": "n"} for t in TEXTS
        ]
        reader = read(pool(tmp_path, rows), labelled=False, text_columns=["a", "b"])
    else:
        (tmp_path / "in").mkdir()
        for number, text in enumerate(TEXTS):
            (tmp_path / f"in/{number}.txt").write_text(text)
        reader = read(tmp_path / "in", labelled=False)
    column, path = "queue" if shape == "two columns" else "label", tmp_path / f"todo.{extension}"
    picked = pick_all(reader, path, label_column=column)
    fill_in(path, column, "abcdefghij")
    expected = [(d.text, label, d.picked) for d, label in zip(picked, "abcdefghij", strict=True)]
    assert [(d.text, d.label, d.picked) for d in read(path)] == expected


def test_one_filled_row_of_many_is_read_and_the_rest_skipped(tmp_path):
    rows = [{"message": f"ticket number {n}", "region": "ns"[n % 2]} for n in range(100)]
    path = tmp_path / "todo.csv"
    pick_all(
        read(pool(tmp_path, rows), labelled=False), path, label_column="team", label_separator=","
    )
    fill_in(path, "team", ["a, b"])
    found = read(path)
    assert [d[:2] for d in found] == [("ticket number 99", ("a", "b"))] and found.skipped == 99


def test_ids_come_back_and_the_users_own_labels_are_kept_aside(tmp_path):
    source = pool(tmp_path, [{"key": "007", "text": "some words", "label": "mine"}])
    pick_all(read(source, labelled=False, id_column="key"), path := tmp_path / "todo.csv")
    assert path.read_text().startswith("key,text,previous_label,label,predicted_label,")
    fill_in(path, "label", ["a"])
    assert [d[:3] for d in read(path, id_column="key")] == [("some words", "a", "007")]
    with pytest.raises(UsageError, match="may hold your edits"):
        pick_all(read(source, labelled=False), path)
