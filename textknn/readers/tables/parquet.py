"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from textknn.errors import MissingExtraError
from textknn.readers.content import BLOCK_BYTES, Content, failures_named
from textknn.readers.context import Batches, ReadContext
from textknn.readers.tables.infer_columns import SAMPLE_ROWS, choose_columns, describe
from textknn.readers.tables.rows import Rows, make_batch

_BATCH_BYTES = 4 * 2**20


def read_parquet(content: Content, context: ReadContext) -> Batches:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise MissingExtraError(f"Reading {context.file}", "parquet") from None

    def column(batch: Any, name: str) -> list[Any]:
        with failures_named(context.file):
            return batch.column(name).to_pylist()

    def records(batch: Any) -> list[dict[str, Any]]:
        with failures_named(context.file):
            return batch.to_pylist()

    def batches(file: Any) -> Iterator[Any]:
        with failures_named(context.file):
            # With a buffer, a row group of any size is read page by page.
            table = ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            content.check_expansion(size)
            rows = min(SAMPLE_ROWS, 1 + _BATCH_BYTES * table.metadata.num_rows // max(size, 1))
            yield from table.iter_batches(rows, use_threads=False)

    with content.random_access() as file:
        stream = batches(file)
        sample = next(stream, None)
        if sample is None:
            return
        with failures_named(context.file):
            names = sample.schema.names
        columns = choose_columns({name: column(sample, name) for name in names}, context)
        describe(columns, context)
        first = 1
        for batch in chain([sample], stream):
            numbers = range(first, first + batch.num_rows)
            first += batch.num_rows
            rows = Rows(numbers, partial(column, batch), partial(records, batch))
            yield make_batch(rows, columns, context)
