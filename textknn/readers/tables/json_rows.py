"""JSON Lines and JSON arrays, both streamed."""

import contextlib
import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from itertools import chain, repeat, starmap
from typing import Any

import orjson

from textknn.common.errors import InputError
from textknn.common.unicode import without_surrogates
from textknn.readers.content import BLOCK_BYTES, Content, byte_blocks, check_document_size, numbered
from textknn.readers.context import Batches, ReadContext
from textknn.readers.decoding import text_chunks
from textknn.readers.tables.label_studio import is_task, task_as_row
from textknn.readers.tables.marks import PICKED
from textknn.readers.tables.rows import NumberedRows, RowBlock, Table, take_sample
from textknn.readers.tables.sniffing.columns import ColumnChoice
from textknn.readers.tables.sniffing.profile import SAMPLE_ROWS, is_column_name

SETTINGS_KEY = "textknn"
# An object left open at the end of the first line is indented JSON, not JSON Lines.
_INDENTED = re.compile(r"\s*\{(?:[^\n]*[{\[,])?[ \t\r]*\n(?!\{)")
_ARRAY_A_LINE = re.compile(r"\s*\[[^\n]*\][ \t\r]*\n\s*\[")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_SPACE = re.compile(r"\s*")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Python writes NaN and lone surrogates into JSON. Its own parser reads them; orjson does not.
_LENIENT = json.JSONDecoder(strict=False)


def read_json(content: Content, context: ReadContext) -> Batches:
    if table := open_table(content, context):
        yield from table.batches(context)


def read_lines(
    chunks: Iterator[bytes], first_line: int, table: Table, context: ReadContext
) -> Batches:
    """Reads a range of a JSON Lines file, with the columns that were chosen at its start."""
    blocks = starmap(_block, _lines(chunks, context, first_line))
    return Table(table.columns, blocks).batches(context)


def open_table(content: Content, context: ReadContext) -> Table | None:
    """Reads far enough to choose the columns. None if there are no rows."""
    encoding = context.options.encoding or json.detect_encoding(content.head)
    head = content.head.decode(encoding, "ignore").removeprefix("\ufeff").replace("\r", "\n")
    text = text_chunks(content.chunks(), context, encoding)
    values: Iterator[NumberedRows[Any]]
    if (head.lstrip().startswith("[") and not _ARRAY_A_LINE.match(head)) or _INDENTED.match(head):
        values = numbered(_ValueStream(text, context).blocks())
    elif encoding in ("utf-8", "utf-8-sig"):
        values = _lines(content.chunks(), context)
    else:
        values = _lines(map(str.encode, text), context)

    sample, numbers = take_sample(values, context)
    records, numbers = _unwrapped(_as_records(sample), numbers, context)
    exported = bool(records) and isinstance(records[0].get(SETTINGS_KEY), dict)
    if exported:
        context.report.index_settings = records[0].pop(SETTINGS_KEY)
        if not records[0]:
            del records[0], numbers[0]
    if not records:
        return None
    blocks = starmap(_block, chain([(records, numbers)], values))
    options = context.options
    if exported and not (options.text_columns or options.label_column):
        id_, separator = options.id_column or "id", options.label_separator
        columns = ColumnChoice(["text"], ["label"], id_, separator, picked=PICKED, is_export=True)
        if not options.labelled:
            context.report.options_used["text_columns"] = columns.texts
        return Table(columns, blocks)
    names = list(dict.fromkeys(chain.from_iterable(records[:SAMPLE_ROWS])))
    return Table.of(names[:SAMPLE_ROWS], blocks, context)


def _block(values: list[Any], numbers: Sequence[int]) -> RowBlock:
    records = _as_records(values)
    return RowBlock(numbers, lambda name: list(map(dict.get, records, repeat(name))), records.copy)


def _as_records(values: list[Any]) -> list[dict[str, Any]]:
    if set(map(type, values)) == {dict}:
        return list(map(task_as_row, values)) if is_task(values[0]) else values
    return [_as_record(value) for value in values]


