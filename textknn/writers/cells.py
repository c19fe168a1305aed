"""Values as the cells of a spreadsheet, which runs some texts as formulas and rewrites others."""

import re

from textknn.model.document import normalize_text
from textknn.writers.jsonl import json_line

LONGEST_CELL = 32_767  # Excel's limit, in UTF-16 code units.
_EXACT_CHARACTERS = 5_000  # JSON spells a character with up to six, so this many fit in a cell.

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[-+=@＝＋－＠]")
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\ufeff]")
_PLAIN_INTEGER = re.compile("0|[1-9][0-9]{0,10}")  # Excel shows longer ones as 1.2E+11.
# A few words with a digit may become a number, a date or a time, as "1 March" and "3 PM" do.
_CONVERTED = re.compile(r"(?=.*\d)\S+(?: +\S+){0,4}|true|false|#\S+|'.*", re.IGNORECASE | re.DOTALL)


def _as_json(value: object) -> str:
    return json_line(value).decode().removesuffix("\n")


def cell_text(value: object) -> str:
    """A value as a person would type it into a cell. A missing value is empty."""
    if value is None or value != value:
        return ""
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return _as_json(value) if isinstance(value, list | dict | bool) else str(value)


def cell(value: object) -> str:
    """A value for a CSV file. What a spreadsheet would run as a formula gets an apostrophe."""
    text = cell_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text.strip(" ")) else text


def fits(text: str) -> bool:
    """Whether a spreadsheet's cell can hold all of a text."""
    return 2 * len(text) <= LONGEST_CELL or len(text.encode("utf-16-le")) <= 2 * LONGEST_CELL


def survives(text: str) -> bool:
    """Whether a CSV cell is read back unchanged after a spreadsheet has opened and saved it."""
    if (
        not fits(text)
        or cell(text) != text
        or normalize_text(text) != text
        or _CONTROL.search(text)
    ):
        return False
    return bool(_PLAIN_INTEGER.fullmatch(text)) or not _CONVERTED.fullmatch(text[:100])


def exact_cells(name: str, text: str) -> dict[str, str]:
    """A text as JSON strings, which no spreadsheet alters, by the names of their columns.

    The columns are `exact_NAME` and, for a long text, `exact_NAME_2` and so on. The table readers
    prefer them to the cells that people see.
    """
    cells = {}
    for number, start in enumerate(range(0, len(text), _EXACT_CHARACTERS), 1):
        suffix = f"_{number}" if number > 1 else ""
        cells[f"exact_{name}{suffix}"] = _as_json(text[start : start + _EXACT_CHARACTERS])
    return cells
