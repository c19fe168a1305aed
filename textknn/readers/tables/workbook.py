"""Excel and OpenDocument workbooks. A sheet is held in memory whole, hence the limits."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import IO, Any

from textknn import limits
from textknn.errors import InputError, LimitError, MissingExtraError
from textknn.model.document import normalize_text
from textknn.readers.content import BLOCK_BYTES, Content, failures_named, numbered
from textknn.readers.context import Batches, ReadContext
from textknn.readers.report import ReadReport
from textknn.readers.tables.grid import open_grid, whole_spreadsheet
from textknn.readers.tables.header import Cells, filled, named_header
from textknn.readers.tables.labels import as_typed
from textknn.readers.tables.rows import NumberedRows

_BLOCK_ROWS = 1_000
# A cell that has a value. One that is only formatted takes no memory.
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,10})"[^<>]*>\s*<(?:\w+:)?(?:v|is|f)\b')
# A sheet without such a cell has at most 26 columns of a million rows, which is within the limit.
_FAR_CELL = re.compile(rb' r="[A-Z](?:[A-Z]|\d{7})')


def read_workbook(content: Content, context: ReadContext) -> Batches:
    if content.head:
        with content.random_access() as file:
            yield from _read_sheets(file, content, context)


def _read_sheets(file: IO[bytes], content: Content, context: ReadContext) -> Batches:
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


def _holds_texts(sheet: Any, context: ReadContext) -> bool:
    """Whether a sheet is a table of texts, and not a form, a budget or the like."""
    trial = context._replace(report=ReadReport())
    try:
        table = open_grid(_blocks(sheet, context), trial, None)
    except InputError:
        return False
    return table is not None and table.columns.is_text_table


def _cells_spanned(archive: zipfile.ZipFile, name: str) -> int:
    """The cells from a sheet's first value to its last, all of which the parser will allocate.

    The size that a sheet declares will not do, since it includes cells that are only formatted.
    """

    def chunks() -> Iterator[bytes]:
        with archive.open(name) as member:
            chunk = b""
            while more := member.read(BLOCK_BYTES):
                yield (chunk := chunk[-500:] + more)  # A cell can lie across two reads.

    if not any(map(_FAR_CELL.search, chunks())):
        return 0
    columns: set[bytes] = set()
    rows: list[int] = []
    for found in filter(None, map(_FILLED_CELL.findall, chunks())):
        letters, digits = zip(*found, strict=True)
        columns.update(letters)
        rows += min(map(int, set(digits))), max(map(int, set(digits)))
    numbers = [reduce(lambda number, letter: 26 * number + letter - 64, c, 0) for c in columns]
    return (max(numbers) - min(numbers) + 1) * (max(rows) - min(rows) + 1) if rows else 0


def _check_size(file: IO[bytes], content: Content) -> None:
    if not content.head.startswith(b"PK"):
        return
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        content.check_expansion(size)
        sheets = [n for n in archive.namelist() if "sheet" in n and size <= limits.WORKBOOK_BYTES]
        cells = sum(_cells_spanned(archive, name) for name in sheets)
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
    with failures_named(context.file):
        for block, numbers in numbered(iter(lambda: list(islice(rows, _BLOCK_ROWS)), [])):
            typed = (list(map(as_typed, row)) for row in block)
            yield [row if filled(row) else [] for row in typed], numbers
