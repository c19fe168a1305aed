"""`read`, and the `Reader` that it returns."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, repeat
from operator import attrgetter
from typing import IO, Any, TypeAlias

from textknn.errors import InputError, UsageError
from textknn.model.document import Document, Label, Stamp
from textknn.readers.containers.folders import Excluded, read_folder, same_file
from textknn.readers.containers.layout import require_labels
from textknn.readers.content import Content, failures_named
from textknn.readers.context import Batches, ReadContext, ReadOptions
from textknn.readers.dispatch import read_file
from textknn.readers.formats import FORMATS
from textknn.readers.report import ReadReport, display_path
from textknn.settings import whole_number
from textknn.util.display import printable

Path: TypeAlias = str | os.PathLike[str]

STANDARD_INPUT = "-"
_PIPE_BYTES_KEPT = 8 * 2**20


def read(
    *sources: Path,
    label: Label | None = None,
    labelled: bool = True,
    format: str | None = None,
    encoding: str | None = None,
    text_columns: str | Iterable[str] = (),
    label_column: str | None = None,
    label_separator: str | None = None,
    id_column: str | None = None,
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
    """Streams the documents of folders, archives, tables and mailboxes.

    Args:
        sources: Paths, or `-` for standard input.
        label: One label for every document, in place of the sources' own.
        labelled: If true, what has no text or no label is skipped and reported. If false, labels
            are not read, and every row or file gives exactly one document.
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
        if label_column is not None:
            raise UsageError("`label=` and `label_column=` exclude each other: give one of them")
        label = label if isinstance(label, tuple) else display_path(str(label)).strip()
        if not label:
            raise UsageError("the label is empty: give `label=` a name")
    if table is not None and sql is not None:
        raise UsageError("`table=` and `sql=` exclude each other: give one of them")
    if label_depth is not None:
        label_depth = whole_number("label_depth", label_depth)
    columns = (text_columns,) if isinstance(text_columns, str) else tuple(text_columns)
    options = ReadOptions(
        *(labelled, format, encoding, columns, label_column, id_column, lines, label_separator),
        *(table, sql, attachments, ocr, label_depth, threads, memory),
    )
    return Reader(_paths(sources), label, options, _paths(exclude))


def _paths(given: Path | Iterable[Path]) -> list[str]:
    try:
        paths = [given] if isinstance(given, str | os.PathLike) else given
        return [os.fsdecode(path) for path in paths]
    except TypeError:
        raise UsageError("a source must be a path: pass several as read(*paths)") from None


def _source(path: str) -> str:
    """All pipes count as standard input. So does a shell's here-document, a file with no name."""
    real_path = os.path.realpath(path)
    is_named = path != STANDARD_INPUT and (os.path.isfile(real_path) or os.path.isdir(real_path))
    return display_path(real_path) if is_named else STANDARD_INPUT


