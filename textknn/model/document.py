"""The record that readers yield and the index learns."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from textknn.errors import UsageError
from textknn.util.iterables import require_iterable

Label: TypeAlias = str | float | tuple[str, ...]

_MISSING: Any = object()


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


def zip_documents(
    texts: Iterable[str], labels: Iterable[Any], ids: Iterable[Any] | None
) -> Iterator[Document]:
    columns = [require_iterable("texts", texts), require_iterable("labels", labels)]
    if ids is not None:
        columns.append(require_iterable("ids", ids))

    def documents() -> Iterator[Document]:
        for row in zip_longest(*columns, fillvalue=_MISSING):
            if row[0] is _MISSING or row[1] is _MISSING or row[-1] is _MISSING:
                names = "texts and labels" if ids is None else "texts, labels and ids"
                raise UsageError(f"{names} differ in length: give one of each for every document")
            yield Document(*row)

    return documents()
