"""Rows of cells, from a CSV file or a worksheet: finds the header, and evens out ragged rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count, islice, repeat
from operator import itemgetter

from textknn import limits
from textknn.errors import InputError, LimitError
from textknn.readers.context import Batches, ReadContext
from textknn.readers.tables.infer_columns import (
    SAMPLE_ROWS,
    Columns,
    choose_columns,
    describe,
    is_column_name,
    is_number,
    word_count,
)
from textknn.readers.tables.rows import Numbered, Rows, make_batch, take_sample

Cells = list[str]

_PREAMBLE_ROWS = 30
_HEADING_WORDS = 4
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)


def filled(row: Cells) -> int:
    return sum(map(bool, map(str.strip, row)))


def _reach(row: Cells) -> int:
    """The number of cells up to the last that is filled."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return end


def _typical_reach(rows: list[Cells]) -> int:
    reaches = sorted(filter(None, map(_reach, rows)))
    return reaches[len(reaches) // 2] if reaches else 0


def _below(rows: list[Cells], header: int, column: int) -> list[str]:
    """A column's filled cells under a would-be header, but for repeats of that header."""
    cells = (r[column] for r in rows[header + 1 :] if column < len(r) and r != rows[header])
    return list(filter(None, map(str.strip, cells)))


def _recurs(rows: list[Cells], header: int) -> bool:
    """Whether a cell of this row comes again below it, as labels do and headings do not."""
    cells = enumerate(map(str.strip, rows[header]))
    return any(
        cell and _below(rows, header, column).count(cell) > len(rows) // 200
        for column, cell in cells
        if column < 100
    )


def named_header(rows: list[Cells], context: ReadContext) -> int | None:
    """The position of a row with familiar headings such as "text" and "label"."""
    reach = _typical_reach(rows)
    best, most_names = None, 0
    full_rows_above = 0
    for position, row in enumerate(rows[:_PREAMBLE_ROWS]):
        names = sum(is_column_name(cell.strip(), context) for cell in row[: limits.TABLE_COLUMNS])
        is_full = filled(row) >= min(reach, 2)
        if names == 1:
            # One name alone may be a label such as "question", or a title such as "Reviews".
            is_brief = max(map(word_count, row)) <= _HEADING_WORDS or len(rows) >= 20
            is_first = full_rows_above == 0 and (is_full or _is_lone_heading(rows, position))
            names = is_brief and is_first and not _recurs(rows, position)
            names = names and not (filled(row) == 1 == reach and _is_remark("".join(row), context))
        if names > most_names:
            best, most_names = position, names
        if most_names > 1:
            break
        full_rows_above += is_full and _reach(row) >= reach
    return best


def _is_remark(cell: str, context: ReadContext) -> bool:
    """In a single column, "Great post" is a text: taking it for a heading would lose it."""
    words = cell.lower().split()
    return len(words) > 1 and words[-1] != "text" and not context.options.text_columns


def _is_lone_heading(rows: list[Cells], position: int) -> bool:
    """A single column of prose can look like many, when its commas have no quotes round them."""
    rest = rows[position + 1 :]
    prose = sum(all(cell[:1] == " " for cell in row[1:]) for row in rest if row)
    return position == 0 and len(rows[0]) == 1 and 2 * prose > len(rest) and bool(rest[0])


def _looks_like_header(rows: list[Cells], position: int) -> bool:
    """For unfamiliar headings: whether the row is unlike those below it."""
    headings = [cell.strip() for cell in rows[position]]
    numbered = list(map(str, range(len(headings))))
    if len(headings) > 1 and headings in (numbered, ["", *numbered[:-1]]):
        return True  # pandas numbers the columns that have no names.
    if len(headings) == 1 or any(map(is_number, headings)) or _recurs(rows, position):
        return False
    brief = max(map(word_count, headings)) <= _HEADING_WORDS
    # A survey's headings are its questions. Any other sentence is data, whatever its label is.
    if not all(word_count(name) <= _HEADING_WORDS or name.endswith("?") for name in headings):
        return False
    for column, heading in enumerate(headings[:100]):
        cells = _below(rows, position, column)
        if not heading or not cells:
            continue
        tally = Counter(cells)
        few_singles = 20 * list(tally.values()).count(1) < len(cells)
        words = sorted(map(word_count, cells))
        if (
            (len(cells) > 1 and all(map(is_number, cells)))
            or (brief and few_singles and len(cells) >= 4)
            or (brief and word_count(heading) == 1 < words[0] and heading[-1].isalnum())
        ):
            return True
    return False


def _first_row(rows: list[Cells], context: ReadContext) -> tuple[int, bool]:
    """Where the table starts below any title, and whether it starts with a header."""
    named = named_header(rows, context)
    if named is not None:
        return named, True
    reach = _typical_reach(rows)
    top = rows[:_PREAMBLE_ROWS]
    full = next((i for i, row in enumerate(top) if filled(row) >= min(reach, 2)), 0)
    if _looks_like_header(rows, full):
        return full, True
    # Without a header, a row with one cell filled is a title only if it stands apart.
    apart = (i + 1 for i in range(full) if len(rows[i]) <= 1 or not filled(rows[i]))
    return max(apart, default=0), False


def _column_names(header: Cells, width: int) -> list[str]:
    names: dict[str, None] = {}
    for number, heading in zip(range(1, width + 1), chain(header, repeat("")), strict=False):
        name = heading.strip() or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def _column(rows: list[Cells], names: list[str], name: str) -> Cells:
    return list(map(itemgetter(names.index(name)), rows))


def _records(rows: list[Cells], names: list[str]) -> Iterator[dict[str, str]]:
    for row in rows:
        row_names = names if len(row) == len(names) else _column_names(names, len(row))
        yield dict(zip(row_names, row, strict=True))


def read_grid(
    blocks: Iterator[Numbered[Cells]], context: ReadContext, separator: str | None
) -> Batches:
    """`separator` is None where cells cannot have been split by mistake, as in a worksheet."""
    rows, numbers = take_sample(_from_first_filled(blocks))
    if not rows:
        return
    if _typical_reach(rows[:SAMPLE_ROWS]) > limits.TABLE_COLUMNS:
        raise LimitError(
            f"{context.file} has more than {limits.TABLE_COLUMNS:,} columns: keep only some"
        )
    start, has_header = _first_row(rows[:SAMPLE_ROWS], context)
    for row, number in zip(rows[:start], numbers, strict=False):
        if filled(row):
            context.skip("above the table", number)
    header = rows[start] if has_header else []
    rows, numbers = rows[start + has_header :], numbers[start + has_header :]
    sample = list(islice(filter(filled, rows), SAMPLE_ROWS))
    if len(header) > 1 and _has_row_names(header, sample):
        header = ["", *header]
    width = min(_width(header, sample, separator), limits.TABLE_COLUMNS)
    names = _column_names(header, width)
    padded = [row + [""] * (width - len(row)) for row in sample]
    columns = choose_columns({name: _column(padded, names, name) for name in names}, context)
    describe(columns, context)
    context.report.separator = separator or ","

    shape = _Shape(names, header, columns, padded, separator, context)
    blocks = chain([(rows, numbers)], blocks)
    for block, block_numbers in (
        _without_totals(blocks, context) if context.options.labelled else blocks
    ):
        block, block_numbers = shape.evened(block, block_numbers)
        cells = Rows(block_numbers, partial(_column, block, names), partial(_records, block, names))
        yield make_batch(cells, columns, context)


def _from_first_filled(blocks: Iterator[Numbered[Cells]]) -> Iterator[Numbered[Cells]]:
    for rows, numbers in blocks:
        first = next((i for i, row in enumerate(rows) if filled(row)), None)
        if first is not None:
            return chain([(rows[first:], numbers[first:])], blocks)
    return blocks


def _without_totals(
    blocks: Iterator[Numbered[Cells]], context: ReadContext
) -> Iterator[Numbered[Cells]]:
    """Holds back a row like "Total, 212" until it is known whether it is the last."""
    held: Numbered[Cells] | None = None
    for rows, numbers in blocks:
        last = next((i for i in reversed(range(len(rows))) if filled(rows[i])), None)
        if last is None:
            continue
        if held:
            yield held
        held = None
        first, *rest = filter(None, map(str.strip, rows[last]))
        if _TOTAL.fullmatch(first) and rest and all(map(is_number, rest)):
            held = [rows[last]], [numbers[last]]
            rows, numbers = rows[:last], numbers[:last]
        yield rows, numbers
    if held:
        context.skip("a row of totals", held[1][0])


def _has_row_names(header: Cells, sample: list[Cells]) -> bool:
    """R writes each row's number before it, and no heading for that."""
    return len(sample) > 1 and all(
        len(row) == len(header) + 1 and row[0] == str(number)
        for number, row in zip(count(1), sample)
    )


def _width(header: Cells, sample: list[Cells], separator: str | None) -> int:
    """How many columns there are. What a few rows hold beyond them has spilled over."""
    if separator is None:
        return max(map(_reach, [header, *sample]))
    if header:
        return max(_reach(header), min(len(header), _typical_reach(sample)))
    lengths = Counter(map(len, sample))
    if len(lengths) == 1:
        return _typical_reach(sample) if _mostly_empty_end(sample) else len(sample[0])
    # Prose that is not quoted splits into any number of cells, but never into fewer than this.
    common = [length for length, rows in lengths.items() if 10 * rows >= len(sample)]
    prose = sum(row[-1][:1] == " " for row in sample if len(row) > min(common or lengths))
    return min(common or lengths) if prose else lengths.most_common(1)[0][0]


def _mostly_empty_end(sample: list[Cells]) -> bool:
    return _typical_reach(sample) > 1 and 20 * filled([row[-1] for row in sample]) < len(sample)


class _Shape:
    """Gives every row a cell for each column, and drops the rows that are not data."""

    def __init__(
        self,
        names: list[str],
        header: Cells,
        columns: Columns,
        sample: list[Cells],
        separator: str | None,
        context: ReadContext,
    ) -> None:
        self._width = len(names)
        self._header = header
        self._separator = separator
        self._context = context
        self._text = max(map(names.index, columns.texts))
        self._label = None if columns.label is None else names.index(columns.label)
        regular = [row for row in sample if _reach(row) <= self._width]
        self._labels = set() if self._label is None else {r[self._label].strip() for r in regular}
        self._blank_lines: list[int] = []

    def evened(self, rows: list[Cells], numbers: Sequence[int]) -> Numbered[Cells]:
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
        width, text, label = self._width, self._text, self._label
        extra = _reach(row) - width
        if extra <= 0:
            return row[:width] + [""] * (width - len(row))
        if self._separator is None:
            return row
        if text < width - 1:
            # Only the label can tell whether it is the text that was split.
            label_moved = label is not None and label > text
            stayed = label is not None and row[label].strip() in self._labels
            moved = label is not None and label_moved and row[label + extra].strip() in self._labels
            if label_moved and stayed and not moved:
                return row
            if not moved or stayed:
                raise InputError(
                    f"{self._context.place(number)} has {width + extra} cells where the table has "
                    f"{width}: put quotes round the cell that holds {self._separator!r}"
                )
        self._context.note("cells past the last column were joined back into the text", number)
        end = text + extra + 1
        return [*row[:text], self._separator.join(row[text:end]), *row[end : width + extra]]
