"""Chooses a table's text, label and id columns: as asked, else by name, else by content.

The choice of text does not depend on whether labels are wanted. The index knows a document by its
text, so `forget` must read the same text as `index` did.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from textknn.errors import InputError
from textknn.readers.context import ReadContext

SAMPLE_ROWS = 1_000
EXACT_TEXT = "exact_text"  # where `audit` puts, as a JSON string, what a cell would alter
_ROWS_TO_JUDGE_REPEATS = 10


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_BODIES = _names(
    """text texts body content contents message msg sms email review comment comments sentence
    document doc tweet post description abstract article question query utterance feedback phrase
    passage paragraph narrative transcript input texte texto testo tekst текст 文本 内容"""
)
_TITLES = _names("title subject headline")
# The names of label columns, the surest first.
_LABELS = [
    _names("label labels"),
    _names(
        """class classes category categories target tag tags topic topics intent sentiment polarity
        genre emotion classification y kategorie klasse catégorie categoria categoría etiqueta
        метка 标签 类别"""
    ),
    _names("rating stars score"),
]
_FAMILIAR = _BODIES.union(_TITLES, *_LABELS, ["id"])
_BOOKKEEPING = _names("id idx index uuid guid no nr row date time timestamp at url link split fold")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+(?![^\W\d_A-Z])|[^\W\d_]+")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?")
_ADDRESS = re.compile(r"\S+(?:@|://)\S+")
_LIST_SEPARATOR = re.compile(" *([,;|]) *")
# Scripts without spaces have about two characters to a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")


class ColumnChoice(NamedTuple):
    """The names of the columns that a table's documents are made from."""

    texts: list[str]
    label: str | None
    id: str | None
    exact: bool = False  # whether there is an `EXACT_TEXT` column
    is_export: bool = False


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def word_count(cell: str) -> int:
    return len(_WORD.findall(cell, 0, 200))


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _NAME_WORD.findall(name)] or [""]


def is_column_name(cell: str, context: ReadContext) -> bool:
    """Whether a cell reads like the heading of a text, label or id column."""
    options = context.options
    asked = [*options.text_columns, options.label_column, options.id_column]
    if any(name and not name.isdecimal() and _folded(name) == _folded(cell) for name in asked):
        return True
    words = _words(cell[:60])
    return len(words) <= 2 and cell[-1:].isalnum() and words[-1] in _FAMILIAR


class ColumnProfile:
    """What a sample of one column looks like."""

    def __init__(self, name: str, values: Sequence[Any]) -> None:
        self.name = name
        self.words = _words(name)
        present = [value for value in values if value is not None]
        self.cells = [cell for value in present if (cell := str(value).strip())]
        self.distinct = len({normalize("NFC", cell).casefold() for cell in self.cells})
        self.repeats = 2 * self.distinct <= len(self.cells) > 0
        self.is_nested = any(isinstance(value, dict) for value in present)
        self.is_sparse = 2 * len(self.cells) < len(values)
        starts = [cell[:200] for cell in self.cells[:100]]
        self.is_numeric = bool(starts) and all(map(is_number, starts))
        self.is_text = not self.is_numeric and all(isinstance(v, str | bytes) for v in present[:1])
        self.is_address = bool(starts) and all(map(_ADDRESS.fullmatch, starts))
        self.length = sum(map(len, self.cells)) / max(len(values), 1)
        joined = "".join(starts)
        letters, digits = sum(map(str.isalpha, joined)), sum(map(str.isdigit, joined))
        self.mean_words = sum(map(word_count, starts)) / max(len(starts), 1)
        self.is_prose = self.mean_words >= 3 and letters > 2 * digits

    @property
    def label_rank(self) -> int | None:
        """How likely the name is a label column's: 0 is best; odd if only one word matches."""
        for rank, names in enumerate(_LABELS):
            if self.words[-1] in names:
                return 2 * rank + (len(self.words) > 1)
            if self.words[0] in names and self.words[-1] in ("name", "text", "id", "index"):
                return 2 * rank + 1
        return None

    @property
    def is_bookkeeping(self) -> bool:
        return self.words[-1] in _BOOKKEEPING or self.words[0] == "unnamed"


def choose_columns(sample: Mapping[str, Sequence[Any]], context: ReadContext) -> ColumnChoice:
    """Picks from `sample`, which maps each column's name to its first values."""
    options = context.options
    names = list(sample)
    label = _find(options.label_column, names, context, required=context.needs_labels)
    id_ = _find(options.id_column, names, context)
    texts = [str(_find(name, names, context)) for name in options.text_columns]
    if label in texts:
        raise InputError(f"{context.file}: {label!r} cannot be both text and label: choose another")
    free = [ColumnProfile(name, sample[name]) for name in names if name not in (label, *texts)]
    if not texts:
        texts = _text_columns([column for column in free if column.name != id_], bool(label))
    if not texts:
        raise _undecided("no column of text", "`text_columns=`", names, context)
    if label is None:
        labels = _label_columns([c for c in free if c.name not in (id_, *texts)])
        if len(labels) == 1:
            label = labels[0]
        elif context.needs_labels:
            problem = f"labels could be in {_listed(labels)}" if labels else "no column of labels"
            cure = "`label_column=`, or label all rows with `label=`"
            raise _undecided(problem, cure, names, context)
    if label and context.needs_labels and not options.label_separator:
        _note_lists(sample[label], context)
    if id_ is None and not options.labelled:
        id_ = next((name for name in names if _folded(name) == "id"), None)
    columns = ColumnChoice(texts, label, id_, texts == ["text"] and EXACT_TEXT in names)
    _describe(columns, context)
    return columns


