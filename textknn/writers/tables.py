"""Writes rows as CSV, TSV, JSON Lines or an Excel workbook, one row at a time."""

import codecs
import contextlib
import csv
import datetime
import os
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from itertools import chain
from typing import IO, Any

from textknn.common import limits
from textknn.common.errors import LimitError, MissingExtraError, UsageError
from textknn.writers.cells import LONGEST_CELL, cell, cell_text, fits
from textknn.writers.jsonl import json_line

Row = dict[str, Any]

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".xlsx": "xlsx"}
_SHEET_ROWS = 1_048_576
_EXCEL_DIGITS = 15
_DATE_FORMATS = {datetime.date: "yyyy-mm-dd", datetime.datetime: "yyyy-mm-dd hh:mm:ss"}


def output_format(path: str | os.PathLike[str]) -> str:
    """The format that a file's extension asks for: "csv", "tsv", "jsonl" or "xlsx"."""
    format = _FORMATS.get(os.path.splitext(path)[1].lower())
    if format is None:
        raise UsageError(
            f"cannot tell how to write {path}: end its name in .csv, .tsv, .xlsx or .jsonl"
        )
    if format == "xlsx" and not find_spec("xlsxwriter"):
        raise MissingExtraError(f"Writing {path}", "xlsx")
    return format


def write_table(
    file: IO[bytes],
    format: str,
    columns: Sequence[str],
    rows: Iterable[Row],
    *,
    separator: str = ",",
    byte_order_mark: bool = False,
) -> None:
    """Writes rows to a file from `open_output`. No cell is a formula.

    Args:
        format: From `output_format`.
        columns: The header. JSON Lines has none, and keeps each row's own keys.
        separator: For CSV.
        byte_order_mark: For CSV and TSV. Excel needs one to read UTF-8, but many programs take it
            for part of the first name.
    """
    cells = chain([columns], (list(map(row.get, columns)) for row in rows))
    if format == "jsonl":
        file.writelines(map(json_line, rows))
    elif format == "xlsx":
        _write_workbook(file, columns, cells)
    else:
        text = codecs.getwriter("utf-8-sig" if byte_order_mark else "utf-8")(file)
        writer = csv.writer(text, delimiter="\t" if format == "tsv" else separator)
        writer.writerows(map(cell, row) for row in cells)


def _write_workbook(file: IO[bytes], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    import xlsxwriter

    with tempfile.TemporaryDirectory(prefix="textknn-") as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        with xlsxwriter.Workbook(file, options) as book:
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            styles: dict[type, Any] = {
                kind: book.add_format({"num_format": f}) for kind, f in _DATE_FORMATS.items()
            }
            # Excel keeps what is typed into a cell of this style as text, such as the label 007.
            text_style = book.add_format({"num_format": "@"})
            sheet.set_column(0, min(len(columns), limits.TABLE_COLUMNS) - 1, 18, text_style)
            plain = book.add_format()
            for row, values in enumerate(rows):
                if row == _SHEET_ROWS or len(values) > limits.TABLE_COLUMNS:
                    raise LimitError(
                        f"a workbook holds at most {_SHEET_ROWS:,} rows of "
                        f"{limits.TABLE_COLUMNS:,} columns: write a .csv or .jsonl file"
                    )
                for column, value in enumerate(values):
                    text = cell_text(value)
                    typed = value if isinstance(value, bool | float) else _typed(text)
                    if not fits(text):
                        raise LimitError(
                            f"{columns[column]!r} in row {row + 1:,} is over a workbook's limit of "
                            f"{LONGEST_CELL:,} characters in a cell: write a .csv or .jsonl file"
                        )
                    if not isinstance(typed, str) and text not in ("", "inf", "-inf"):
                        sheet.write(row, column, typed, styles.get(type(typed), plain))
                    elif text.startswith("<r>"):  # XlsxWriter would copy it unescaped, as markup.
                        sheet.write_rich_string(row, column, text[0], text[1], text[2:], plain)
                    elif text:
                        sheet.write_string(row, column, text, plain)


def _typed(text: str) -> str | float | datetime.date:
    """A number or a date, if a workbook would give it back as this very text; else the text."""
    if len(text) <= _EXCEL_DIGITS and text[-1:].isdecimal():
        with contextlib.suppress(ValueError):
            number = float(text)
            if text == str(int(number) if number.is_integer() else number):
                return number
    if len(text) in (10, 19) and text[4] == "-" and text > "1901":
        with contextlib.suppress(ValueError):
            moment = datetime.datetime.fromisoformat(text)
            when = moment if moment.time() != datetime.time() else moment.date()
            if text == str(when) and not moment.tzinfo:
                return when
    return text
