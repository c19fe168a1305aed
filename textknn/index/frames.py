"""Classifying the rows of a pandas or polars data frame. docs/library.md is its manual.

Neither library is a dependency, so each is imported only when it made the caller's frame.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from typing import Any, Unpack

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions
from textknn.engine.records.stats import IndexStats
from textknn.index.base import BaseIndex
from textknn.readers.context import ReadContext, ReadOptions
from textknn.readers.report import ReadReport
from textknn.readers.tables.rows import RowBlock, Table
from textknn.writers.answers import AnswerColumns
from textknn.writers.rows import free_names

_ROWS_AT_A_TIME = 8192
_PANDAS_TYPES = {str: "string", float: "float64", list: "object"}


def frame_library(data: Any) -> str | None:
    """`pandas` or `polars` if this is a DataFrame or a Series of that library, else None."""
    for kind in type(data).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in ("pandas", "polars") and kind.__name__ in ("DataFrame", "Series"):
            return library
    return None


def as_frame(data: Any) -> Any:
    """A Series as a frame of one column, which is called `text` if it has no name."""
    if hasattr(data, "columns") and len(data.shape) == 2:
        return data
    return data.to_frame("text" if data.name in (None, "") else data.name)


def column_cells(frame: Any, name: Any, start: int, end: int) -> list[Any]:
    """Some cells of a column as Python values, with None for every kind of missing cell."""
    if frame_library(frame) == "polars":
        return frame[name][start:end].to_list()
    cells = frame[name].iloc[start:end]
    return [
        None if is_missing else cell.tolist() if isinstance(cell, np.ndarray) else cell
        for cell, is_missing in zip(cells.tolist(), cells.isna().tolist(), strict=True)
    ]


def frame_texts(
    frame: Any, text_columns: Iterable[Any] = (), remembered: Mapping[str, Any] | None = None
) -> Iterator[str]:
    """Each row's text. Columns are chosen and joined by the code that reads tables from files."""
    names = {str(name): name for name in frame.columns}
    if len(names) < len(frame.columns):
        raise UsageError("two of the frame's columns have the same name: rename one of them")
    asked = tuple(map(str, text_columns))
    options = ReadOptions(labelled=False, text_columns=asked, remembered=remembered or {})
    context = ReadContext(options, ReadReport(), None, "the frame", None)

    def block(start: int) -> RowBlock:
        end = min(start + _ROWS_AT_A_TIME, len(frame))
        numbers = range(start + 1, end + 1)
        return RowBlock(numbers, lambda name: column_cells(frame, names[name], start, end), list)

    if not len(frame):
        return iter(())
    table = Table.of(names, map(block, range(0, len(frame), _ROWS_AT_A_TIME)), context)
    return (document.text for batch in table.batches(context) for document in batch.documents)


def answer_columns(stats: IndexStats, top: int | None, options: QueryOptions) -> AnswerColumns:
    """The columns for an index's answers. This refuses whatever is not a valid query option."""
    has_threshold = bool(stats.config(options).min_confidence)
    return AnswerColumns(stats.settings.regression, stats.multi_label, top, has_threshold)


def answer_frame(frame: Any, answers: Iterable[Any], layout: AnswerColumns) -> Any:
    """A frame of the answers alone, of the same library as `frame` and with the same index."""
    own: dict[str, type] = {"label": str, "confidence": float, "margin": float}
    own |= {"labels": list} if layout.multi_label else {}
    own = {"value": float} if layout.regression else own
    fields = own | dict(zip(layout.ranked_names, cycle([str, float])))
    columns: dict[str, list[Any]] = {name: [] for name in fields}
    for answer in answers:
        row = [getattr(answer, name) for name in own] + (
            layout.ranked(answer) if layout.top else []
        )
        for cells, cell in zip(columns.values(), row, strict=True):
            cells.append(cell)
    if frame_library(frame) == "polars":
        import polars

        types: Any = {str: polars.String, float: polars.Float64, list: polars.List(polars.String)}
        return polars.DataFrame(columns, {name: types[kind] for name, kind in fields.items()})
    import pandas

    series = {n: pandas.Series(columns[n], dtype=_PANDAS_TYPES[kind]) for n, kind in fields.items()}
    return pandas.DataFrame(series).set_axis(frame.index)


def classify_frame(
    index: BaseIndex,
    frame: Any,
    text_columns: str | Iterable[Any] = (),
    *,
    top: int | None = None,
    **options: Unpack[QueryOptions],
) -> Any:
    """A copy of a pandas or polars frame, with each row's answer in new columns.

    Args:
        index: The index that answers.
        frame: A DataFrame, or a Series of texts. Its index and its order of rows are kept.
        text_columns: The columns whose cells, joined, are the text. By default they are chosen
            as for a file, which prefers those that the index was built from.
        top: Also give this many of the likeliest labels, as `label_2`, `confidence_2` and so on.
            Under a threshold they start at `label_1`, since `label` may then be missing.
        **options: See `QueryOptions`.

    Returns:
        The frame with `label`, `confidence` and `margin`; also `labels` for a multi-label index;
        or `value` alone under regression. An unsure row, such as one with no text, has a missing
        label. A name that the frame already has becomes, for example, `predicted_label`.
    """
    library = frame_library(frame)
    if not library:
        raise UsageError(
            f"`frame=` must be a pandas or polars DataFrame or Series, not {type(frame).__name__}: "
            "collect a lazy frame first, or use textknn.cluster.classify_column for Dask"
        )
    table = as_frame(frame)
    stats = index._runtime.stats
    if isinstance(text_columns, str | int):
        text_columns = [text_columns]
    chosen = list(text_columns) or (table.columns if len(table.columns) == 1 else ())
    texts = frame_texts(table, chosen, stats.settings.reading)
    layout = answer_columns(stats, top, options)
    answers = answer_frame(table, index.classify_many(texts, **options), layout)
    answers.columns = free_names(list(answers.columns), map(str, table.columns), "predicted")
    if library == "polars":
        return table.hstack(answers)
    return table.assign(**dict(answers.items()))
