"""The labels that a pool's table already has."""

import os
from itertools import chain, islice
from typing import Any

from textknn.errors import UsageError
from textknn.index.base import BaseIndex
from textknn.labelling.pool import stats_of
from textknn.model.labels import label_key
from textknn.readers import read
from textknn.readers.tables.marks import MARK
from textknn.readers.tables.sniffing.added_columns import label_is_guess
from textknn.readers.tables.sniffing.profile import SAMPLE_ROWS, ColumnProfile
from textknn.writers.cells import cell_text

_TAGS = ("tag", "tags")  # A ticket system's own tags are often filled in only here and there.


def _label_column(index: BaseIndex, path: str, reading: dict[str, Any]) -> str | None:
    """The column of a table in which someone has been labelling, if that is clear.

    That is the column that the index was built from, or one called `label`. Another name, such as
    `category`, counts only if the column is partly filled, and does not hold a different scheme.
    """
    pool = read(path, labelled=False, **reading)
    index.prepare_reader(pool)
    records = (record for _, record in pool.with_records() if record)
    first = list(islice(records, SAMPLE_ROWS))
    sample = {name: [row.get(name) for row in first] for name in dict.fromkeys(chain(*first))}
    if MARK not in sample and label_is_guess(sample):
        return None
    stats = stats_of(index)
    remembered = stats.settings.reading.get("label_column") if stats else None
    known = {label_key(label.name) for label in stats.labels.values()} if stats else set()
    profiles = (ColumnProfile(name, cells) for name, cells in sample.items())
    ranks = {
        column.name: (-1, False) if column.name == remembered else tuple(column.label_rank or ())
        for column in profiles
        if column.name == remembered
        or (column.label_rank and column.label_rank.group <= 1 and column.words[-1] not in _TAGS)
    }
    best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) != 1:
        return None
    (name,) = best
    has_empty = has_filled = has_known = False
    for row in chain(first, records):
        key = label_key(cell_text(row.get(name)))
        has_empty, has_filled = has_empty or not key, has_filled or bool(key)
        has_known = has_known or key in known
    is_plain = ranks[name] <= (0, False)
    return name if has_filled and (is_plain or (has_empty and (has_known or not known))) else None


def learn_pool_labels(index: BaseIndex, *sources: str, **reading: Any) -> list[str]:
    """Add the rows of a pool's tables that have a label, so that nobody is asked for them again.

    Args:
        sources: The pool's paths. Folders and pipes are passed over.
        **reading: As for `read`. An empty `label_column` says that there are no labels to learn.

    Returns:
        A line for the user about each table whose labels were used.
    """
    given = reading.pop("label_column", None)
    if given and not all(map(os.path.isfile, sources)):
        raise UsageError("`label_column=` needs tables in files: index other sources first")
    notes = []
    for path in filter(os.path.isfile, sources):
        if column := _label_column(index, path, reading) if given is None else given:
            changes = index.add_documents(read(path, label_column=column, **reading))
            count = changes.added + changes.unchanged + changes.relabelled + changes.replaced
            notes.append(f"using the {count:,} labels in column {column!r} of {path}")
    return notes
