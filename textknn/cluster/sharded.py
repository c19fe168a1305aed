"""The public object: an index in a folder of shards, which Dask's workers build and search."""

import contextlib
import dataclasses
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from textknn.cluster import query, tasks
from textknn.cluster.folder import ShardFolder
from textknn.cluster.manifest import CATALOGUE, MAX_SHARDS, ShardManifest
from textknn.cluster.pool import ClientArgument, Pool
from textknn.cluster.searcher import ShardedSearcher, ShardSearch
from textknn.cluster.shard_cache import ShardCache
from textknn.cluster.tasks import WritePlan, Written
from textknn.cluster.texts import ShardTexts
from textknn.cluster.worker import without_dask
from textknn.common.budget import Budget
from textknn.common.errors import UsageError
from textknn.common.iterables import require_iterable
from textknn.common.links import Followed
from textknn.common.settings import whole_number
from textknn.common.threads import ThreadPool
from textknn.engine.indexing.writer import Writer
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.batching import USUAL_PACE, Pace, in_batches
from textknn.engine.search.searcher import Hits
from textknn.engine.segments.check import check_documents, check_storage
from textknn.engine.vote.calibration import calibrate, is_due
from textknn.engine.vote.requests import Request
from textknn.index.base import BaseIndex
from textknn.index.runtime import RebuildPlan, Runtime

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder

Result = TypeVar("Result")

_MANY_QUERIES = 64  # Fewer are not worth starting a local cluster for.
_BATCHES_PER_THREAD = 2  # One is being answered while the next is being sent.