def _as_record(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {f"column {number}": cell for number, cell in enumerate(value, 1)}
    return value if isinstance(value, dict) else {"text": value}


def _unwrapped(
    records: list[dict[str, Any]], numbers: list[int], context: ReadContext
) -> tuple[list[dict[str, Any]], list[int]]:
    """The rows of a file such as {"version": 2, "data": [{...}, {...}]}, or of pandas' columns."""
    if len(records) == 1:
        items = records[0].items()
        if items and all(isinstance(v, dict) and v for _, v in items):
            names = dict.fromkeys(chain.from_iterable(records[0].values()))
            if any(len(column) == len(names) for _, column in items):
                records = [{name: column.get(row) for name, column in items} for row in names]
                return records, list(range(1, len(records) + 1))
        tables = [v for _, v in items if isinstance(v, list) and v and isinstance(v[0], dict)]
        has_text = any(isinstance(v, str) and is_column_name(name, context) for name, v in items)
        if len(tables) == 1 and not has_text:
            return _as_records(tables[0]), list(range(1, len(tables[0]) + 1))
    return records, numbers


def _lines(
    chunks: Iterator[bytes], context: ReadContext, first: int = 1
) -> Iterator[NumberedRows[Any]]:
    for block in byte_blocks(chunks, context.file):
        lines = io.BytesIO(block).readlines()
        numbers = range(first, first + len(lines))
        first += len(lines)
        parsed: NumberedRows[Any] | None = None
        if not _must_keep_long_number(block, context):
            with contextlib.suppress(orjson.JSONDecodeError):
                parsed = list(map(orjson.loads, lines)), numbers
        if parsed is None:
            # Files joined by cat keep their byte-order marks.
            lines = [line.removeprefix(BOM_UTF8) for line in lines]
            filled = {n: line for n, line in zip(numbers, lines, strict=True) if line.strip()}
            parsed = [_parse_line(line, n, context) for n, line in filled.items()], list(filled)
        yield parsed


def _must_keep_long_number(data: bytes, context: ReadContext) -> bool:
    """orjson rounds integers of over 64 bits, which would change an id or a row to write back."""
    if context.options.labelled and not context.options.value_of("id_column"):
        return False
    zeros = data.translate(_DIGITS_AS_ZEROS)
    return b"0" * 20 in zeros or b"-" + b"0" * 19 in zeros


def _parse_line(line: bytes, number: int, context: ReadContext) -> Any:
    if not _must_keep_long_number(line, context):
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(line)
    try:
        return _storable(_LENIENT.decode(line.decode().rstrip()))
    except UnicodeDecodeError:
        raise InputError(
            f"{context.place(number)} is not UTF-8, as JSON must be: give the file's `encoding=`"
        ) from None
    except (ValueError, RecursionError) as error:
        raise _malformed(error, number, context) from None


def _storable(value: Any) -> Any:
    return _LENIENT.decode(without_surrogates(json.dumps(value, ensure_ascii=False)))


def _malformed(error: Exception | str, line: int, context: ReadContext) -> InputError:
    cause = "nested too deeply" if isinstance(error, RecursionError) else error
    cause = str(getattr(error, "msg", cause)).removesuffix(" at").removesuffix(" starting")
    return InputError(
        f"{context.place(line)} is not valid JSON ({cause}): mend or remove that line"
    )


class _ValueStream:
    """Parses the items of a top-level array, or any other top-level values, one at a time."""

    def __init__(self, chunks: Iterator[str], context: ReadContext) -> None:
        self._chunks = chunks
        self._context = context
        self._text = ""
        self._position = 0
        self._lines_dropped = 0
        self._refills = 0

    def blocks(self) -> Iterator[list[Any]]:
        """The values, in a block for each time that more of the file was read."""
        block: list[Any] = []
        refills = 1
        for value in self._values():
            block.append(value)
            if self._refills != refills:
                yield block
                block = []
                refills = self._refills
        yield block

    def _values(self) -> Iterator[Any]:
        while start := self._peek():
            if start != "[":
                yield self._value()
                continue
            self._position += 1
            while self._peek() != "]":
                yield self._value()
                after = self._peek()
                if after == ",":
                    self._position += 1
                elif after != "]":
                    cause = "expected , or ]" if after else "the array is never closed"
                    raise _malformed(cause, self._line(self._position), self._context)
            self._position += 1

    def _peek(self) -> str:
        """Moves to the next character that is not a space. Empty at the end of the file."""
        while True:
            self._position = _SPACE.match(self._text, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._refill():
                return self._text[self._position : self._position + 1]

    def _value(self) -> Any:
        while True:
            start = self._position
            try:
                value, end = _LENIENT.raw_decode(self._text, start)
                if _ESCAPED_SURROGATE.search(self._text, start, end):
                    value = _storable(value)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if cut_short and self._refill():
                    continue
                raise _malformed(error, self._line(error.pos), self._context) from None
            except (ValueError, RecursionError) as error:
                raise _malformed(error, self._line(start), self._context) from None
            # A number near the end may go on in the next chunk.
            if end < len(self._text) - 2 or not self._refill():
                self._position = end
                return value

    def _refill(self) -> bool:
        """Reads as much again as is left, so that a long value is not parsed over and over."""
        left = len(self._text) - self._position
        check_document_size(left, self._context.file)
        more = "".join(next(self._chunks, "") for _ in range(2 + left // BLOCK_BYTES))
        if more:
            self._lines_dropped += self._text.count("\n", 0, self._position)
            self._text, self._position = self._text[self._position :] + more, 0
            self._refills += 1
        return bool(more)

    def _line(self, position: int) -> int:
        return self._lines_dropped + self._text.count("\n", 0, position) + 1
