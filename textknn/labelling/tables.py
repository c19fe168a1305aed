"""The labels that a pool's table already has."""

import os
from collections import deque
from itertools import chain, islice
from typing import Any

from textknn.common.errors import UsageError
from textknn.engine.records.labels import label_key
from textknn.index.base import BaseIndex
from textknn.labelling.pool import read_pool, stats_of
from textknn.readers import Reader, read
from textknn.readers.tables.marks import MARK
from textknn.readers.tables.sniffing.added_columns import label_is_guess
from textknn.readers.tables.sniffing.profile import SAMPLE_ROWS, ColumnProfile
from textknn.writers.cells import cell_text

_TAGS = ("tag", "tags")  # A ticket system's own tags are often filled in only here and there.


def _rank(name: str, remembered: str | None) -> tuple[int, bool] | None:
    """How surely a name is that of the column of labels. Lower is surer, and None is not at all."""
    if name == remembered:
        return -1, False
    column = ColumnProfile(name, [])
    rank = column.label_rank
    return rank if rank and rank.group <= 1 and column.words[-1] not in _TAGS else None


def _label_column(index: BaseIndex, pool: Reader, given: str | None) -> str | None:
    """The column of a table in which someone has been labelling, if that is clear.

    That is the given column, the one that the index was built from, or one called `label`. Another
    name, such as `category`, counts only if the column is partly filled, and not in another scheme.
    """
    index._runtime.prepare_reader(pool)
    records = (record for _, record in pool.with_records() if record)
    first = list(islice(records, SAMPLE_ROWS))
    names = list(dict.fromkeys(chain(*first)))
    if given and given not in names:
        return given  # It may be a number or several columns, which the reader will find.
    if not given and MARK not in names and label_is_guess(names):
        return None
    stats = stats_of(index)
    remembered = given or (stats.settings.reading.get("label_column") if stats else None)
    ranks = {name: rank for name in names if (rank := _rank(name, remembered))}
    best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) != 1:
        return None
    known = {label_key(label.name) for label in stats.labels.values()} if stats else set()
    has_empty = has_filled = has_known = False
    for row in chain(first, records):
        key = label_key(cell_text(row.get(best[0])))
        has_empty, has_filled = has_empty or not key, has_filled or bool(key)
        has_known = has_known or key in known
    is_certain = ranks[best[0]] <= (0, False)
    is_likely = has_empty and (has_known or not known)
    return best[0] if has_filled and (is_certain or is_likely) else None


def learn_pool_labels(
    index: BaseIndex, *sources: str, adapt: bool = True, **reading: Any
) -> list[str]:
    """Add the rows of a pool's tables that have a label, so that nobody is asked for them again.

    Args:
        sources: The pool's paths. Folders and pipes are passed over.
        adapt: As for `Session`, which would come too late: only a new index is adapted.
        **reading: As for `read`. An empty `label_column` says that there are no labels to learn.

    Returns:
        A line for the user about each table whose labels were used.
    """
    given = reading.pop("label_column", None)
    files = list(filter(os.path.isfile, sources))
    if given and len(files) < len(sources):
        raise UsageError("`label_column=` needs tables in files: index other sources first")
    notes: list[str] = []
    for path in files if given != "" else ():
        if column := _label_column(index, read(path, labelled=False, **reading), given):
            if adapt and not notes and index._runtime.embedder:
                pool = read(*files, labelled=False, **reading)
                deque(read_pool(index, pool, None, adapt=True), maxlen=0)
            changes = index.add_documents(read(path, label_column=column, **reading))
            count = changes.added + changes.unchanged + changes.relabelled + changes.replaced
            notes.append(f"using the labels in column {column!r} of {path}: {count:,}")
    return notes