def _note_lists(cells: Sequence[Any], context: ReadContext) -> None:
    """A label may hold a comma, so cells are never split unasked."""
    labels = {cell.strip() for cell in cells if isinstance(cell, str)}
    for label in sorted(labels):
        first, *rest = _LIST_SEPARATOR.split(label)
        if rest and not is_number(label) and labels & {first, *rest[1::2]}:
            context.note(f"{label[:40]!r} is one label; `label_separator={rest[0]!r}` splits it")
            return


def _describe(columns: ColumnChoice, context: ReadContext) -> None:
    parts = [f"text from {_listed(columns.texts)}"]
    if context.needs_labels:
        parts.append(f"label from {columns.label!r}")
    elif context.in_folder and columns.label and context.label:
        parts.append(f"column {columns.label!r} not used as the label")
    if columns.id:
        parts.append(f"id from {columns.id!r}")
    context.note("; ".join(parts))


def _find(
    asked: str | None, names: list[str], context: ReadContext, required: bool = True
) -> str | None:
    if asked is None or asked in names:
        return asked
    for name in names:
        if _folded(name) == _folded(asked):
            return name
    if asked.isdecimal() and 1 <= int(asked) <= len(names):
        return names[int(asked) - 1]
    if required:
        raise _undecided(f"no column {asked!r}", "its name, or its number from 1", names, context)
    return None


def _text_columns(columns: list[ColumnProfile], has_label: bool) -> list[str]:
    usable = [c for c in columns if c.is_text and c.label_rank is None and not c.is_bookkeeping]
    chosen = [c for c in columns if _folded(c.name) == "text" and not c.is_nested]
    if not chosen:
        # A column called "email" can hold addresses, and one called "content" a category.
        usable = [c for c in usable if not c.is_address] or usable
        named = [c for c in usable if c.words[-1] in _BODIES]
        chosen = [c for c in named if c.is_prose and not c.repeats]
        if not chosen:
            prose = [c for c in usable if c.is_prose]
            varied = [c for c in prose if not c.repeats]
            # Single words that repeat are labels, even in a table that has lost its text.
            words = [c for c in usable if not c.repeats or c.mean_words > 1 or len(columns) == 1]
            likeliest = varied or [c for c in prose if c in named] or prose or named or words
            chosen = [c for c in varied if not c.is_sparse]
            chosen += sorted(likeliest, key=lambda column: column.length)[-1:]
    # By name alone where possible, so that a row's text does not depend on the other rows.
    titles = [c for c in usable if c.words[-1] in _TITLES]
    others = [c for c in columns if c not in chosen + titles]
    needed_as_label = not has_label and not _label_columns(others)
    chosen += [c for c in titles if not (needed_as_label and c.repeats)]
    # Titles lead, so that a file with its columns in another order gives the same text.
    ordered = sorted((c for c in columns if c in chosen), key=lambda c: c.words[-1] not in _TITLES)
    return [column.name for column in ordered]


def _label_columns(columns: list[ColumnProfile]) -> list[str]:
    """The columns that are equally likely to hold the labels."""
    columns = [column for column in columns if not column.is_nested]
    ranks = {c.name: c.label_rank for c in columns if c.label_rank is not None}
    if ranks:
        return [name for name, rank in ranks.items() if rank == min(ranks.values())]
    columns = [c for c in columns if c.cells and not c.is_bookkeeping]
    possible = [c for c in columns if c.repeats or _could_be_labels(c)]
    likely = [
        c
        for c in possible
        if not c.is_sparse and (c.repeats or len(c.cells) >= _ROWS_TO_JUDGE_REPEATS)
    ]
    return [column.name for column in likely or possible]


def _could_be_labels(column: ColumnProfile) -> bool:
    """Labels seldom repeat in a short table, among very many classes, or if they are measured."""
    cells = column.cells
    if column.is_numeric and len(cells) > 2 and all(map(str.isdecimal, cells)):
        numbers = [float(cell) for cell in cells]
        if numbers == [numbers[0] + step for step in range(len(cells))]:
            return False
    return (
        len(cells) < _ROWS_TO_JUDGE_REPEATS
        or (column.distinct < min(len(cells), 0.9 * SAMPLE_ROWS) and not column.is_prose)
        or (column.is_numeric and any("." in cell for cell in cells))
    )


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(repr(name[:40]) for name in names[:20])
    return listed + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")


def _undecided(problem: str, cure: str, names: list[str], context: ReadContext) -> InputError:
    return InputError(
        f"{context.file}: {problem}; its columns are {_listed(names) or 'none'}: choose with {cure}"
    )
