"""Users' text, labels and paths in a form that is safe to show on one line of a terminal."""

import os
import re

UNSURE = "unsure"
_BREAKS = re.compile("[\t-\r\x85\u2028\u2029]+")
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")
_DIRECTION_MARKS = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` on one line, with nothing that a terminal would obey or a TSV reader split at."""
    if text.isprintable():
        return text
    return _CONTROLS.sub("\ufffd", _DIRECTION_MARKS.sub("", _BREAKS.sub(" ", text)))


def display_path(path: str) -> str:
    """A file name as text that can be stored, whatever its bytes and the locale are."""
    if path.isascii():
        return path
    errors = "surrogatepass" if os.name == "nt" else "surrogateescape"
    return path.encode("utf-8", errors).decode("utf-8", "backslashreplace")


def label_text(label: str | float | tuple[str, ...] | None) -> str:
    if isinstance(label, float):
        return f"{label:.6g}"
    return ", ".join(label) or "[]" if isinstance(label, tuple) else label or ""
