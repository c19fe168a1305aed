"""The record that readers yield and the index learns."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from textknn.common.errors import UsageError
from textknn.common.iterables import require_iterable
from textknn.engine.records.tabular import short_repr

Label: TypeAlias = str | float | tuple[str, ...]

_MISSING: Any = object()
PICKS = ("random", "hard")
PROVENANCES = ("correction", "confirmation", *PICKS, "description", "answer")


class Stamp(NamedTuple):
    """Identifies the file or mail message that a document was read from, whatever text it gave.

    A row of a table has only a path.

    Attributes:
        path: The file's path inside its source, with `/` between the parts. It is empty if the
            source is that file.
        content: An unsigned 64-bit hash of the bytes of the file or message.
        version: An unsigned 64-bit hash of everything else that decides the document: the
            extractor and its version, the reading options, and the label.
    """

    path: str
    content: int | None = None
    version: int = 0


class Document(NamedTuple):
    """One text, with what is known about it.

    Attributes:
        text: What is classified.
        label: A class, several classes, or a number for regression.
        id: The user's name for it. Without one, a document is known by its text.
        source: The absolute path of the folder or file that was asked for. The index
            remembers what each source said, so reading one again undoes no correction. A document
            without a source, from `Index.add` or from a pipe with `label=`, always overwrites the
            stored one. Other pipes have the source `-`.
        file: The file it came from, as shown to the user.
        row: Its line, row or message number in a file of many documents, from 1.
        provenance: Where the label came from. None means that a source gave it. A person gave it
            as a `correction`, as a `confirmation` of the label that it had, or to a `random` or
            `hard` pick. A `description` is a label's name or an account of it. An `answer` is
            textknn's own, and is never learned.
        stamp: Set by the readers. With it, the index recognises a file when it is read again, even
            if it then gives another text.
        checked: Whether a person has corrected or confirmed the label since it was first given.
    """

    text: str
    label: Label | None = None
    id: str | None = None
    source: str | None = None
    file: str | None = None
    row: int | None = None
    provenance: str | None = None
    stamp: Stamp | None = None
    checked: int | None = None

    def __repr__(self) -> str:
        return short_repr(self)

    @property
    def place(self) -> str | None:
        """Where it came from, as `file` or `file:row`."""
        return place_of(self.file, self.row)

    @property
    def picked(self) -> str | None:
        """How it was chosen for labelling, if it was: `random`, or `hard` for being informative."""
        return self.provenance if self.provenance in PICKS else None


def place_of(file: str | None, row: int | None) -> str | None:
    return file if row is None or file is None else f"{file}:{row}"


def normalize_text(text: str) -> str:
    """Normalise line ends and surrounding space, which depend on how a text was saved."""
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
