"""Labelling a column of a Dask DataFrame."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from textknn.cluster import worker
from textknn.cluster.sharded import ShardedIndex
from textknn.common.budget import MEMORY_FLOOR
from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions
from textknn.index.base import BaseIndex
from textknn.index.frames import answer_columns, answer_frame, frame_texts
from textknn.index.single import Index
from textknn.writers.answers import AnswerColumns

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder


def _open_here(path: Path, memory: int, embedder: "Embedder | None") -> BaseIndex:
    """The index, within the share of memory that one of a worker's threads has."""
    opener: Any = partial(ShardedIndex, client=False) if path.is_dir() else Index
    share = max(worker.writing_budget(memory).memory, MEMORY_FLOOR)
    if embedder:
        opener = partial(opener, embeddings=embedder.requested)
        share += embedder.memory(1)
    return opener(path, memory=share, threads=1)


def _classify_partition(
    opener: "partial[BaseIndex]",
    layout: AnswerColumns,
    options: QueryOptions,
    column: Any,
    _: int,
) -> Any:
    """Each task searches the whole index itself, since the partitions are already spread out."""
    with opener() as index:
        texts = frame_texts(column.to_frame("text"), ["text"])
        return answer_frame(column, index.classify_many(texts, **options), layout)


def classify_column(
    index: BaseIndex, column: Any, *, top: int | None = None, **options: Unpack[QueryOptions]
) -> Any:
    """Label a column of texts lazily, a partition at a time, on the workers that hold them.

    Args:
        index: An `Index` or a `ShardedIndex`, whose path the workers reach.
        column: A column of a Dask DataFrame. A missing text gets no label.
        top, **options: As in `classify_frame`.

    Returns:
        A Dask DataFrame with the column's index, and the columns that `classify_frame` adds.
    """
    if not hasattr(column, "map_partitions") or getattr(column, "ndim", None) != 1:
        raise UsageError('`column=` must be one column of a Dask DataFrame, such as frame["text"]')
    index.classify("", **options)  # Wrong options fail now, and not when the frame is computed.
    stats = index._runtime.stats
    layout = answer_columns(stats, top, options)
    opener = partial(_open_here, index.path, index._runtime.memory, index._runtime.embedder)
    task = partial(_classify_partition, opener, layout, options)
    # The version goes into the tasks' keys, so Dask never reuses answers from before a change.
    return column.map_partitions(task, stats.version, meta=answer_frame(column._meta, [], layout))
