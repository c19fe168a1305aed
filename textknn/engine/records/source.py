"""The interface between whatever gives documents and the index that learns them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from textknn.common.errors import UsageError
from textknn.common.iterables import require_iterable
from textknn.engine.records.document import Document, Stamp

# Given a source's path and a file's stamp, whether the index has what reading it would give.
IsUnchanged = Callable[[str, Stamp], bool]
# Whether the index has a document from a file with the same bytes.
Holds = Callable[[Stamp], bool]


@dataclass
class SourceReport:
    """What one pass over a source has found, beside its documents. It is whole when the pass ends.

    Attributes:
        sources: The `Document.source` of each path that was read, also of one with no documents.
            None if that is not known, and then nothing is known of `unread` either.
        unread: By source, the paths in it that were not read, but may still exist. A path can be
            that of a folder or an archive, and then stands for all that is in it.
        skipped: How many files and rows could not be used.
        unchanged: How many files were left out because the index has them as they are.
        unconfirmed: How many files were left out because their labels are textknn's own answers.
        options_used: The reading options that an index should remember. They fit in JSON.
        index_settings: The settings in a file from `textknn export`, once its first row is read.
        from_spreadsheet: Whether a workbook was read, or an encoding that spreadsheets write.
        separator: That of the last delimited table.
    """

    sources: list[str] | None = None
    unread: dict[str, set[str]] = field(default_factory=dict)
    skipped: int = 0
    unchanged: int = 0
    unconfirmed: int = 0
    options_used: dict[str, Any] = field(default_factory=dict)
    index_settings: dict[str, Any] = field(default_factory=dict)
    from_spreadsheet: bool = False
    separator: str = ","

    def require_unread_known(self, source: str | None, has_stamps: bool) -> None:
        """Refuse to sync a folder without knowing which of its files could not be read."""
        if self.sources is None and source and (has_stamps or os.path.isdir(source)):
            raise UsageError(
                f"`sync=True` would take the unreadable files of {source} for deleted ones: pass "
                "the reader itself, narrowed with its `filter` or changed with its `map` if need be"
            )


class Source:
    """Documents, together with what an index must know about how they were read.

    This class adapts a plain iterable, of which nothing more is known. `textknn.read` gives a
    subclass that knows its files.

    Attributes:
        report: What the latest pass has found.
        paths: The files and folders that it reads, as they were given, if that is known.
    """

    def __init__(
        self, documents: Iterable[Document] = (), report: SourceReport | None = None
    ) -> None:
        self._documents, self.report = documents, report or SourceReport()
        self.paths: list[str] = []

    @staticmethod
    def of(documents: Iterable[Any], name: str = "documents") -> "Source":
        """A source as it is, or any other iterable as one. `name` is for the error message."""
        if isinstance(documents, Source):
            return documents
        return Source(require_iterable(name, documents))

    def __iter__(self) -> Iterator[Document]:
        return iter(self._documents)

    def prepare(
        self, index: os.PathLike[str], remembered: Mapping[str, Any], threads: int, memory: int
    ) -> None:
        """Keep out of an index's files, and read as it was built where the caller did not say."""

    def for_index(
        self, is_unchanged: IsUnchanged, holds: Holds | None = None
    ) -> Iterator[Document]:
        """The documents to learn. A file that is costly to read is left out if it is unchanged.

        With `holds`, so is one that is textknn's own answer, unless the index holds it.
        """
        return map(_to_read_again, self)

    def with_records(self) -> Iterator[tuple[Document, dict[str, Any] | None]]:
        """Each document with the table row that it was made of, if any."""
        return ((document, None) for document in self)

    def uses(self, path: str) -> bool:
        """Whether writing to `path` would harm what is read, or the index that reads it."""
        return False

    def filter(self, keep: Callable[[Document], object]) -> "Source":
        """Only the documents that `keep` accepts. Under `sync`, the others are gone."""
        return _Derived(self, keep, lambda document: document)

    def map(self, change: Callable[[Document], Document]) -> "Source":
        """Each document as `change` returns it."""
        return _Derived(self, lambda document: True, change)


class _Derived(Source):
    """Some documents of another source, perhaps changed. It reads every file each time."""

    def __init__(
        self,
        parent: Source,
        keep: Callable[[Document], object],
        change: Callable[[Document], Document],
    ) -> None:
        self._parent, self._keep, self._change, self.paths = parent, keep, change, parent.paths

    def _derive(self, documents: Iterable[Document]) -> Iterator[Document]:
        return map(self._change, filter(self._keep, documents))

    def with_records(self) -> Iterator[tuple[Document, dict[str, Any] | None]]:
        rows = self._parent.with_records()
        return ((self._change(document), row) for document, row in rows if self._keep(document))

    def uses(self, path: str) -> bool:
        return self._parent.uses(path)

    def __iter__(self) -> Iterator[Document]:
        return self._derive(self._parent)

    def for_index(
        self, is_unchanged: IsUnchanged, holds: Holds | None = None
    ) -> Iterator[Document]:
        return map(_to_read_again, self._derive(self._parent.for_index(lambda *_: False)))

    @property
    def report(self) -> SourceReport:  # type: ignore[override]
        return self._parent.report

    def prepare(self, *arguments: Any, **options: Any) -> None:
        self._parent.prepare(*arguments, **options)


def _to_read_again(document: Document) -> Document:
    """A caller may have changed the text, so the stamp must not vouch for it in a later run."""
    stamp = getattr(document, "stamp", None)
    if isinstance(stamp, Stamp) and stamp.version:
        return document._replace(stamp=stamp._replace(version=0))
    return document
