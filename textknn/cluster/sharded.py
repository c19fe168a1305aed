"""The public object: an index in a folder of shards, which Dask's workers build and search."""

import contextlib
import dataclasses
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from textknn.cluster import ingest, query, tasks
from textknn.cluster.folder import Folder
from textknn.cluster.manifest import MAX_SHARDS, ShardManifest
from textknn.cluster.pool import ClientArgument, Pool
from textknn.cluster.routing import Blocks, WritePlan
from textknn.cluster.searcher import Search, ShardedSearcher
from textknn.cluster.shard_cache import ShardCache
from textknn.cluster.spill import Topic, write_spill
from textknn.cluster.tasks import Written
from textknn.cluster.worker import without_dask
from textknn.errors import UsageError
from textknn.index.base import BaseIndex, RebuildPlan
from textknn.index.setup import peek_settings, remember_reading, store_options
from textknn.indexer.edits import Edit
from textknn.model.document import Document
from textknn.model.results import Changes
from textknn.model.stats import IndexStats
from textknn.search.batching import in_batches
from textknn.search.searcher import Hits
from textknn.settings import Budget, QueryOptions, whole_number
from textknn.util.iterables import require_iterable
from textknn.util.threads import ThreadPool
from textknn.vote.calibration import calibrate, is_due
from textknn.vote.requests import Request

if TYPE_CHECKING:
    from textknn.embeddings import Embedder

Result = TypeVar("Result")

_MANY_QUERIES = 64  # Fewer are not worth starting a local cluster for.
_BATCHES_PER_THREAD = 2  # One is being answered while the next is being sent.


