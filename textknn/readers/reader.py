"""`read`, and the `Reader` that it returns."""

import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, repeat, starmap
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from textknn.common.display import display_path, printable
from textknn.common.errors import InputError, UsageError
from textknn.common.settings import whole_number
from textknn.engine.records.document import Document, Label
from textknn.engine.records.source import Holds, IsUnchanged, Source
from textknn.readers.containers.folders import (
    Excluded,
    read_folder,
    same_file,
)
from textknn.readers.containers.manifests import sole_document, with_named_files
from textknn.readers.content import Content
from textknn.readers.context import (
    STANDARD_INPUT,
    Batches,
    DocumentBatch,
    ReadContext,
    ReadOptions,
    UnreadableError,
)
from textknn.readers.dispatch import is_open_database, read_file, read_open_database
from textknn.readers.filed import FiledFiles
from textknn.readers.formats import FORMATS, by_extension
from textknn.readers.layout import require_labels
from textknn.readers.pipeline import with_texts
from textknn.readers.pipes import Pipes
from textknn.readers.report import ReadReport

Path: TypeAlias = str | os.PathLike[str]

# The options that apply to one format or kind of format, with what to call that.
_TABLE_OPTIONS = "text_columns", "label_column", "label_separator", "id_column"
_NEEDS = {
    **dict.fromkeys(_TABLE_OPTIONS, ("table", "a table")),
    **dict.fromkeys(["table", "sql"], ("sqlite", "a SQLite database")),
    "lines": ("text", "plain text"),
}


def read(
    *sources: Path,
    label: Label | None = None,
    labelled: bool = True,
    format: str | None = None,
    encoding: str | None = None,
    text_columns: str | int | Iterable[str | int] = (),
    label_column: str | int | None = None,
    label_separator: str | None = None,
    id_column: str | int | None = None,
    lines: bool = False,
    table: str | None = None,
    sql: str | None = None,
    attachments: bool | None = None,
    ocr: bool | None = None,
    label_depth: int | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    exclude: Iterable[Path] = (),
) -> "Reader":
    """Streams the documents of files, folders, archives, tables and mailboxes.

    Args:
        sources: Paths, or `-` for standard input.
        label: One label for every document, in place of the sources' own.
        labelled: If true, what has no text or no label is skipped and reported. If false, labels
            are not read, and every row or readable file gives exactly one document.
        format: One of `FORMATS`, where a file's name and content mislead.
        encoding: The encoding of text files, in place of the detected one.
        text_columns: The columns whose cells, joined, are the text: names, or numbers from 1.
        label_column: The column of labels.
        label_separator: What stands between several labels in one cell.
        id_column: The column of ids.
        lines: Whether each line of a plain text file is a document.
        table: The table or view to read from a SQLite database.
        sql: A query whose rows are read from a SQLite database.
        attachments: Whether the documents attached to a mail are part of its text.
        ocr: Whether scans are read, with the tesseract program.
        label_depth: How many levels of folders make a label, as in `Personal/Car`. One by default.
        threads: How many documents, such as PDF files, are extracted at a time.
        memory: The budget that the extracting processes share with this one.
        exclude: Paths never to open, such as the index. Its SQLite side files are implied.

    Example:
        >>> for document in read("reviews.csv"):  # doctest: +SKIP
        ...     print(document.label, document.text)
    """
    if format is not None and format not in FORMATS:
        raise UsageError(f"unknown format {format!r}: use one of {', '.join(FORMATS)}")
    if encoding is not None:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise UsageError(
                f"unknown encoding {encoding!r}: use a name such as utf-8 or cp1252"
            ) from None
    if label is not None:
        own = {"column": label_column, "separator": label_separator, "depth": label_depth}
        if given := [f"`label_{name}=`" for name, value in own.items() if value is not None]:
            raise UsageError(f"`label=` and {given[0]} exclude each other: give one of them")
        label = label if isinstance(label, tuple) else display_path(str(label)).strip()
        if not label:
            raise UsageError("the label is empty: give `label=` a name")
    if table is not None and sql is not None:
        raise UsageError("`table=` and `sql=` exclude each other: give one of them")
    if label_depth is not None:
        label_depth = whole_number("label_depth", label_depth)
    if ocr:
        import shutil

        if not shutil.which("tesseract"):
            raise UsageError(
                "`ocr=True` needs the tesseract program: install it, and put it on the PATH"
            )
    columns = [text_columns] if isinstance(text_columns, str | int) else text_columns
    options = ReadOptions(
        labelled=labelled,
        format=format,
        encoding=encoding,
        text_columns=tuple(map(str, columns)),
        label_column=None if label_column is None else str(label_column),
        id_column=None if id_column is None else str(id_column),
        lines=lines,
        label_separator=label_separator,
        table=table,
        sql=sql,
        attachments=attachments,
        ocr=ocr,
        label_depth=label_depth,
        threads=threads,
        memory=memory,
    )
    return Reader(as_paths(sources), label, options, as_paths(exclude))


