"""Labelling a column of a Dask DataFrame."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from textknn.cluster import worker
from textknn.cluster.folder import Folder
from textknn.cluster.searcher import ShardedSearcher
from textknn.cluster.sharded import ShardedIndex
from textknn.errors import UsageError
from textknn.index.base import BaseIndex
from textknn.index.single import Index
from textknn.settings import MEMORY_FLOOR, QueryOptions


class _ShardsHere(BaseIndex):
    """Searches every shard in this task: the partitions are already spread over the workers."""

    def __init__(self, path: Path, memory: int) -> None:
        super().__init__(memory, 1)
        self.budget = worker.reading_budget(memory)
        self._folder, self._shard_cache = Folder(path), worker.shard_cache(memory)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[ShardedSearcher]:
        with self._folder.reading() as layout, self._shard_cache.reading(layout) as searcher:
            yield searcher

    def _bytes_on_disk(self) -> int:
        return self._folder.bytes_on_disk()

    def _refuse_change(self, *arguments: Any, **options: Any) -> Any:
        raise UsageError("a partition's task only reads the index")

    _learn = _edit = configure = compact = check = _refuse_change


def _file_here(path: Path, memory: int) -> Index:
    return Index(path, memory=max(worker.writing_budget(memory).memory, MEMORY_FLOOR), threads=1)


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


def classify_column(
    index: BaseIndex, column: Any, *, min_confidence: float = 0.0, **options: Unpack[QueryOptions]
) -> Any:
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

    index.classify("", min_confidence=min_confidence, **options)  # wrong options fail here
    stats = index.stats
    types = {"label": "string", "confidence": "float64", "margin": "float64"}
    types |= {"labels": "object"} if stats.multi_label else {}
    types = {"value": "float64"} if stats.settings.regression else types
    opener = _ShardsHere if isinstance(index, ShardedIndex) else _file_here
    work = partial(
        _classify_partition,
        opener=partial(opener, index.path, index.memory),
        types=types,
        options={"min_confidence": min_confidence, **options},
    )
    meta = pandas.DataFrame(columns=list(types), index=column._meta.index).astype(types)
    return column.map_partitions(work, stats.version, meta=meta)
