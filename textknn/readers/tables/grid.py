"""Makes a table of a CSV file's or a worksheet's rows, which may be ragged or not be data."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice, repeat
from operator import itemgetter

from textknn import limits
from textknn.errors import InputError, LimitError
from textknn.model.document import normalize_text
from textknn.readers.content import check_document_size
from textknn.readers.context import DocumentBatch, ReadContext
from textknn.readers.tables.columns import choose_columns
from textknn.readers.tables.header import Cells, filled, filled_width, find_start, typical_width
from textknn.readers.tables.profile import SAMPLE_ROWS, is_number
from textknn.readers.tables.rows import NumberedRows, RowBlock, Table, take_sample

_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)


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
    if typical_width(rows[:SAMPLE_ROWS]) > limits.TABLE_COLUMNS:
        raise LimitError(f"{context.file} has over {limits.TABLE_COLUMNS:,} columns: keep fewer")
    start, has_header = find_start(rows[:SAMPLE_ROWS], context)
    titles = [number for row, number in zip(rows[:start], numbers, strict=False) if filled(row)]
    header = rows[start] if has_header else []
    rows, numbers = rows[start + has_header :], numbers[start + has_header :]
    sample = list(islice(filter(filled, rows), SAMPLE_ROWS))
    if len(sample) > 1 and _is_total(sample[-1]):
        sample.pop()
    grid = _Grid(header, sample, separator, context)
    for number in titles:
        context.skip("above the table", number)
    context.report.separator = separator or ","
    blocks = chain([(rows, numbers)], blocks)
    if context.options.labelled:
        blocks = _without_totals(blocks, context)
    return Table(grid.columns, (block_of(grid.names, *grid.even(*block)) for block in blocks))


def whole_spreadsheet(pieces: Iterable[str], context: ReadContext) -> DocumentBatch:
    """The one document that a spreadsheet without a table of texts makes."""
    text = io.StringIO()
    for piece in pieces:
        text.write(piece)
        check_document_size(text.tell(), context.file)
    whole = text.getvalue()
    return context.one_document(normalize_text(whole), context.stamp([whole.encode()], "text"))


def column_names(header: Sequence[str], width: int) -> list[str]:
    """A distinct name for each of `width` columns."""
    names: dict[str, None] = {}
    for number, heading in zip(range(1, width + 1), chain(header, repeat("")), strict=False):
        name = heading.strip() or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def block_of(names: list[str], rows: Sequence[Sequence], numbers: Sequence[int]) -> RowBlock:
    """A block of rows that each have a cell for every name, and perhaps some more."""

    def records() -> Iterator[dict]:
        for row in rows:
            row_names = names if len(row) == len(names) else column_names(names, len(row))
            yield dict(zip(row_names, row, strict=True))

    return RowBlock(numbers, lambda name: list(map(itemgetter(names.index(name)), rows)), records)


def _is_total(row: Cells) -> bool:
    first, *rest = filter(None, map(str.strip, row))
    return bool(_TOTAL.fullmatch(first) and rest) and all(map(is_number, rest))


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
        if _is_total(rows[last]):
            held = [rows[last]], [numbers[last]]
            rows, numbers = rows[:last], numbers[:last]
        yield rows, numbers
    if held:
        context.skip("a row of totals", held[1][0])


def _width(header: Cells, sample: list[Cells], separator: str | None) -> int:
    """The number of columns. Cells that only a few rows have past them are split-off text."""
    if separator is None:
        return max(map(filled_width, [header, *sample]))
    typical = typical_width(sample)
    if header:
        return max(filled_width(header), min(len(header), typical))
    lengths = Counter(map(len, sample))
    if len(lengths) == 1:
        ends_empty = typical > 1 and 20 * filled([row[-1] for row in sample]) < len(sample)
        return typical if ends_empty else len(sample[0])
    # Unquoted prose splits into any number of cells, but never into fewer than the table has.
    fewest = min([cells for cells, rows in lengths.items() if 10 * rows >= len(sample)] or lengths)
    has_prose = any(row[-1][:1] == " " for row in sample if len(row) > fewest)
    return fewest if has_prose else lengths.most_common(1)[0][0]


class _Grid:
    """Names and chooses the columns, and then gives every row a cell for each of them."""

    def __init__(
        self, header: Cells, sample: list[Cells], separator: str | None, context: ReadContext
    ) -> None:
        # R writes each row's number before the row, and no heading for that.
        if min(len(header), len(sample)) > 1 and all(
            (len(row), row[0]) == (len(header) + 1, str(n)) for n, row in enumerate(sample, 1)
        ):
            header = ["", *header]
        self._header, self._separator, self._context = header, separator, context
        self._width = width = min(_width(header, sample, separator), limits.TABLE_COLUMNS)
        self.names = names = column_names(header, width)
        sample = [row + [""] * (width - len(row)) for row in sample]
        cells = {name: [row[n] for row in sample] for n, name in enumerate(names)}
        self.columns = choose_columns(cells, context)
        self._text = max(
            (n for n, name in enumerate(names) if name in self.columns.texts), default=0
        )
        self._label = next((n for n, name in enumerate(names) if name in self.columns.labels), -1)
        self._labels = {row[self._label].strip() for row in sample if filled_width(row) <= width}
        self._blank_lines: list[int] = []

    def even(self, rows: list[Cells], numbers: Sequence[int]) -> NumberedRows[Cells]:
        """The rows that are data, each with at least a cell for every column."""
        if (
            set(map(len, rows)) == {self._width}
            and all(map(str.strip, map(itemgetter(self._text), rows)))
            and self._header not in rows
            and not self._blank_lines
        ):
            return rows, numbers
        kept: dict[int, Cells] = {}
        for row, number in zip(rows, numbers, strict=True):
            if self._width > 1 and not any(map(str.strip, row)):
                continue
            if not row:
                # In a single column, a blank line is an empty text, unless only such lines follow.
                self._blank_lines.append(number)
            elif row == self._header:
                self._context.skip("repeated header", number)
            elif row == ["```"]:
                self._context.skip("end of a Markdown code block", number)
            else:
                kept.update((blank, [""]) for blank in self._blank_lines)
                self._blank_lines.clear()
                kept[number] = self._fitted(row, number)
        return list(kept.values()), list(kept)

    def _fitted(self, row: Cells, number: int) -> Cells:
        """Pads a short row, and joins a text that unquoted separators have split."""
        width, text, label = self._width, self._text, self._label
        extra = filled_width(row) - width
        if extra <= 0:
            return row[:width] + [""] * (width - len(row))
        if self._separator is None:
            return row
        if text < width - 1:
            # Only the position of a known label can tell whether it was the text that was split.
            stayed = label > text and row[label].strip() in self._labels
            moved = label > text and row[label + extra].strip() in self._labels
            if stayed and not moved:
                return row
            if stayed == moved:
                raise InputError(
                    f"{self._context.place(number)} has {width + extra} cells where the table has "
                    f"{width}: put quotes round the cell that holds {self._separator!r}"
                )
        self._context.note("cells past the last column were joined back into the text", number)
        end = text + extra + 1
        return [*row[:text], self._separator.join(row[text:end]), *row[end : width + extra]]
