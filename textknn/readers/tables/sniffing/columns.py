"""Settles a table's columns: as the caller asks, else as the file or the index says, else by guess.

The choice of text does not depend on whether labels are wanted. The index knows a document by its
text, so `forget` must read the same text as `index` did.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from textknn.common.errors import InputError
from textknn.readers.context import ReadContext
from textknn.readers.tables.labels import UNNAMED, is_vector, parsed
from textknn.readers.tables.marks import MarkColumns, heading_key
from textknn.readers.tables.sniffing.added_columns import AddedColumns, Sample, holds_only
from textknn.readers.tables.sniffing.file_columns import folder_of_files, guess_file_column
from textknn.readers.tables.sniffing.infer_columns import guess_labels, guess_texts, is_text_table
from textknn.readers.tables.sniffing.profile import ColumnProfile, is_number

ANSWER = "answer"  # Annotation tools record here whether the row's label was accepted.

_ANSWERS = ("accept", "reject", "ignore")
_UNNAMED_COLUMN = re.compile(r"column \d+")
_LIST_SEPARATOR = re.compile(" *([,;|#]) *")


class NoTextColumnError(InputError):
    """A table has no column that could hold texts."""


class ColumnChoice(NamedTuple):
    """The names of the columns that a table's documents are made from.

    Attributes:
        labels: One column of labels, or several of 0s and 1s that are each named after a label.
        marks: The columns of the marks, in a table that textknn wrote.
        answers: The columns in which textknn left an answer or an empty cell, as the marks record.
        picked: The column that says how each row was picked.
        has_marked_text: False if the caller asks for other text columns than the marks describe.
        answered: Whether only the rows whose `ANSWER` is "accept" count.
        is_export: Whether ids and labels are to be taken exactly as they are.
        is_text_table: False if the text columns are only the best of a sheet of figures.
        folder: If the text column names files, the folder at which their paths start.
    """

    texts: list[str]
    labels: list[str]
    id: str | None
    label_separator: str | None = None
    marks: MarkColumns | None = None
    answers: Sequence[str] = ()
    picked: str | None = None
    has_marked_text: bool = True
    answered: bool = False
    is_export: bool = False
    is_text_table: bool = True
    folder: str | None = None


def choose_columns(sample: Sample, context: ReadContext) -> ColumnChoice:
    """Chooses by the first cells of each column, and reports the choice."""
    options = context.options
    height = max(map(len, sample.values()), default=0)
    sample = {**sample, **{key: [value] * height for key, value in context.partitions.items()}}
    names = list(sample)
    added = AddedColumns(sample)
    saved = {**options.remembered, **added.options}
    answered = holds_only(sample.get(ANSWER), _ANSWERS) and not added.options
    texts, labels = _named_columns(saved, added, names, context)
    id_ = _id_column(saved.get("id_column"), names, context)

    taken = {id_, *texts, *labels, *added.names}
    free = [ColumnProfile(name, sample[name]) for name in names if name not in taken]
    is_table = True
    if not texts and added.options.get("text_columns") == []:
        raise NoTextColumnError(
            f"{context.file} lists documents without their texts: classify them with `review=` "
            "for a table that can be filled in and indexed"
        )
    if not texts:
        has_label = bool(labels) or added.label_is_guess
        texts = guess_file_column(free, context) or guess_texts(free, has_label)
        if not texts:
            question = _question("no column of text", "`text_columns=`", names, context)
            raise NoTextColumnError(*question.args)
        text_profiles = [column for column in free if column.name in texts]
        free = [column for column in free if column.name not in texts]
        is_table = is_text_table(text_profiles, free)
    folder = folder_of_files(texts[0], sample[texts[0]], context) if len(texts) == 1 else None
    if added.names_files and not (options.text_columns or context.in_folder):
        folder = folder or "."
    answers = [name for name in added.answers if name in labels or not options.label_column]
    if labels != _find_labels(added.options.get("label_column"), names):
        labels = [name for name in labels if name not in answers]
    if added.lost_answers and context.needs_labels and not (labels or answers):
        problem = f"its column of answers, {added.lost_answers[-1]!r}, was renamed or deleted"
        cure = "`label_column=` (a column of your own), or give the answers that name again"
        raise _question(problem, cure, names, context)
    if not (labels or answers):
        labels = _settle_labels(free, added.label_is_guess, answered, names, context)
    # Unless it is asked for, an `id` column only names answers: tables often reuse their numbers.
    if id_ is None and options.id_column is None and not options.labelled:
        id_ = next(iter(_find(["id"], names)), None)

    separator = options.label_separator
    if separator is None and labels == _find_labels(saved.get("label_column"), names):
        separator = saved.get("label_separator")
    if len(labels) == 1 and context.needs_labels:
        _check_labels(labels[0], sample[labels[0]], separator, context)
    saved_texts = saved.get("text_columns") or ()
    columns = ColumnChoice(
        texts,
        labels,
        id_,
        separator,
        marks=added.marks if added.marks.kinds else None,
        answers=answers,
        picked=added.picked,
        has_marked_text=not options.text_columns or texts == _find(saved_texts, names),
        answered=answered and options.labelled and ANSWER not in labels,
        is_text_table=is_table,
        folder=folder,
    )
    _describe(columns, context)
    if not ((added.is_audit or added.names_files) and options.labelled):
        _remember(columns, context)
    return columns


def _named_columns(
    saved: Mapping[str, Any], added: AddedColumns, names: list[str], context: ReadContext
) -> tuple[list[str], list[str]]:
    """The text and label columns that the caller names, or else those that `saved` does."""
    options = context.options
    texts = _asked(options.text_columns, names, context)
    labels = _find_labels(options.label_column, names)
    if options.label_column and not labels and context.needs_labels:
        raise _missing(options.label_column, names, context)
    if both := set(labels) & set(texts):
        raise InputError(f"{context.file}: {min(both)!r} cannot be both text and label: choose one")
    saved_labels = _find_labels(saved.get("label_column"), names)
    if not labels and added.names.union(texts).isdisjoint(saved_labels):
        labels = saved_labels
    saved_texts = _find(saved.get("text_columns") or (), names)
    if not texts and set(labels).isdisjoint(saved_texts):
        texts = saved_texts
    return texts, labels


def _find(wanted: Sequence[str], names: list[str]) -> list[str]:
    """The columns with these numbers, or these names in any case. Empty if one is missing."""
    known = {str(number): name for number, name in enumerate(names, 1)}
    known |= {heading_key(name): name for name in reversed(names)}
    found = [name if name in names else known.get(heading_key(name)) for name in wanted]
    return [] if None in found else list(map(str, found))


def _find_labels(wanted: str | None, names: list[str]) -> list[str]:
    return (_find([wanted], names) or _find(wanted.split(","), names)) if wanted else []


def _asked(wanted: Sequence[str], names: list[str], context: ReadContext) -> list[str]:
    """Like `_find`, for columns that the caller named, so a missing one is an error."""
    for name in wanted:
        if not _find([name], names):
            raise _missing(name, names, context)
    return _find(wanted, names)


def _id_column(saved: str | None, names: list[str], context: ReadContext) -> str | None:
    options = context.options
    if options.id_column:
        return _asked([options.id_column], names, context)[0]
    if options.id_column is not None:  # An empty name turns ids off.
        return None
    found = _find([saved], names) if saved else []
    return found[0] if found else None


def _settle_labels(
    free: list[ColumnProfile],
    label_is_guess: bool,
    answered: bool,
    names: list[str],
    context: ReadContext,
) -> list[str]:
    """The label columns that nobody named. If labels are needed and these are unclear, it asks."""
    found = guess_labels([c for c in free if not (answered and c.name == ANSWER)])
    if answered:  # A choice among several labels is stored under "accept".
        found = _find(["accept"], names) or found or [ANSWER]
    flags = {column.name for column in free if column.is_flag}
    if not label_is_guess and (len(found) == 1 or (found and flags.issuperset(found))):
        return found
    if not context.needs_labels:
        return []
    problem = f"labels could be in {_listed(found)}" if found else "no column of labels"
    cure = "`label_column=`, or label all rows with `label=`"
    if label_is_guess:
        problem = "'label' comes with a confidence, so it holds guesses"
        cure = "`label_column=` (your own column, or 'label' if you have checked every guess)"
    raise _question(problem, cure, names, context)


def _check_labels(
    name: str, cells: Sequence[Any], separator: str | None, context: ReadContext
) -> None:
    """Looks for what no single cell shows: vectors for two labels, and lists in plain cells."""
    values = [value for cell in cells if (value := parsed(cell))]
    if len(values) > 1 and all(is_vector(value, shortest=2) for value in values):
        raise InputError(f"{context.file}: {name!r} {UNNAMED}")
    labels = {value.strip() for value in values if isinstance(value, str)}
    hint = ""
    for label in sorted(labels) if separator is None else ():
        pieces = _LIST_SEPARATOR.split(label)
        parts = set(pieces[::2])
        if len(parts) > 1 and all(parts) and not is_number(label) and parts & labels:
            cure = f"`label_separator={pieces[1]!r}` splits it"
            if parts <= labels:
                raise InputError(
                    f"{context.file}: {label[:40]!r} could be one label or several: {cure}, and "
                    "`label_separator='none'` keeps it whole"
                )
            hint = hint or f"{label[:40]!r} is one label; {cure}"
    if hint:
        context.note(hint)


def _describe(columns: ColumnChoice, context: ReadContext) -> None:
    parts = [f"text from {'the files in ' if columns.folder else ''}{_listed(columns.texts)}"]
    if context.needs_labels:
        parts.append(f"label from {_listed([*dict.fromkeys([*columns.labels, *columns.answers])])}")
    elif context.in_folder and columns.labels and context.label:
        parts.append(f"column {_listed(columns.labels)} not used as the label")
    if columns.id:
        parts.append(f"id from {columns.id!r}")
    context.note("; ".join(parts))


def _remember(columns: ColumnChoice, context: ReadContext) -> None:
    """Records in the report what an index should remember about the columns."""
    options, used = context.options, context.report.options_used
    chosen: dict[str, Any] = {"text_columns": columns.texts}
    if context.needs_labels and not columns.answers:
        chosen["label_column"] = ",".join(columns.labels)
    for name, value in chosen.items():
        if getattr(options, name) or not options.labelled:
            used[name] = value
        elif context.is_among_documents:
            continue  # Its headings say nothing about the other spreadsheets of the folder.
        elif name not in options.remembered and not _UNNAMED_COLUMN.search(str(value)):
            # A guess never replaces what is remembered, and is dropped if the tables disagree.
            # Otherwise reading the same sources again could give them other texts.
            used[name] = value if used.get(name, value) == value else None
    if options.id_column is not None or (
        columns.id and columns.id == options.value_of("id_column")
    ):
        used["id_column"] = columns.id
    if context.needs_labels and (options.label_separator is not None or options.label_column):
        used["label_separator"] = columns.label_separator


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(repr(name[:40]) for name in names[:20])
    return listed + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")


def _missing(name: str, names: list[str], context: ReadContext) -> InputError:
    return _question(f"no column {name!r}", "its name, or its number from 1", names, context)


def _question(problem: str, cure: str, names: list[str], context: ReadContext) -> InputError:
    columns = _listed(names) or "none"
    return InputError(f"{context.file}: {problem}; its columns are {columns}: choose with {cure}")
