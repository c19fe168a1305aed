"""Opens each kind of workbook as sheets of rows, in memory that follows the cells that are filled.

calamine is the fastest parser, but it allocates every cell between a sheet's first value and its
last. So it gets only the sheets whose size can be known beforehand, and is small enough.
"""

import datetime
import io
import re
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import IO, Any, NamedTuple

from textknn.common.budget import Budget
from textknn.common.errors import LimitError, MissingExtraError
from textknn.readers.content import BLOCK_BYTES, Content
from textknn.readers.context import ReadContext, UnreadableError, UnsupportedError
from textknn.readers.decoding import text_chunks
from textknn.readers.tables import markup_sheets

_ZIP, _COMPOUND_FILE = b"PK", b"\xd0\xcf\x11\xe0"
_BINARY = (_ZIP, _COMPOUND_FILE, b"\x09")  # The last starts a file of Excel 2 to 4.
_MARKUP = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*<")
_SHARE_OF_MEMORY = 0.4
_FEW_CELLS = 100_000
# The bytes that the parsers take: calamine for a cell, filled or not, and each for a byte of input.
_PER_CELL, _PER_XML_BYTE, _PER_XLS_BYTE, _PER_HTML_BYTE = 32, 2, 5, 30
# A cell that has a value. One that is only formatted takes no memory.
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,10})"[^<>]*>\s*<(?:\w+:)?(?:v|is|f)\b')
# The record in which a sheet of an .xlsb file gives its first and last row, and then column.
_XLSB_RANGE = re.compile(rb"\x94\x01\x10(.{16})", re.DOTALL)


class Sheet(NamedTuple):
    """A worksheet. Each call of `rows` starts again from its first row."""

    name: str
    is_hidden: bool
    height: int
    rows: Callable[[], Iterator[Sequence[Any]]]


class _Room:
    """The memory that a workbook may still take."""

    def __init__(self, context: ReadContext) -> None:
        self._file = context.file
        self.bytes = int(_SHARE_OF_MEMORY * Budget.of(context.options.memory).memory)

    def take(self, size: int) -> None:
        self.bytes -= size
        if self.bytes < 0:
            raise LimitError(f"{self._file} needs more than `memory=` leaves: save it as CSV")


def is_delimited(content: Content) -> bool:
    """Many programs export CSV under the name .xls, so that Excel opens it."""
    is_text = not (content.head.startswith(_BINARY[:2]) or _MARKUP.match(content.head))
    is_text &= not (content.head.startswith(_BINARY) and 0 in content.head)
    return is_text and content.file.lower().endswith(".xls")


def open_sheets(file: IO[bytes], content: Content, context: ReadContext) -> Iterator[Sheet]:
    room = _Room(context)
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    try:
        if content.head.startswith(_ZIP):
            yield from _zipped_sheets(file, content, room)
        elif content.head.startswith(_BINARY):
            room.take(_PER_XLS_BYTE * size)
            yield from _xls_sheets(file.read(), content.file, room)
        elif _MARKUP.match(content.head):
            chunks = iter(partial(file.read, BLOCK_BYTES), b"")
            text = text_chunks(chunks, context, context.options.encoding)
            if markup_sheets.is_excel_2003(content.head):
                yield from _held(markup_sheets.excel_2003(text, room.take))
            else:
                room.take(_PER_HTML_BYTE * size)
                yield from _held(markup_sheets.html("".join(text), room.take))
        else:
            raise UnsupportedError(content.file, "some other kind of file than its name says")
    except ImportError:
        raise MissingExtraError(f"Reading {context.file}", "xlsx") from None


def _held(sheets: Iterator[markup_sheets.Cells]) -> Iterator[Sheet]:
    return (Sheet(one.name, one.is_hidden, one.height, one.rows) for one in sheets)


def _zipped_sheets(file: IO[bytes], content: Content, room: _Room) -> Iterator[Sheet]:
    with zipfile.ZipFile(file) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        content.check_expansion(sum(sizes.values()))
        if "content.xml" in sizes:
            if b"encryption-data" in archive.read("META-INF/manifest.xml"):
                raise UnreadableError(content.file, "encrypted")
            with archive.open("content.xml") as member:
                chunks = iter(partial(member.read, BLOCK_BYTES), b"")
                yield from _held(markup_sheets.open_document(chunks, room.take))
            return
        if "encrypted-package" in sizes:
            raise UnreadableError(content.file, "encrypted")
        strings = sum(size for name, size in sizes.items() if "sharedstrings" in name.lower())
        room.take(_PER_XML_BYTE * strings)
        sheets = [name for name in sizes if "sheet" in name and name.endswith((".xml", ".bin"))]
        unpacked = sum(map(sizes.__getitem__, sheets))
        needed = _PER_XML_BYTE * unpacked
        if needed < room.bytes:
            needed += _PER_CELL * sum(_cells_spanned(archive, name) for name in sheets)
    file.seek(0)
    # A sheet that is mostly empty is also quicker to stream.
    is_compact = needed < min(room.bytes, _PER_CELL * (unpacked + _FEW_CELLS))
    if is_compact or "xl/workbook.bin" in sizes:
        room.take(needed)
        yield from _calamine_sheets(file)
    else:
        yield from _streamed_sheets(file)


