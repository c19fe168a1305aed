import csv
import json
import os

import pytest

from textknn.common.display import printable
from textknn.common.errors import StorageError, UsageError
from textknn.readers import read
from textknn.writers.cells import cell
from textknn.writers.rows import write_answers


def annotate(documents):
    return [(document.text.upper() or None, 0.5) for document in documents]


def write(source, output, annotate=annotate, **options):
    reader = read(source, labelled=False, **options)

    def answered():
        found = list(reader.with_records())
        for row, values in zip(found, annotate(document for document, _ in found), strict=True):
            yield *row, values

    return write_answers(reader, output, answered(), ("label", "confidence"))


def rows(path, **dialect):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return [row[:-1] for row in csv.reader(file, **dialect)]  # The last cell is the mark.


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text('id;text;Label\n007;"é\nb";-1\n8;;x\n9;=cmd();@y\n', encoding="utf-8")
    return path


@pytest.mark.parametrize("name, delimiter", [("out.csv", ";"), ("out.TSV", "\t")])
def test_rows_come_back_with_new_columns(source, name, delimiter):
    output = source.with_name(name)
    assert write(source, output) == ["predicted_label", "confidence"]
    assert rows(output, delimiter=delimiter) == [
        ["id", "text", "Label", "predicted_label", "confidence"],
        ["007", "é\nb", "-1", "É\nB", "0.5"],
        ["8", "", "x", "", "0.5"],
        ["9", "'=cmd()", "'@y", "'=CMD()", "0.5"],
    ]


def test_a_key_that_first_appears_late_is_kept(tmp_path):
    source = tmp_path / "in.jsonl"
    source.write_text('{"text": "a"}\n' * 30_000 + '{"text": "b", "label": {"mine": [1]}}\n')
    write(source, tmp_path / "out.jsonl")
    last = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])
    del last["textknn_row"]
    assert last == {"text": "b", "label": {"mine": [1]}, "predicted_label": "B", "confidence": 0.5}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_byte_order_mark_comes_back(tmp_path, encoding):
    (tmp_path / "in.csv").write_text("text\nCafé au lait\n", encoding=encoding)
    write(tmp_path / "in.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith("text,".encode(encoding))


def test_files_are_written_with_their_names(tmp_path):
    (tmp_path / "a.txt").write_text("one")
    write(tmp_path, tmp_path / "out.csv")
    expected = [["id", "label", "confidence"], [str(tmp_path / "a.txt"), "ONE", "0.5"]]
    assert rows(tmp_path / "out.csv") == expected


def test_inputs_and_the_index_are_never_overwritten(source, tmp_path):
    before = source.read_bytes()
    os.link(source, tmp_path / "same.csv")
    for given, output in [
        (source, source),
        (source, "same.csv"),
        (tmp_path, source),
        (source, "db.csv"),
    ]:
        with pytest.raises(UsageError, match="input or the index"):
            write(given, tmp_path / output, exclude=[tmp_path / "db.csv"])
    assert source.read_bytes() == before


def test_a_failure_leaves_the_old_output_and_nothing_else(source, tmp_path):
    def failing(documents):
        yield next(documents).text, 1
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(source, tmp_path / "out.csv", failing)
    assert (tmp_path / "out.csv").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["in.csv", "out.csv"]


def test_an_output_that_cannot_be_written(source, tmp_path):
    with pytest.raises(UsageError, match=r"\.csv, \.tsv, \.xlsx or \.jsonl"):
        write(source, tmp_path / "out.pdf")
    with pytest.raises(StorageError, match="cannot write"):
        write(source, tmp_path / "missing/out.csv")


def test_cells_are_never_formulas_and_numbers_stay():
    for formula in ("=1+1", "+A1", "-1+A1", "@SUM(1)", " =1", "\t1", "＝1"):
        assert cell(formula) == "'" + formula
    values = (-1, "-1.5e3", "+7", 0.25, None, ("a", "b"), "a=b")
    assert list(map(cell, values)) == ["-1", "-1.5e3", "+7", "0.25", "", "a, b", "a=b"]


def test_printable_disarms_a_text_and_keeps_its_letters():
    assert printable("a\tb\r\nc\x1b[2J\x9b\u202ed") == "a b c\ufffd[2J\ufffdd"
    assert printable("é 👩\u200d💻 日本") == "é 👩\u200d💻 日本"
