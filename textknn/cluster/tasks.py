"""The tasks that work on one shard. They change a copy on the worker's own disk."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from textknn.cluster import transfer, worker
from textknn.cluster.folder import random_name
from textknn.cluster.manifest import Shard, ShardManifest, shard_of
from textknn.cluster.routing import Delivered, WritePlan
from textknn.cluster.shard_cache import open_shard
from textknn.cluster.spill import read_spills
from textknn.errors import damaged
from textknn.indexer.edits import Edit
from textknn.indexer.file import IndexFile
from textknn.indexer.ingest import Ingest
from textknn.indexer.moves import take_over
from textknn.indexer.writer import Writer
from textknn.model.results import Changes
from textknn.segments.check import check
from textknn.segments.manifest import stored_checksum
from textknn.segments.snapshot import Snapshot, State
from textknn.settings import Budget
from textknn.storage import documents
from textknn.storage.cache import Cache
from textknn.storage.connection import IN_LIST
from textknn.storage.documents import with_ids
from textknn.storage.label_dictionary import LabelDictionary
from textknn.util.threads import ThreadPool

_SHARED_SETTINGS = ("analyzer", "analyzer_version", "keep_text", "regression", "ordinal")


class Written(NamedTuple):
    """What a task did to one shard."""

    shard: Shard | None  # The new file, or None if the old one stays.
    texts_changed: int
    labels: LabelDictionary
    outcome: Any


@contextlib.contextmanager
def _local_copy(plan: WritePlan, number: int, budget: Budget) -> Iterator[IndexFile]:
    with worker.scratch_folder() as folder:
        path = folder / "shard.db"
        if plan.manifest.shards:
            with open_shard(plan.manifest, number):
                shutil.copyfile(plan.manifest.path / plan.manifest.shards[number].file, path)
        with contextlib.closing(IndexFile(path, budget, ThreadPool(1), scratch=True)) as file:
            file.database.name = f"shard {number} of {plan.manifest.name}"
            yield file


def _move_to_run(plan: WritePlan, number: int, file: IndexFile) -> Shard:
    with file.database.reading() as connection:
        checksum = stored_checksum(connection)
    file.close()
    name = Path(plan.run.name, f"{plan.manifest.generation:06d}-{number:03d}-{random_name()}.db")
    # Until the chmod below, the run folder's own permissions keep the file private.
    shutil.move(file.database.path, plan.manifest.path / name, shutil.copyfile)
    os.chmod(plan.manifest.path / name, 0o600)
    with open(plan.manifest.path / name, "r+b") as shared:
        os.fsync(shared.fileno())
        return Shard(str(name), shared.seek(0, os.SEEK_END), checksum)


def _rewrite(
    plan: WritePlan, number: int, budget: Budget, change: Callable[[Writer], tuple[Any, bool]]
) -> Written:
    """Change a copy of a shard. `change` returns its outcome, and whether to keep the copy."""
    with _local_copy(plan, number, budget) as file:
        with file.writing(create=True) as writer:
            for name in _SHARED_SETTINGS:
                setattr(writer.settings, name, getattr(plan.manifest.settings, name))
            writer.settings.changes, writer.changed = 0, True
            outcome, is_new = change(writer)
            if plan.dry_run or not is_new:
                return Written(None, 0, writer.label_dictionary, outcome)
            writer.flush()
            writer.commit()
        shard = _move_to_run(plan, number, file)
    return Written(shard, writer.settings.changes, writer.label_dictionary, outcome)


@dataclasses.dataclass(frozen=True)
class ShardInput:
    """The spills of a run's documents and of the ids that move, and how to take them."""

    documents: list[str]
    moves: list[str]
    sources: list[str]
    replace: bool
    sync: bool


def build_shard(plan: WritePlan, number: int, delivery: ShardInput) -> Written:
    budget = worker.writing_budget(plan.memory)
    batches = Delivered(plan, delivery.documents, number, budget.batch_bytes)

    def moves() -> Iterator[tuple[int, int, list[str]]]:
        return read_spills(plan.run, delivery.moves, number)

    is_addressed = not plan.manifest.shards or bool(batches) or any(moves())
    if not is_addressed:
        with open_shard(plan.manifest, number) as connection:
            if not transfer.knows_any(connection, delivery.sources):
                return Written(None, 0, State.read(connection).label_dictionary, Changes())

    def learn(writer: Writer) -> tuple[Changes, bool]:
        for former, _, ids in moves():
            if former == number:
                transfer.release(writer, ids, delivery.replace)
            elif delivery.replace:
                with open_shard(plan.manifest, former) as connection:
                    take_over(writer, connection, [r.number for r in with_ids(connection, ids)])
        ingest = Ingest(writer, delivery.replace)
        ingest.add(batches)
        changes = ingest.finish(delivery.sources, delivery.sync)
        return changes, is_addressed or (delivery.sync and changes.gone > 0)

    return _rewrite(plan, number, budget, learn)


def edit_shard(plan: WritePlan, number: int, edit: Edit, spill: str) -> Written:
    """Forget or relabel the documents whose numbers are in this shard's section of the spill."""

    def apply(writer: Writer) -> tuple[int, bool]:
        selected = (
            documents.select(writer.connection, f"number {IN_LIST}", [numbers])
            for numbers in read_spills(plan.run, [spill], number)
        )
        return edit.apply(writer, selected), True

    return _rewrite(plan, number, worker.writing_budget(plan.memory), apply)


def compact_shard(plan: WritePlan, number: int) -> Written:
    with _local_copy(plan, number, worker.writing_budget(plan.memory)) as file:
        file.compact(0)
        return Written(_move_to_run(plan, number, file), 0, LabelDictionary(), None)


def check_shard(manifest: ShardManifest, number: int, memory: int) -> None:
    budget = worker.writing_budget(memory)
    with open_shard(manifest, number) as connection:
        shard = Snapshot(connection, Cache(budget.read_cache), State.read(connection))
        check(shard, budget)
        for segment in shard.segments:
            if (shard_of(segment.hashes(), len(manifest.shards)) != number).any():
                raise damaged(connection.name, "it holds a text of another shard")
