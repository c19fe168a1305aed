"""Labels: how they are checked, written in a document's row, numbered and counted."""

import enum
import functools
import math
import numbers
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from textknn import limits
from textknn.document import Label
from textknn.errors import InputError, LimitError
from textknn.facts import LabelSize
from textknn.store.connection import IN_LIST, Connection, as_list, checksum

_DECIMAL_COMMA = re.compile(r",(?=(?:\d\d?|\d{4,})\s*$)")  # before three digits, it is ambiguous
_SCALARS = str, bytes, numbers.Number, enum.Enum

Stored = str | float  # a label as its document's row holds it


def label_key(name: str) -> str:
    """Names with the same key are one label."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def clean(text: str) -> str:
    """As SQLite can hold and compare it. Python spells a path's odd bytes as surrogates."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def spelled(value: Any) -> str:
    """A label or an id as text; empty if it is missing, in any of the ways that pandas has."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or (value == value) is not True:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return clean(os.fsdecode(value) if isinstance(value, bytes) else str(value))


def _is_several(label: Any) -> bool:
    scalar = isinstance(label, str | bytes | Mapping) or getattr(label, "ndim", None) == 0
    return isinstance(label, Iterable) and not scalar


def _name(label: Any) -> str:
    is_scalar = isinstance(label, _SCALARS) or getattr(label, "ndim", None) == 0
    if not is_scalar and (_is_several(label) or spelled(label)):  # None and the like are missing
        raise InputError(f"a label must be text or a number, not {label!r:.40}")
    name = spelled(label).strip()
    if len(name) > limits.LABEL_CHARACTERS:
        raise LimitError(
            f"the label {name[:30]!r}... is over the limit of {limits.LABEL_CHARACTERS:,} "
            "characters: check which column holds the labels"
        )
    return name


def _number(label: Any) -> float:
    try:
        value = float(_DECIMAL_COMMA.sub(".", label) if isinstance(label, str) else label)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not abs(value) <= limits.VALUE:
        raise InputError(
            f"regression needs a number within ±{limits.VALUE:.0e}, not {label!r:.40}: "
            "write it like 1234.5, with no unit or thousands separator"
        )
    return value + 0.0  # not -0.0, which SQLite would give back as 0.0


def to_stored(label: Any, regression: bool) -> Stored:
    """One name as it is; several, or one that starts with `[`, as a sorted JSON array."""
    if regression:
        return _number(label)
    given = sorted(map(_name, label if _is_several(label) else [label]))
    if len(given) > 2 and set(given) <= {"0", "1"}:
        raise InputError("its labels are a row of 0s and 1s: give the names of those that apply")
    names = sorted({label_key(name): name for name in reversed(given) if name}.values())
    if not names:
        raise InputError("it has no label: give it one, or leave it out")
    return names[0] if len(names) == 1 and names[0][0] != "[" else as_list(names)


def names_in(stored: Stored) -> list[str]:
    if isinstance(stored, float):
        return []
    return orjson.loads(stored) if stored[0] == "[" else [stored]


@functools.lru_cache(maxsize=4096)
def meaning(stored: Stored) -> Stored:
    """The same for labels that differ only in how they are spelled."""
    return (
        stored if isinstance(stored, float) else as_list(sorted(map(label_key, names_in(stored))))
    )


@dataclass
class _Entry:
    spellings: Counter[str] = field(default_factory=Counter)  # the documents with each
    texts: int = 0

    @property
    def name(self) -> str:
        """The commonest spelling; of equally common ones, the last in code point order."""
        return max(self.spellings, key=lambda name: (self.spellings[name], name))


class LabelBook:
    def __init__(self, connection: Connection, expected_checksum: int) -> None:
        self._rows = connection.run("SELECT * FROM labels ORDER BY number")
        if self.checksum != expected_checksum:
            raise connection.damaged("its labels fail their checksum")
        self.entries = {row[0]: _Entry(Counter(orjson.loads(row[4])), row[3]) for row in self._rows}
        self.numbers = {label_key(row[1]): row[0] for row in self._rows}
        self._lowest_free = 1

    @property
    def checksum(self) -> int:
        return checksum(ascii(self._rows).encode()) if self._rows else 0

    def sizes(self) -> dict[int, LabelSize]:
        return {row[0]: LabelSize(*row[1:4]) for row in self._rows}

    def number(self, name: str) -> int:
        """The label's number, which a new label is given now."""
        key = label_key(name)
        if key not in self.numbers:
            if len(self.numbers) >= limits.LABELS:
                raise LimitError(
                    f"there are over {limits.LABELS:,} labels: check which column holds them, "
                    "or use --regression for numbers"
                )
            while self._lowest_free in self.entries:
                self._lowest_free += 1
            self.numbers[key], self.entries[self._lowest_free] = self._lowest_free, _Entry()
        return self.numbers[key]

    def shown(self, stored: Stored) -> Label:
        """A document's label, as the index spells it."""
        if isinstance(stored, float):
            return stored
        names = [self.entries[self.numbers[label_key(name)]].name for name in names_in(stored)]
        return names[0] if len(names) == 1 else tuple(sorted(names))

    def variants(self) -> dict[str, list[str]]:
        """The labels that are spelled in several ways, each with its other spellings."""
        return {
            entry.name: sorted(set(+entry.spellings) - {entry.name})
            for entry in self.entries.values()
            if len(+entry.spellings) > 1
        }

    def save(self, connection: Connection) -> None:
        rows = [
            (number, entry.name, entry.spellings.total(), entry.texts, spellings.decode())
            for number, entry in sorted(self.entries.items())
            if entry.spellings.total()
            for spellings in [orjson.dumps(dict(+entry.spellings), option=orjson.OPT_SORT_KEYS)]
        ]
        stale = [row[0] for row in set(self._rows) - set(rows)]
        connection.run(f"DELETE FROM labels WHERE number {IN_LIST}", [as_list(stale)])
        connection.insert("labels", list(set(rows) - set(self._rows)))
        self._rows = rows
