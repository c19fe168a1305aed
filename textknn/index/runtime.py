"""What runs an index. It is the interface that the rest of the package works with."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from textknn.common.budget import MEMORY_FLOOR, Budget
from textknn.common.errors import MissingIndexError, UsageError
from textknn.common.settings import check_analyzer
from textknn.common.threads import ThreadPool
from textknn.engine.indexing.writer import Writer
from textknn.engine.records.document import Document
from textknn.engine.records.source import Source
from textknn.engine.records.stats import IndexSettings, IndexStats
from textknn.engine.search.batching import USUAL_PACE, Pace, in_batches
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.requests import ClassifyRequest, NeighborsRequest, Request
from textknn.index import setup
from textknn.index.adapting import fit_adaptation

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder, EmbeddingModel

Result = TypeVar("Result")
# From an index's settings, the settings after a rebuild and the model that it must run, if any.
RebuildPlan = Callable[[IndexSettings], "tuple[IndexSettings, Embedder | None]"]


def given_values(**values: Any) -> dict[str, Any]:
    """The values that are not None, by name."""
    return {name: value for name, value in values.items() if value is not None}


class Runtime(abc.ABC):
    """An index's storage, memory, threads and model. A subclass says where it is stored.

    Each `Index` has one as `_runtime`. It is for textknn's own packages, and no part of the public
    interface.

    Attributes:
        requested: The settings that the user opened the index with.
    """

    def __init__(
        self,
        memory: int | str | None,
        threads: int | None,
        analyzer: str | None = None,
        keep_text: bool | None = None,
        regression: bool | None = None,
        ordinal: bool | None = None,
        embeddings: "EmbeddingModel | None" = None,
    ) -> None:
        self.budget = Budget.of(memory, threads)
        self.memory = self.budget.memory  # Unlike `budget`, this stays as it was given.
        self.given_memory = memory
        self.workers = ThreadPool(self.budget.threads)
        self.requested = given_values(
            analyzer=analyzer and check_analyzer(analyzer),
            keep_text=keep_text,
            regression=ordinal or regression,
            ordinal=ordinal,
            embeddings=embeddings,
        )
        # The record of the embedding model that was last used, and that model's embedder.
        self._model: tuple[Any, Embedder | None] = None, None
        self._has_read = False
        setup.embedder_for(embeddings, None)  # This refuses an argument of the wrong type.

    @property
    @abc.abstractmethod
    def path(self) -> Path:
        """Where the index is now, with links followed."""

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments with which another process opens this index in the same way."""
        return self.requested | {"memory": self.given_memory, "threads": self.budget.threads}

    @abc.abstractmethod
    def snapshot(self) -> AbstractContextManager[Searcher]:
        """The index as it is now. Hold it briefly, since later changes cannot be checkpointed."""

    @abc.abstractmethod
    def bytes_on_disk(self) -> int: ...

    def close(self) -> None:
        """Let go of files, threads and caches."""
        self.workers.close()

    @property
    def stats(self) -> IndexStats:
        with self.snapshot() as searcher:
            return searcher.stats

    def settings_and_size(self) -> tuple[IndexSettings, int]:
        """The stored settings and the number of documents, also before there is an index."""
        try:
            stats = self.stats
        except MissingIndexError:
            return IndexSettings(), 0
        return stats.settings, stats.documents

    def set_aside(self, embedder: "Embedder") -> None:
        """Take the memory that the embedding model needs out of the budget.

        A model that is too large for the default budget comes on top of it.
        """
        size = embedder.memory(self.budget.threads)
        if self.memory - size < MEMORY_FLOOR and self.given_memory is None:
            size = 0
        elif self.memory - size < MEMORY_FLOOR:
            least = (MEMORY_FLOOR + size) // 2**20 + 1
            raise UsageError(f"with its embedding model, the index needs `memory={least}MB`")
        self.budget = Budget(self.memory - size, self.budget.threads)

    def embedder_of(self, settings: IndexSettings) -> "Embedder | None":
        """The embedder for the model that these settings record. It loads it on first use."""
        record, embedder = self._model
        if record != settings.embedding_model:
            record = settings.embedding_model
            requested = self.requested.get("embeddings") or None
            embedder = setup.embedder_for(requested, record) if record else None
            if embedder:
                self.set_aside(embedder)
            self._model = record, embedder
        return embedder

    @property
    def embedder(self) -> "Embedder | None":
        """What embeds texts for this index, or will once it has any. None for words alone."""
        settings, num_documents = self.settings_and_size()
        if not num_documents and "embeddings" in self.requested:
            settings = dataclasses.replace(settings)
            setup.adopt_settings(settings, self.requested, 0, {})
        return self.embedder_of(settings)

    def with_model(self, request: Request[Result], settings: IndexSettings) -> Request[Result]:
        embedder = self.embedder_of(settings)
        if embedder and isinstance(request, ClassifyRequest | NeighborsRequest):
            return dataclasses.replace(request, embed=embedder.embed)
        return request

    def prepare_reader(self, documents: Iterable[Any]) -> Source:
        """The documents as a source that skips the index's own files, and reads as it was built.

        Call it before reading. It needs no index yet.
        """
        source, reading = Source.of(documents), self.settings_and_size()[0].reading
        source.prepare(self.path, reading, self.budget.threads, self.memory)
        return source

    def remember_columns(self, reader: Source) -> None:
        """Prefer, from now on, the columns that a reader has read."""
        with self.change() as writer:
            before = writer.settings.reading
            writer.settings.reading = before | reader.report.options_used
            writer.changed |= writer.settings.reading != before

    def require_requested(self, stats: IndexStats | None = None) -> None:
        """Refuse to read under other settings than the index's, which could only be ignored.

        This is checked once, so that a running reader follows an index that another has rebuilt.
        """
        if self._has_read:
            return
        settings, size = (stats.settings, stats.documents) if stats else self.settings_and_size()
        if size:
            setup.refuse_other_settings(settings, self.requested)
            self._has_read = True

    def ask(self, request: Request[Result], texts: list[str]) -> Iterable[Result]:
        with self.snapshot() as searcher:
            self.require_requested(searcher.stats)
            request = self.with_model(request, searcher.stats.settings)
            searcher.budget = self.budget  # The model may have taken a share.
            return request.answer(searcher, texts)

    def ask_many(
        self,
        request: Request[Result],
        texts: Iterable[str],
        max_texts: int,
        pace: Pace = USUAL_PACE,
    ) -> Iterator[Result]:
        """The results for the texts, lazily and in order. See `in_batches`."""
        work = functools.partial(self.ask, request)
        return in_batches(work, texts, max_texts, self.budget.batch_bytes, self.workers, pace)

    @abc.abstractmethod
    def change(self, create: bool = False, dry_run: bool = False) -> AbstractContextManager[Writer]:
        """A transaction, which is committed when the block ends, unless it is a dry run."""

    @abc.abstractmethod
    def change_settings(self, change: Callable[[IndexStats], None]) -> None:
        """Commit what `change` does to the settings of the stats that it is given."""

    @abc.abstractmethod
    def _rebuild_by(self, plan: RebuildPlan, progress: Callable[[int], object] | None) -> None: ...

    def rebuild(
        self,
        adapt: Iterable[Document | str] | Literal[False] | None,
        progress: Callable[[int], object] | None,
        **changed: Any,
    ) -> None:
        """See `BaseIndex.rebuild`."""
        requested = self.requested | given_values(**changed)
        if adapt is not None and adapt is not False:
            self.prepare_reader(adapt)

        def plan(old: IndexSettings) -> "tuple[IndexSettings, Embedder | None]":
            new, embedder = setup.settings_for_rebuild(old, requested)
            if embedder:
                self.set_aside(embedder)
            if adapt is False:
                new.adaptation = None
            elif adapt is not None:
                model = embedder or self.embedder_of(new)
                new.adaptation = fit_adaptation(adapt, model, self.workers, progress).stored()
            return new, embedder

        self._rebuild_by(plan, progress)
        self.requested, self._model = requested, (None, None)

    @abc.abstractmethod
    def compact(self, wait: float) -> None: ...

    @abc.abstractmethod
    def check(self) -> None: ...
