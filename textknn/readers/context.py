"""What the reader of each format is given, and what it returns."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress, repeat
from typing import Any, NamedTuple

from textknn.errors import InputError
from textknn.model.document import Document, Label, Stamp
from textknn.readers.report import ReadReport, display_path

# Document's own constructor is a Python function, which would double the cost of a row.
_new_document: Callable[[tuple], Document] = partial(tuple.__new__, Document)


class UnsupportedError(InputError):
    """A file is of a kind that holds no readable text. In a folder it is only skipped."""

    def __init__(self, file: str, kind: str, cure: str = "save it as text, HTML or CSV") -> None:
        super().__init__(file, kind, cure)
        self.kind = kind

    def __str__(self) -> str:
        return "{} is {}, which textknn does not read: {}".format(*self.args)


class UnlabelledError(InputError):
    """A source has nowhere to take labels from."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has no labels: give it one with `label=`, use a table with a label "
            "column, or lay the files out as FOLDER/LABEL/FILE"
        )


class ReadOptions(NamedTuple):
    """The arguments of `read`, which describes them.

    Attributes:
        remembered: The options that an index was built with; see `Reader.use_defaults`. A table
            prefers those columns if it has them and the caller named none.
        is_unchanged: See `Reader.skip_if`.
    """

    labelled: bool = True
    format: str | None = None
    encoding: str | None = None
    text_columns: tuple[str, ...] = ()
    label_column: str | None = None
    id_column: str | None = None
    lines: bool = False
    label_separator: str | None = None
    table: str | None = None
    sql: str | None = None
    attachments: bool | None = None
    ocr: bool | None = None
    label_depth: int | None = None
    threads: int | None = None
    memory: int | str | None = None
    remembered: Mapping[str, Any] = {}
    is_unchanged: Callable[[str, Stamp], bool] | None = None

    def value_of(self, name: str) -> Any:
        """An option as the caller gave it, or else as the index remembers it."""
        given = getattr(self, name)
        return self.remembered.get(name) if given is None else given


class DocumentBatch(NamedTuple):
    """Documents travel in lists, so that the layers above a reader cost nothing per row.

    Attributes:
        records: For a table, returns the user's own rows, by column name.
    """

    documents: list[Document]
    records: Callable[[], Iterable[dict[str, Any]]] | None = None


Batches = Iterator[DocumentBatch]
Batch, Report = DocumentBatch, ReadReport


class ReadContext(NamedTuple):
    """One file to read, and where to report on it.

    Attributes:
        file: Its name, as shown to the user.
        label: The label of all that it holds, from `label=` or from its folder.
        in_folder: Whether it was found in a folder or an archive, and not asked for by name.
        path: Its path inside the source, with `/` between names. The source itself has "".
        partitions: The columns that its `key=value` folders add to each of its rows.
        is_waiting: Tells whether a slow pipe has no further line ready. A table then chooses its
            columns from the rows that have come, so that those can be answered.
    """

    options: ReadOptions
    report: ReadReport
    source: str | None
    file: str
    label: Label | None
    in_folder: bool = False
    path: str = ""
    partitions: Mapping[str, str] = {}
    is_waiting: Callable[[], bool] = bool

    @property
    def listed(self) -> bool:
        return self.in_folder

    @property
    def needs_labels(self) -> bool:
        return self.options.labelled and self.label is None

    def child(self, name: str, separator: str = os.sep) -> "ReadContext":
        """The context of something in this folder or archive."""
        name = display_path(name)
        return self._replace(
            file=self.file.removesuffix(separator) + separator + name,
            path=f"{self.path}/{name}" if self.path else name,
        )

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
        **others: Iterable[Any],
    ) -> list[Document]:
        """Makes documents from columns. If labels are wanted, skips rows with no text or label.

        `others` are further columns, each named after a field of `Document`.
        """
        columns: dict[str, Iterable[Any]] = {
            "text": texts,
            "label": labels or repeat(self.label),
            "id": ids or repeat(None),
            "source": repeat(self.source),
            "file": repeat(self.file),
            "row": rows,
            **others,
        }
        fields = [columns.get(name, repeat(None)) for name in Document._fields]
        documents = list(map(_new_document, zip(*fields, strict=False)))
        if not self.options.labelled or (all(texts) and all(labels or ())):
            return documents
        usable = [bool(document.text and document.label) for document in documents]
        for document, is_usable in zip(documents, usable, strict=True):
            if not is_usable:
                self.report.skip("no label" if document.text else "no text", str(document.place))
        return list(compress(documents, usable))
