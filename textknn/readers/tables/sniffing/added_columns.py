"""Recognises the columns that textknn, or another classifier, has added to a table."""

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from textknn.engine.records.document import PICKS
from textknn.readers.tables.labels import CellError
from textknn.readers.tables.marks import PICKED, MarkColumns, answers_in, heading_key

Sample = Mapping[str, Sequence[Any]]  # Each column's first cells, by its name.

_PLAIN_PICK = {"text_columns": ["text"], "label_column": "label"}
_OPTIONS = ("text_columns", "label_column", "label_separator", "id_column")
_GUESS = re.compile(r"predicted_.+|confidence(_\d+)?")
_BESIDE_CONFIDENCE = re.compile(r"label_\d+|margin")
_CONFIDENCE = re.compile(r"confidence|predicted_confidence(_\d+)?")
_PREDICTED_LABEL = re.compile(r"predicted_label(_\d+)?")


def holds_only(cells: Sequence[Any] | None, values: Collection[str]) -> bool:
    filled = [str(cell).strip() for cell in cells or () if cell not in (None, "")]
    return bool(filled) and all(cell in values for cell in filled)


class AddedColumns:
    """What a table's first rows show about the columns that textknn added to it.

    Attributes:
        marks: The columns of its marks.
        picked: The column that says how `pick` chose each row, if there is one.
        options: The arguments of `read` that its marks state.
        answers: The columns whose cells for labels the marks record.
        lost_answers: Any such columns that have been renamed or deleted since.
        is_audit: Whether it is from `audit`.
        names_files: Whether its text column holds paths, even if those files have gone.
        label_is_guess: Whether `label` holds guesses, with no mark to tell them from changes.
        names: The added columns. None is taken for text or labels unless the caller names it.
    """

    def __init__(self, sample: Sample) -> None:
        by_key = {heading_key(name): name for name in reversed(list(sample))}
        self.marks = MarkColumns.among(sample)
        marks = []
        for cells in zip(*map(sample.__getitem__, self.marks.kinds), strict=True):
            with contextlib.suppress(CellError):  # Reading the row will name it.
                marks.append(self.marks.mark(cells))
        first = next((mark for mark in marks if mark.keys() - {"text", "id"}), {})
        self.picked = by_key.get(PICKED)
        if not (self.picked and holds_only(sample[self.picked], PICKS)):
            self.picked = None
        self.options: dict[str, Any] = {}
        if first or self.picked:
            plain = {"text_columns": ["text"]} if first else _PLAIN_PICK
            self.options = plain | {name: first[name] for name in _OPTIONS if name in first}
            self.options["text_columns"] = list(map(str, self.options["text_columns"]))
        recorded = dict.fromkeys(key for mark in marks for key in answers_in(mark))
        self.answers = [by_key[key] for key in recorded if key in by_key]
        self.lost_answers = [key for key in recorded if key not in by_key]
        self.is_audit = "stored" in first
        self.names_files = "names_files" in first
        self.label_is_guess = not self.options and label_is_guess(sample)
        guesses = [key for key in by_key if _GUESS.fullmatch(key)]
        if "confidence" in by_key:
            guesses += filter(_BESIDE_CONFIDENCE.fullmatch, by_key)
        guesses += ["label"] * self.label_is_guess
        self.names = {*self.marks.kinds, *map(by_key.get, guesses), self.picked} - {None}


def label_is_guess(columns: Iterable[str]) -> bool:
    """Whether `label` comes with a confidence, as it does from `classify_frame` or another tool."""
    names = list(map(heading_key, columns))
    if "label" not in names:
        return False
    after = names[names.index("label") + 1 :]
    confidences = sum(bool(_CONFIDENCE.fullmatch(name)) for name in names)
    predictions = sum(bool(_PREDICTED_LABEL.fullmatch(name)) for name in names)
    return confidences > predictions or any(map(_CONFIDENCE.fullmatch, after[:1]))
