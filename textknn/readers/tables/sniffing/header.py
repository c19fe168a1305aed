"""Finds the header, if there is one, among the first rows of a CSV file or a worksheet."""

from collections import Counter

from textknn.common import limits
from textknn.common.errors import InputError
from textknn.readers.context import ReadContext
from textknn.readers.tables.marks import MARK, heading_key
from textknn.readers.tables.sniffing.profile import (
    is_asked_for,
    is_column_name,
    is_number,
    word_count,
)

Cells = list[str]

_PREAMBLE_ROWS = 30
_HEADING_WORDS = 4
_ROWS_UNDER_A_LONE_HEADING = 5
_FILE_HEADINGS = ("file", "filename", "path")


def filled(row: Cells) -> int:
    return sum(map(bool, map(str.strip, row)))


def filled_width(row: Cells) -> int:
    """The number of cells up to the last that is filled."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return end


def typical_width(rows: list[Cells]) -> int:
    widths = sorted(filter(None, map(filled_width, rows)))
    return widths[len(widths) // 2] if widths else 0


def _below(rows: list[Cells], header: int, column: int) -> list[str]:
    """A column's filled cells under a would-be header, but for repeats of that header."""
    cells = (r[column] for r in rows[header + 1 :] if column < len(r) and r != rows[header])
    return list(filter(None, map(str.strip, cells)))


def _stands_out(heading: str, cells: list[str]) -> bool:
    """Whether a brief cell is unlike those below it: they are numbers, labels or sentences."""
    if not heading or not cells or heading in cells or is_number(heading):
        return False
    singles = list(Counter(cells).values()).count(1)
    return (
        (len(cells) > 1 and all(map(is_number, cells)))
        or (len(cells) >= 4 and 20 * singles < len(cells))
        or (word_count(heading) == 1 < min(map(word_count, cells)) and heading[-1].isalnum())
    )


def _is_data(rows: list[Cells], position: int, context: ReadContext) -> bool:
    """Whether a row's cells come again below it, as labels do, more than they stand out.

    A column can be named after one of its labels, so one such cell does not settle the matter.
    """
    recurring = unlike = 0
    for column, cell in enumerate(map(str.strip, rows[position][:100])):
        cells = _below(rows, position, column)
        recurring += bool(cell) and cells.count(cell) > len(rows) // 200
        if _stands_out(cell, cells):
            unlike += 1 + (word_count(cell) == 1 and is_column_name(cell, context))
    return recurring >= max(unlike, 1)


def marked_header(rows: list[Cells]) -> int | None:
    """The position of the header of a table that textknn wrote."""
    top = enumerate(rows[:_PREAMBLE_ROWS])
    return next((position for position, row in top if MARK in map(heading_key, row)), None)


def named_header(rows: list[Cells], context: ReadContext) -> int | None:
    """The position of a row with familiar headings such as "text" and "label"."""
    if (marked := marked_header(rows)) is not None:
        return marked
    width = typical_width(rows)
    best, most_names = None, 0
    full_rows_above = 0
    for position, row in enumerate(rows[:_PREAMBLE_ROWS]):
        names = sum(is_column_name(cell.strip(), context) for cell in row[: limits.TABLE_COLUMNS])
        is_full = filled(row) >= min(width, 2)
        if names == 1:
            is_first = full_rows_above == 0 and (is_full or _is_lone_heading(rows, position))
            names = is_first and _is_one_name_enough(rows, position, context)
        if names > most_names:
            best, most_names = position, names
        if most_names > 1:
            break
        full_rows_above += is_full and filled_width(row) >= width
    return best


def _is_one_name_enough(rows: list[Cells], position: int, context: ReadContext) -> bool:
    """One familiar name may also be a label such as "question", or a text such as "Great post"."""
    row = rows[position]
    if max(map(word_count, row)) > _HEADING_WORDS and len(rows) < 20:
        return False
    for column, cell in enumerate(row[:100]):
        if is_asked_for(cell, context) and cell not in _below(rows, position, column):
            return True
    words = "".join(row).lower().split()
    is_remark = filled(row) == 1 == typical_width(rows) and len(words) > 1 and words[-1] != "text"
    if is_remark and not context.options.text_columns:
        return False
    return not _is_data(rows, position, context)


def _is_lone_heading(rows: list[Cells], position: int) -> bool:
    """Whether the row heads a single column of prose, whose unquoted commas split its rows."""
    rest = rows[position + 1 :]
    prose = sum(all(cell[:1] == " " for cell in row[1:]) for row in rest if row)
    return position == 0 and len(rows[0]) == 1 and 2 * prose > len(rest) and bool(rest[0])


def _is_word(cell: str) -> bool:
    return word_count(cell) == 1 and cell.replace("_", "").isalpha()


def _looks_like_header(rows: list[Cells], position: int, context: ReadContext) -> bool:
    """Whether a row without familiar names is a header, because it is unlike those below it."""
    headings = [cell.strip() for cell in rows[position]]
    numbered = list(map(str, range(len(headings))))
    if len(headings) > 1 and headings in (numbered, ["", *numbered[:-1]]):
        return True  # pandas numbers the columns that have no names.
    if len(headings) == 1:  # A text can be one word too, but seldom the first and no other.
        below = _below(rows, position, 0)
        fewest = 1 if heading_key(headings[0]) in _FILE_HEADINGS else _ROWS_UNDER_A_LONE_HEADING
        return _is_word(headings[0]) and len(below) >= fewest and not any(map(_is_word, below))
    if any(map(is_number, headings)) or _is_data(rows, position, context):
        return False
    brief = max(map(word_count, headings)) <= _HEADING_WORDS
    # A survey's headings are its questions. Any other sentence is data, whatever its label is.
    if not all(word_count(name) <= _HEADING_WORDS or name.endswith("?") for name in headings):
        return False
    columns = [(name, _below(rows, position, n)) for n, name in enumerate(headings[:100])]
    if any(
        _stands_out(name, cells) and (brief or all(map(is_number, cells)))
        for name, cells in columns
    ):
        return True
    options = context.options
    if brief and context.needs_labels and not (options.text_columns or options.label_column):
        for name, cells in columns:
            lengths = sorted(map(word_count, cells))
            if name and len(cells) >= 3 and 2 * word_count(name) < lengths[len(cells) // 2]:
                raise InputError(
                    f"{context.file}: cannot tell whether its first row is a header: if it is, "
                    f"name a column, as in `text_columns={name!r}`; if not, give its number"
                )
    return False


def find_start(rows: list[Cells], context: ReadContext) -> tuple[int, bool]:
    """Where the table starts below any title, and whether it starts with a header."""
    named = named_header(rows, context)
    if named is not None:
        return named, True
    width = typical_width(rows)
    top = rows[:_PREAMBLE_ROWS]
    full = next((i for i, row in enumerate(top) if filled(row) >= min(width, 2)), 0)
    if _looks_like_header(rows, full, context):
        return full, True
    # Without a header, a row with one cell filled is a title only if it stands apart.
    apart = (i + 1 for i in range(full) if len(rows[i]) <= 1 or not filled(rows[i]))
    return max(apart, default=0), False
