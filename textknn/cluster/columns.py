"""Labelling a column of a Dask DataFrame."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from textknn.cluster import worker
from textknn.cluster.sharded import ShardedIndex
from textknn.errors import UsageError
from textknn.index.base import BaseIndex
from textknn.index.single import Index
from textknn.settings import MEMORY_FLOOR, QueryOptions


def _open_here(path: Path, memory: int) -> BaseIndex:
    """A task searches the whole index itself, since the partitions are already spread out."""
    share = max(worker.writing_budget(memory).memory, MEMORY_FLOOR)
    if path.is_dir():
        return ShardedIndex(path, client=False, memory=share, threads=1)
    return Index(path, memory=share, threads=1)


def _classify_partition(
    texts: Any,
    version: int,
    opener: Callable[[], BaseIndex],
    types: dict[str, str],
    options: dict[str, Any],
) -> Any:
    """`version` is part of the task's key, so Dask never reuses answers from before a change."""
    import pandas

    columns: dict[str, list[Any]] = {name: [] for name in types}
    with opener() as index:
        given = ("" if missing else text for text, missing in zip(texts, texts.isna(), strict=True))
        for answer in index.classify_many(given, **options):
            for name, cells in columns.items():
                cells.append(getattr(answer, name))
    series = {name: pandas.Series(columns[name], texts.index, types[name]) for name in types}
    return pandas.DataFrame(series)


def classify_column(index: BaseIndex, column: Any, **options: Unpack[QueryOptions]) -> Any:
    """Label a column of texts lazily, a partition at a time, on the workers that hold them.

    Args:
        index: An `Index` or a `ShardedIndex`, whose path the workers reach.
        column: A column of a Dask DataFrame. A missing text gets no label.
        min_confidence: As in `classify_many`, as are the other options.

    Returns:
        A Dask DataFrame with the column's index, and `label`, `confidence` and `margin`; `labels`
        too for a multi-label index; or `value` alone under regression.
    """
    if not hasattr(column, "map_partitions") or getattr(column, "ndim", None) != 1:
        raise UsageError('column must be one column of a Dask DataFrame, such as frame["text"]')
    import pandas

    index.classify("", **options)  # wrong options fail here
    stats = index.stats
    types = {"label": "string", "confidence": "float64", "margin": "float64"}
    types |= {"labels": "object"} if stats.multi_label else {}
    types = {"value": "float64"} if stats.settings.regression else types
    work = partial(
        _classify_partition,
        opener=partial(_open_here, index.path, index.memory),
        types=types,
        options=options,
    )
    meta = pandas.DataFrame(columns=list(types), index=column._meta.index).astype(types)
    return column.map_partitions(work, stats.version, meta=meta)
