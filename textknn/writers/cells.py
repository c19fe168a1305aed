"""Values as the cells of a spreadsheet, which runs some texts as formulas and rewrites others."""

import re

from textknn.engine.records.document import normalize_text
from textknn.writers.jsonl import json_line

LONGEST_CELL = 32_767  # Excel's limit, in UTF-16 code units.

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[-+=@＝＋－＠]")
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\ufeff]")
_PLAIN_INTEGER = re.compile("0|[1-9][0-9]{0,10}")  # Excel shows longer ones as 1.2E+11.
# A few words with a digit may become a number, a date or a time, as "1 March" and "3 PM" do.
_CONVERTED = re.compile(r"(?=.*\d)\S+(?: +\S+){0,4}|true|false|#\S+|'.*", re.IGNORECASE | re.DOTALL)


def as_json(value: object) -> str:
    return json_line(value).decode().removesuffix("\n")


def cell_text(value: object) -> str:
    """A value as a person would type it into a cell. A missing value is empty."""
    if type(value) is str:
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, tuple):  # Several labels are joined, unless that would be misread.
        joined = ", ".join(map(str, value))
        return joined if joined.count(",") == len(value) - 1 else as_json(value)
    return as_json(value) if isinstance(value, list | dict | bool) else str(value)


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell of a CSV file."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text.strip(" "))


def cell(value: object) -> str:
    """A value for a CSV file. What a spreadsheet would run as a formula gets an apostrophe."""
    text = cell_text(value)
    return f"'{text}" if is_formula(text) else text


def fits(text: str) -> bool:
    """Whether a spreadsheet's cell can hold all of a text."""
    return 2 * len(text) <= LONGEST_CELL or len(text.encode("utf-16-le")) <= 2 * LONGEST_CELL


def survives(text: str) -> bool:
    """Whether a CSV cell is read back unchanged after a spreadsheet has opened and saved it."""
    if not fits(text) or normalize_text(text) != text or _CONTROL.search(text):
        return False
    return bool(_PLAIN_INTEGER.fullmatch(text)) or not _CONVERTED.fullmatch(text[:100])
