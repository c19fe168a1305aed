"""Tells from the first lines of a delimited file how its cells are written."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from textknn.common import limits
from textknn.readers.context import ReadContext, UnlabelledError
from textknn.readers.tables.sniffing.header import Cells, filled, marked_header, named_header
from textknn.readers.tables.sniffing.profile import ColumnProfile, word_count

TRIAL_ROWS = 200


class Dialect(NamedTuple):
    """How cells are written: whether quotes count, and whether a space follows the separator.

    A `standard` file is known to follow the rules of CSV, so none of its quotes is a stray one.
    """

    separator: str
    quoted: bool = True
    spaced: bool = False
    standard: bool = False

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )


def sniff_dialect(start: str, separators: str, context: ReadContext, maybe_prose: bool) -> Dialect:
    """The dialect under which the start of a file looks most like a table.

    Raises:
        UnlabelledError: The file may be prose, and is not clearly a table.
    """
    lines = split_lines(start.lstrip("\n"))
    dialects = [_dialect(separator, start, lines) for separator in separators]
    scores = {dialect: _score(_trial(dialect, lines), context) for dialect in dialects}
    dialect = max(scores, key=lambda dialect: (dialect.standard, scores[dialect]))
    if scores[dialect] == 0 and len(scores) > 1:
        dialect = Dialect("\x1f")  # The table has one column, so split at what no text holds.
    rows = list(filter(filled, _trial(dialect, lines))) if maybe_prose else []
    if rows and not _is_table(rows, dialect, context):
        raise UnlabelledError(context.file)
    return dialect


def _is_table(rows: list[Cells], dialect: Dialect, context: ReadContext) -> bool:
    split = [row for row in rows if filled(row) > 1]
    if len(split) < max(2, 0.7 * len(rows)):
        return False
    if dialect.separator == "\t" or named_header(rows, context) is not None:
        return True
    ends = ([row[end] for row in split] for end in (0, -1))
    return any(ColumnProfile("", cells).repeats for cells in ends)


def split_lines(block: str) -> list[str]:
    # str.splitlines would also split at form feeds and U+2028.
    return io.StringIO(block, newline="\n").readlines()


def _dialect(separator: str, start: str, lines: list[str]) -> Dialect:
    dialect = Dialect(separator)
    if marked_header(_trial(dialect, lines[:1])) is not None:
        return dialect._replace(standard=True)
    if start.count(f'{separator} "') > start.count(f'{separator}"'):
        # If cells are written as `a, "b"`, the rows come out even. Otherwise these are quotations.
        spaced = dialect._replace(spaced=True)
        rows = [row for row in _trial(spaced, lines) if len(row) > 1]
        if _commonest_length_count(rows) >= 0.9 * len(rows):
            dialect = spaced
    if separator == "\t" and '"' in start:
        # Many tab-separated files never quote. If quoting breaks even lines, this is one of them.
        lines = list(filter(str.strip, lines))
        if len({line.count("\t") for line in lines}) == 1 and "\t" in start:
            try:
                quoted = len(list(dialect.reader(lines))) == len(lines)
            except csv.Error:
                quoted = False
            return dialect._replace(quoted=quoted)
    return dialect


def _commonest_length_count(rows: list[Cells]) -> int:
    return max(Counter(map(len, rows)).values(), default=0)


def _trial(dialect: Dialect, lines: list[str]) -> list[Cells]:
    rows = []
    with suppress(csv.Error):
        for row in dialect.reader(lines, strict=False):
            rows.append(row[: limits.TABLE_COLUMNS])
            if len(rows) == TRIAL_ROWS:
                break
    return rows


def _score(rows: list[Cells], context: ReadContext) -> float:
    """How much the rows look like a table of several columns. Zero if not at all."""
    header = named_header(rows, context)
    if header is not None:
        if len(rows[header]) == 1:
            return 0
        rows = rows[header:]
    rows = [row for row in rows if filled(row)]
    split = [row for row in rows if len(row) > 1]
    if header is None and 2 * len(split) <= len(rows):
        return 0
    # Punctuation has a space after it, and words before it; a separator seldom has both.
    prose = sum(row[1][:1] == " " and word_count(row[0]) > 1 for row in split)
    even = _commonest_length_count(split)
    if header is None and even < len(rows) and 2 * prose > len(split):
        return 0
    return (header is not None) + (len(split) + even - prose / 2) / (2 * len(rows))
