"""Makes a table of a CSV file's or a worksheet's rows, which may be ragged or not be data."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from operator import itemgetter

from textknn.common.errors import InputError
from textknn.engine.records.document import normalize_text
from textknn.readers.content import check_document_size
from textknn.readers.context import DocumentBatch, ReadContext
from textknn.readers.tables.rows import NumberedRows, RowBlock, Table, take_sample
from textknn.readers.tables.sniffing.header import (
    Cells,
    filled,
    filled_width,
)
from textknn.readers.tables.sniffing.shape import Shape, column_names, is_total, sniff_shape


def open_grid(
    blocks: Iterator[NumberedRows[Cells]], context: ReadContext, separator: str | None
) -> Table | None:
    """None if there are no rows. A worksheet has no `separator`, so no cell is split by mistake."""
    blocks = dropwhile(lambda block: not any(map(filled, block[0])), blocks)
    rows, numbers = next(blocks, ([], []))
    first = next((position for position, row in enumerate(rows) if filled(row)), None)
    if first is None:
        return None
    rows, numbers = take_sample(chain([(rows[first:], numbers[first:])], blocks), context, fewest=2)
    shape = sniff_shape(rows, separator, context)
    for row, number in zip(rows[: shape.titles], numbers, strict=False):
        if filled(row):
            context.skip("above the table", number)
    context.report.separator = separator or ","
    start = shape.titles + bool(shape.header)
    blocks = chain([(rows[start:], numbers[start:])], blocks)
    if context.options.labelled:
        blocks = _without_totals(blocks, context)
    return Table(shape.columns, _evened(blocks, shape, separator, context))


def whole_spreadsheet(pieces: Iterable[str], context: ReadContext) -> DocumentBatch:
    """The one document that a spreadsheet without a table of texts makes."""
    text = io.StringIO()
    for piece in pieces:
        text.write(piece)
        check_document_size(text.tell(), context.file)
    whole = text.getvalue()
    return context.one_document(normalize_text(whole), context.stamp([whole.encode()], "text"))


def block_of(names: list[str], rows: Sequence[Sequence], numbers: Sequence[int]) -> RowBlock:
    """A block of rows that each have a cell for every name, and perhaps some more."""

    def records() -> Iterator[dict]:
        for row in rows:
            row_names = names if len(row) == len(names) else column_names(names, len(row))
            yield dict(zip(row_names, row, strict=True))

    return RowBlock(numbers, lambda name: list(map(itemgetter(names.index(name)), rows)), records)


def _without_totals(
    blocks: Iterator[NumberedRows[Cells]], context: ReadContext
) -> Iterator[NumberedRows[Cells]]:
    """Holds back a row like "Total, 212" until it is known whether it is the last."""
    held: NumberedRows[Cells] | None = None
    for rows, numbers in blocks:
        last = next((i for i in reversed(range(len(rows))) if filled(rows[i])), None)
        if last is None:
            continue
        if held:
            yield held
        held = None
        if is_total(rows[last]):
            held = [rows[last]], [numbers[last]]
            rows, numbers = rows[:last], numbers[:last]
        yield rows, numbers
    if held:
        context.skip("a row of totals", held[1][0])


def _evened(
    blocks: Iterator[NumberedRows[Cells]], shape: Shape, separator: str | None, context: ReadContext
) -> Iterator[RowBlock]:
    """The rows that are data, each with at least a cell for every column."""
    width = len(shape.names)
    blank_lines: list[int] = []
    for rows, numbers in blocks:
        if (
            set(map(len, rows)) == {width}
            and all(map(str.strip, map(itemgetter(shape.text), rows)))
            and shape.header not in rows
            and not blank_lines
        ):
            yield block_of(shape.names, rows, numbers)
            continue
        kept: dict[int, Cells] = {}
        for row, number in zip(rows, numbers, strict=True):
            if width > 1 and not any(map(str.strip, row)):
                continue
            if not row:
                # In a single column, a blank line is an empty text, unless only such lines follow.
                blank_lines.append(number)
            elif row == shape.header:
                context.skip("repeated header", number)
            elif row == ["```"]:
                context.skip("end of a Markdown code block", number)
            else:
                kept.update((blank, [""]) for blank in blank_lines)
                blank_lines.clear()
                kept[number] = _fitted(row, number, shape, separator, context)
        yield block_of(shape.names, list(kept.values()), list(kept))


def _fitted(
    row: Cells, number: int, shape: Shape, separator: str | None, context: ReadContext
) -> Cells:
    """Pads a short row, and joins a text that unquoted separators have split."""
    width, text, label = len(shape.names), shape.text, shape.label
    extra = filled_width(row) - width
    if extra <= 0:
        return row[:width] + [""] * (width - len(row))
    if separator is None:
        return row
    if text < width - 1:
        # Only the position of a known label can tell whether it was the text that was split.
        stayed = label > text and row[label].strip() in shape.labels
        moved = label > text and row[label + extra].strip() in shape.labels
        if stayed and not moved:
            return row
        if stayed == moved:
            raise InputError(
                f"{context.place(number)} has {width + extra} cells where the table has "
                f"{width}: put quotes round the cell that holds {separator!r}"
            )
    context.note("cells past the last column were joined back into the text", number)
    end = text + extra + 1
    return [*row[:text], separator.join(row[text:end]), *row[end : width + extra]]
