"""Tells from the first rows of a CSV file or a worksheet where its table is, and how wide."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice, repeat
from typing import NamedTuple

from textknn.common import limits
from textknn.common.errors import LimitError
from textknn.readers.context import ReadContext
from textknn.readers.tables.sniffing.columns import ColumnChoice, choose_columns
from textknn.readers.tables.sniffing.header import (
    Cells,
    filled,
    filled_width,
    find_start,
    typical_width,
)
from textknn.readers.tables.sniffing.profile import SAMPLE_ROWS, is_number

_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)


class Shape(NamedTuple):
    """The layout of a grid of cells.

    Attributes:
        titles: How many rows stand above the table.
        header: Its first row, or no cells if that is data.
        names: A name for each of its columns.
        text, label: The positions of the last text column and of the first label column, or -1.
        labels: The cells that were seen in that label column.
    """

    titles: int
    header: Cells
    names: list[str]
    columns: ColumnChoice
    text: int
    label: int
    labels: set[str]


def sniff_shape(rows: list[Cells], separator: str | None, context: ReadContext) -> Shape:
    if typical_width(rows[:SAMPLE_ROWS]) > limits.TABLE_COLUMNS:
        raise LimitError(f"{context.file} has over {limits.TABLE_COLUMNS:,} columns: keep fewer")
    start, has_header = find_start(rows[:SAMPLE_ROWS], context)
    header = rows[start] if has_header else []
    sample = list(islice(filter(filled, rows[start + has_header :]), SAMPLE_ROWS))
    if len(sample) > 1 and is_total(sample[-1]):
        sample.pop()
    # R writes each row's number before the row, and no heading for that.
    if min(len(header), len(sample)) > 1 and all(
        (len(row), row[0]) == (len(header) + 1, str(n)) for n, row in enumerate(sample, 1)
    ):
        header = ["", *header]
    width = min(_width(header, sample, separator), limits.TABLE_COLUMNS)
    names = column_names(header, width)
    sample = [row + [""] * (width - len(row)) for row in sample]
    cells = {name: [row[n] for row in sample] for n, name in enumerate(names)}
    columns = choose_columns(cells, context)
    text = max((n for n, name in enumerate(names) if name in columns.texts), default=0)
    label = next((n for n, name in enumerate(names) if name in columns.labels), -1)
    labels = {row[label].strip() for row in sample if filled_width(row) <= width}
    return Shape(start, header, names, columns, text, label, labels)


def column_names(header: Sequence[str], width: int) -> list[str]:
    """A distinct name for each of `width` columns."""
    names: dict[str, None] = {}
    for number, heading in zip(range(1, width + 1), chain(header, repeat("")), strict=False):
        name = heading.strip() or f"column {number}"
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def is_total(row: Cells) -> bool:
    first, *rest = filter(None, map(str.strip, row))
    return bool(_TOTAL.fullmatch(first) and rest) and all(map(is_number, rest))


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
