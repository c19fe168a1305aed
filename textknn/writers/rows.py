"""Writes the user's own rows back with new columns: answers, or guesses and a label to fill in."""

import os
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any, TypeAlias

from textknn.model.document import Document
from textknn.readers import Reader
from textknn.readers.tables.added_columns import PICK_OPTIONS, PICKED, PLAIN_OPTIONS
from textknn.writers.cells import LONGEST_CELL, cell_text, exact_cells, fits, survives
from textknn.writers.files import check_output, open_output
from textknn.writers.tables import Row, output_format, write_table

Annotate: TypeAlias = Callable[[Iterator[Document]], Iterable[Sequence[Any] | None]]


def write_labelled(
    reader: Reader, path: str | os.PathLike[str], annotate: Annotate, columns: Sequence[str]
) -> list[str]:
    """Writes the reader's rows with new columns. The file appears whole or not at all.

    Args:
        reader: From `read(..., labelled=False)`. A document that is no table's row gets an `id`.
        path: Its extension chooses between CSV, TSV, xlsx and JSON Lines.
        annotate: Gives one tuple of values for each document, in order, or None to leave its row
            out. It may read ahead.
        columns: The names of those values.

    Returns:
        The names that the new columns got, which differ where the user's columns had them.
    """
    format = output_format(path)
    check_output(path, reader=reader)
    folder = os.path.dirname(os.path.realpath(path))
    # The last row may bring a new column, so rows wait on disk until the header is known.
    with open_output(path) as file, tempfile.TemporaryFile(dir=folder) as spool:
        theirs: Row = {}
        count = 0
        for record, values in _answered(reader, annotate):
            theirs.update(record)
            pickle.dump((record, values), spool)
            count += 1
        spool.seek(0)
        ours = free_names(columns, theirs, "predicted")
        spooled = (pickle.load(spool) for _ in range(count))
        rows = (record | dict(zip(ours, values, strict=True)) for record, values in spooled)
        _write(file, format, [*theirs, *ours], rows, reader)
    return ours


def _answered(reader: Reader, annotate: Annotate) -> Iterator[tuple[Row, Sequence[Any]]]:
    waiting: deque[Row] = deque()

    def documents() -> Iterator[Document]:
        for document, record in reader.with_records():
            waiting.append({"id": document.id or document.place} if record is None else record)
            yield document

    for values in annotate(documents()):
        record = waiting.popleft()
        if values is not None:
            yield record, values


def write_picks(
    reader: Reader,
    path: str | os.PathLike[str],
    picks: Sequence[tuple[Document, Row | None, Row]],
    label_column: str = "label",
    label_separator: str | None = None,
) -> None:
    """Writes chosen rows for a person to label, in a form that `read` takes back unchanged.

    Each row has the user's own columns, an empty label column, the guesses and `picked`. Further
    columns appear only where the text could otherwise come back altered.

    Args:
        reader: Where the documents came from.
        path: A file that does not exist yet, since one that does may hold labels.
        picks: In the order wanted: a document, its row from `Reader.with_records`, and its guesses
            by column name. Name those `predicted_...` or `confidence...`, which are never read as
            labels or text.
        label_column: The column to fill in. If the user's rows have values in a column of that
            name, those move to `previous_...`.
        label_separator: What the person will type between several labels.
    """
    format = output_format(path)
    check_output(path, reader=reader, overwrite=False)
    used = reader.options_used
    text_columns = list(used.get("text_columns") or ["text"])
    records = [row or {"id": d.id or d.place, text_columns[-1]: d.text} for d, row, _ in picks]
    ours = {label_column, PICKED}.union(*(guesses for _, _, guesses in picks))
    names = _kept_names(records, ours)
    text_columns = [names.get(name, name) for name in text_columns]

    stated: Row = {"text_columns": text_columns, "label_column": label_column}
    if label_separator:
        stated["label_separator"] = label_separator
    rows = []
    for (document, _, guesses), record in zip(picks, records, strict=True):
        own = {names[name]: value for name, value in record.items() if name in names}
        row = own | {label_column: None} | guesses | {PICKED: document.picked}
        if stated != PLAIN_OPTIONS:
            row[PICK_OPTIONS] = stated
        parts = [cell_text(own.get(name)) for name in text_columns]
        is_safe = format == "jsonl" or all(map(survives, parts))
        if not is_safe or "\n".join(filter(None, parts)) != document.text:
            row |= exact_cells("text", document.text)
        if format != "jsonl":
            if used.get("id_column") and document.id and not survives(document.id):
                row |= exact_cells("id", document.id)
            row |= {name: _shortened(v) for name, v in own.items() if not fits(cell_text(v))}
        rows.append(row)
    header = dict.fromkeys([*(names.values() or ["text"]), label_column, *chain(*rows)])
    has_accents = not all(cell_text(value).isascii() for row in rows for value in row.values())
    with open_output(path, overwrite=False) as file:
        _write(file, format, list(header), (header | row for row in rows), reader, has_accents)


def _kept_names(records: list[Row], ours: set[str]) -> dict[str, str]:
    """The name under which each of the user's columns is written.

    One that has a new column's name is renamed, or dropped if it is empty. The options that an
    earlier `pick` stated are dropped too.
    """
    taken = {name.casefold() for name in ours}
    theirs = [name for name in dict.fromkeys(chain(*records)) if name != PICK_OPTIONS]
    clashing = [name for name in theirs if name.strip().casefold() in taken]
    filled = [name for name in clashing if any(cell_text(record.get(name)) for record in records)]
    renamed = dict(zip(filled, free_names(filled, [*theirs, *ours], "previous"), strict=True))
    return {
        name: renamed.get(name, name) for name in theirs if name in filled or name not in clashing
    }


def _shortened(value: Any) -> str:
    return cell_text(value)[: LONGEST_CELL // 2 - 1] + "…"


def free_names(wanted: Sequence[str], theirs: Iterable[str], prefix: str) -> list[str]:
    """The wanted names, with a prefix on those that are taken, whatever their case."""
    taken = {name.strip().casefold() for name in theirs}
    names = []
    for name in wanted:
        free, attempt = name, 0
        while free.strip().casefold() in taken:
            attempt += 1
            free = f"{prefix}_{name}" + (f"_{attempt}" if attempt > 1 else "")
        taken.add(free.casefold())
        names.append(free)
    return names


def _write(
    file: IO[bytes],
    format: str,
    columns: list[str],
    rows: Iterable[Row],
    reader: Reader,
    for_excel: bool = False,
) -> None:
    """Follows the input's separator and byte-order mark, which suit that user's spreadsheet."""
    separator = ";" if reader.report.separator == ";" else ","
    mark = for_excel or reader.report.from_spreadsheet
    write_table(file, format, columns, rows, separator=separator, byte_order_mark=mark)
