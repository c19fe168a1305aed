"""CSV, TSV and the like. They are parsed strictly, so a stray quote cannot swallow later rows."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, tee

from textknn.common import limits
from textknn.common.errors import LimitError
from textknn.readers.content import Content
from textknn.readers.context import Batches, ReadContext
from textknn.readers.decoding import text_blocks
from textknn.readers.tables.grid import open_grid, whole_spreadsheet
from textknn.readers.tables.rows import NumberedRows
from textknn.readers.tables.sniffing.columns import NoTextColumnError
from textknn.readers.tables.sniffing.dialect import TRIAL_ROWS, Dialect, sniff_dialect, split_lines
from textknn.readers.tables.sniffing.header import Cells

# A tie goes to the earlier separator, since the later ones are commoner in prose.
_SEPARATORS = "\t|;,"
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[\t|;,]*\n', re.IGNORECASE)


def read_tsv(content: Content, context: ReadContext) -> Batches:
    return read_csv(content, context, "\t")


def read_text_as_table(content: Content, context: ReadContext) -> Batches:
    """Reads a text file that must hold labels, if it is clearly a table and not prose."""
    return read_csv(content, context, maybe_prose=True)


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
    if start.count("\n") < TRIAL_ROWS and not context.is_waiting():
        start += next(blocks, "")
    dialect = sniff_dialect(start, separators, context, maybe_prose)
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


class _Parser:
    """Parses blocks of lines into rows, each numbered by the line that it starts on."""

    def __init__(self, dialect: Dialect, context: ReadContext, first_line: int) -> None:
        self._dialect = dialect
        self._context = context
        self._first_line = first_line

    def blocks(self, blocks: Iterator[str]) -> Iterator[NumberedRows[Cells]]:
        lines: list[str] = []
        carried = fresh = 0
        for block in blocks:
            lines += split_lines(block)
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
