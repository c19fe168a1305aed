import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textknn.errors import LimitError, MissingExtraError
from textknn.readers import read


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_below_a_title_keeps_its_labels_and_row_numbers(tmp_path):
    rows = [[], [None, "Survey"], [], [None, "Text", "Label"]]
    rows += [[None, "some words", label] for label in (1.0, 7.5, "007", True)]
    found = [(d.label, d.row) for d in read(workbook(tmp_path / "b.xlsx", data=rows))]
    assert found == [("1", 5), ("7.5", 6), ("007", 7), ("true", 8)]


def test_sheets_with_the_same_columns_are_read_and_others_named(tmp_path):
    path = workbook(
        tmp_path / "no extension",
        notes=[["Read me first"]] * 5,
        may=[["text", "label"], ["one", "a"]],
        june=[["Label", "Text"], ["b", "two"]],
    )
    reader = read(path)
    assert [document[:2] for document in reader] == [("one", "a"), ("two", "b")]
    assert "[notes]" in reader.summary()[-1]


def test_a_cell_in_the_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "text"
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(LimitError, match="CSV"):
        list(read(tmp_path / "b.xlsx"))


def test_parquet_with_lists_nulls_and_many_batches(tmp_path):
    texts = [f"text {n}" for n in range(2_500)]
    columns = {"id": range(2_501), "body": [*texts, None], "tags": [["a", "b"]] * 2_501}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=700)
    reader = read(tmp_path / "t.parquet")
    assert [document[:2] for document in reader] == [(text, ("a", "b")) for text in texts]
    assert reader.summary()[-1].endswith("t.parquet:2501")
    assert list(read(tmp_path / "t.parquet", labelled=False))[-1][:3] == ("", None, "2500")


@pytest.mark.parametrize(
    "module, extra", [("python_calamine", "xlsx"), ("pyarrow.parquet", "parquet")]
)
def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"t.{extra}").write_bytes(b"anything")
    with pytest.raises(MissingExtraError, match=rf"pip install.*{extra}"):
        list(read(tmp_path / f"t.{extra}"))
