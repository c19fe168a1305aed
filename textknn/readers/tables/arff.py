"""Weka's ARFF format: a line for each attribute, and then rows with backslash escapes."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, starmap

from textknn.common.errors import InputError
from textknn.readers.content import Content
from textknn.readers.context import Batches, ReadContext, UnsupportedError
from textknn.readers.decoding import text_blocks
from textknn.readers.tables.grid import block_of
from textknn.readers.tables.labels import QUOTED
from textknn.readers.tables.rows import NumberedRows, Table, take_sample
from textknn.readers.tables.sniffing.shape import column_names

_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)", re.IGNORECASE)
_CELL = re.compile(rf",\s*+({QUOTED}(?=\s*+(?:,|$))|[^,]*+)")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}


def read_arff(content: Content, context: ReadContext) -> Batches:
    header: list[str] = []
    blocks = _blocks(content, context, header)
    rows, numbers = take_sample(blocks, context)
    if rows:
        names = column_names(header, len(header))
        parsed = starmap(partial(block_of, names), chain([(rows, numbers)], blocks))
        yield from Table.of(names, parsed, context).batches(context)


def _blocks(content: Content, context: ReadContext, header: list[str]) -> Iterator[NumberedRows]:
    """The rows. The attributes' names, which come before them, are added to `header`."""
    number = 0
    in_data = False
    for block in text_blocks(content, context):
        rows = {}
        for line in map(str.strip, block.split("\n")[:-1]):
            number += 1
            if not in_data:
                in_data = line.lower().startswith("@data")
                if attribute := _ATTRIBUTE.match(line):
                    header.append(_value(attribute[1]))
            elif line.startswith("{"):
                raise UnsupportedError(context.file, "sparse ARFF", "save it as CSV")
            elif line and not line.startswith("%"):
                rows[number] = list(map(_value, _CELL.findall("," + line)))
                if len(rows[number]) != len(header):
                    raise InputError(
                        f"{context.place(number)} has {len(rows[number])} values for "
                        f"{len(header)} attributes: check its quotes"
                    )
        yield list(rows.values()), list(rows)
    if number and not in_data:
        raise InputError(f"{context.file} has no @data line, as ARFF must: give its `format=`")


def _value(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), cell[1:-1])
    return "" if cell == "?" else cell
