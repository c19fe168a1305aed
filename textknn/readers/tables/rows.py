"""Turns any table's rows into documents. It works a column at a time, so the loops run in C."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple, TypeVar

from textknn.errors import InputError
from textknn.model.document import PICKS, Label, normalize_text
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import decode
from textknn.readers.tables.added_columns import PICKED
from textknn.readers.tables.columns import ANSWER, ColumnChoice, choose_columns
from textknn.readers.tables.labels import CellError, as_typed, is_set, labels_in, labels_of
from textknn.readers.tables.profile import SAMPLE_ROWS
from textknn.util.unicode import without_surrogates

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


def take_sample(
    blocks: Iterator[NumberedRows[Row]], context: ReadContext, fewest: int = 1
) -> tuple[list[Row], list[int]]:
    """Joins enough blocks to judge the columns by. From a slow pipe, `fewest` rows will do."""
    rows: list[Row] = []
    numbers: list[int] = []
    for taken, (block_rows, block_numbers) in enumerate(blocks, 1):
        rows += block_rows
        numbers += block_numbers
        is_enough = len(rows) >= SAMPLE_ROWS or taken >= _SAMPLE_BLOCKS or context.is_waiting()
        if len(rows) >= fewest and is_enough:
            break
    return rows, numbers


def _documents(block: RowBlock, columns: ColumnChoice, context: ReadContext) -> DocumentBatch:
    if context.partitions:
        block = _with_partitions(block, context)
    if columns.answered:
        block = _accepted(block, context)
    cells = _CellReader(block, context)
    parts = [cells.strings(name, normalize_text) for name in columns.texts]
    texts = parts[0]
    if len(parts) > 1:
        texts = ["\n".join(filter(None, row)) for row in zip(*parts, strict=True)]
    texts = cells.exact(columns.exact_text, texts)
    labels = cells.labels(columns) if context.needs_labels else None
    ids = None
    if columns.id is not None:
        if context.options.labelled or context.options.id_column:
            cells.refuse_rounded(columns.id)
        names = cells.strings(columns.id, str if columns.is_export else str.strip)
        ids = [name or None for name in cells.exact(columns.exact_id, names)]
    picked = None
    if columns.picked and context.options.labelled:
        picked = [k if k in PICKS else None for k in cells.strings(PICKED, str.strip)]
    documents = context.documents(texts, block.numbers, labels, ids, picked)
    return DocumentBatch(documents, block.records)


def _with_partitions(block: RowBlock, context: ReadContext) -> RowBlock:
    """Adds a constant column for each `key=value` folder that the file lies in."""
    constants = context.partitions

    def column(name: str) -> list[Any]:
        return [constants[name]] * len(block.numbers) if name in constants else block.column(name)

    return RowBlock(block.numbers, column, lambda: ({**r, **constants} for r in block.records()))


def _accepted(block: RowBlock, context: ReadContext) -> RowBlock:
    """Leaves out the rows whose label an annotator has rejected or passed over."""
    answers = _CellReader(block, context).strings(ANSWER, str.strip)
    keep = [answer == "accept" for answer in answers]
    for answer, number in zip(answers, block.numbers, strict=True):
        if answer != "accept":
            context.skip("label rejected" if answer == "reject" else "label not accepted", number)
    return RowBlock(
        list(compress(block.numbers, keep)),
        lambda name: list(compress(block.column(name), keep)),
        lambda: compress(block.records(), keep),
    )


class _CellReader(NamedTuple):
    """Converts the columns of one block, and names the row of any cell that it cannot convert."""

    block: RowBlock
    context: ReadContext

    def _each(self, name: str, values: list[Any], convert: Callable[[Any], Any]) -> list[Any]:
        converted = []
        try:
            for value in values:
                is_bytes = isinstance(value, bytes)
                converted.append(convert(decode(value, self.context) if is_bytes else value))
        except (CellError, RecursionError) as error:
            place = self.context.place(self.block.numbers[len(converted)])
            raise InputError(f"{place}: {name!r} {error}") from None
        return converted

    def strings(self, name: str, clean: Callable[[str], str]) -> list[str]:
        """A column as text. The items of a list, such as a sentence's tokens, are joined."""
        values = self.block.column(name)
        if set(map(type, values)) == {str}:
            return list(map(clean, values))

        def convert(value: Any) -> str:
            items = value if isinstance(value, list) else [value]
            return " ".join(filter(None, (clean(as_typed(item)) for item in items)))

        return self._each(name, values, convert)

    def exact(self, names: Sequence[str], shown: list[str]) -> list[str]:
        """What the JSON strings in these columns spell, for the rows that have any."""
        if not names:
            return shown
        parts = [self._each(name, self.strings(name, str.strip), _unquoted) for name in names]
        return ["".join(row) or cell for cell, *row in zip(shown, *parts, strict=True)]

    def refuse_rounded(self, name: str) -> None:
        def check(value: Any) -> None:
            if isinstance(value, float) and abs(value) >= _EXACT_IN_A_FLOAT:
                raise CellError("is too long a number to be read exactly: save the ids as text")

        values = self.block.column(name)
        if float in set(map(type, values)):
            self._each(name, values, check)

    def labels(self, columns: ColumnChoice) -> list[Label]:
        if len(columns.labels) > 1:
            flags = [self._each(n, self.block.column(n), is_set) for n in columns.labels]
            return [tuple(compress(columns.labels, row)) for row in zip(*flags, strict=True)]
        (name,) = columns.labels
        values = self.block.column(name)
        separator = None if columns.label_separator == "none" else columns.label_separator
        convert: Callable[[Any], Label] = partial(labels_of, separator=separator)
        if columns.is_export and not separator:
            convert = _exported_label
        types = set(map(type, values))
        with contextlib.suppress(CellError):  # Labels repeat, so each is converted only once.
            if types in ({str}, {int}):
                return list(map({v: convert(v) for v in set(values)}.__getitem__, values))
            if types == {list} and set(map(type, chain(*values))) in ({str}, {int}):
                keys = list(map(tuple, values))
                return list(map({k: convert(list(k)) for k in set(keys)}.__getitem__, keys))
        return self._each(name, values, convert)


def _exported_label(value: Any) -> Label:
    return labels_in(value) if isinstance(value, list) else as_typed(value).strip()


def _unquoted(cell: str) -> str:
    with contextlib.suppress(ValueError):
        if isinstance(text := json.loads(cell or '""'), str):
            return without_surrogates(text)
    raise CellError("is no longer the JSON string that textknn wrote: restore or empty that cell")
