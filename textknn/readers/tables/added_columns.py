"""Recognises the columns that `classify`, `pick` and `audit` add to the files that they write."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from textknn.model.document import PICKS
from textknn.readers.tables.labels import parsed

Sample = Mapping[str, Sequence[Any]]  # Each column's first cells, by its name.

PICKED = "picked"
PICK_OPTIONS = "textknn_columns"  # `pick` names the text and label columns here, as JSON.
PLAIN_OPTIONS = {"text_columns": ["text"], "label_column": "label"}

_ADDED = re.compile(rf"predicted_.+|confidence(_\d+)?|exact_(text|id)(_\d+)?|{PICK_OPTIONS}")
_BESIDE_CONFIDENCE = re.compile(r"label_\d+|margin")
_CONFIDENCE = re.compile(r"confidence|predicted_confidence(_\d+)?")
_PREDICTED_LABEL = re.compile(r"predicted_label(_\d+)?")
_AUDIT_COLUMNS = {"label", "suggested", "score", "group", "text"}


def holds_only(cells: Sequence[Any] | None, values: Collection[str]) -> bool:
    filled = [str(cell).strip() for cell in cells or () if cell not in (None, "")]
    return bool(filled) and all(cell in values for cell in filled)


class AddedColumns:
    """What a table's columns show about whether textknn wrote it.

    Attributes:
        is_pick: Whether it is from `pick`.
        is_audit: Whether it is from `audit`.
        label_is_guess: Whether `classify` wrote its `label` column.
        names: The added columns. None is taken for text or labels unless the caller names it.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self.is_pick = holds_only(sample.get(PICKED), PICKS)
        self.is_audit = sample.keys() >= _AUDIT_COLUMNS
        self.label_is_guess = not self.is_pick and _label_is_guess(list(sample))
        self.names = set(filter(_ADDED.fullmatch, sample))
        if "confidence" in sample:
            self.names.update(filter(_BESIDE_CONFIDENCE.fullmatch, sample))
        if self.is_pick:
            self.names.add(PICKED)
        elif self.label_is_guess:
            self.names.add("label")

    def options(self, remembered: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments of `read` that the file states, and otherwise the remembered ones."""
        if self.is_audit:
            id_column = "id" if remembered.get("id_column") else None
            return PLAIN_OPTIONS | {"id_column": id_column, "label_separator": "none"}
        if not self.is_pick:
            return remembered
        stated = parsed(next(filter(None, self._sample.get(PICK_OPTIONS, ())), None))
        if not (isinstance(stated, dict) and isinstance(stated.get("text_columns"), list)):
            return {**remembered, **PLAIN_OPTIONS}
        texts = list(map(str, stated["text_columns"]))
        return {**remembered, **{k: str(v) for k, v in stated.items()}, "text_columns": texts}

    def exact(self, what: str) -> list[str]:
        """The columns, in order, that spell the exact "text" or "id"."""
        pattern = re.compile(rf"exact_{what}(_\d+)?")
        found = filter(pattern.fullmatch, self._sample) if self.is_pick or self.is_audit else ()
        return sorted(found, key=lambda name: (len(name), name))


def _label_is_guess(names: list[str]) -> bool:
    """`classify` writes a confidence after each guess, which it calls `label` if it can."""
    if "label" not in names:
        return False
    after = names[names.index("label") + 1 :]
    confidences = sum(bool(_CONFIDENCE.fullmatch(name)) for name in names)
    predictions = sum(bool(_PREDICTED_LABEL.fullmatch(name)) for name in names)
    return confidences > predictions or any(map(_CONFIDENCE.fullmatch, after[:1]))