class ShardedRuntime(Runtime):
    """Runs an index in a folder of shards."""

    def __init__(
        self, path: str | os.PathLike[str], shards: int | None, client: ClientArgument, **rest: Any
    ) -> None:
        super().__init__(**rest)
        self._shards = shards if shards is None else whole_number("shards", shards)
        if (self._shards or 0) > MAX_SHARDS:
            raise UsageError(f"`shards=` must be at most {MAX_SHARDS}, not {shards}")
        self._worker_memory = self.memory
        self.budget = without_dask(self.budget)
        self._followed = Followed(path, lambda place: ShardFolder(place, os.fspath(path)))
        self._pool = Pool(client, self.budget.threads)
        self._shard_cache = ShardCache(self.budget.read_cache // (1 if client is False else 2))

    @property
    def _folder(self) -> ShardFolder:
        return self._followed.get()

    @property
    def path(self) -> Path:
        return self._folder.path

    def close(self) -> None:
        super().close()
        self._pool.close()
        self._shard_cache.cache.clear()

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"shards": self._shards, "client": self._pool.address}

    def set_aside(self, embedder: "Embedder") -> None:
        """Every process may load the model. Dask's share comes out of what that leaves."""
        super().set_aside(embedder)
        self._worker_memory = self.budget.memory
        self.budget = without_dask(self.budget)

    @contextlib.contextmanager
    def _reading(self, manifest: ShardManifest) -> Iterator[ShardedSearcher]:
        with self._shard_cache.reading(manifest, self.budget) as searcher:
            shards = searcher.shards

            def run_search(search: ShardSearch) -> Hits:
                if not self._pool.is_worth_using(search.num_queries >= _MANY_QUERIES):
                    return search.run(shards)
                return query.search_on_workers(self._pool, manifest, self._worker_memory, search)

            searcher.run_search = run_search
            yield searcher

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[ShardedSearcher]:
        with self._folder.reading() as manifest, self._reading(manifest) as searcher:
            yield searcher

    def bytes_on_disk(self) -> int:
        with self._folder.reading() as manifest:
            return sum(part.size for part in manifest.parts.values())

    def ask_many(
        self,
        request: Request[Result],
        texts: Iterable[str],
        max_texts: int,
        pace: Pace = USUAL_PACE,
    ) -> Iterator[Result]:
        ask_here = partial(super().ask_many, pace=pace)

        def results(stream: Iterator[str]) -> Iterator[Result]:
            first = list(islice(stream, _MANY_QUERIES))
            use_workers = self._pool.is_worth_using(len(first) == _MANY_QUERIES)
            ask = self._ask_workers if use_workers else ask_here
            yield from ask(request, chain(first, stream), max_texts)

        return results(iter(require_iterable("texts", texts)))

    def _ask_workers(
        self, request: Request[Result], texts: Iterable[str], max_texts: int
    ) -> Iterator[Result]:
        self.require_requested()
        threads = self._pool.threads() or {"": 1}
        memory = self._worker_memory
        # Dask does not count a batch that waits for its searches as work, so it might give all
        # batches to one worker. They are dealt out here instead.
        slots = [address for address, count in threads.items() for _ in range(count)]
        next_slot = cycle(slots).__next__

        def answer(batch: list[str]) -> Iterable[Result]:
            with self._folder.reading() as manifest:
                locally = min(len(threads), len(manifest.shards)) == 1
                asked = self.with_model(request, manifest.settings)
                task = partial(query.answer_batch, manifest, memory, asked, batch, locally)
                return pickle.loads(self._pool.result(self._pool.submit(task, [next_slot()])))

        size = without_dask(Budget(memory, max(threads.values()))).batch_bytes
        # This process holds each batch in flight as text, as a message, and as its answers.
        in_flight = min(_BATCHES_PER_THREAD * len(slots), self.budget.spare // (4 * size))
        with contextlib.closing(ThreadPool(in_flight)) as senders:
            yield from in_batches(answer, texts, max_texts, size, senders)

    @contextlib.contextmanager
    def _plan(self, create: bool = False) -> Iterator[WritePlan]:
        """The start of a change, which has no effect unless it is passed to `_commit`."""
        with self._folder.writing(create and self._shards is not None) as (manifest, run):
            shards = len(manifest.shards) or self._shards or 0
            if self._shards not in (None, shards):
                raise UsageError(
                    f"{manifest.name} has {shards} shards, which cannot change: leave out "
                    "`shards=`, or export it and index that into a new folder"
                )
            self._shard_cache.cache.clear()  # This process may need the memory to write a shard.
            manifest = dataclasses.replace(manifest, generation=manifest.generation + 1)
            plan = WritePlan(manifest, run, self._worker_memory)
            if not manifest.catalogue:
                plan = plan._replace(manifest=tasks.with_catalogue(plan, shards))
            yield plan

    def _commit(self, plan: WritePlan, written: dict[int, Written]) -> None:
        manifest = plan.manifest.with_parts({number: new.part for number, new in written.items()})
        settings = manifest.settings
        settings.changes += sum(new.texts_changed for new in written.values())
        # Fitting confidence uses a cluster that is running, but is not worth starting one for.
        here = partial(self._shard_cache.reading, budget=self.budget)
        reading = self._reading if self._pool.is_worth_using(False) else here
        with reading(manifest) as searcher:
            if is_due(searcher.stats):
                calibrate(searcher, settings, self.workers)
        self._folder.commit(manifest, plan.run)

    @contextlib.contextmanager
    def change(self, create: bool = False, dry_run: bool = False) -> Iterator[Writer]:
        """This process changes the catalogue, and then the workers change the shards."""
        with self._plan(create) as plan:
            catalogue = tasks.Rewrite(plan, CATALOGUE)
            with (
                self._shard_cache.reading(plan.manifest, self.budget) as searcher,
                catalogue.transaction() as writer,
            ):
                texts = writer.texts = ShardTexts(writer, searcher, plan.run)
                # An empty index may take other settings, which every shard must then have.
                texts.touched.update(range(0 if searcher.stats.texts else len(searcher.shards)))
                yield writer
            if dry_run:
                return
            settings = dataclasses.replace(writer.settings, changes=plan.manifest.settings.changes)
            manifest = dataclasses.replace(plan.manifest, settings=settings)
            # By now, the embedding model has taken its share of the memory.
            plan = WritePlan(manifest, plan.run, self._worker_memory, texts.embedder)
            self._shard_cache.cache.clear()
            spills = texts.added, texts.changed
            written = self._pool.for_shards(texts.touched, tasks.build_shard, plan, *spills)
            self._commit(plan, written | {CATALOGUE: catalogue.written})

    def _rebuild_by(self, plan: RebuildPlan, progress: Callable[[int], object] | None) -> None:
        with self._plan() as change:
            settings, embedder = plan(change.manifest.settings)
            manifest = dataclasses.replace(change.manifest, settings=settings)
            change = WritePlan(manifest, change.run, self._worker_memory, embedder)
            written = {}
            work = (partial(tasks.rebuild_shard, change, n) for n in range(len(manifest.shards)))
            for shard, done in enumerate(self._pool.map(work)):
                written[shard] = done
                if progress:
                    progress(done.texts_changed)
            self._commit(change, written)

    def change_settings(self, change: Callable[[IndexStats], None]) -> None:
        with self._plan() as plan:
            with self._reading(plan.manifest) as searcher:
                stats = dataclasses.replace(searcher.stats, settings=plan.manifest.settings)
            change(stats)
            self._commit(plan, {})

    def compact(self, wait: float) -> None:
        with self._plan() as plan:
            self._commit(plan, self._pool.for_shards(plan.manifest.parts, tasks.compact_part, plan))
        self._folder.delete_old_versions(wait)

    def check(self) -> None:
        with self._folder.reading() as manifest:
            shards = range(len(manifest.shards))
            self._pool.for_shards(shards, tasks.check_shard, manifest, self._worker_memory)
            with ShardCache(self.budget.read_cache).reading(manifest, self.budget) as searcher:
                for catalogue in searcher.catalogues if manifest.catalogue else ():
                    check_storage(catalogue)
                    check_documents(catalogue, searcher.text_ids)


class ShardedIndex(BaseIndex):
    """An `Index` in a folder of shard files, with the same methods and the same answers.

    This process and every worker must reach the folder at the same path. A change rewrites the
    catalogue of documents and the shards that it touches, so make changes in batches.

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
        self._runtime = ShardedRuntime(
            path, shards, client, memory=memory, threads=threads, **settings
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the same folder, with the same scheduler if one was given."""
        return partial(ShardedIndex, **self._runtime.arguments()), (self.path,)
