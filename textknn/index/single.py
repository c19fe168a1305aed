"""The public object: an index in one file."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Unpack

from textknn.index.base import BaseIndex, peek_settings, store_options
from textknn.indexer.batcher import DocumentBatcher
from textknn.indexer.edits import Edit
from textknn.indexer.file import IndexFile
from textknn.indexer.ingest import Ingest
from textknn.indexer.writer import Writer
from textknn.model.document import Document
from textknn.model.results import Changes
from textknn.readers import Reader
from textknn.search.file_searcher import FileSearcher
from textknn.segments.snapshot import State
from textknn.settings import QueryOptions
from textknn.vote.calibration import calibrate, is_due


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's index alone
        shutil.rmtree(folder, ignore_errors=True)


class Index(BaseIndex):
    """A k-nearest-neighbour text classifier, kept in one SQLite file.

    Every change is one transaction. An `Index` may be shared between threads, and any number of
    processes may have the same file open.

    Args:
        path: The file. The first documents added create it. Without one, the index is temporary.
        analyzer: `words` (the default), `pairs` or `chars`.
        keep_text: False keeps only the bags of words: no snippets and no export.
        regression: Whether labels are numbers to estimate, rather than classes.
        ordinal: Regression whose answers are rounded to the values seen, such as stars.
        memory: What the whole process should stay within, as bytes or like `"512MB"`.
        threads: How many threads work at once. By default, one for each core.

    `analyzer`, `keep_text` and `regression` are fixed once the index holds documents.

    Example:
        >>> with Index() as index:
        ...     _ = index.add(["cheap pills here", "lunch at noon"], ["spam", "ham"])
        ...     index.classify("pills").label
        'spam'
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        analyzer: str | None = None,
        keep_text: bool | None = None,
        regression: bool | None = None,
        ordinal: bool | None = None,
        memory: int | str | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(memory, threads, analyzer, keep_text, regression, ordinal)
        self._cleanup = None
        if path is None:
            folder = tempfile.mkdtemp(prefix="textknn-")
            self._cleanup = weakref.finalize(self, _remove_folder, folder, os.getpid())
            path = Path(folder, "index.db")
        self._file = IndexFile(path, self.budget, self.workers)
        self.path = self._file.database.path
        if self._cleanup:
            self.add([], [])

    def close(self) -> None:
        """Let go of the file. A temporary index is deleted."""
        super().close()
        self._file.close()
        if self._cleanup:
            self._cleanup()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same file."""
        options = self._requested | {"memory": self.budget.memory, "threads": self.budget.threads}
        return _reopen, (self.path, options)

    def __repr__(self) -> str:
        return f"Index({str(self.path)!r})"

    def snapshot(self) -> contextlib.AbstractContextManager[FileSearcher]:
        return self._file.reading(FileSearcher)

    def _bytes_on_disk(self) -> int:
        return self.path.stat().st_size

    @contextlib.contextmanager
    def _change(self, create: bool = False, dry_run: bool = False) -> Iterator[Writer]:
        with self._file.writing(create) as writer:
            yield writer
            if dry_run:
                return
            writer.flush()
            snapshot = writer.snapshot
            if writer.changed and is_due(snapshot.stats):
                state = State(writer.manifest, writer.label_dictionary, snapshot.stats)
                searcher = FileSearcher(writer.connection, snapshot.chunks.cache, state)
                calibrate(searcher, writer.settings, self.budget, self.workers)
            writer.commit()

    def _learn(
        self,
        documents: Iterable[Document],
        replace: bool,
        sync: bool,
        dry_run: bool,
        progress: Callable[[int], object] | None,
    ) -> Changes:
        with self._change(create=True, dry_run=dry_run) as writer:
            stream, exported = peek_settings(documents)
            held, name = writer.manifest.documents, writer.connection.name
            writer.changed |= self._adopt_settings(writer.settings, held, exported, name)
            intake = DocumentBatcher(
                stream, writer.settings.regression, self.budget.batch_bytes, progress
            )
            sources = documents.sources if isinstance(documents, Reader) else ()
            changes = Ingest(writer, replace).add(intake, sources, sync)
            changes.spellings = writer.label_dictionary.variants()
        return changes

    def _edit(self, edit: Edit, dry_run: bool) -> int:
        with self._change(dry_run=dry_run) as writer:
            return edit.apply(writer)

    def configure(self, **options: Unpack[QueryOptions]) -> None:
        with self._change() as writer:
            store_options(writer.snapshot.stats, options)
            writer.changed = True

    def compact(self, wait: float = 60.0) -> None:
        self._file.compact(wait)

    def check(self) -> None:
        from textknn.segments.check import check

        self._file.close()  # so that the file is read, and not what is cached of it
        with self.snapshot() as searcher:
            check(searcher, self.budget)


def _reopen(path: Path, options: dict[str, Any]) -> Index:
    return Index(path, **options)
