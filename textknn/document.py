"""The record that readers yield and the index learns."""

import re
from typing import NamedTuple, TypeAlias

Label: TypeAlias = str | float | tuple[str, ...]

_SURROGATE = re.compile("[\ud800-\udfff]")


class Document(NamedTuple):
    """One text, with what is known about it.

    Attributes:
        text: What is classified.
        label: A class, several classes, or a number for regression.
        id: The user's name for it. Without one, a document is known by its text.
        source: The absolute path of the folder or file that was asked for, or `-` for standard
            input. The index remembers what each source said, so reading one again undoes no
            correction. A document without a source is always taken at its word.
        file: The file it came from, as shown to the user.
        row: Its line, row or message number in a file of many documents, from 1.
    """

    text: str
    label: Label | None = None
    id: str | None = None
    source: str | None = None
    file: str | None = None
    row: int | None = None

    @property
    def place(self) -> str | None:
        """Where it came from, as `file` or `file:row`."""
        return self.file if self.row is None or self.file is None else f"{self.file}:{self.row}"


def tidy(text: str) -> str:
    """The form in which a text is kept, so that it is the same text however it was saved."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.strip()


def without_surrogates(text: str) -> str:
    """Half of a surrogate pair is no character, and cannot be encoded."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
