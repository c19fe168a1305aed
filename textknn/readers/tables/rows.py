"""Turns any table's rows into documents. It works a column at a time, so the loops run in C."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, repeat
from typing import Any, NamedTuple, TypeVar

from textknn.common.errors import InputError
from textknn.engine.records.document import PICKS, Label, normalize_text
from textknn.readers.context import Batches, DocumentBatch, FileTable, ReadContext
from textknn.readers.decoding import decode
from textknn.readers.tables.labels import CellError, as_typed, is_set, labels_in, labels_of
from textknn.readers.tables.marks import MARK, Mark, MarkColumns, given_label, unescaped
from textknn.readers.tables.sniffing.columns import ANSWER, ColumnChoice, choose_columns
from textknn.readers.tables.sniffing.profile import SAMPLE_ROWS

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
    marks: list[Mark] = []
    if columns.marks:
        marks = _CellReader(block, context).marks(columns.marks)
        block = _as_written(block, marks, columns.marks)
    cells = _CellReader(block, context)
    parts = [cells.strings(name, normalize_text) for name in columns.texts]
    texts = parts[0]
    if len(parts) > 1:
        texts = ["\n".join(filter(None, row)) for row in zip(*parts, strict=True)]
    if marks and columns.has_marked_text and not columns.folder:
        texts = [mark.get("text", text) for mark, text in zip(marks, texts, strict=True)]
    ids = None
    if columns.id is not None:
        if context.options.labelled or context.options.id_column:
            cells.refuse_rounded(columns.id)
        names = cells.strings(columns.id, str if columns.is_export else str.strip)
        if marks:
            names = [name and mark.get("id", name) for mark, name in zip(marks, names, strict=True)]
        ids = [name or None for name in names]
    labels, provenances = None, None
    if context.needs_labels and marks:
        labels, provenances = cells.marked_labels(columns, marks)
    elif context.needs_labels:
        labels = cells.labels(columns.labels, columns)
    if columns.is_export and context.options.labelled and not marks:
        provenances = [kind or None for kind in cells.strings("provenance", str.strip)]
    if columns.picked and context.options.labelled:
        kinds = map(str.lower, cells.strings(columns.picked, str.strip))
        provenances = [
            kind if kind in PICKS and provenance != "answer" else provenance
            for kind, provenance in zip(kinds, provenances or repeat(None), strict=False)
        ]
    documents = context.documents(texts, block.numbers, labels, ids, provenances)
    manifest = FileTable(context, columns.folder) if columns.folder else None
    return DocumentBatch(documents, block.records, manifest=manifest)


def _as_written(block: RowBlock, marks: list[Mark], columns: MarkColumns) -> RowBlock:
    """The rows of a marked table as textknn had them, each with its mark in one piece."""

    def column(name: str) -> list[Any]:
        return list(map(unescaped, block.column(name), repeat(name), marks))

    def records() -> Iterator[dict[str, Any]]:
        for record, mark in zip(block.records(), marks, strict=True):
            cells = {n: unescaped(c, n, mark) for n, c in record.items() if n not in columns.kinds}
            yield cells | {MARK: mark}

    return RowBlock(block.numbers, column, records)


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

    def marks(self, columns: MarkColumns) -> list[Mark]:
        rows = zip(*map(self.block.column, columns.kinds), strict=True)
        return self._each(next(iter(columns.kinds)), list(rows), columns.mark)

    def marked_labels(self, columns: ColumnChoice, marks: list[Mark]) -> tuple[list, list]:
        """Each row's label and its provenance, from all the cells where a person may give one."""
        own = [columns.labels] if columns.labels else []
        found = {names[0]: self.labels(names, columns) for names in own}
        separator = next(filter(None, (mark.get("answer_separator") for mark in marks)), None)
        for name in columns.answers:
            if name not in found:
                found[name] = self.labels([name], columns._replace(label_separator=separator))
        cells = [zip(repeat(name), self.block.column(name), found[name]) for name in found]
        given = list(map(given_label, marks, zip(*cells, strict=True)))
        return [label for label, _ in given], [provenance for _, provenance in given]

    def refuse_rounded(self, name: str) -> None:
        def check(value: Any) -> None:
            if isinstance(value, float) and abs(value) >= _EXACT_IN_A_FLOAT:
                raise CellError("is too long a number to be read exactly: save the ids as text")

        values = self.block.column(name)
        if float in set(map(type, values)):
            self._each(name, values, check)

    def labels(self, names: list[str], columns: ColumnChoice) -> list[Label | None]:
        if len(names) > 1:
            flags = [self._each(name, self.block.column(name), is_set) for name in names]
            rows = zip(*flags, strict=True)
            return [None if set(row) == {None} else tuple(compress(names, row)) for row in rows]
        (name,) = names
        values = self.block.column(name)
        separator = None if columns.label_separator == "none" else columns.label_separator
        convert: Callable[[Any], Label | None] = partial(labels_of, separator=separator)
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


def _exported_label(value: Any) -> Label | None:
    return labels_in(value) if isinstance(value, list) else as_typed(value).strip() or None
