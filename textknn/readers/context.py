"""What every reader is given and what it gives back."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat
from typing import Any, NamedTuple

from textknn.errors import InputError
from textknn.model.document import Document, Label

NAMES_SHOWN = 3
NOTES_SHOWN = 20

# Document's own constructor is a Python function, which would double the cost of a row.
new_document: Callable[[tuple], Document] = partial(tuple.__new__, Document)


class UnsupportedError(InputError):
    """A file is of a kind that holds no readable text. In a folder it is only skipped."""

    def __init__(self, file: str, kind: str, cure: str = "save it as text, HTML or CSV") -> None:
        super().__init__(file, kind, cure)
        self.kind = kind

    def __str__(self) -> str:
        return "{} is {}, which textknn does not read: {}".format(*self.args)


class UnlabelledError(InputError):
    """A source has nowhere to take labels from."""

    def __init__(self, file: str) -> None:
        super().__init__(file)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has no labels: give it one with --label, use a table with a label "
            "column, or lay the files out as FOLDER/LABEL/FILE"
        )


class Options(NamedTuple):
    """The caller's choices, as `read` describes them."""

    labelled: bool
    format: str | None
    encoding: str | None
    text_columns: tuple[str, ...]
    label_column: str | None
    id_column: str | None
    lines: bool
    label_separator: str | None


class Report:
    """What one pass over the sources decided and left out, in bounded memory."""

    def __init__(self) -> None:
        self.index_settings: dict[str, Any] = {}
        self.from_spreadsheet = False  # a workbook, or an encoding such as spreadsheets write
        self.separator = ","  # of the last delimited table
        self._notes: dict[str, _Tally] = {}
        self._skips: dict[str, _Tally] = {}
        self._notes_dropped = 0

    def note(self, remark: str, place: str) -> None:
        if remark in self._notes or len(self._notes) < NOTES_SHOWN:
            self._notes.setdefault(remark, _Tally()).add(place)
        else:
            self._notes_dropped += 1

    def skip(self, reason: str, place: str) -> None:
        self._skips.setdefault(reason, _Tally()).add(place)

    def absorb(self, later: "Report") -> None:
        """Adds the report on another part of the sources."""
        self.from_spreadsheet |= later.from_spreadsheet
        self._notes_dropped += later._notes_dropped
        for remark, places in later._notes.items():
            if remark in self._notes or len(self._notes) < NOTES_SHOWN:
                self._notes.setdefault(remark, _Tally()).absorb(places)
            else:
                self._notes_dropped += places.count
        for reason, places in later._skips.items():
            self._skips.setdefault(reason, _Tally()).absorb(places)

    def count(self, reason: str) -> int:
        return self._skips.get(reason, _Tally()).count

    @property
    def skipped(self) -> int:
        return sum(tally.count for tally in self._skips.values())

    def lines(self) -> list[str]:
        lines = [f"{places}: {remark}" for remark, places in self._notes.items()]
        if self._notes_dropped:
            lines.append(f"and {self._notes_dropped:,} more such notes")
        return lines + [
            f"skipped {places.count:,} ({reason}): {places}"
            for reason, places in self._skips.items()
        ]


class _Tally:
    def __init__(self) -> None:
        self.count = 0
        self.first: list[str] = []

    def add(self, place: str) -> None:
        self.count += 1
        if self.count <= NAMES_SHOWN:
            self.first.append(shown(place))

    def absorb(self, later: "_Tally") -> None:
        self.count += later.count
        self.first = (self.first + later.first)[:NAMES_SHOWN]

    def __str__(self) -> str:
        rest = self.count - len(self.first)
        return ", ".join(self.first) + (f" and {rest:,} more" if rest else "")


class Batch(NamedTuple):
    """Documents travel in lists, so that the layers above a reader cost nothing per row.

    Attributes:
        records: For a table, gives the user's own rows, by column name.
    """

    documents: list[Document]
    records: Callable[[], Iterable[dict[str, Any]]] | None = None


Batches = Iterator[Batch]


class ReadContext(NamedTuple):
    """One file to read.

    Attributes:
        label: The label of all that it holds, from `label=` or from its folder.
        listed: Whether it was found in a folder or an archive, and not asked for by name.
    """

    options: Options
    report: Report
    source: str | None
    file: str
    label: Label | None
    listed: bool = False

    @property
    def needs_labels(self) -> bool:
        return self.options.labelled and self.label is None

    def note(self, remark: str, row: int | None = None) -> None:
        self.report.note(remark, self.place(row))

    def skip(self, reason: str, row: int | None = None) -> None:
        self.report.skip(reason, self.place(row))

    def place(self, row: int | None) -> str:
        return self.file if row is None else f"{self.file}:{row}"

    def documents(
        self,
        texts: Sequence[str],
        rows: Sequence[int | None],
        labels: Sequence[Label | None] | None = None,
        ids: Sequence[str | None] | None = None,
    ) -> list[Document]:
        """Makes documents of columns, without those that cannot be learned if they are to be."""
        fields = zip(
            texts,
            labels or repeat(self.label),
            ids or repeat(None),
            repeat(self.source),
            repeat(self.file),
            rows,
        )
        documents = list(map(new_document, fields))
        if not self.options.labelled or (all(texts) and all(labels or ())):
            return documents
        usable = [bool(document.text and document.label) for document in documents]
        for document, is_usable in zip(documents, usable, strict=True):
            if not is_usable:
                self.skip("no label" if document.text else "no text", document.row)
        return list(compress(documents, usable))


def shown(path: str) -> str:
    """A file name as text that can be stored, whatever its bytes and the locale are."""
    if path.isascii():
        return path
    errors = "surrogatepass" if os.name == "nt" else "surrogateescape"
    return path.encode("utf-8", errors).decode("utf-8", "backslashreplace")
