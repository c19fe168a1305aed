"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from textknn.common.errors import MissingExtraError
from textknn.readers.content import BLOCK_BYTES, Content, failures_named, numbered
from textknn.readers.context import Batches, ReadContext
from textknn.readers.tables.rows import RowBlock, Table
from textknn.readers.tables.sniffing.profile import SAMPLE_ROWS

_BATCH_BYTES = 4 * 2**20


def read_parquet(content: Content, context: ReadContext) -> Batches:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise MissingExtraError(f"Reading {context.file}", "parquet") from None

    def column(batch: Any, name: str) -> list[Any]:
        with failures_named(context.file):
            return _values(batch.column(name))

    def records(batch: Any) -> list[dict[str, Any]]:
        rows = zip(*(column(batch, name) for name in names), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def blocks() -> Iterator[RowBlock]:
        with failures_named(context.file):
            for batch, numbers in numbered(table.iter_batches(block_rows, use_threads=False)):
                yield RowBlock(numbers, partial(column, batch), partial(records, batch))

    with content.random_access() as file:
        with failures_named(context.file):
            # With a buffer, a row group of any size is read page by page.
            table = ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
            groups = [table.metadata.row_group(n) for n in range(table.num_row_groups)]
            size = sum(group.total_byte_size for group in groups)
            rows = sum(group.num_rows for group in groups)
            names = table.schema_arrow.names
        content.check_expansion(size)
        block_rows = max(1, min(SAMPLE_ROWS, _BATCH_BYTES * rows // max(size, 1)))
        if rows:
            yield from Table.of(names, blocks(), context).batches(context)


def _values(array: Any) -> list[Any]:
    """A column's cells. Those that Python cannot hold, such as the year 10000, come as text."""
    try:
        return array.to_pylist()
    except (OverflowError, ValueError):
        cells = (array.slice(row, 1).to_string(skip_new_lines=True) for row in range(len(array)))
        return [None if cell == "[null]" else cell[1:-1] for cell in cells]
