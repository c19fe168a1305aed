"""Checking labels, and the form in which a document's row stores them."""

import enum
import functools
import math
import numbers
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from textknn.common import limits
from textknn.common.errors import InputError, LimitError

# A comma before exactly three digits is left alone, since it may separate thousands.
_DECIMAL_COMMA = re.compile(r",(?=(?:\d\d?|\d{4,})\s*$)")
_SCALARS = str, bytes, numbers.Number, enum.Enum
# The label of a document that has none. It is stored, counted and voted for like any other.
EMPTY_SET = "[]"
StoredLabel = str | float  # A label as its document's row stores it.


def label_key(name: str) -> str:
    """Names with the same key are one label."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def sqlite_safe(text: str) -> str:
    """Escape what SQLite cannot store or compare: NUL, and the surrogates of undecodable paths."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def as_text(value: Any) -> str:
    """A label or an id as text. It is empty for None, NaN and pandas' other missing values."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or (value == value) is not True:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return sqlite_safe(os.fsdecode(value) if isinstance(value, bytes) else str(value))


def _is_several(label: Any) -> bool:
    scalar = isinstance(label, str | bytes | Mapping) or getattr(label, "ndim", None) == 0
    return isinstance(label, Iterable) and not scalar


def _name(label: Any) -> str:
    is_scalar = isinstance(label, _SCALARS) or getattr(label, "ndim", None) == 0
    if not is_scalar and (_is_several(label) or as_text(label)):  # A missing value is dropped.
        raise InputError(f"a label must be text or a number, not {label!r:.40}")
    name = as_text(label).strip()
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
    return value + 0.0  # This turns -0.0 into 0.0, as SQLite would.


def to_stored(label: Any, regression: bool) -> StoredLabel:
    """Check a label. A set of names, or one name that starts with `[`, becomes a JSON array."""
    if regression:
        return _number(label)
    given = sorted(map(_name, label if _is_several(label) else [label]))
    if len(given) > 2 and set(given) <= {"0", "1"}:
        raise InputError("its labels are a row of 0s and 1s: give the names of those that apply")
    names = sorted({label_key(name): name for name in reversed(given) if name}.values())
    if given and not names:
        raise InputError("it has no label: give it one, or leave it out")
    names = [name for name in names if name != EMPTY_SET]
    return names[0] if len(names) == 1 and names[0][0] != "[" else _json_array(names)


def is_label_set(stored: StoredLabel) -> bool:
    """Whether a document has several labels or none, which only a multi-label index can hold."""
    return stored == EMPTY_SET or len(names_in(stored)) > 1


def names_in(stored: StoredLabel) -> list[str]:
    if isinstance(stored, float):
        return []
    return (orjson.loads(stored) if stored[0] == "[" else None) or [stored]


@functools.lru_cache(maxsize=4096)
def canonical_label(stored: StoredLabel) -> StoredLabel:
    """A key that is equal for labels which differ only in how they are spelled."""
    if isinstance(stored, float):
        return stored
    return _json_array(sorted(map(label_key, names_in(stored))))


def _json_array(names: list[str]) -> str:
    return orjson.dumps(names).decode()