class ShardedIndex(BaseIndex):
    """An `Index` in a folder of shard files, with the same methods and the same answers.

    This process and every worker must reach the folder, and any sources, at the same paths. A
    change rewrites the shards that it touches, so make changes in batches.

    Args:
        path: The folder. The first documents added create it.
        shards: How many shards a new index gets. It cannot change afterwards.
        client: A `distributed.Client`, or a scheduler's address. Without one, a local cluster
            starts when it is first needed, and ends with `close`. False uses no cluster: this
            process does the work, one shard after another.
        memory: What each process should stay within: this one, and every worker.
        threads: How many one-thread workers a local cluster has. The default is as for `Index`.
        **settings: `analyzer`, `embeddings` and the other settings of `Index`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        shards: int | None = None,
        client: ClientArgument = None,
        memory: int | str | None = None,
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(memory, threads, **settings)
        self._shards = shards if shards is None else whole_number("shards", shards)
        if (self._shards or 0) > MAX_SHARDS:
            raise UsageError(f"`shards=` must be at most {MAX_SHARDS}, not {shards}")
        self._worker_memory = self.memory
        self.budget = without_dask(self.budget)
        self._folder = Folder(path)
        self.path = self._folder.path
        self._pool = Pool(client, self.budget.threads)
        self._shard_cache = ShardCache(self.budget.read_cache // (1 if client is False else 2))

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

    def _set_aside(self, embedder: "Embedder") -> None:
        """Every process may load the model. Dask's share comes out of what that leaves."""
        super()._set_aside(embedder)
        self._worker_memory = self.budget.memory
        self.budget = without_dask(self.budget)

    @contextlib.contextmanager
    def _reading(self, manifest: ShardManifest) -> Iterator[ShardedSearcher]:
        with self._shard_cache.reading(manifest) as searcher:
            shards = searcher.shards

            def run_search(search: Search) -> Hits:
                if not self._pool.is_worth_using(search.num_queries >= _MANY_QUERIES):
                    return search.run(shards)
                return query.search_on_workers(self._pool, manifest, self._worker_memory, search)

            searcher.run_search = run_search
            yield searcher

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[ShardedSearcher]:
        with self._folder.reading() as manifest, self._reading(manifest) as searcher:
            yield searcher

    def _bytes_on_disk(self) -> int:
        with self._folder.reading() as manifest:
            return sum(shard.size for shard in manifest.shards)

    def _ask_many(
        self, request: Request[Result], texts: Iterable[str], max_texts: int, budget: Budget
    ) -> Iterator[Result]:
        ask_here = partial(super()._ask_many, budget=budget)

        def results(stream: Iterator[str]) -> Iterator[Result]:
            first = list(islice(stream, _MANY_QUERIES))
            use_workers = self._pool.is_worth_using(len(first) == _MANY_QUERIES)
            ask = self._ask_workers if use_workers else ask_here
            yield from ask(request, chain(first, stream), max_texts)

        return results(iter(require_iterable("texts", texts)))

    def _ask_workers(
        self, request: Request[Result], texts: Iterable[str], max_texts: int
    ) -> Iterator[Result]:
        threads = self._pool.threads() or {"": 1}
        memory = self._worker_memory
        # Dask does not count a batch that waits for its searches as work, so it might give all
        # batches to one worker. They are dealt out here instead.
        slots = [address for address, count in threads.items() for _ in range(count)]
        next_slot = cycle(slots).__next__

        def answer(batch: list[str]) -> Iterable[Result]:
            with self._folder.reading() as manifest:
                locally = min(len(threads), len(manifest.shards)) == 1
                asked = self._with_model(request, manifest.settings)
                task = partial(query.answer_batch, manifest, memory, asked, batch, locally)
                return pickle.loads(self._pool.result(self._pool.submit(task, [next_slot()])))

        size = without_dask(Budget(memory, max(threads.values()))).batch_bytes
        # This process holds each batch in flight as text, as a message, and as its answers.
        in_flight = min(_BATCHES_PER_THREAD * len(slots), self.budget.spare // (4 * size))
        with contextlib.closing(ThreadPool(in_flight)) as senders:
            yield from in_batches(answer, texts, max_texts, size, senders)

    @contextlib.contextmanager
    def _change(self, create: bool = False, dry_run: bool = False) -> Iterator[WritePlan]:
        with self._folder.writing(create and self._shards is not None) as (manifest, run):
            shards = len(manifest.shards) or self._shards or 0
            if self._shards not in (None, shards):
                raise UsageError(
                    f"{manifest.name} has {shards} shards, which cannot change: leave out "
                    "`shards=`, or export it and index that into a new folder"
                )
            self._shard_cache.cache.clear()  # This process may need the memory to write a shard.
            manifest = dataclasses.replace(manifest, generation=manifest.generation + 1)
            yield WritePlan(manifest, run, shards, self._worker_memory, dry_run)

    def _commit(self, plan: WritePlan, written: dict[int, Written]) -> None:
        if plan.dry_run:
            return
        shards = dict(enumerate(plan.manifest.shards))
        shards |= {number: new.shard for number, new in written.items() if new.shard}
        manifest = plan.manifest.with_shards([shards[number] for number in range(plan.num_shards)])
        settings = manifest.settings
        settings.changes += sum(new.texts_changed for new in written.values())
        # Fitting confidence uses a cluster that is running, but is not worth starting one for.
        reading = self._reading if self._pool.is_worth_using(False) else self._shard_cache.reading
        with reading(manifest) as searcher:
            if is_due(searcher.stats):
                calibrate(searcher, settings, self.budget, self.workers)
        self._folder.commit(manifest, plan.run)

    def _stats_of(self, manifest: ShardManifest) -> IndexStats:
        with self._reading(manifest) as searcher:
            return dataclasses.replace(searcher.stats, settings=manifest.settings)

    def _add_documents(
        self,
        documents: Iterable[Document],
        replace: bool,
        sync: bool,
        dry_run: bool,
        progress: Callable[[int], object] | None,
    ) -> Changes:
        with self._change(create=True, dry_run=dry_run) as plan:
            manifest, settings = plan.manifest, plan.manifest.settings
            stats = self._stats_of(manifest) if manifest.shards else None
            stream, exported = peek_settings(documents)
            self._adopt_settings(settings, stats.documents if stats else 0, exported)
            if stats and not stats.documents:  # Its settings may be new, so no shard is reused.
                manifest = manifest.with_shards([])
            embedder = self._embedder(settings)
            memory = self._worker_memory  # The model has taken its share by now.
            plan = plan._replace(
                manifest=manifest, memory=memory, replace=replace, embedder=embedder
            )
            routed = ingest.route_all(self._pool, plan, documents, stream, self.budget, progress)
            remember_reading(settings, documents)
            written = ingest.write_all(self._pool, plan, documents, routed, sync)
            self._commit(plan, written)
        old_labels = filter(None, stats.names if stats else ())
        return ingest.total_changes(written.values(), routed, old_labels)

    def _rebuild(self, plan: RebuildPlan, progress: Callable[[int], object] | None) -> None:
        with self._change() as change:
            settings, embedder = plan(change.manifest.settings)
            manifest = dataclasses.replace(change.manifest, settings=settings)
            memory = self._worker_memory  # The model has taken its share by now.
            change = change._replace(manifest=manifest, memory=memory, embedder=embedder)
            written = {}
            work = (partial(tasks.rebuild_shard, change, n) for n in range(change.num_shards))
            for shard, done in enumerate(self._pool.map(work)):
                written[shard] = done
                if progress:
                    progress(done.outcome)
            self._commit(change, written)

    def _edit(self, edit: Edit, dry_run: bool) -> int:
        touched = set()

        def selected(searcher: ShardedSearcher) -> Blocks:
            snapshots = [shard.snapshot for shard in searcher.shards]
            for shard, rows in edit.select(snapshots, self.budget.batch_bytes):
                if rows:
                    touched.add(shard)
                    yield Topic.SELECTED, shard, [row.number for row in rows]

        with self._change(dry_run=dry_run) as plan:
            with self._reading(plan.manifest) as searcher:
                spill = write_spill(plan.run, selected(searcher))
            # The spill names the documents, so the tasks need not carry the texts or ids.
            action = dataclasses.replace(edit, texts=None, ids=None)
            written = self._pool.for_shards(touched, tasks.edit_shard, plan, action, spill)
            if written:
                self._commit(plan, written)
        return sum(shard.outcome for shard in written.values())

    def configure(self, **options: Unpack[QueryOptions]) -> None:
        with self._change() as plan:
            store_options(self._stats_of(plan.manifest), options)
            self._commit(plan, {})

    def compact(self, wait: float = 60.0) -> None:
        with self._change() as plan:
            written = self._pool.for_shards(range(plan.num_shards), tasks.compact_shard, plan)
            self._commit(plan, written)
        self._folder.delete_old_versions(wait)

    def check(self) -> None:
        with self._folder.reading() as manifest:
            shards = range(len(manifest.shards))
            self._pool.for_shards(shards, tasks.check_shard, manifest, self._worker_memory)
