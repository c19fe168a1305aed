"""What the reader of each format is given, and what it returns."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from textknn.common.display import display_path
from textknn.common.errors import InputError, MissingExtraError
from textknn.engine.records.document import Document, Label, Stamp, place_of
from textknn.engine.records.source import IsUnchanged
from textknn.readers.report import ReadReport
from textknn.readers.stamps import hash_of, version_of

STANDARD_INPUT = "-"
_NEEDS_OCR = "`ocr=True` would read"
NO_LABELS = "holds no labels"

# Document's own constructor is a Python function, which would double the cost of a row.
_new_document: Callable[[tuple], Document] = partial(tuple.__new__, Document)


def never_waiting() -> bool:
    """The `is_waiting` of any source but a slow pipe."""
    return False


class UnreadableError(InputError):
    """A file gives no text. If there are other files to read, it is only skipped."""

    def __init__(self, file: str, reason: str, *details: str) -> None:
        super().__init__(file, reason, *details)
        self.reason = reason

    def __str__(self) -> str:
        return "cannot read {}: {}".format(*self.args)


class UnsupportedError(UnreadableError):
    """A file is of a kind that textknn does not read."""

    def __init__(self, file: str, kind: str, cure: str = "save it as text, PDF or CSV") -> None:
        super().__init__(file, kind, cure)

    def __str__(self) -> str:
        return "{} is {}, which textknn does not read: {}".format(*self.args)


class TextlessError(UnsupportedError):
    """A file is plainly of a kind that has no text, such as a shortcut or a video."""


class UnlabelledError(InputError):
    """A source has nowhere to take labels from."""

    reason = NO_LABELS

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has no labels: give it one with `label=`, use a table with a label "
            "column, or lay the files out as FOLDER/LABEL/FILE"
        )


class ReadOptions(NamedTuple):
    """The arguments of `read`, which describes them.

    Attributes:
        remembered: The options that an index was built with; see `Source.prepare`. A table
            prefers those columns if it has them and the caller named none.
        is_unchanged: See `Source.for_index`.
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
    is_unchanged: IsUnchanged | None = None

    def value_of(self, name: str) -> Any:
        """An option as the caller gave it, or else as the index remembers it."""
        given = getattr(self, name)
        return self.remembered.get(name) if given is None else given


class Extracted(NamedTuple):
    """The text of a document or mail.

    Attributes:
        notes: Remarks for the summary.
        left_out: For each attachment that was not read, the reason.
    """

    text: str
    notes: list[str]
    left_out: list[str]


class PendingText(NamedTuple):
    """A document whose text is still to be extracted, which `pipeline.with_texts` does.

    Attributes:
        work: Takes a `TextExtractor`, and returns the text.
        size: The bytes that `work` holds in memory.
        needs_workers: Whether it may wait on a worker process, and so is worth a thread.
        provenance: That of its label, if the file itself shows it.
    """

    context: "ReadContext"
    work: Callable[[Any], Extracted]
    row: int | None
    stamp: Stamp | None
    size: int
    needs_workers: bool
    provenance: str | None = None


class FileTable(NamedTuple):
    """A table whose rows name files, and the folder at which a relative path in it starts."""

    context: "ReadContext"
    folder: str


class DocumentBatch(NamedTuple):
    """Documents travel in lists, so that the layers above a reader cost nothing per row.

    Attributes:
        records: For a table, returns the user's own rows, by column name.
        pending: In place of documents, one that has no text yet.
        manifest: Set while the documents' texts are still the paths that a table gives.
    """

    documents: list[Document]
    records: Callable[[], Iterable[dict[str, Any]]] | None = None
    pending: PendingText | None = None
    manifest: FileTable | None = None


Batches = Iterator[DocumentBatch]