def _cells_spanned(archive: zipfile.ZipFile, name: str) -> int:
    """The cells from a sheet's first value to its last, all of which calamine will allocate.

    The size that an XML sheet declares will not do, since it may be wrong or missing.
    """
    columns: set[bytes] = set()
    rows: list[int] = []
    with archive.open(name) as member:
        if name.endswith(".bin"):
            declared = _XLSB_RANGE.search(member.read(BLOCK_BYTES))
            top, bottom, left, right = struct.unpack("<4I", declared[1] if declared else bytes(16))
            return (bottom - top + 1) * (right - left + 1)
        chunk = b""
        while more := member.read(BLOCK_BYTES):
            chunk = chunk[-500:] + more  # A cell can lie across two reads.
            if found := _FILLED_CELL.findall(chunk):
                letters, digits = zip(*found, strict=True)
                columns.update(letters)
                rows += min(map(int, set(digits))), max(map(int, set(digits)))
    numbers = [reduce(lambda number, letter: 26 * number + letter - 64, c, 0) for c in columns]
    return (max(numbers) - min(numbers) + 1) * (max(rows) - min(rows) + 1) if rows else 0


def _calamine_sheets(file: IO[bytes]) -> Iterator[Sheet]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(file)
    for about in book.sheets_metadata:
        if about.visible != SheetVisibleEnum.Visible:
            yield Sheet(about.name, True, 0, lambda: iter(()))
        else:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            yield Sheet(about.name, False, sheet.height, sheet.iter_rows)


def _streamed_sheets(file: IO[bytes]) -> Iterator[Sheet]:
    import openpyxl

    def rows(sheet: Any) -> Iterator[Sequence[Any]]:
        return (list(map(_as_shown, row)) for row in sheet.iter_rows(values_only=True))

    with warnings.catch_warnings(action="ignore"):  # It warns of every feature that it lacks.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    for sheet in book.worksheets:
        height = sheet.max_row or 1
        sheet.reset_dimensions()  # Or else every row would be padded to the declared width.
        yield Sheet(sheet.title, sheet.sheet_state != "visible", height, partial(rows, sheet))


def _as_shown(value: Any) -> Any:
    """A date has no time of day, as calamine gives it."""
    is_date = isinstance(value, datetime.datetime) and value.time() == datetime.time()
    return value.date() if is_date else value


def _xls_sheets(data: bytes, file: str, room: _Room) -> Iterator[Sheet]:
    import olefile
    import xlrd

    if data.startswith(_COMPOUND_FILE):
        with olefile.OleFileIO(io.BytesIO(data)) as compound:
            if compound.exists("EncryptedPackage"):
                raise UnreadableError(file, "encrypted")
            if not (compound.exists("Workbook") or compound.exists("Book")):
                raise UnsupportedError(file, "some other kind of file than its name says")
    try:
        book = xlrd.open_workbook(
            file_contents=data, ragged_rows=True, on_demand=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise UnreadableError(file, "encrypted") from None
        raise

    def value(kind: int, cell: Any) -> Any:
        if kind == xlrd.XL_CELL_DATE and 0 <= cell < 2_958_466:  # Excel's dates end with 9999.
            moment = xlrd.xldate_as_datetime(cell, book.datemode)
            return moment.time() if cell < 1 else _as_shown(moment)
        if kind == xlrd.XL_CELL_BOOLEAN:
            return bool(cell)
        return "" if kind == xlrd.XL_CELL_ERROR else cell

    def rows(sheet: Any) -> Iterator[Sequence[Any]]:
        for row in range(sheet.nrows):
            yield list(map(value, sheet.row_types(row), sheet.row_values(row)))

    for sheet in map(book.sheet_by_index, range(book.nsheets)):
        # A row takes a list even when it is empty, and a place in that for each cell.
        room.take(150 * sheet.nrows + 10 * sum(map(sheet.row_len, range(sheet.nrows))))
        yield Sheet(sheet.name, sheet.visibility != 0, sheet.nrows, partial(rows, sheet))
