"""Workbooks: which of their sheets make the table, or whether they are one document."""

from collections.abc import Iterator, Sequence
from typing import Any

from textknn.common.errors import InputError
from textknn.engine.records.document import normalize_text
from textknn.readers.content import Content, failures_named, numbered
from textknn.readers.context import Batches, ReadContext
from textknn.readers.report import ReadReport
from textknn.readers.tables.delimited import read_csv
from textknn.readers.tables.grid import open_grid, whole_spreadsheet
from textknn.readers.tables.labels import as_typed
from textknn.readers.tables.rows import NumberedRows
from textknn.readers.tables.sheets import Sheet, is_delimited, open_sheets
from textknn.readers.tables.sniffing.header import Cells, filled_width, named_header

_BLOCK_ROWS = 1_000
_BLOCK_CELLS = 500_000
_STRAY_COLUMNS = 64  # Cells that lie beyond so many empty columns are strays.


def read_workbook(content: Content, context: ReadContext) -> Batches:
    if is_delimited(content):
        yield from read_csv(content, context)
    elif content.head:
        with content.random_access() as file:
            with failures_named(context.file):
                found = list(open_sheets(file, content, context))
            yield from _read_sheets(found, context)


def _read_sheets(found: list[Sheet], context: ReadContext) -> Batches:
    for sheet in found:
        if sheet.is_hidden:
            context.report.skip("hidden sheet", f"{context.file}[{sheet.name}]")
    sheets = {sheet.name: sheet for sheet in found if sheet.height and not sheet.is_hidden}
    if not sheets:
        return

    # The table is the longest sheet with familiar headings. Sheets headed alike continue it.
    headers = {name: _header(sheet, context) for name, sheet in sheets.items()}
    main = max(sheets, key=lambda name: (min(len(headers[name]), 2), sheets[name].height))
    if context.is_among_documents and not _holds_texts(sheets[main], context):
        blocks = (block for sheet in sheets.values() for block, _ in _blocks(sheet, context))
        rows = (row for block in blocks for row in block if row)
        lines = (" ".join(filter(None, map(normalize_text, row))) + "\n" for row in rows)
        yield whole_spreadsheet(lines, context)
        return
    context.report.from_spreadsheet = True
    for name, sheet in sheets.items():
        within = context._replace(file=f"{context.file}[{name}]") if len(sheets) > 1 else context
        if name != main and not (headers[name] and headers[name] == headers[main]):
            within.skip(f"a sheet with other columns than {main!r}")
        elif table := open_grid(_blocks(sheet, context), within, None):
            yield from table.batches(within)


def _holds_texts(sheet: Sheet, context: ReadContext) -> bool:
    """Whether a sheet is a table of texts, and not a form, a budget or the like."""
    trial = context._replace(report=ReadReport())
    try:
        table = open_grid(_blocks(sheet, context), trial, None)
    except InputError:
        return False
    return table is not None and table.columns.is_text_table


def _header(sheet: Sheet, context: ReadContext) -> set[str]:
    rows, _ = next(_blocks(sheet, context), ([], ()))
    position = named_header(rows, context)
    return set() if position is None else {c.strip().casefold() for c in rows[position]} - {""}


def _blocks(sheet: Sheet, context: ReadContext) -> Iterator[NumberedRows[Cells]]:
    """The rows as text, from the first column that is used.

    A stray cell moves to just after the table's last column, so that it makes no row wide.
    """
    start = end = 0
    with failures_named(context.file):
        for rows, numbers in numbered(_in_blocks(sheet.rows())):
            if not end:
                for column in sorted({at for row in rows for at, cell in enumerate(row) if cell}):
                    if not end:
                        start, end = column, column + 1
                    elif column - end < _STRAY_COLUMNS:
                        end = column + 1
            for row in rows:
                if len(row) > end + _STRAY_COLUMNS or any(row[:start]):
                    strays = filter(None, row[:start] + row[end:])
                    row[end:] = [*[""] * (end - len(row)), *strays]
                del row[:start]
            yield rows, numbers


def _in_blocks(rows: Iterator[Sequence[Any]]) -> Iterator[list[Cells]]:
    block: list[Cells] = []
    cells = 0
    for row in rows:
        typed = list(map(as_typed, row))
        block.append(typed[: filled_width(typed)])
        cells += len(block[-1])
        if len(block) == _BLOCK_ROWS or cells > _BLOCK_CELLS:
            yield block
            block, cells = [], 0
    if block:
        yield block
