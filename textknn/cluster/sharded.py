"""The public object: an index in a folder of shards, which Dask's workers build and search."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from textknn.cluster import ingest, query, tasks
from textknn.cluster.edit import edit_tasks
from textknn.cluster.folder import Folder
from textknn.cluster.manifest import MOST_SHARDS, ShardManifest
from textknn.cluster.pool import Pool, beside_dask
from textknn.cluster.routing import WritePlan
from textknn.cluster.searcher import ShardedSearcher
from textknn.cluster.shard_cache import ShardCache
from textknn.cluster.tasks import Built
from textknn.errors import UsageError
from textknn.index.base import BaseIndex, Edit, peek_settings, store_options
from textknn.model.document import Document
from textknn.model.results import Changes
from textknn.model.stats import IndexSettings
from textknn.search.batching import in_batches
from textknn.search.searcher import Hits, QueryVectors
from textknn.settings import Budget, QueryConfig, QueryOptions, whole_number
from textknn.util.iterables import require_iterable
from textknn.util.threads import ThreadPool
from textknn.vote.calibration import calibrate, is_due
from textknn.vote.requests import Request

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")

_WORTH_A_CLUSTER = 64  # fewer texts are answered here, rather than start a local cluster
_BATCHES_PER_THREAD = 2  # one at work and one on its way


class ShardedIndex(BaseIndex):
    """An `Index` in a folder of shard files, with the same methods and the same answers.

    This process and every worker must reach the folder, and any sources, at the same paths. A
    change rewrites the shards that it touches, so make changes in batches.

    Args:
        path: The folder. The first documents added create it.
        shards: How many shards a new index gets. It cannot change afterwards.
        client: A `distributed.Client`, or a scheduler's address. Without one, a local cluster
            starts on loopback when it is first needed, and ends with `close`.
        memory: What each process should stay within: this one, and every worker.
        threads: How many one-thread workers a local cluster has. By default, one for each core.
        **settings: `analyzer`, `keep_text`, `regression` and `ordinal`, as for `Index`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        shards: int | None = None,
        client: "Client | str | None" = None,
        memory: int | str | None = None,
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(memory, threads, **settings)
        self._shards = shards if shards is None else whole_number("shards", shards)
        if (self._shards or 0) > MOST_SHARDS:
            raise UsageError(f"shards must be at most {MOST_SHARDS}, not {shards}")
        self.budget = beside_dask(self.budget)
        self._folder = Folder(path)
        self.path = self._folder.path
        self._pool = Pool(client, self.budget.threads)
        self._shard_cache = ShardCache(
            self.budget.read_cache // 2
        )  # posting lists are the workers' to hold

    def close(self) -> None:
        """Let go of caches, and of a cluster or a connection that this object made."""
        super().close()
        self._pool.close()
        self._shard_cache.cache.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same folder, with the same scheduler if one was given."""
        options: dict[str, Any] = {"memory": self.memory, "threads": self.budget.threads}
        options |= self._requested | {"shards": self._shards, "client": self._pool.address}
        return partial(ShardedIndex, **options), (self.path,)

    def __repr__(self) -> str:
        return f"ShardedIndex({str(self.path)!r})"

    def _reading(self, layout: ShardManifest) -> contextlib.AbstractContextManager[ShardedSearcher]:
        def search(queries: QueryVectors, config: QueryConfig, count_candidates: bool) -> Hits:
            if self._pool.is_dormant and queries.vectors.n_rows < _WORTH_A_CLUSTER:
                with self._shard_cache.reading(layout) as here:
                    return here.search(queries, config, count_candidates)
            arguments = queries, config, count_candidates
            return query.search_on(self._pool, layout, self.memory, arguments)

        return self._shard_cache.reading(layout, search)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[ShardedSearcher]:
        with self._folder.reading() as layout, self._reading(layout) as searcher:
            yield searcher

    def _bytes_on_disk(self) -> int:
        return self._folder.bytes_on_disk()

    def _ask_many(
        self, request: Request[Result], texts: Iterable[str], max_texts: int
    ) -> Iterator[Result]:
        def answer(batch: list[str]) -> list[Result]:
            with self._folder.reading() as layout:
                return query.answer_on(self._pool, layout, self.memory, request, batch)

        def results(stream: Iterator[str]) -> Iterator[Result]:
            first = list(islice(stream, _WORTH_A_CLUSTER if self._pool.is_dormant else 0))
            if self._pool.is_dormant and len(first) < _WORTH_A_CLUSTER:
                yield from BaseIndex._ask_many(self, request, first, max_texts)
                return
            threads = list(self._pool.threads().values()) or [1]
            size = beside_dask(Budget(self.memory, max(threads))).batch_bytes
            # A batch under way is held here as text, as a message, and as its answers.
            under_way = min(_BATCHES_PER_THREAD * sum(threads), self.budget.spare // (4 * size))
            with contextlib.closing(ThreadPool(under_way)) as senders:
                yield from in_batches(answer, chain(first, stream), max_texts, size, senders)

        return results(iter(require_iterable("texts", texts)))

    @contextlib.contextmanager
    def _change(self, create: bool = False, dry_run: bool = False) -> Iterator[WritePlan]:
        with self._folder.writing(create and self._shards is not None) as (current, run):
            layout = current or ShardManifest(
                self.path, self._folder.name, 0, "", IndexSettings(), ()
            )
            shards = len(layout.shards) or self._shards or 0
            if self._shards not in (None, shards):
                raise UsageError(
                    f"{layout.name} has {shards} shards, which cannot change: leave out --shards, "
                    "or export it and index that into a new folder"
                )
            layout = dataclasses.replace(layout, generation=layout.generation + 1)
            yield WritePlan(layout, run, shards, self.memory, dry_run)

    def _commit(self, plan: WritePlan, built: dict[int, Built]) -> None:
        if plan.dry_run:
            return
        shards = dict(enumerate(plan.layout.shards))
        shards |= {number: new.shard for number, new in built.items() if new.shard}
        layout = plan.layout.with_shards([shards[number] for number in range(plan.shards)])
        settings = layout.settings
        settings.changes += sum(new.texts_changed for new in built.values())
        with self._reading(layout) as searcher:
            if is_due(searcher.stats):
                calibrate(searcher, settings, self.budget, self.workers)
        self._folder.publish(layout, plan.run)

    def _count_documents(self, layout: ShardManifest) -> int:
        if not layout.shards:
            return 0
        with self._reading(layout) as searcher:
            return searcher.stats.documents

    def _learn(
        self,
        documents: Iterable[Document],
        replace: bool,
        sync: bool,
        dry_run: bool,
        progress: Callable[[int], object] | None,
    ) -> Changes:
        with self._change(create=True, dry_run=dry_run) as plan:
            held = self._count_documents(plan.layout)
            stream, exported = peek_settings(documents)
            self._adopt_settings(plan.layout.settings, held, exported, plan.layout.name)
            if not held:  # its settings may have changed, so every shard starts afresh
                plan = dataclasses.replace(plan, layout=plan.layout.with_shards([]))
            routed = ingest.route_all(self._pool, plan, documents, stream, self.budget, progress)
            built, changes = ingest.build_all(self._pool, plan, documents, routed, replace, sync)
            self._commit(plan, built)
        return changes

    def _edit(self, edit: Edit, dry_run: bool) -> int:
        with self._change(dry_run=dry_run) as plan:
            with self._reading(plan.layout) as searcher:
                edits = edit_tasks(plan, searcher, edit, self.budget)
            built = dict(zip(edits, self._pool.map(edits.values()), strict=True))
            if count := sum(new.outcome for new in built.values()):
                self._commit(plan, built)
        return count

    def configure(self, **options: Unpack[QueryOptions]) -> None:
        with self._change() as plan:
            with self._reading(plan.layout) as searcher:
                store_options(
                    dataclasses.replace(searcher.stats, settings=plan.layout.settings), options
                )
            self._commit(plan, {})

    def compact(self, wait: float = 60.0) -> None:
        with self._change() as plan:
            work = (partial(tasks.compact_shard, plan, n) for n in range(plan.shards))
            self._commit(plan, dict(enumerate(self._pool.map(work))))
        self._folder.clear_earlier_states(wait)

    def check(self) -> None:
        with self._folder.reading() as layout:
            numbers = range(len(layout.shards))
            work = (partial(tasks.check_shard, layout, n, self.memory) for n in numbers)
            list(self._pool.map(work))