class ReadContext(NamedTuple):
    """One file to read, and where to report on it.

    Attributes:
        file: Its name, as shown to the user.
        label: The label of all that it holds, from `label=` or from its folder.
        in_folder: Whether it was found in a folder or an archive, and not asked for by name.
        is_alone: Whether it is the only source, so that the run fails if it cannot be read.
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
    is_alone: bool = True
    path: str = ""
    partitions: Mapping[str, str] = {}
    is_waiting: Callable[[], bool] = never_waiting

    @property
    def needs_labels(self) -> bool:
        return self.options.labelled and self.label is None

    @property
    def is_among_documents(self) -> bool:
        """Whether this file lies in a folder and need not supply labels, so may be one document."""
        return self.in_folder and not self.needs_labels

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

    def mark_unread(self) -> None:
        """Records that this file or folder gave nothing, although it may still hold documents."""
        if self.source is not None:
            self.report.unread.setdefault(self.source, set()).add(self.path)

    def leave_unread(self, reason: str) -> None:
        """Skips this file or folder. Unless it is hidden, `sync` keeps its documents."""
        self.skip(reason)
        if reason != "hidden":
            self.mark_unread()

    def give_up(self, error: InputError | MissingExtraError) -> None:
        """Skips this file because of `error`, or raises it if the user has to decide.

        In a folder, no file stops the run. A named file does, unless it is one of several and
        holds no readable text.
        """
        if not self.in_folder and (self.is_alone or not isinstance(error, UnreadableError)):
            raise error
        if not (reason := getattr(error, "reason", None)):
            self.report.add_error(str(error))
        # Whatever was once learned from such a file, such as a scanner's stamp, is not its text.
        is_scan = str(reason).endswith(_NEEDS_OCR) and self.options.value_of("ocr") is None
        if is_scan or isinstance(error, TextlessError):
            self.skip(str(reason))
        else:
            self.leave_unread(reason or "unreadable in whole or in part")

    @contextmanager
    def giving_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MissingExtraError) as error:
            self.give_up(error)

    def stamp(self, chunks: Iterable[bytes], kind: str, row: int | None = None) -> Stamp | None:
        """The stamp of this file, or of a message in it. None unless it is read for an index."""
        options = self.options
        if not options.labelled or self.source in (None, STANDARD_INPUT):
            return None
        attachments = kind in ("mail", "office") and bool(options.value_of("attachments"))
        ocr = (attachments or kind == "pdf") and bool(options.value_of("ocr"))
        version = version_of(kind, self.label, options.encoding, attachments, ocr, row)
        return Stamp(self.path, hash_of(chunks), version)

    def is_unchanged(self, stamp: Stamp | None) -> bool:
        """Whether the index already has what reading this would give. If so, it is counted."""
        ask = self.options.is_unchanged
        answer = bool(ask and stamp and self.source and ask(self.source, stamp))
        self.report.unchanged += answer
        return answer

    def one_document(self, text: str, stamp: Stamp | None, row: int | None = None) -> DocumentBatch:
        """The batch for a whole file, or for one message in it."""
        return DocumentBatch(self.documents([text], [row], stamp=stamp))

    def place(self, row: int | None) -> str:
        return str(place_of(self.file, row))

    def documents(
        self,
        texts: Sequence[str],
        rows: Sequence[int | None],
        labels: Sequence[Label | None] | None = None,
        ids: Sequence[str | None] | None = None,
        provenances: Sequence[str | None] | None = None,
        stamp: Stamp | None = None,
    ) -> list[Document]:
        """Makes documents from columns. If labels are wanted, skips rows with no text or label."""
        fields = zip(
            texts,
            labels or repeat(self.label),
            ids or repeat(None),
            repeat(self.source),
            repeat(self.file),
            rows,
            provenances or repeat(None),
            repeat(stamp or (Stamp(self.path) if self.path and self.options.labelled else None)),
            repeat(None),
        )
        documents = list(map(_new_document, fields))
        if not self.options.labelled or (all(texts) and all(labels or ())):
            return documents
        usable = []
        for document in documents:
            if document.text and (document.label or document.label == ()):
                usable.append(document)
            else:
                self.skip("no label" if document.text else "no text", document.row)
        return usable
