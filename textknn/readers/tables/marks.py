"""The mark: the one cell that textknn adds to each row that it writes, so that the row reads back.

A mark is a JSON object. It says which columns hold the text and the label, what a spreadsheet may
have altered, and what textknn wrote in each cell for labels, which shows what a person has changed
since. Every row has its own, so rows can be sorted, filtered and deleted. `writers/marks.py` writes
them.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from textknn.common.unicode import without_surrogates
from textknn.engine.records.document import Label
from textknn.engine.records.labels import label_key
from textknn.readers.tables.labels import CellError, as_typed, parsed

Mark = dict[str, Any]

MARK = "textknn_row"
PICKED = "picked"

_KEY_TYPES = {
    # These four are arguments of `read`.
    "text_columns": list,
    "label_column": str,
    "label_separator": str,
    "id_column": str,
    "names_files": bool,  # The text column holds paths.
    "text": str,  # An exact copy, like `id`.
    "id": str,
    "escaped": list,  # The columns whose cells got an apostrophe.
    "answers": dict,  # What textknn left in each cell for a label.
    "answer_separator": str,
    "provenance": str,  # For a row of an export, where its own label came from.
    "stored": str | float | int | list,  # In an audit, the label that the document had.
}
# A long mark goes on in numbered columns. Version 0.2 spread the mark over the other three names.
_MARK_COLUMN = re.compile(rf"({MARK}|textknn_columns|exact_text|exact_id)(?:_(\d+))?")
# How spreadsheets write what they have taken for a date or a time.
_MONTH = re.compile(r"jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz]")
_DATE = re.compile(
    r"(?:\d\d?[-/.:]\d\d?[-/.:]\d\d(?:\d\d)?|\d{4}-\d\d-\d\d|\d\d:\d\d)(?: [\d: apm]+)?"
    rf"|\d\d?[-.] ?(?:{_MONTH.pattern})|(?:{_MONTH.pattern})[- ]\d\d"
)
_SPREADSHEET_PRECISION = 1e-5  # A CSV file gets a number as it is shown, with six digits or more.
_DAMAGED = "is no longer what textknn wrote: restore that cell"


class MarkColumns(NamedTuple):
    """The columns that hold a table's marks, each with the kind that its name gives it."""

    kinds: dict[str, str]

    @classmethod
    def among(cls, names: Iterable[str]) -> "MarkColumns":
        found = {
            name: match for name in names if (match := _MARK_COLUMN.fullmatch(heading_key(name)))
        }
        in_order = sorted(found, key=lambda name: int(found[name][2] or 1))
        return cls({name: found[name][1] for name in in_order})

    def mark(self, cells: Sequence[Any]) -> Mark:
        """A row's mark, from its cells in these columns. It is empty if they are."""
        values: dict[str, Any] = {}
        for kind, cell in zip(self.kinds.values(), cells, strict=True):
            if value := _json_value(cell):
                is_piece = isinstance(value, str) and isinstance(values.get(kind), str)
                values[kind] = values[kind] + value if is_piece else value
        whole = _json_value(values.get(MARK) or values.get("textknn_columns")) or {}
        if not isinstance(whole, dict):
            raise CellError(_DAMAGED)
        mark = {"text": values.get("exact_text"), "id": values.get("exact_id")} | whole
        mark = {key: value for key, value in mark.items() if value is not None}
        if not all(isinstance(value, _KEY_TYPES.get(key, object)) for key, value in mark.items()):
            raise CellError(_DAMAGED)
        return mark


def _json_value(cell: Any) -> Any:
    if not isinstance(cell, str) or not cell.strip():
        return cell if isinstance(cell, dict) else None
    try:
        value = json.loads(cell)
    except ValueError:
        value = parsed(cell)  # A data frame prints an object as Python does.
        if not isinstance(value, dict):
            raise CellError(_DAMAGED) from None
    return without_surrogates(value) if isinstance(value, str) else value


def heading_key(name: object) -> str:
    """Headings with the same key are one column, whatever their case, spaces or apostrophe."""
    return "_".join(str(name).casefold().split()).removeprefix("'")


def unescaped(cell: Any, name: str, mark: Mark) -> Any:
    """A cell without the apostrophe that kept it from being a formula."""
    is_escaped = "escaped" in mark and heading_key(name) in map(heading_key, mark["escaped"])
    return cell.lstrip(" ").removeprefix("'") if is_escaped and isinstance(cell, str) else cell


def answers_in(mark: Mark) -> dict[str, Label | None]:
    """What textknn left in each of a row's cells for labels, by heading key. The newest is last."""
    return {heading_key(name): _as_label(left) for name, left in mark.get("answers", {}).items()}


def _as_label(value: Any) -> Any:
    """JSON has only lists, where several labels are a tuple."""
    return tuple(value) if isinstance(value, list) else value


def given_label(
    mark: Mark, cells: Iterable[tuple[str, Any, Label | None]]
) -> tuple[Label | None, str | None]:
    """A row's label and its provenance: a person's change, else the user's own, else the answer.

    Args:
        cells: For each column that can hold its label: the name, the cell, and what that reads as.
    """
    answers = answers_in(mark)
    newest = next(reversed(answers.values()), None)
    changed = own = kept = None
    for name, cell, label in cells:
        key = heading_key(name)
        if label is None:
            continue
        if key not in answers:
            stored = _as_label(mark.get("stored"))
            own = stored if _is_unchanged(cell, label, stored) else label, mark.get("provenance")
        elif _is_unchanged(cell, label, answers[key]):
            kept = answers[key], "answer"
        elif answers[key] is None and newest is None:
            changed = label, "hard"
        elif answers[key] is None and _is_unchanged(cell, label, newest):
            changed = label, "confirmation"
        else:
            changed = label, "correction"
    return changed or own or kept or (None, None)


def _is_unchanged(cell: Any, label: Label, written: Label | None) -> bool:
    """Whether a cell, which reads as `label`, is what textknn wrote or a spreadsheet's form of it.

    A spreadsheet saves 007 as 7 and 3-4 as 04-Mar. Taking that for a person's change would teach
    the index its own answer, so a doubtful cell counts as unchanged.
    """
    if written is None:
        return False
    if isinstance(cell, str) and isinstance(written, str) and cell.split() == written.split():
        return True
    now, before = _name_keys(label), _name_keys(written)
    if now == before or len(now) != 1 or len(before) != 1:
        return now == before
    if _DATE.fullmatch(now[0]):
        return _is_date_of(now[0], before[0])
    try:
        numbers = [float(names[0].replace(",", ".")) for names in (now, before)]
    except ValueError:
        return False
    if isinstance(written, str):  # A spreadsheet adds no zeros after the decimal point.
        return numbers[0] == numbers[1] and not re.fullmatch(r".*[.,]\d*0", now[0])
    return math.isclose(*numbers, rel_tol=_SPREADSHEET_PRECISION)


def _is_date_of(date: str, written: str) -> bool:
    """Whether a date holds the numbers of what was written. A month's name may stand for one."""
    numbers, kept = ({int(n[-2:]) for n in re.findall(r"\d+", text)} for text in (written, date))
    month_names = len(_MONTH.findall(date)) - len(_MONTH.findall(written))
    return bool(numbers & kept) and len(numbers - kept) <= max(month_names, 0)


def _name_keys(label: Label) -> list[str]:
    names = label if isinstance(label, tuple) else [label]
    return sorted(label_key(as_typed(name)) for name in names)
