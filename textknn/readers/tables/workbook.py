"""Excel and OpenDocument workbooks. A sheet is held in memory whole, hence the limits."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from textknn import limits
from textknn.errors import LimitError, MissingExtraError
from textknn.readers.content import Content, failures_named
from textknn.readers.context import Batches, ReadContext
from textknn.readers.tables.grid import open_grid
from textknn.readers.tables.header import Cells, filled, named_header
from textknn.readers.tables.rows import NumberedRows, as_typed

_BLOCK_ROWS = 1_000
_DIMENSION = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(content: Content, context: ReadContext) -> Batches:
    if content.head:
        with content.random_access() as file:
            yield from read_workbook_file(file, content, context)


def read_workbook_file(file: IO[bytes], content: Content, context: ReadContext) -> Batches:
    try:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise MissingExtraError(f"Reading {context.file}", "xlsx") from None

    with failures_named(context.file):
        _check_size(file, content)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        sheets = {}
        for about in book.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                context.report.skip("hidden sheet", f"{context.file}[{about.name}]")
            elif (sheet := book.get_sheet_by_name(about.name, load_merged_cells=False)).height:
                sheets[about.name] = sheet
    if not sheets:
        return
    context.report.from_spreadsheet = True

    # The table is the longest sheet with familiar headings. Sheets headed alike continue it.
    headers = {name: _header(sheet, context) for name, sheet in sheets.items()}
    main = max(sheets, key=lambda name: (min(len(headers[name]), 2), sheets[name].height))
    for name, sheet in sheets.items():
        within = context._replace(file=f"{context.file}[{name}]") if len(sheets) > 1 else context
        if name != main and not (headers[name] and headers[name] == headers[main]):
            within.skip(f"a sheet with other columns than {main!r}")
        elif table := open_grid(_blocks(sheet, context), within, None):
            yield from table.batches(within)


def _check_size(file: IO[bytes], content: Content) -> None:
    if not content.head.startswith(b"PK"):
        return
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        content.check_expansion(size)
        cells = 0
        for name in archive.namelist():
            # One cell in a far corner makes the parser allocate all the cells before it.
            with archive.open(name) as member:
                if corner := _DIMENSION.search(member.read(4096)):
                    letters = enumerate(reversed(corner.group(1)))
                    columns = sum((letter - 64) * 26**power for power, letter in letters)
                    cells += columns * int(corner.group(2))
    if size > limits.WORKBOOK_BYTES or cells > limits.WORKBOOK_CELLS:
        raise LimitError(
            f"{content.file} is over the limit of {limits.WORKBOOK_CELLS:,} cells or "
            f"{limits.WORKBOOK_BYTES // 2**20:,} MB unpacked: save it as CSV"
        )


def _header(sheet: Any, context: ReadContext) -> set[str]:
    rows, _ = next(_blocks(sheet, context))
    position = named_header(rows, context)
    return set() if position is None else {c.strip().casefold() for c in rows[position]} - {""}


def _blocks(sheet: Any, context: ReadContext) -> Iterator[NumberedRows[Cells]]:
    rows = sheet.iter_rows()
    first = 1
    while True:
        with failures_named(context.file):
            block = [list(map(as_typed, row)) for row in islice(rows, _BLOCK_ROWS)]
        if not block:
            return
        yield [row if filled(row) else [] for row in block], range(first, first + len(block))
        first += len(block)
