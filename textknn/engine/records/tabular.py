"""How results show themselves: a short `repr`, a table in a notebook, and a data frame."""

import dataclasses
import importlib
import reprlib
from collections.abc import Iterable, Sequence
from html import escape
from itertools import compress, islice
from operator import attrgetter
from typing import Any, Literal, TypeAlias, TypeVar

from textknn.common.display import printable
from textknn.common.errors import UsageError

Row = TypeVar("Row")
Cells: TypeAlias = tuple[Sequence[str], Iterable[Sequence[Any]]]  # The headings, and the rows.

_ROWS_SHOWN = 30
_CELL_CHARACTERS = 200
_UNBROKEN_CHARACTERS = 30  # A longer cell, such as a path, may break anywhere.
_ITEMS_IN_REPR = 2
# These keep a notebook from typesetting whatever stands between two dollar signs as a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


class _Brief(reprlib.Repr):
    """Shortens long texts and collections, and gives only the length of a list of records."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxlist = 1, 60, 3

    def repr_float(self, number: float, level: int) -> str:
        return repr(round(number, 4))

    def repr_instance(self, value: Any, level: int) -> str:
        return short_repr(value) if hasattr(value, "_fields") else repr(value)

    def repr_list(self, items: list[Any], level: int) -> str:
        return f"<{len(items):,}>" if _has_records(items) else super().repr_list(items, level)


def _has_records(value: Any) -> bool:
    return isinstance(value, list) and any(not isinstance(item, str) for item in value[:1])


def _is_unset(value: Any, default: Any) -> bool:
    if default is dataclasses.MISSING and isinstance(value, list | dict):
        return not value
    # A user's label may be an array, which cannot be compared with just anything.
    return value is None or (type(value) is type(default) and value == default)


def _fields(record: Any) -> dict[str, Any]:
    """The fields of a dataclass or a named tuple that are neither empty nor at their defaults."""
    if dataclasses.is_dataclass(record):
        defaults = {each.name: each.default for each in dataclasses.fields(record) if each.repr}
    else:
        defaults = dict.fromkeys(record._fields) | record._field_defaults
    values = ((name, getattr(record, name)) for name in defaults)
    return {name: value for name, value in values if not _is_unset(value, defaults[name])}


def short_repr(record: Any) -> str:
    """A `repr` of a dataclass or a named tuple that stays short, however much that holds."""
    fields = (f"{name}={_Brief().repr(value)}" for name, value in _fields(record).items())
    return f"{type(record).__name__}({', '.join(fields)})"


def cells_of(records: Iterable[Any], *attributes: str) -> Cells:
    """A table with a column for each attribute. That of `document.text` is headed `text`."""
    return [name.split(".")[-1] for name in attributes], map(attrgetter(*attributes), records)


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    if hasattr(value, "_fields"):
        value = _fields(value)
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_cell_text(part)}" for name, part in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell_text, value))
    return "" if value is None else str(value)


def _html_row(values: Iterable[Any], tag: str = "td") -> str:
    def cell(value: Any) -> str:
        text = printable(_cell_text(value)[: _CELL_CHARACTERS + 1])
        text = text[:_CELL_CHARACTERS] + "…" * (len(text) > _CELL_CHARACTERS)
        side = "right" if isinstance(value, int | float) else "start"
        wrapping = "; overflow-wrap: anywhere" * (len(text) > _UNBROKEN_CHARACTERS)
        return f'<{tag} dir="auto" style="text-align: {side}{wrapping}">{escape(text)}</{tag}>'

    return f"<tr>{''.join(map(cell, values))}</tr>"


class Tabular:
    """A result with one main table. A dataclass needs `repr=False` to inherit the short `repr`."""

    __slots__ = ()

    def _cells(self) -> Cells:
        raise NotImplementedError

    def _facts(self) -> dict[str, Any]:
        """What a notebook shows above the table."""
        return {name: value for name, value in _fields(self).items() if not _has_records(value)}

    def to_frame(self, library: Literal["pandas", "polars"] = "pandas") -> Any:
        """The result's main table, whole, as a pandas or polars data frame."""
        if library not in ("pandas", "polars"):
            raise UsageError(f"`library=` must be pandas or polars, not {library!r}")
        try:
            frame = importlib.import_module(library).DataFrame
        except ImportError:
            raise UsageError(f"a data frame needs {library}: pip install {library}") from None
        headings, rows = self._cells()
        columns = list(zip(*rows, strict=True)) or [()] * len(headings)
        return frame({h: _column(cells) for h, cells in zip(headings, columns, strict=True)})

    def __repr__(self) -> str:
        return short_repr(self)

    def _repr_html_(self) -> str:
        headings, rows = self._cells()
        rows = iter(rows)
        shown, more = list(islice(rows, _ROWS_SHOWN)), sum(1 for _ in rows)
        facts = self._facts()
        parts = [f"<p>{escape(printable(note))}</p>" for note in facts.pop("notes", ())]
        pairs = ((name.replace("_", " "), _cell_text(fact)) for name, fact in facts.items())
        parts += ["<table>", *map(_html_row, pairs), "</table>"]
        if shown:
            is_used = [any(map(_cell_text, column)) for column in zip(*shown, strict=True)]
            header = _html_row((h.replace("_", " ") for h in compress(headings, is_used)), "th")
            body = (_html_row(compress(row, is_used)) for row in shown)
            parts += ["<table><thead>", header, "</thead>", *body, "</table>"]
        if more:
            parts.append(f"<p>and {more:,} more rows, which <code>to_frame()</code> gives</p>")
        return f'<div class="{_NO_FORMULAS}">{"".join(parts)}</div>'


def _column(cells: Sequence[Any]) -> list[Any]:
    """A frame's column has one type, so if one cell has several labels, each cell gets a list."""
    if not any(isinstance(cell, tuple) for cell in cells):
        return list(cells)
    return [
        [cell] if isinstance(cell, str) else cell if cell is None else [*cell] for cell in cells
    ]


class ResultList(Tabular, list[Row]):
    """A list of results, which a notebook shows as a table."""

    def __init__(self, results: Iterable[Row] = (), *columns: str) -> None:
        super().__init__(results)
        self._columns = columns

    def _facts(self) -> dict[str, Any]:
        return {"results": len(self)}

    def _cells(self) -> Cells:
        return cells_of(self, *self._columns)

    def __repr__(self) -> str:
        lines = [*map(repr, self[:_ITEMS_IN_REPR])]
        if len(self) > len(lines):
            lines.append(f"... and {len(self) - len(lines):,} more")
        return "[" + ",\n ".join(lines) + "]"
