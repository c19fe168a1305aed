"""The workbooks that are plain markup: OpenDocument, Excel 2003 XML, and tables in HTML.

Each function is given `take`, which it tells of the bytes that it is about to hold.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any
from xml.etree.ElementTree import Element, XMLPullParser

_EXCEL = "{urn:schemas-microsoft-com:office:spreadsheet}"
_OFFICE, _STYLE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "style", "table", "text")
)
_MOST_ROWS = 2**24  # No spreadsheet program allows more.

Take = Callable[[int], None]


class Cells:
    """A sheet's filled rows, by their position."""

    def __init__(self, name: str, is_hidden: bool, take: Take) -> None:
        self.name, self.is_hidden, self._take = name, is_hidden, take
        self.height = 0
        self._rows: dict[int, list[Any]] = {}

    def put(self, row: int, column: int, value: Any, rows: int = 1, columns: int = 1) -> None:
        """Fills a cell, or a range of them. Cells must come from left to right."""
        if value == "" or row >= _MOST_ROWS:
            return
        for at in range(row, row + rows):
            cells = self._rows.setdefault(at, [])
            gap = max(column - len(cells), 0)
            self._take(8 * (gap + columns) + len(str(value)) + (50 if cells else 200))
            cells += [*repeat("", gap), *repeat(value, columns)]
        self.height = max(self.height, row + rows)

    def rows(self) -> Iterator[list[Any]]:
        return (self._rows.get(at, []) for at in range(self.height))


def _events(chunks: Iterable[Any], row_tag: str) -> Iterator[tuple[str, Element]]:
    """The start and end of each element. A row is dropped once its end has been seen."""
    parser: Any = XMLPullParser(["start", "end"])
    parents: list[Element] = []
    for chunk in chunks:
        parser.feed(chunk)
        for event, element in parser.read_events():
            yield event, element
            if event == "start":
                parents.append(element)
            elif parents.pop().tag == row_tag:
                parents[-1].remove(element)
    parser.close()


def open_document(chunks: Iterable[bytes], take: Take) -> Iterator[Cells]:
    hidden_styles = set()
    for event, element in _events(chunks, _TABLE + "table-row"):
        if (event, element.tag) == ("end", _STYLE + "style"):
            if any(child.get(_TABLE + "display") == "false" for child in element):
                hidden_styles.add(element.get(_STYLE + "name"))
        elif (event, element.tag) == ("start", _TABLE + "table"):
            is_hidden = element.get(_TABLE + "style-name") in hidden_styles
            sheet, row = Cells(element.get(_TABLE + "name", ""), is_hidden, take), 0
        elif (event, element.tag) == ("end", _TABLE + "table-row"):
            rows, column = int(element.get(_TABLE + "number-rows-repeated", 1)), 0
            for cell in element:
                columns = int(cell.get(_TABLE + "number-columns-repeated", 1))
                sheet.put(row, column, _open_document_value(cell), rows, columns)
                column += columns
            row += rows
        elif (event, element.tag) == ("end", _TABLE + "table"):
            yield sheet


def _open_document_value(cell: Element) -> Any:
    if number := cell.get(_OFFICE + "value"):
        return float(number)
    if typed := cell.get(_OFFICE + "date-value") or cell.get(_OFFICE + "boolean-value"):
        return typed.replace("T", " ")
    for space in cell.iter(_TEXT + "s"):
        space.text = " " * min(int(space.get(_TEXT + "c", 1)), 1_000)
    for name, character in ("tab", "\t"), ("line-break", "\n"):
        for element in cell.iter(_TEXT + name):
            element.text = character
    return "\n".join("".join(line.itertext()) for line in cell.findall(_TEXT + "p"))


def is_excel_2003(head: bytes) -> bool:
    """Excel's web pages can name the same namespace, but have no such element."""
    head = head.replace(b"\0", b"")
    return _EXCEL[1:-1].encode() in head and b"Workbook" in head and b"<html" not in head.lower()


def excel_2003(chunks: Iterable[str], take: Take) -> Iterator[Cells]:
    for event, element in _events(chunks, _EXCEL + "Row"):
        if (event, element.tag) == ("start", _EXCEL + "Worksheet"):
            sheet, row = Cells(element.get(_EXCEL + "Name", ""), False, take), 0
        elif (event, element.tag) == ("end", _EXCEL + "Row"):
            row, column = int(element.get(_EXCEL + "Index", row + 1)), 0
            for cell in element.findall(_EXCEL + "Cell"):
                column = int(cell.get(_EXCEL + "Index", column + 1))
                for data in cell.findall(_EXCEL + "Data"):
                    sheet.put(row - 1, column - 1, "".join(data.itertext()))
                column += int(cell.get(_EXCEL + "MergeAcross", 0))
            row += int(element.get(_EXCEL + "Span", 0))
        elif (event, element.tag) == ("end", _EXCEL + "Worksheet"):
            sheet.is_hidden = "Hidden" in element.findtext("{*}WorksheetOptions/{*}Visible", "")
            yield sheet


def html(markup: str, take: Take) -> Iterator[Cells]:
    """Each table is a sheet, unless it only lays out other tables."""
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(markup)
    for line_break in page.css("br, p, div"):
        line_break.insert_after("\n")
    tables = (table for table in page.css("table") if len(table.css("table")) == 1)
    for number, table in enumerate(tables, 1):
        sheet = Cells(f"table {number}", False, take)
        covered: dict[int, int] = {}  # For a column, the row at which a tall cell in it ends.
        for row, line in enumerate(table.css("tr")):
            column = 0
            for cell in line.css("td, th"):
                while covered.get(column, 0) > row:
                    column += 1
                sheet.put(row, column, cell.text().strip())
                width, height = (_span(cell.attributes.get(key)) for key in ("colspan", "rowspan"))
                covered.update(dict.fromkeys(range(column, column + width), row + height))
                column += width
        yield sheet


def _span(attribute: str | None) -> int:
    return min(max(int(attribute), 1), 1_000) if attribute and attribute.isdecimal() else 1