class Reader:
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
        self.report = ReadReport()
        self._short_pipes: dict[str, bytes | None] = {}
        # A source named twice is read once.
        self._paths: dict[str, str] = {}
        for path in paths:
            self._paths.setdefault(self._resolve(path), path)
        self.paths = list(self._paths.values())
        self.sources = list(dict.fromkeys(map(_source, self.paths)))

    def _resolve(self, path: str) -> str:
        if path == STANDARD_INPUT:
            return path
        try:
            os.stat(path)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            may_be_a_text = " " in path and not self._options.labelled
            hint = "; this should name a file, not hold the text" if may_be_a_text else ""
            raise InputError(
                f"cannot read {display_path(path)}: {cause}; check the path{hint}"
            ) from None
        if Excluded(self.excluded).holds(path):
            raise InputError(
                f"{display_path(path)} is the index itself: give the documents to read"
            )
        return display_path(os.path.realpath(path))

    def __iter__(self) -> Iterator[Document]:
        return chain.from_iterable(map(attrgetter("documents"), self._batches()))

    def bursts(self) -> Iterator[Iterator[Document]]:
        """The documents, in runs that each end where a slow pipe keeps the reader waiting."""
        yield iter(self)

    def use_defaults(
        self,
        remembered: Mapping[str, Any],
        *,
        threads: int | None = None,
        memory: int | str | None = None,
    ) -> None:
        """Reads as an index was built, and within its budget, where the caller did not say.

        Args:
            remembered: The `options_used` of the readers that built the index.
        """
        given = self._options
        self._options = given._replace(
            remembered=dict(remembered),
            threads=given.threads or threads,
            memory=given.memory or memory,
        )

    def skip_if(self, is_unchanged: Callable[[str, Stamp], bool] | None) -> None:
        """Leaves out a costly file if `is_unchanged(source, stamp)`. None undoes this."""
        self._options = self._options._replace(is_unchanged=is_unchanged)

    @property
    def options_used(self) -> dict[str, Any]:
        """The options that an index should remember from the last pass. They fit in JSON."""
        given = {
            name: getattr(self._options, name) for name in ("attachments", "ocr", "label_depth")
        }
        return self.report.options_used | {n: v for n, v in given.items() if v is not None}

    @property
    def unread(self) -> dict[str, set[str]]:
        """By source, the paths in it that were not read in the last pass, but may still exist.

        A path can be that of a folder or an archive, and then stands for all that is in it.
        """
        return self.report.unread

    @property
    def unchanged(self) -> int:
        """How many files `skip_if` has left out so far."""
        return self.report.unchanged

    def possible_texts(self) -> Iterator[str]:
        """The texts, and those of the rows that `index` would have found in a lone text file."""
        named = set(filter(os.path.isfile, self.paths))
        for document in self:
            yield document.text
            if document.row is None and document.file in named:
                options = self._options._replace(labelled=True)
                with contextlib.suppress(InputError):  # it is no table
                    rows = Reader([str(document.file)], None, options, self.excluded)
                    yield from (row.text for row in rows)

    def with_records(self) -> Iterator[tuple[Document, dict[str, Any] | None]]:
        """Each document with the table row it was made of, if any. Needs `labelled=False`."""
        if self._options.labelled:
            raise UsageError("rows can be written back only from read(..., labelled=False)")
        for documents, records in self._batches():
            yield from zip(documents, records() if records else repeat(None), strict=False)

    def exclude(self, path: Path) -> None:
        """Adds to the paths that are never opened."""
        self.excluded += _paths(path)
        for source in self._paths.values():
            self._resolve(source)

    def uses(self, path: str) -> bool:
        """Whether `path` is a source, an existing file of a source folder, or excluded."""
        real_path = os.path.realpath(path)
        for source in self._paths.values():
            if source == STANDARD_INPUT:
                source = "/dev/stdin"
            inside = real_path.startswith(os.path.join(os.path.realpath(source), ""))
            if same_file(path, source) or (inside and os.path.exists(path)):
                return True
        return Excluded(self.excluded).holds(path)

    @property
    def skipped(self) -> int:
        """How many files and rows have been left out so far."""
        return self.report.skipped

    @property
    def index_settings(self) -> dict[str, Any]:
        """The settings in a file from `textknn export`, once its first document is read."""
        return self.report.index_settings

    def summary(self) -> list[str]:
        """Lines for the user: which columns were taken, and what was skipped and why."""
        return [printable(line) for line in self.report.lines()]

    def start_pass(self) -> list[tuple[str, ReadContext]]:
        """Starts a new summary, and returns each source's path and context."""
        self.report = ReadReport()
        contexts = []
        for path in self.paths:
            source: str | None = _source(path)
            if source == STANDARD_INPUT and self._label is not None:
                source = None  # A label given by hand is a correction, which always applies.
            file = "stdin" if path == STANDARD_INPUT else display_path(path)
            contexts.append(ReadContext(self._options, self.report, source, file, self._label))
        return list(zip(self.paths, contexts, strict=True))

    def _batches(self) -> Batches:
        for path, context in self.start_pass():
            if path == STANDARD_INPUT:
                if sys.stdin is None:
                    raise InputError("standard input is closed: give a file to read")
                yield from read_file(self._piped(sys.stdin.buffer, context), context)
            elif os.path.isdir(path):
                yield from require_labels(
                    read_folder(path, context, Excluded(self.excluded)), context
                )
            elif context.file in self._short_pipes:
                yield from read_file(self._piped(io.BytesIO(), context), context)
            else:
                yield from self._read_file(path, context)

    def _read_file(self, path: str, context: ReadContext) -> Batches:
        with failures_named(context.file):
            stream = open(path, "rb")  # noqa: SIM115
        with stream:
            status = os.fstat(stream.fileno())
            if stat.S_ISREG(status.st_mode):
                yield from read_file(Content(stream, context.file, size=status.st_size), context)
            else:
                yield from read_file(self._piped(stream, context), context)

    def _piped(self, stream: IO[bytes], context: ReadContext) -> Content:
        """A short pipe is kept for the next iteration. A long one is streamed, once."""
        if context.file not in self._short_pipes:
            with failures_named(context.file):
                start = stream.read(_PIPE_BYTES_KEPT)
            is_short = len(start) < _PIPE_BYTES_KEPT
            self._short_pipes[context.file] = start if is_short else None
            if not is_short:
                return Content(stream, context.file, head=start)
        kept = self._short_pipes[context.file]
        if kept is None:
            raise InputError(
                f"{context.file} is too long to be read twice: save it to a file first"
            )
        return Content(io.BytesIO(kept), context.file, size=len(kept))
