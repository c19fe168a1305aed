"""CSV, TSV and their kin, parsed strictly so that a stray quote cannot swallow later rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from textknn import limits
from textknn.errors import LimitError
from textknn.readers.content import Content
from textknn.readers.context import Batches, ReadContext, UnlabelledError
from textknn.readers.decoding import text_blocks
from textknn.readers.tables.header import Cells, filled, named_header, read_grid
from textknn.readers.tables.infer_columns import ColumnProfile, word_count
from textknn.readers.tables.rows import Numbered

# Ties go to the first: the later ones are commoner in prose.
_SEPARATORS = "\t|;,"
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[\t|;,]*\n', re.IGNORECASE)
_OPENING_QUOTE = re.compile(' *"')
_TRIAL_ROWS = 200


class _Dialect(NamedTuple):
    separator: str
    quoted: bool = True
    spaced: bool = False

    def reader(self, lines: Iterator[str], strict: bool = True) -> Any:
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )


def read_csv(content: Content, context: ReadContext, separators: str = _SEPARATORS) -> Batches:
    dialect, _, blocks = _open(content, context, separators)
    return read_grid(blocks, context, dialect.separator)


def read_tsv(content: Content, context: ReadContext) -> Batches:
    return read_csv(content, context, "\t")


def read_unannounced_table(content: Content, context: ReadContext) -> Batches:
    """A text file from which labels are expected: a table, if it is plainly not prose."""
    dialect, trial, blocks = _open(content, context, _SEPARATORS)
    rows = [row for row in trial if filled(row)]
    if rows and not _is_table(rows, dialect, context):
        raise UnlabelledError(context.file)
    return read_grid(blocks, context, dialect.separator)


def _is_table(rows: list[Cells], dialect: _Dialect, context: ReadContext) -> bool:
    split = [row for row in rows if filled(row) > 1]
    if len(split) < max(2, 0.7 * len(rows)):
        return False
    if dialect.separator == "\t" or named_header(rows, context) is not None:
        return True
    ends = ([row[end] for row in split] for end in (0, -1))
    return any(ColumnProfile("", cells).repeats for cells in ends)


def _open(
    content: Content, context: ReadContext, separators: str
) -> tuple[_Dialect, list[Cells], Iterator[Numbered[Cells]]]:
    """The dialect, the first rows in it, and all the rows."""
    # The limit is the whole process's, so it is only ever raised. Ours is checked on the lines.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.DOCUMENT_BYTES))
    blocks = text_blocks(content, context)
    start = next(blocks, "")
    first_line = 1
    if declared := _SEP_LINE.match(start):
        separators, start, first_line = declared.group(1), start[declared.end() :], 2
    if start.count("\n") < _TRIAL_ROWS:
        start += next(blocks, "")
    lines = _lines(start.lstrip("\n"))
    dialects = [_dialect(separator, start, lines) for separator in separators]
    trials = {dialect: _trial(dialect, lines) for dialect in dialects}
    scores = {dialect: _score(rows, context) for dialect, rows in trials.items()}
    dialect = max(scores, key=scores.__getitem__)
    if scores[dialect] == 0 and len(trials) > 1:
        # One column. No text holds this separator, so none is split.
        dialect = _Dialect("\x1f")
    rows = _Parser(dialect, context, first_line).blocks(chain([start], blocks))
    return dialect, trials.get(dialect) or _trial(dialect, lines), rows


def _lines(block: str) -> list[str]:
    # str.splitlines would also split at form feeds and U+2028.
    return io.StringIO(block, newline="\n").readlines()


def _dialect(separator: str, start: str, lines: list[str]) -> _Dialect:
    dialect = _Dialect(separator)
    if start.count(f'{separator} "') > start.count(f'{separator}"'):
        # Either cells are written `a, "b"`, and then the rows come out even, or prose quotes.
        spaced = dialect._replace(spaced=True)
        rows = [row for row in _trial(spaced, lines) if len(row) > 1]
        if _commonest_length_count(rows) >= 0.9 * len(rows):
            dialect = spaced
    if separator == "\t" and '"' in start:
        # Many tab-separated files know no quoting. Their quotes give them away by making no sense.
        lines = list(filter(str.strip, lines))
        if len({line.count("\t") for line in lines}) == 1 and "\t" in start:
            try:
                quoted = len(list(dialect.reader(iter(lines)))) == len(lines)
            except csv.Error:
                quoted = False
            return dialect._replace(quoted=quoted)
    return dialect


def _commonest_length_count(rows: list[Cells]) -> int:
    return max(Counter(map(len, rows)).values(), default=0)


def _trial(dialect: _Dialect, lines: list[str]) -> list[Cells]:
    rows = []
    with suppress(csv.Error):
        for row in dialect.reader(iter(lines), strict=False):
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
        separator = re.escape(dialect.separator)
        self._closing_quote = re.compile(rf'(?<!\\)" *(?={separator}|\Z)')

    def blocks(self, blocks: Iterator[str]) -> Iterator[Numbered[Cells]]:
        lines: list[str] = []
        carried = fresh = 0
        for block in blocks:
            lines += _lines(block)
            fresh += len(block)
            # A very long cell is tried again only when twice as much of it is at hand.
            if fresh >= carried:
                yield self._parse(lines, more_follow=True)
                carried, fresh = sum(map(len, lines)), 0
                if carried > limits.DOCUMENT_BYTES:
                    raise self._endless_cell(self._first_line)
        yield self._parse(lines, more_follow=False)

    def _parse(self, lines: list[str], more_follow: bool) -> Numbered[Cells]:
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
                    if end > done + 1 and self._are_rows(lines[done:end]):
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
        """Whether the lines within a pair of quotes are rows. Prose has commas, but not tabs."""
        tabs = {line.count("\t") for line in lines} if self._dialect.separator == "\t" else {0}
        return len(lines) > 1 and len(tabs) == 1 and 0 not in tabs

    def _split_loosely(self, line: str) -> Cells:
        """Quotes count only where they enclose a whole cell."""
        line = line.removesuffix("\n")
        separator = self._dialect.separator
        cells: Cells = []
        start, may_close = 0, True
        while start <= len(line):
            opening = _OPENING_QUOTE.match(line, start) if may_close else None
            closing = opening and self._closing_quote.search(line, opening.end())
            if opening and closing:
                quoted = line[opening.end() : closing.start()]
                cells.append(quoted.replace('\\"', '"').replace('""', '"'))
                start = closing.end() + 1
                continue
            # Searching the rest of the line in vain once is enough.
            may_close = may_close and not opening
            end = line.find(separator, start)
            cells.append(line[start:] if end < 0 else line[start:end])
            start += len(cells[-1]) + 1
        return cells
