"""CSV, TSV and the like. They are parsed strictly, so a stray quote cannot swallow later rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, tee
from typing import Any, NamedTuple

from textknn import limits
from textknn.errors import LimitError
from textknn.readers.content import Content
from textknn.readers.context import Batches, ReadContext, UnlabelledError
from textknn.readers.decoding import text_blocks
from textknn.readers.tables.columns import NoTextColumnError
from textknn.readers.tables.grid import open_grid, whole_spreadsheet
from textknn.readers.tables.header import Cells, filled, marked_header, named_header
from textknn.readers.tables.profile import ColumnProfile, word_count
from textknn.readers.tables.rows import NumberedRows

# A tie goes to the earlier separator, since the later ones are commoner in prose.
_SEPARATORS = "\t|;,"
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[\t|;,]*\n', re.IGNORECASE)
_TRIAL_ROWS = 200


class _Dialect(NamedTuple):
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


def read_tsv(content: Content, context: ReadContext) -> Batches:
    return read_csv(content, context, "\t")


def read_text_as_table(content: Content, context: ReadContext) -> Batches:
    """Reads a text file that must hold labels, if it is clearly a table and not prose."""
    return read_csv(content, context, maybe_prose=True)


def _is_table(rows: list[Cells], dialect: _Dialect, context: ReadContext) -> bool:
    split = [row for row in rows if filled(row) > 1]
    if len(split) < max(2, 0.7 * len(rows)):
        return False
    if dialect.separator == "\t" or named_header(rows, context) is not None:
        return True
    ends = ([row[end] for row in split] for end in (0, -1))
    return any(ColumnProfile("", cells).repeats for cells in ends)


def read_csv(
    content: Content, context: ReadContext, separators: str = _SEPARATORS, maybe_prose: bool = False
) -> Batches:
    # This limit applies to the whole process, so it is only ever raised. `_Parser` checks ours.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.DOCUMENT_BYTES))
    blocks = text_blocks(content, context)
    start = next(blocks, "")
    first_line = 1
    if declared := _SEP_LINE.match(start):
        separators = declared[1]
        start = start[declared.end() :]
        first_line = 2
    while context.is_waiting() and start.strip().count("\n") < 1 and (more := next(blocks, "")):
        start += more  # A header alone does not show the dialect.
    if start.count("\n") < _TRIAL_ROWS and not context.is_waiting():
        start += next(blocks, "")
    lines = _lines(start.lstrip("\n"))
    dialects = [_dialect(separator, start, lines) for separator in separators]
    trials = {dialect: _trial(dialect, lines) for dialect in dialects}
    scores = {dialect: _score(rows, context) for dialect, rows in trials.items()}
    dialect = max(scores, key=lambda dialect: (dialect.standard, scores[dialect]))
    if scores[dialect] == 0 and len(trials) > 1:
        dialect = _Dialect("\x1f")  # The table has one column, so split at what no text holds.
    rows = list(filter(filled, trials.get(dialect) or _trial(dialect, lines)))
    if maybe_prose and rows and not _is_table(rows, dialect, context):
        raise UnlabelledError(context.file)
    blocks, from_the_start = tee(chain([start], blocks))
    parsed = _Parser(dialect, context, first_line).blocks(blocks)
    try:
        table = open_grid(parsed, context, dialect.separator)
    except NoTextColumnError:
        if not context.is_among_documents:
            raise
        yield whole_spreadsheet(from_the_start, context)
        return
    del from_the_start  # It would keep every block in memory.
    if table:
        yield from table.batches(context)


def _lines(block: str) -> list[str]:
    # str.splitlines would also split at form feeds and U+2028.
    return io.StringIO(block, newline="\n").readlines()


def _dialect(separator: str, start: str, lines: list[str]) -> _Dialect:
    dialect = _Dialect(separator)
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


def _trial(dialect: _Dialect, lines: list[str]) -> list[Cells]:
    rows = []
    with suppress(csv.Error):
        for row in dialect.reader(lines, strict=False):
            rows.append(row[: limits.TABLE_COLUMNS])
            if len(rows) == _TRIAL_ROWS:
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


class _Parser:
    """Parses blocks of lines into rows, each numbered by the line that it starts on."""

    def __init__(self, dialect: _Dialect, context: ReadContext, first_line: int) -> None:
        self._dialect = dialect
        self._context = context
        self._first_line = first_line

    def blocks(self, blocks: Iterator[str]) -> Iterator[NumberedRows[Cells]]:
        lines: list[str] = []
        carried = fresh = 0
        for block in blocks:
            lines += _lines(block)
            fresh += len(block)
            # A very long cell is tried again only when twice as much of it is at hand.
            if fresh >= carried or self._context.is_waiting():
                yield self._parse(lines, more_follow=True)
                carried, fresh = sum(map(len, lines)), 0
                if carried > limits.DOCUMENT_BYTES:
                    raise self._endless_cell(self._first_line)
        yield self._parse(lines, more_follow=False)

    def _parse(self, lines: list[str], more_follow: bool) -> NumberedRows[Cells]:
        """Removes from `lines` what it parses, which leaves a row that is not yet complete."""
        rows: list[Cells] = []
        numbers: list[int] = []
        first, done = self._first_line, 0
        while done < len(lines):
            start = done
            reader = self._dialect.reader(map(lines.__getitem__, range(start, len(lines))))
            try:
                for row in reader:
                    end = start + reader.line_num
                    if end > done + 1 and "\t" in "".join(row) and self._are_rows(lines[done:end]):
                        break
                    rows.append(row)
                    numbers.append(first + done)
                    done = end
            except csv.Error as error:
                if "field limit" in str(error):
                    raise self._endless_cell(first + done) from None
                if more_follow and "end of data" in str(error) and not self._are_rows(lines[done:]):
                    break
            if done < len(lines):
                self._context.note("a stray quote was read as part of the text", first + done)
                rows.append(self._split_loosely(lines[done]))
                numbers.append(first + done)
                done += 1
        del lines[:done]
        self._first_line += done
        return rows, numbers

    def _endless_cell(self, line: int) -> LimitError:
        return LimitError(
            f"{self._context.place(line)} opens a quote that is not closed within the limit of "
            f"{limits.DOCUMENT_BYTES // 2**20} MB: close it, or shorten that cell"
        )

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether quoted lines are really rows: each has the same number of tabs, unlike prose."""
        tabs = {line.count("\t") for line in lines} if self._dialect.separator == "\t" else {0}
        return len(lines) > 1 and len(tabs) == 1 and 0 not in tabs and not self._dialect.standard

    def _split_loosely(self, line: str) -> Cells:
        """Splits a line that has a stray quote. Quotes count only around a whole cell."""
        line = self._dialect.separator + line.removesuffix("\n")
        separator = re.escape(self._dialect.separator)
        closing = rf'(?<!\\)" *(?={separator}|\Z)'
        # No quoted cell is sought past the last closing quote, which keeps the time linear.
        end = max((found.end() for found in re.finditer(closing, line)), default=0)
        found = re.findall(rf'{separator}(?: *"(.*?){closing}|([^{separator}]*))', line[:end])
        cells = [plain or quoted.replace('\\"', '"').replace('""', '"') for quoted, plain in found]
        return cells + line[end:].split(self._dialect.separator)[1:]
