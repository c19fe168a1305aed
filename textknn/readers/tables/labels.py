"""The one rule that turns a cell into labels, whether it holds a name, a list or scores."""

import ast
import json
import re
import warnings
from typing import Any

from textknn.engine.records.document import Label

FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
NESTED = "holds nested data: flatten it, or choose another column"
UNNAMED = "holds a row of 0s and 1s or of scores: give the names of the labels that apply"

_NAME_KEYS = ("label", "name")
QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_ITEM = re.compile(QUOTED + r"|-?\d[\d.]*+(?:e[-+]?\d++)?|[Tt]rue|[Ff]alse")
# A list, set or tuple as JSON, Python or NumPy prints it. NumPy leaves out the commas.
_LIST = re.compile(rf"[\[{{]\s*+(?:(?:{_ITEM.pattern})[,\s]*+)*+[\]}}]|\((?:{QUOTED}[,\s]*+)++\)")
_OBJECTS = re.compile(rf"\[?\s*\{{\s*{QUOTED}\s*:")


class CellError(ValueError):
    """A cell cannot be read. The message follows the name of its column."""


def as_typed(value: Any) -> str:
    """A cell as its author would write it. Workbooks and data frames hold 1 as 1.0."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise CellError(NESTED)
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def parsed(cell: Any) -> Any:
    """The list or object that a text cell spells, if it spells one. Any other cell as it is."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(("[", "{", "(")):
        return cell
    if _LIST.fullmatch(text):
        return list(map(_literal, _ITEM.findall(text)))
    return _literal(text) if _OBJECTS.match(text) else cell


def _literal(text: str) -> Any:
    try:
        try:
            return json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):  # It warns of unknown escapes.
                return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


def labels_of(cell: Any, separator: str | None = None) -> Label | None:
    """A cell's label, or a tuple if it can hold several. None if the cell is empty."""
    if type(cell) is str and not separator and cell[:1].isalnum():  # The usual cell is a bare name.
        return cell.strip()
    value = parsed(cell)
    if isinstance(value, dict | list):
        return labels_in(value)
    label = as_typed(value).strip()
    return (labels_in(label.split(separator), split=True) if separator else label) or None


def labels_in(value: Any, split: bool = False) -> tuple[str, ...]:
    """The labels in a list of names, a mapping of names to scores, or objects with a name each."""
    if isinstance(value, dict):
        inner = list(value.values())
        if len(inner) == 1 and isinstance(inner[0], list):  # As in {"choices": ["a", "b"]}.
            return labels_in(inner[0])
        is_named = any(isinstance(value.get(key), str) for key in _NAME_KEYS)
        return labels_in([value]) if is_named else _winners(value)
    if value and all(isinstance(item, tuple) and len(item) == 2 for item in value):
        return _winners(dict(value))  # Parquet gives a map as a list of pairs.
    if value and all(isinstance(item, dict) for item in value):
        return _winners(dict(map(_name_and_score, value)))
    if not split and is_vector(value, shortest=3):
        raise CellError(UNNAMED)
    return tuple(dict.fromkeys(filter(None, (as_typed(item).strip() for item in value))))


def is_vector(value: Any, shortest: int) -> bool:
    """Whether a list holds a 0, a 1 or a score for each label, and so names none of them."""
    return (
        isinstance(value, list)
        and len(value) >= shortest
        and all(_is_score(item) or item in ("0", "1") for item in value)
    )


def _is_score(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def _name_and_score(item: dict[str, Any]) -> tuple[str, Any]:
    name = next((item[key] for key in _NAME_KEYS if key in item), None)
    if name is None:
        raise CellError(NESTED)
    return as_typed(name), item.get("score", 1)


def _winners(scores: dict[Any, Any]) -> tuple[str, ...]:
    """The names that score at least a half, or the best one if the scores are probabilities."""
    scores = {as_typed(name).strip(): score or 0 for name, score in scores.items()}
    if not all(map(_is_score, scores.values())):
        raise CellError("holds an object whose values are not scores from 0 to 1: flatten it")
    enough = max(scores.values()) if abs(sum(scores.values()) - 1) < 0.02 else 0.5
    return tuple(name for name, score in scores.items() if name and score >= enough)


def is_set(cell: Any) -> bool | None:
    """Whether a cell says that its column's label applies. None if it is empty."""
    if not (text := as_typed(cell).strip().lower()):
        return None
    flag = FLAGS.get(text)
    if flag is None:
        raise CellError(f"holds {cell!r:.40} among 0s and 1s: correct it, or give `label_column=`")
    return flag
