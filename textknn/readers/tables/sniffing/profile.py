"""What a column's name and its first cells say about it."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from textknn.readers.context import ReadContext
from textknn.readers.tables.labels import FLAGS
from textknn.readers.tables.marks import heading_key

SAMPLE_ROWS = 1_000


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


BODIES = _names(
    """text texts body content contents message msg sms email review comment comments sentence
    document doc tweet post description abstract article question query utterance feedback phrase
    passage paragraph narrative transcript input texte texto testo tekst текст 文本 内容"""
)
TITLES = _names("title subject headline")
# The names of label columns, the surest first.
_LABELS = [
    _names("label labels"),
    _names(
        """class classes category categories target cats tag tags topic topics intent sentiment
        polarity genre emotion classification y kategorie klasse catégorie categoria categoría
        etiqueta метка 标签 类别"""
    ),
    _names("rating stars score"),
]
_FAMILIAR = BODIES.union(TITLES, *_LABELS, ["id", "picked"])
_BOOKKEEPING = _names("id idx index uuid guid no nr row date time timestamp at url link split fold")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+(?![^\W\d_A-Z])|[^\W\d_]+")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?")
_ADDRESS = re.compile(r"\S+(?:@|://)\S+")
# Scripts without spaces have about two characters to a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def word_count(cell: str) -> int:
    return len(_WORD.findall(cell, 0, 200))


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _NAME_WORD.findall(name)] or [""]


def is_asked_for(cell: str, context: ReadContext) -> bool:
    """Whether a cell is the name of a column that the caller gave, or that the index remembers."""
    options = context.options
    texts = options.text_columns or options.remembered.get("text_columns") or ()
    asked = [*texts, options.value_of("label_column"), options.value_of("id_column")]
    return heading_key(cell) in {heading_key(n) for n in asked if n and not n.isdecimal()}


def is_column_name(cell: str, context: ReadContext) -> bool:
    """Whether a cell reads like the heading of a text, label or id column."""
    if is_asked_for(cell, context):
        return True
    words = _words(cell[:60])
    return len(words) <= 2 and cell[-1:].isalnum() and words[-1] in _FAMILIAR


class LabelRank(NamedTuple):
    """How surely a name is a label column's. Lower is surer; `group` is a position in `_LABELS`."""

    group: int
    has_other_words: bool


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
    def label_rank(self) -> LabelRank | None:
        """None unless the name is like "category", "main category" or "category name"."""
        first, last = self.words[0], self.words[-1]
        for group, names in enumerate(_LABELS):
            if last in names or (first in names and last in ("name", "text", "id", "index")):
                return LabelRank(group, len(self.words) > 1)
        return None

    @property
    def is_flag(self) -> bool:
        """Whether it holds only 0 and 1, or true and false."""
        return bool(self.cells) and all(cell.lower() in FLAGS for cell in self.cells)

    @property
    def is_bookkeeping(self) -> bool:
        return self.words[-1] in _BOOKKEEPING or self.words[0] == "unnamed"