def as_paths(given: Path | Iterable[Path]) -> list[str]:
    try:
        paths = [given] if isinstance(given, str | os.PathLike) else given
        return [os.fsdecode(path) for path in paths]
    except TypeError:
        raise UsageError("a source must be a path: pass several as read(*paths)") from None


class SourceFile(NamedTuple):
    """A file on disk, from `Reader.files`.

    Attributes:
        path: Its path, which starts with its source as that was given.
        document: Its document, if it is exactly one and could be read.
        reason: Why there is no document.
    """

    path: str
    document: Document | None
    reason: str | None


class Reader(Source):
    """The documents of some sources. Each iteration reads them anew, and starts a new summary.

    Attributes:
        paths: The sources, as they were given.
        sources: The `Document.source` of each, also of one that holds no document.
    """

    def __init__(
        self, paths: list[str], label: Label | None, options: ReadOptions, exclude: list[str]
    ) -> None:
        self._label = label
        self._options = options
        self.excluded = exclude
        self._pipes = Pipes()
        self._check(paths)
        # A source that is named twice is read once.
        by_real_path = {p if p == STANDARD_INPUT else os.path.realpath(p): p for p in paths}
        self.paths = list(by_real_path.values())
        self._source_of = {path: self._source(path) for path in self.paths}
        self.sources = list(dict.fromkeys(self._source_of.values()))
        self.report: ReadReport = ReadReport(self.sources)

    def _source(self, path: str) -> str:
        """All pipes count as standard input. Each table of a database is a source of its own."""
        real_path = os.path.realpath(path)
        # A shell's here-document can be a file with no name left, which counts as a pipe too.
        if path == STANDARD_INPUT or not (os.path.isfile(real_path) or os.path.isdir(real_path)):
            return STANDARD_INPUT
        table = None if by_extension(path) else self._options.table or self._options.sql
        return display_path(real_path + (f"[{table}]" if table else ""))

    def _check(self, paths: list[str]) -> None:
        excluded = Excluded(self.excluded)
        for path in paths:
            if path == STANDARD_INPUT:
                continue
            name = display_path(path)
            try:
                os.stat(path)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", error)
                may_be_a_text = " " in path and not self._options.labelled
                hint = ", or classify a text itself with `text=`" if may_be_a_text else ""
                raise InputError(f"cannot read {name}: {cause}; check the path{hint}") from None
            if excluded.holds(path):
                raise InputError(f"{name} is the index itself: give the documents to read")

    def __iter__(self) -> Iterator[Document]:
        return _documents(self._batches(self._options))

    def bursts(self) -> Iterator[Iterator[Document]]:
        """The documents, in runs that each end where a slow pipe keeps the reader waiting.

        Answering each run before asking for the next answers a slow pipe line by line. Files are
        one run. No run is empty.
        """
        batches = self._batches(self._options, in_bursts=True)

        def burst(first: DocumentBatch) -> Iterator[list[Document]]:
            for batch in chain([first], batches):
                yield batch.documents
                if self._pipes.is_waiting():
                    return

        for first in batches:
            if first.documents:
                yield chain.from_iterable(burst(first))
                self._pipes.start_burst()

    def files(self) -> Iterator[SourceFile]:
        """Each source, which must be a file, with its document if it is exactly one."""
        under_way: deque[tuple[str, ReadReport]] = deque()

        def batches() -> Batches:
            for path, context in self._start_pass(self._options):
                if self._source_of[path] == STANDARD_INPUT:
                    raise UsageError(f"{context.file} is a pipe: give files or folders")
                # Each file gets a report of its own, which tells why it was skipped.
                own = context._replace(report=ReadReport(), in_folder=True)
                under_way.append((path, own.report))
                yield sole_document(self._read_source(path, own), own)

        for batch in with_texts(batches(), self._options):
            path, report = under_way.popleft()
            self.report.merge(report)
            document = next(iter(batch.documents), None)
            reason = None if document else report.why_skipped() or "no text"
            yield SourceFile(path, document, reason)

    def prepare(
        self, index: Path, remembered: Mapping[str, Any], threads: int, memory: int
    ) -> None:
        self.exclude(index)
        given = self._options
        self._options = given._replace(
            remembered=dict(remembered),
            threads=given.threads or threads,
            memory=given.memory or memory,
        )

    def for_index(
        self, is_unchanged: IsUnchanged, holds: Holds | None = None
    ) -> Iterator[Document]:
        """An empty source is refused, since it is more likely unmounted or mistyped than meant."""
        options = self._options._replace(is_unchanged=is_unchanged)
        documents = _documents(self._batches(options, holds=holds))
        first = list(islice(documents, 1))
        if not first and not self.report.unchanged and not self.report.unconfirmed:
            why = "; ".join(self.summary()) if self.skipped else "it holds no text"
            raise InputError(f"there are no documents in {', '.join(self.paths)}: {why}")
        return chain(first, documents)

    def possible_texts(self) -> Iterator[str]:
        """The texts under which these sources may have been indexed, for forgetting them.

        A named text file may have been read as one document or as a table, so both are given.
        """
        named = set(filter(os.path.isfile, self.paths))
        for document in self:
            yield document.text
            if document.row is None and document.file in named:
                options = self._options._replace(labelled=True)
                with contextlib.suppress(InputError):  # The file is not a table.
                    rows = Reader([str(document.file)], None, options, self.excluded)
                    yield from (row.text for row in rows)

    def with_records(self) -> Iterator[tuple[Document, dict[str, Any] | None]]:
        """Each document with the table row it was made of, if any. Needs `labelled=False`."""
        if self._options.labelled:
            raise UsageError("rows can be written back only from read(..., labelled=False)")
        for documents, records, *_ in self._batches(self._options):
            yield from zip(documents, records() if records else repeat(None), strict=False)

    def exclude(self, path: Path) -> None:
        """Adds to the paths that are never opened."""
        self.excluded += as_paths(path)
        self._check(self.paths)

    def uses(self, path: str) -> bool:
        """Whether `path` is a source, an existing file of a source folder, or excluded."""
        real_path = os.path.realpath(path)

        def is_inside(folder: str) -> bool:
            return real_path.startswith(os.path.join(os.path.realpath(folder), ""))

        for source in ("/dev/stdin" if given == STANDARD_INPUT else given for given in self.paths):
            if same_file(path, source) or (is_inside(source) and os.path.exists(path)):
                return True
        return Excluded(self.excluded).holds(path) or any(map(is_inside, self.excluded))

    @property
    def skipped(self) -> int:
        """How many files and rows have been left out so far."""
        return self.report.skipped

    def summary(self) -> list[str]:
        """Lines for the user: which columns were taken, and what was skipped and why."""
        unused = [
            f"`{name}=` had no effect, since no source is {what}"
            for name, (format, what) in _NEEDS.items()
            if getattr(self._options, name) and format not in self.report.formats
        ]
        return [printable(line) for line in [*self.report.lines(), *unused]]

    def _start_pass(self, options: ReadOptions) -> list[tuple[str, ReadContext]]:
        """Starts a new summary, and returns each source's path and context."""
        self.report = ReadReport(self.sources)
        for name in "attachments", "ocr", "label_depth":
            if (given := getattr(options, name)) is not None:
                self.report.options_used[name] = given
        is_alone = len(self.paths) == 1
        common = ReadContext(options, self.report, None, "", self._label, is_alone=is_alone)
        contexts = []
        for path, source in self._source_of.items():
            # A label given to a pipe is a correction. With no source, it applies every time.
            is_correction = source == STANDARD_INPUT and self._label is not None
            file = "stdin" if path == STANDARD_INPUT else display_path(path)
            context = common._replace(source=None if is_correction else source, file=file)
            contexts.append((path, context))
        return contexts

    def _batches(
        self, options: ReadOptions, in_bursts: bool = False, holds: Holds | None = None
    ) -> Batches:
        self._pipes.start_pass(in_bursts)
        sources = chain.from_iterable(starmap(self._read_source, self._start_pass(options)))

        def extracted(batches: Batches) -> Batches:
            filed = FiledFiles(self.excluded, self.report)
            batches = filed.without_answers(batches, holds) if holds else batches
            return map(filed.marked, with_texts(batches, options, self._pipes.is_waiting))

        return with_named_files(sources, Excluded(self.excluded), extracted)

    def _read_source(self, path: str, context: ReadContext) -> Batches:
        if self._source_of[path] == STANDARD_INPUT:
            yield from self._pipes.read(path, context)
        elif os.path.isdir(path):
            yield from require_labels(read_folder(path, context, Excluded(self.excluded)), context)
        elif is_open_database(path):
            yield from read_open_database(path, context)
        else:
            try:
                stream = open(os.path.realpath(path), "rb")  # noqa: SIM115
            except OSError as error:
                context.give_up(UnreadableError(context.file, str(error.strerror)))
                return
            with stream:
                yield from read_file(Content.of_file(stream, context.file), context)


def _documents(batches: Batches) -> Iterator[Document]:
    return chain.from_iterable(map(attrgetter("documents"), batches))
