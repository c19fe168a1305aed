"""The tasks that work on one shard. To change it, they change a copy on the worker's own disk."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from textknn.cluster import worker
from textknn.cluster.folder import random_name
from textknn.cluster.manifest import Shard, ShardManifest, shard_of
from textknn.cluster.routing import WritePlan, read_batches
from textknn.cluster.shard_cache import open_shard, open_snapshot
from textknn.cluster.spill import Topic, read_spills
from textknn.errors import damaged
from textknn.indexer.edits import Edit
from textknn.indexer.index_file import IndexFile
from textknn.indexer.ingest import Ingest
from textknn.indexer.rebuild import rebuild
from textknn.indexer.shard_transfers import take_over
from textknn.indexer.writer import Writer
from textknn.model.document import Stamp
from textknn.model.results import Changes
from textknn.segments.check import check
from textknn.segments.manifest import stored_checksum
from textknn.storage import documents
from textknn.storage.database import fsync_path
from textknn.storage.label_dictionary import LabelDictionary
from textknn.util.threads import ThreadPool


class Written(NamedTuple):
    """What a task did to one shard."""

    shard: Shard | None  # The new file, or None if the old one stays.
    texts_changed: int
    labels: LabelDictionary
    outcome: Any


class ShardInput(NamedTuple):
    """What the earlier stages of a run have left for the shards.

    Attributes:
        with_sources: The shards that hold documents of the sources, some of which may have gone.
        unread: As in `Reader.unread`.
    """

    spills: list[str]
    sources: list[str]
    with_sources: list[int]
    unread: Mapping[str, Collection[str]]
    sync: bool


@contextlib.contextmanager
def _local_copy(plan: WritePlan, shard: int) -> Iterator[IndexFile]:
    with worker.scratch_folder() as folder:
        path = folder / "shard.db"
        budget = worker.writing_budget(plan.memory)
        if plan.manifest.shards:
            with open_shard(plan.manifest, shard) as checked:
                shutil.copyfile(checked.path, path)
        with contextlib.closing(IndexFile(path, budget, ThreadPool(1), scratch=True)) as file:
            file.database.name = f"shard {shard} of {plan.manifest.name}"
            yield file


def _move_to_run(plan: WritePlan, shard: int, file: IndexFile) -> Shard:
    with file.database.reading() as connection:
        checksum = stored_checksum(connection)
    file.close()
    path = plan.run / f"{plan.manifest.generation:06d}-{shard:03d}-{random_name()}.db"
    # Until the chmod below, the run folder's own permissions keep the file private.
    shutil.move(file.database.path, path, shutil.copyfile)
    os.chmod(path, 0o600)
    fsync_path(path)
    return Shard(str(Path(plan.run.name, path.name)), path.stat().st_size, checksum)


def _rewrite(plan: WritePlan, shard: int, change: Callable[[Writer], tuple[Any, bool]]) -> Written:
    """Change a copy of a shard. `change` returns its outcome, and whether to keep the copy."""
    with _local_copy(plan, shard) as file:
        with file.writing(create=True) as writer:
            # The shard takes the index's settings, but counts its own changes.
            vars(writer.settings).update(vars(plan.manifest.settings), changes=0)
            writer.changed = True
            outcome, keep = change(writer)
            if plan.dry_run or not keep:
                return Written(None, 0, writer.label_dictionary, outcome)
            writer.flush()
            writer.commit()
        moved = _move_to_run(plan, shard, file)
    return Written(moved, writer.settings.changes, writer.label_dictionary, outcome)


def build_shard(plan: WritePlan, shard: int, given: ShardInput) -> Written:
    """Add a shard's rows. Its outcome is a `Changes`."""

    def blocks(topic: Topic) -> Iterator[Any]:
        return read_spills(plan.run, given.spills, topic, shard)

    has_changes = not plan.manifest.shards or any(blocks(Topic.ROWS)) or any(blocks(Topic.MOVES))
    if not has_changes and shard not in given.with_sources:
        with open_snapshot(plan.manifest, shard, 0) as snapshot:
            return Written(None, 0, snapshot.label_dictionary, Changes())

    def add(writer: Writer) -> tuple[Changes, bool]:
        # Arriving documents are numbered before the leaving ones are deleted. Otherwise one could
        # take the number of a document that a later block says is to leave.
        for old_shard, numbers in blocks(Topic.MOVES) if plan.replace else ():
            if old_shard != shard:
                with open_shard(plan.manifest, old_shard) as connection:
                    take_over(writer, connection, numbers)
        for old_shard, numbers in blocks(Topic.MOVES):
            rows = documents.with_numbers(writer.connection, numbers) if old_shard == shard else []
            if plan.replace:
                writer.delete(rows)
            else:  # The document stays, and only its id goes to the new row.
                writer.update([(row, row._replace(id=None)) for row in rows])
        ingest = Ingest(writer, plan.replace)
        for block in blocks(Topic.UNCHANGED):
            for source, *stamp in block:
                ingest.is_unchanged(source, Stamp(*stamp))
        size = writer.budget.batch_bytes
        ingest.add(read_batches(plan.run, given.spills, Topic.ROWS, shard, size), plan.embedder)
        changes = ingest.finish(given.sources, given.sync, given.unread)
        return changes, has_changes or (given.sync and changes.gone > 0)

    return _rewrite(plan, shard, add)


def edit_shard(plan: WritePlan, shard: int, edit: Edit, spill: str) -> Written:
    """Forget or relabel the documents that the spill lists. Its outcome is their count."""

    def apply(writer: Writer) -> tuple[int, bool]:
        blocks = read_spills(plan.run, [spill], Topic.SELECTED, shard)
        selected = (documents.with_numbers(writer.connection, numbers) for numbers in blocks)
        return edit.apply(writer, selected), True

    return _rewrite(plan, shard, apply)


def rebuild_shard(plan: WritePlan, shard: int) -> Written:
    """Analyse a shard's texts again under the plan's settings. Its outcome is their count."""

    def analyze(writer: Writer) -> tuple[int, bool]:
        count = writer.manifest.texts
        rebuild(writer, dataclasses.replace(writer.settings), plan.embedder)
        return count, True

    return _rewrite(plan, shard, analyze)


def compact_shard(plan: WritePlan, shard: int) -> Written:
    with _local_copy(plan, shard) as file:
        file.compact(0)
        return Written(_move_to_run(plan, shard, file), 0, LabelDictionary(), None)


def check_shard(manifest: ShardManifest, shard: int, memory: int) -> None:
    budget = worker.writing_budget(memory)
    with open_snapshot(manifest, shard, budget.read_cache) as snapshot:
        check(snapshot, budget)
        for segment in snapshot.segments:
            if (shard_of(segment.hashes(), len(manifest.shards)) != shard).any():
                raise damaged(snapshot.connection.name, "it holds a text of another shard")
