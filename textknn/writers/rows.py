"""Writes the user's own rows back with new columns: answers, or guesses and a label to fill in."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from textknn.engine.records.document import Document
from textknn.engine.records.source import Source
from textknn.readers.tables.marks import MARK, PICKED, Mark, heading_key
from textknn.readers.tables.sniffing.added_columns import label_is_guess
from textknn.writers.cells import cell_text
from textknn.writers.files import check_output, failures_named
from textknn.writers.marks import Spool, exact_copies, write_marked
from textknn.writers.tables import Row, output_format


class LabelFormat(NamedTuple):
    """The column in which a user gives labels, and what stands between several in one cell."""

    column: str = "label"
    separator: str | None = None

    def stated(self) -> Mark:
        separator = {"label_separator": self.separator} if self.separator else {}
        return {"label_column": self.column, **separator}


def write_answers(
    reader: Source,
    path: str | os.PathLike[str],
    rows: Iterable[tuple[Document, Row | None, Sequence[Any]]],
    columns: Sequence[str],
    labels: LabelFormat = LabelFormat(),  # noqa: B008
    multi_label: bool = False,
) -> list[str]:
    """Writes the reader's rows with their answers, marked so that `read` tells what was changed.

    Args:
        reader: Where the documents come from.
        rows: Each document, its row from `Source.with_records`, and its new values, of which the
            first is the answer. A document that is no table's row gets an `id`.
        columns: The names of those values.
        labels: Where the user's own labels are, if the rows have that column.

    Returns:
        The names that the new columns got, which differ where the user's columns had them.
    """
    format = output_format(path)
    check_output(path, reader=reader)
    with failures_named(path), Spool(path) as spool:
        theirs: Row = {}
        are_files = True
        for document, record, values in rows:
            cells = {"id": document.id or document.place} if record is None else record
            theirs.update(cells)
            are_files &= document.row is None
            spool.append((cells, values, record and _to_keep(document, record)))
        earlier = theirs.pop(MARK, None)
        ours = free_names(columns, theirs, "predicted")
        text_columns = reader.report.options_used.get("text_columns") or []
        if are_files and not text_columns:
            text_columns = ["id"]
        guessed = _named("label", theirs) if not earlier and label_is_guess(theirs) else None
        likely = [earlier.get("label_column", "")] if earlier else [labels.column, "label"]
        own = next(filter(None, (_named(n, theirs.keys() - {guessed}) for n in likely)), None)
        stated = _stated_text(text_columns, are_files)
        if multi_label:
            stated["answer_separator"] = ","
        if own:
            stated |= labels._replace(column=own).stated()
        if is_export := bool(reader.report.index_settings):
            stated |= {"id_column": "id", "label_separator": "none"}

        def marked() -> Iterator[tuple[Row, Mark]]:
            for cells, values, text_and_id in spool:
                # The answers of earlier runs stay answers. An empty cell of the user's own is
                # recorded too, since a person may fill in that one.
                answers = dict(cells.pop(MARK, {}).get("answers", {}))
                if guessed:
                    answers[guessed] = cells.get(guessed) or None
                if own and not cell_text(cells.get(own)).strip():
                    answers.setdefault(own, None)
                mark = stated | {"answers": answers | {ours[0]: values[0]}}
                if is_export and cells.get("provenance"):
                    mark["provenance"] = cells["provenance"]
                if text_and_id:
                    mark |= exact_copies(cells, text_and_id, text_columns, format)
                yield cells | dict(zip(ours, values, strict=True)), mark

        header = [*theirs, *ours]
        write_marked(path, header, marked(), overwrite=True, shorten=False, **_dialect(reader))
    return ours


def write_picks(
    reader: Source,
    path: str | os.PathLike[str],
    picks: Iterable[tuple[Document, Row | None, Row]],
    labels: LabelFormat = LabelFormat(),  # noqa: B008
) -> None:
    """Writes chosen rows for a person to label: with an empty label column, guesses and `picked`.

    Args:
        reader: Where the documents came from.
        path: A file that does not exist yet, since one that does may hold labels.
        picks: In the order wanted: a document, its row from `Source.with_records`, and its guesses
            by column name. Name those `predicted_...` or `confidence...`, which are never read as
            labels or text.
        labels: The column to fill in. If the user's rows have values in a column of that name,
            those move to `previous_...`.
    """
    format = output_format(path)
    check_output(path, reader=reader, overwrite=False)
    text_columns = list(reader.report.options_used.get("text_columns") or ["text"])
    with failures_named(path), Spool(path) as spool:
        is_filled: dict[str, bool] = {}
        ours = {labels.column: None}
        are_files = True
        for document, record, guesses in picks:
            cells = record or {"id": document.id or document.place, text_columns[-1]: document.text}
            for name, value in cells.items():
                is_filled[name] = is_filled.get(name, False) or bool(cell_text(value))
            ours |= dict.fromkeys(guesses)
            are_files &= bool(record) and document.row is None
            spool.append((cells, guesses | {PICKED: document.picked}, _to_keep(document, record)))
        ours[PICKED] = None
        is_filled.pop(MARK, None)
        names = _kept_names(is_filled or dict.fromkeys(text_columns, False), ours)
        text_columns = [names.get(name, name) for name in text_columns]
        stated = _stated_text(text_columns, are_files) | labels.stated()

        def marked() -> Iterator[tuple[Row, Mark]]:
            for cells, added, text_and_id in spool:
                row = {new: cells.get(old) for old, new in names.items()} | ours | added
                exact = exact_copies(row, text_and_id, text_columns, format) if text_and_id else {}
                yield row, stated | exact

        header = [*names.values(), *ours]
        write_marked(path, header, marked(), **_dialect(reader))


def _to_keep(document: Document, record: Row | None) -> tuple[str, str | None] | None:
    """The text and id that a row must give back. One that names a file gives its text that way."""
    return None if record and document.row is None else (document.text, document.id)


def _named(wanted: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if heading_key(name) == heading_key(wanted)), None)


def _stated_text(text_columns: list[str], are_files: bool) -> Mark:
    if are_files:
        return {"text_columns": text_columns, "names_files": True}
    return {} if text_columns == ["text"] else {"text_columns": text_columns}


def _kept_names(is_filled: dict[str, bool], ours: Iterable[str]) -> dict[str, str]:
    """The name under which each of the user's columns is written.

    One that has a new column's name is renamed, or dropped if it is empty.
    """
    taken = set(map(heading_key, ours))
    kept = [name for name, filled in is_filled.items() if filled or heading_key(name) not in taken]
    clashing = [name for name in kept if heading_key(name) in taken]
    renamed = dict(zip(clashing, free_names(clashing, [*kept, *ours], "previous"), strict=True))
    return {name: renamed.get(name, name) for name in kept}


def free_names(wanted: Sequence[str], theirs: Iterable[str], prefix: str) -> list[str]:
    """The wanted names, with a prefix on those that are taken, whatever their case."""
    taken = set(map(heading_key, theirs))
    names = []
    for name in wanted:
        free, attempt = name, 0
        while heading_key(free) in taken:
            attempt += 1
            free = f"{prefix}_{name}" + (f"_{attempt}" if attempt > 1 else "")
        taken.add(heading_key(free))
        names.append(free)
    return names


def _dialect(reader: Source) -> dict[str, Any]:
    """The input's separator and byte-order mark, which suit that user's spreadsheet."""
    separator = ";" if reader.report.separator == ";" else ","
    return {"separator": separator, "byte_order_mark": reader.report.from_spreadsheet}
