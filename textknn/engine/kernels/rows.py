"""Selecting and joining the rows of records whose fields all have one row for each item.

Such a record is a named tuple of arrays, CSR matrices and other such records.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from textknn.engine.kernels.csr import Csr, stack


def take_rows(record: Any, rows: np.ndarray | slice) -> Any:
    """The record with only these rows. A slice shares its memory with the original."""
    if isinstance(record, Csr):
        return (
            record.slice_rows(rows.start, rows.stop)
            if isinstance(rows, slice)
            else record.take(rows)
        )
    if isinstance(record, tuple):
        return type(record)(*(take_rows(field, rows) for field in record))
    return record[rows]


def stack_rows(records: Sequence[Any]) -> Any:
    """One record with the rows of all of these, in order."""
    first = records[0]
    if len(records) == 1:
        return first
    if isinstance(first, Csr):
        return stack(records)
    if isinstance(first, tuple):
        return type(first)(*map(stack_rows, zip(*records, strict=True)))
    return np.concatenate(records)
