"""Writes tables that read back exactly. `readers/tables/marks.py` says what a row's mark is for."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from textknn.engine.records.document import normalize_text
from textknn.readers.tables.marks import MARK, Mark
from textknn.writers.cells import LONGEST_CELL, as_json, cell_text, fits, is_formula, survives
from textknn.writers.files import open_output
from textknn.writers.tables import Row, output_format, write_table

# As a JSON string, a piece of JSON takes at most two of a cell's code units for each character.
_PIECE_CHARACTERS = 16_000


class Spool:
    """Rows that wait in an unnamed file beside an output, since the last may bring a new column."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        folder = os.path.dirname(os.path.realpath(output))
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._count = 0

    def append(self, row: Any) -> None:
        pickle.dump(row, self._file)
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


def exact_copies(
    row: Row, text_and_id: tuple[str, str | None], text_columns: Sequence[str], format: str
) -> Mark:
    """The part of a mark that keeps a row's text and id, where its cells might not give them back.

    An altered text or id would come back as another document.
    """

    def is_safe(cell: str) -> bool:
        if format == "jsonl":
            return cell == cell.strip()
        # A workbook needs no apostrophe before a formula, but the CSV file saved from it would.
        return survives(cell) and not (format == "xlsx" and is_formula(cell))

    mark = {}
    text, id_ = text_and_id
    parts = [cell_text(row.get(name)) for name in text_columns]
    joined = "\n".join(filter(None, map(normalize_text, parts)))
    if text_columns and (joined != text or not all(is_safe(part.strip()) for part in parts)):
        mark["text"] = text
    if id_ and not is_safe(id_):
        mark["id"] = id_
    return mark


def write_marked(
    path: str | os.PathLike[str],
    columns: Iterable[str],
    rows: Iterable[tuple[Row, Mark]],
    *,
    overwrite: bool = False,
    shorten: bool = True,
    separator: str = ",",
    byte_order_mark: bool = False,
) -> None:
    """Writes each row with its mark. The file appears whole or not at all.

    Args:
        path: Its extension chooses between CSV, TSV, xlsx and JSON Lines.
        columns: The first columns. Any others follow as the rows bring them, and then the mark.
        shorten: Whether the file is for a person, so that a cell shows only as much as a
            spreadsheet can hold, and accents get the byte-order mark that Excel needs.
        separator, byte_order_mark: As for `write_table`.
    """
    format = output_format(path)
    header = dict.fromkeys(columns)
    mark_columns = {MARK: None}
    with open_output(path, overwrite=overwrite) as file, Spool(path) as spool:
        for row, mark in rows:
            if not row.keys() <= header.keys():
                header |= dict.fromkeys(row)
            if format == "jsonl":
                spool.append(row | {MARK: mark})
                continue
            cells = {name: cell_text(value) for name, value in row.items()}
            if shorten:
                row = row | {name: _shortened(c) for name, c in cells.items() if not fits(c)}
                byte_order_mark = byte_order_mark or not all(map(str.isascii, cells.values()))
            if format != "xlsx" and (escaped := [n for n, c in cells.items() if is_formula(c)]):
                mark = mark | {"escaped": escaped}
            pieces = _mark_cells(mark)
            if len(pieces) > len(mark_columns):
                mark_columns = dict.fromkeys(pieces)
            spool.append(row | pieces)
        names = [*header, *mark_columns]
        write_table(
            file, format, names, spool, separator=separator, byte_order_mark=byte_order_mark
        )


def _shortened(cell: str) -> str:
    return cell[: LONGEST_CELL // 2 - 2] + "…"


def _mark_cells(mark: Mark) -> Row:
    """A mark that is too long for one cell is cut into pieces, each written as a JSON string."""
    whole = as_json(mark)
    if fits(whole):
        return {MARK: whole}
    starts = range(0, len(whole), _PIECE_CHARACTERS)
    pieces = (as_json(whole[start : start + _PIECE_CHARACTERS]) for start in starts)
    return {MARK if n == 1 else f"{MARK}_{n}": piece for n, piece in enumerate(pieces, 1)}
