"""The public object: an index in one file."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textknn.common.errors import StorageError
from textknn.engine.indexing.copying import from_bytes, to_bytes
from textknn.engine.indexing.index_file import IndexFile
from textknn.engine.indexing.rebuild import rebuild
from textknn.engine.indexing.writer import Writer
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.file_searcher import FileSearcher
from textknn.engine.vote.calibration import calibrate, is_due
from textknn.index.base import BaseIndex
from textknn.index.runtime import RebuildPlan, Runtime

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder, EmbeddingModel

_SHARD_FILE = re.compile(r"\d{6,}-(\d{3}-[0-9a-f]{16}\.db|[0-9a-f]{16}\.catalogue)")


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's index alone.
        shutil.rmtree(folder, ignore_errors=True)


class FileRuntime(Runtime):
    """Runs an index in one file. Without a path, the file is temporary."""

    def __init__(self, path: str | os.PathLike[str] | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.cleanup = None
        if path is None:
            folder = tempfile.mkdtemp(prefix="textknn-")
            self.cleanup = weakref.finalize(self, _remove_folder, folder, os.getpid())
            path = Path(folder, "index.db")
        self._file = IndexFile(path, self.budget, self.workers)
        if _SHARD_FILE.fullmatch(self.path.name) and self.path.with_name("manifest.json").exists():
            raise StorageError(
                f"{os.fspath(path)} is one shard of an index: name its folder, {self.path.parent}"
            )

    @property
    def path(self) -> Path:
        return self._file.database.path

    def close(self) -> None:
        super().close()
        self._file.close()
        if self.cleanup:
            self.cleanup()

    def restore(self, data: bytes) -> None:
        """Replace the whole file by what `to_bytes` gave."""
        self._file.close()
        from_bytes(data, self.path)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[FileSearcher]:
        with self._file.reading() as snapshot:
            yield FileSearcher(snapshot, self.budget)

    def set_aside(self, embedder: "Embedder") -> None:
        super().set_aside(embedder)
        self._file.limit(self.budget)

    def bytes_on_disk(self) -> int:
        return self.path.stat().st_size

    @contextlib.contextmanager
    def change(self, create: bool = False, dry_run: bool = False) -> Iterator[Writer]:
        with self._file.writing(create) as writer:
            yield writer
            if dry_run:
                return
            writer.flush()
            if writer.changed and is_due(writer.snapshot.stats):
                calibrate(FileSearcher(writer.snapshot, self.budget), writer.settings, self.workers)
            writer.commit()

    def _rebuild_by(self, plan: RebuildPlan, progress: Callable[[int], object] | None) -> None:
        with self.change() as writer:
            settings, embedder = plan(writer.settings)
            writer.own_texts.limit(self.budget)
            rebuild(writer, settings, embedder, progress)

    def change_settings(self, change: Callable[[IndexStats], None]) -> None:
        with self.change() as writer:
            change(writer.snapshot.stats)
            writer.changed = True

    def compact(self, wait: float) -> None:
        self._file.compact(wait)

    def check(self) -> None:
        from textknn.engine.segments.check import check

        self._file.close()  # The check must read the file, and not the cache.
        with self._file.reading() as snapshot:
            check(snapshot, self.budget)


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
        embeddings: Also store a sentence embedding for each text: True for the default model,
            another's name or folder, or a function from a list of texts to their vectors.
        memory: What the whole process should stay within, as bytes or like `"512MB"`.
        threads: How many threads work at once. By default one for each core, if memory allows.

    Once the index holds documents, `keep_text` and `regression` are fixed, and `analyzer` and
    `embeddings` change only by `rebuild`.

    Example:
        >>> with Index() as index:
        ...     _ = index.add(["cheap pills here", "lunch at noon"], ["spam", "ham"])
        ...     index.classify("pills").label
        'spam'
    """

    _runtime: FileRuntime

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        analyzer: str | None = None,
        keep_text: bool | None = None,
        regression: bool | None = None,
        ordinal: bool | None = None,
        embeddings: "EmbeddingModel | None" = None,
        memory: int | str | None = None,
        threads: int | None = None,
    ) -> None:
        settings = analyzer, keep_text, regression, ordinal, embeddings
        self._runtime = FileRuntime(path, memory, threads, *settings)
        if path is None:
            self.add([], [])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same file. A temporary index's pickle holds all of it."""
        reopen = functools.partial(Index, **self._runtime.arguments())
        return (
            (reopen, (), to_bytes(self.path)) if self._runtime.cleanup else (reopen, (self.path,))
        )

    def __setstate__(self, data: bytes) -> None:
        self._runtime.restore(data)
