import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textknn.common.errors import InputError, MissingExtraError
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
    workbook(tmp_path / "t.xlsx", a=[["text"]])
    (tmp_path / "t.parquet").write_bytes(b"anything")
    with pytest.raises(MissingExtraError, match=rf"pip install.*{extra}"):
        list(read(tmp_path / f"t.{extra}"))


def test_a_far_cell_that_is_only_formatted_does_not_count(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    book.active.append(["some words", "a"])
    book.active["BH1048576"].number_format = "0.00"
    book.save(tmp_path / "b.xlsx")
    assert [document[:2] for document in read(tmp_path / "b.xlsx")] == [("some words", "a")]


SHEETS_OF_FIGURES = {
    "numbers": [[2023, 2024], [1.5, 2], [3, 4]],
    "budget": [["Item", "Cost"], ["Rent", 900], ["Food for the cat", 300], ["Fuel", 80]],
    "invoice": [["Description", "Qty", "Price"], ["Brake pads for the van", 2, 40], ["Oil", 5, 9]],
    "one of each": [["Description", "Qty", "Price"], ["Brake pads", 1, 40], ["New oil", 1, 9]],
    "statement": [["Date", "Description", "Amount"], ["2024-01-02", "Card payment to shop", 12]],
}


@pytest.mark.parametrize("kind", SHEETS_OF_FIGURES)
def test_a_spreadsheet_among_documents_is_one_unless_it_holds_texts(tmp_path, kind):
    (tmp_path / "money").mkdir()
    workbook(tmp_path / "money/a.xlsx", sheet=SHEETS_OF_FIGURES[kind])
    workbook(tmp_path / "money/b.xlsx", sheet=[["message", "n"], ["pay me now", 5], ["thanks", 9]])
    whole = "\n".join(" ".join(map(str, row)) for row in SHEETS_OF_FIGURES[kind])
    for labelled in True, False:
        found = [(d.text, d.row) for d in read(tmp_path, labelled=labelled)]
        assert found == [(whole, None), ("pay me now", 2), ("thanks", 3)]


def test_a_csv_file_of_figures_is_one_document_among_others_only(tmp_path):
    figures = "Mileage\n\ndate,km\n" + "2020-01-01,100\n" * 40_000
    (tmp_path / "car").mkdir()
    (tmp_path / "car/km.csv").write_text(figures)
    reader = read(tmp_path)
    assert [document[:2] for document in reader] == [(figures.strip(), "car")]
    assert reader.summary() == []
    with pytest.raises(InputError, match="no column of text"):
        list(read(tmp_path / "car/km.csv", label="car"))


def test_a_table_in_a_label_folder_does_not_change_how_the_next_run_reads_its_neighbours(tmp_path):
    (tmp_path / "money").mkdir()
    workbook(tmp_path / "money/a.xlsx", sheet=SHEETS_OF_FIGURES["invoice"])
    workbook(tmp_path / "money/b.xlsx", sheet=[["Description"], ["pay me now"], ["many thanks"]])
    reader = read(tmp_path)
    first = list(reader)
    reader.prepare("index.db", reader.report.options_used, 1, 2**29)
    assert list(reader) == first and len(first) == 3


def test_a_date_that_python_cannot_hold_does_not_matter(tmp_path):
    until = pa.array([400_000_000_000, None], pa.timestamp("s"))
    pq.write_table(
        pa.table({"text": ["a", "b"], "label": ["x", "y"], "until": until}), tmp_path / "t"
    )
    assert [document[:2] for document in read(tmp_path / "t")] == [("a", "x"), ("b", "y")]
    first, second = (row["until"] for _, row in read(tmp_path / "t", labelled=False).with_records())
    assert first.startswith("14645-") and second is None


@pytest.mark.parametrize("keys", [["year"], ["label"], ["year", "label"]])
def test_partition_folders_are_columns(tmp_path, keys):
    columns = {
        "text": ["one", "two", "three"],
        "label": ["a b", "c", "c"],
        "year": [2023, 2023, 2024],
    }
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=keys)
    assert sorted(d[:2] for d in read(tmp_path)) == [("one", "a b"), ("three", "c"), ("two", "c")]
    assert {d.label for d in read(tmp_path, label_column="year")} == {"2023", "2024"}
    assert all(
        row.keys() == columns.keys() for _, row in read(tmp_path, labelled=False).with_records()
    )
