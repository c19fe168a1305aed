"""Turns any table's rows into documents. It works a column at a time, so the loops run in C."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from textknn.errors import InputError
from textknn.model.document import Label, tidy
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import decode
from textknn.readers.tables.infer_columns import (
    EXACT_TEXT,
    SAMPLE_ROWS,
    ColumnChoice,
    choose_columns,
)

_SAMPLE_BLOCKS = 16
_EXACT_IN_A_FLOAT = 2**53

Row = TypeVar("Row")
NumberedRows = tuple[list[Row], Sequence[int]]


class RowBlock(NamedTuple):
    """Consecutive rows of a table: their numbers, and their cells by column or by row."""

    numbers: Sequence[int]
    column: Callable[[str], list[Any]]
    records: Callable[[], Iterable[dict[str, Any]]]


class Table(NamedTuple):
    """A table of any format whose columns have been chosen, and whose rows are yet to be read."""

    columns: ColumnChoice
    blocks: Iterable[RowBlock]

    @classmethod
    def of(cls, names: Iterable[str], blocks: Iterator[RowBlock], context: ReadContext) -> "Table":
        """Chooses among the named columns by the rows of the first block."""
        first = next(blocks, RowBlock((), lambda name: [], list))
        sample = {name: first.column(name)[:SAMPLE_ROWS] for name in names}
        return cls(choose_columns(sample, context), chain([first], blocks))

    def batches(self, context: ReadContext) -> Batches:
        return (_documents(block, self.columns, context) for block in self.blocks)


def take_sample(blocks: Iterator[NumberedRows[Row]]) -> tuple[list[Row], list[int]]:
    """Takes enough blocks to judge the columns by, and joins them."""
    rows: list[Row] = []
    numbers: list[int] = []
    for taken, (block_rows, block_numbers) in enumerate(blocks, 1):
        rows += block_rows
        numbers += block_numbers
        if len(rows) >= SAMPLE_ROWS or (rows and taken >= _SAMPLE_BLOCKS):
            break
    return rows, numbers


def as_typed(value: Any) -> str:
    """A cell as its author would write it. Workbooks and data frames hold 1 as 1.0."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def _or_quoted(text: str, quoted: Any) -> str:
    try:
        return text if text or not quoted.startswith('"') else json.loads(quoted)
    except (AttributeError, ValueError):
        return text


def _split(label: Label | None, separator: str) -> Label | None:
    if not isinstance(label, str):
        return label
    return tuple(dict.fromkeys(filter(None, map(str.strip, label.split(separator)))))


def _documents(rows: RowBlock, columns: ColumnChoice, context: ReadContext) -> DocumentBatch:
    def cells(name: str, clean: Callable[[str], str], several: Callable[..., Any]) -> list[Any]:
        values = rows.column(name)
        if set(map(type, values)) == {str}:
            return list(map(clean, values))

        def scalar(value: Any, number: int) -> str:
            if isinstance(value, dict | list):
                raise InputError(
                    f"{context.place(number)}: {name!r} holds nested data, not text: "
                    "flatten it, or choose another column"
                )
            is_rounded = isinstance(value, float) and abs(value) >= _EXACT_IN_A_FLOAT
            if is_rounded and name == columns.id and context.options.id_column:
                raise InputError(
                    f"{context.place(number)}: the id in {name!r} is too long a number to be read "
                    "exactly: save the ids as text"
                )
            return clean(decode(value, context) if isinstance(value, bytes) else as_typed(value))

        return [
            several([cell for item in value if (cell := scalar(item, number))])
            if isinstance(value, list)
            else scalar(value, number)
            for value, number in zip(values, rows.numbers, strict=True)
        ]

    parts = [cells(name, tidy, " ".join) for name in columns.texts]
    texts = parts[0]
    if len(parts) > 1:
        texts = ["\n".join(filter(None, row)) for row in zip(*parts, strict=True)]
    if columns.exact:
        texts = list(map(_or_quoted, texts, rows.column(EXACT_TEXT)))
    labels: list[Label | None] | None = None
    if context.needs_labels and columns.label is not None:
        labels = cells(columns.label, str.strip, lambda names: tuple(dict.fromkeys(names)))
        if separator := context.options.label_separator:
            labels = [_split(label, separator) for label in labels]
    ids = None
    if columns.id is not None:
        clean = str if columns.is_export else str.strip
        ids = [id_ or None for id_ in cells(columns.id, clean, " ".join)]
    return DocumentBatch(context.documents(texts, rows.numbers, labels, ids), rows.records)
