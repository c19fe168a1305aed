"""The tasks that each work on one file of the folder."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from textknn.cluster import worker
from textknn.cluster.folder import random_name
from textknn.cluster.manifest import CATALOGUE, Part, ShardManifest, shard_of
from textknn.cluster.shard_cache import open_part
from textknn.cluster.spill import read_spill
from textknn.common.disk import fsync_path
from textknn.common.errors import damaged
from textknn.common.threads import ThreadPool
from textknn.engine import legacy
from textknn.engine.indexing.index_file import IndexFile
from textknn.engine.indexing.rebuild import rebuild
from textknn.engine.indexing.texts import ChangedTexts, NewTexts
from textknn.engine.indexing.writer import Writer
from textknn.engine.segments.check import check
from textknn.engine.segments.manifest import stored_checksum
from textknn.engine.segments.segment import BATCH_DOCS
from textknn.engine.segments.snapshot import Snapshot
from textknn.engine.storage.cache import Cache

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder


class WritePlan(NamedTuple):
    """What all the tasks of one change know.

    Attributes:
        manifest: The files to start from, with the next generation's number and settings.
        run: The folder for spill files and new shards.
        memory: What each worker may use, beside the embedding model.
    """

    manifest: ShardManifest
    run: Path
    memory: int
    embedder: "Embedder | None" = None


class Written(NamedTuple):
    """A new file in the run folder, and how many texts were added to it or deleted from it."""

    part: Part
    texts_changed: int


class Rewrite:
    """Changes a local copy of a shard or of the catalogue, and then moves it to the run folder."""

    written: Written

    def __init__(self, plan: WritePlan, number: int) -> None:
        self._plan, self._number = plan, number

    def _move_to_run(self, file: IndexFile) -> Written:
        with file.reading() as snapshot:
            checksum, settings = stored_checksum(snapshot.connection), snapshot.stats.settings
        file.close()
        run, name = self._plan.run, f"{self._number:03d}-{random_name()}.db"
        if self._number == CATALOGUE:
            name = f"{random_name()}.catalogue"
        path = run / f"{self._plan.manifest.generation:06d}-{name}"
        # Until the chmod below, the run folder's own permissions keep the file private.
        shutil.move(file.database.path, path, shutil.copyfile)
        os.chmod(path, 0o600)
        fsync_path(path)
        part = Part(str(Path(run.name, path.name)), path.stat().st_size, checksum)
        return Written(part, settings.changes)

    @contextlib.contextmanager
    def copy(self) -> Iterator[IndexFile]:
        manifest, budget = self._plan.manifest, worker.writing_budget(self._plan.memory)
        with worker.scratch_folder() as folder:
            path = folder / "copy.db"
            if self._number in manifest.parts:
                with open_part(manifest, self._number) as checked:
                    shutil.copyfile(checked.path, path)
            with contextlib.closing(IndexFile(path, budget, ThreadPool(1), scratch=True)) as file:
                file.database.name = manifest.name_of(self._number)
                yield file
                self.written = self._move_to_run(file)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Writer]:
        with self.copy() as file, file.writing(create=True) as writer:
            # The file takes the index's settings, but counts its own changes.
            settings = dataclasses.replace(self._plan.manifest.settings, changes=0)
            if self._number != CATALOGUE:
                settings.adaptation = None  # It is large, and a shard has no use for it.
            writer.take_settings(settings)
            yield writer
            writer.flush()
            writer.commit()


def _joined(blocks: Iterator[list[Any]], batch_bytes: int) -> Iterator[NewTexts]:
    """A shard has only a part of each of the client's batches, so it joins them into full ones."""
    while True:
        group, size, count = [], 0, 0
        while size < batch_bytes // 2 and count < BATCH_DOCS // 2 and (block := next(blocks, None)):
            group.append(block)
            size, count = size + sum(map(len, block[-1])), count + len(block[-1])
        if not group:
            return
        text_ids, hashes, *rest = (list(chain(*column)) for column in zip(*group, strict=True))
        yield NewTexts(np.array(text_ids), np.array(hashes, np.uint64), *rest)


def build_shard(plan: WritePlan, shard: int, added: Path, changed: Path) -> Written:
    """Add a shard's new texts, and update those whose documents have changed."""
    with (file := Rewrite(plan, shard)).transaction() as writer:
        batch_bytes = writer.own_texts.budget.batch_bytes
        writer.texts.add(_joined(read_spill(added, shard), batch_bytes), plan.embedder)
        writer.texts.flush(
            ChangedTexts(np.array(text_ids), np.array(hashes, np.uint64), labels)
            for text_ids, hashes, labels in read_spill(changed, shard)
        )
    return file.written


def rebuild_shard(plan: WritePlan, shard: int) -> Written:
    """Analyse a shard's texts again under the plan's settings."""
    with (file := Rewrite(plan, shard)).transaction() as writer:
        rebuild(writer, writer.settings, plan.embedder)
    return file.written


def compact_part(plan: WritePlan, number: int) -> Written:
    with (file := Rewrite(plan, number)).copy() as copy:
        copy.compact(0)
    return file.written._replace(texts_changed=0)


def with_catalogue(plan: WritePlan, num_shards: int) -> ShardManifest:
    """Give a catalogue to a folder that has none, because it is new or of an earlier format."""
    files = {number: Rewrite(plan, number) for number in (CATALOGUE, *range(num_shards))}
    with files[CATALOGUE].transaction() as catalogue:
        for shard in range(num_shards):
            with files[shard].transaction() as writer:
                legacy.move_documents(writer.snapshot, catalogue.snapshot)
        legacy.store_corrections(catalogue.connection, catalogue.label_dictionary.numbers)
    return plan.manifest.with_parts({number: file.written.part for number, file in files.items()})


def check_shard(manifest: ShardManifest, shard: int, memory: int) -> None:
    budget = worker.writing_budget(memory)
    with (
        open_part(manifest, shard) as connection,
        open_part(manifest, CATALOGUE if manifest.catalogue else shard) as catalogue,
    ):
        state = legacy.read_state(connection)
        snapshot = Snapshot(connection, Cache(budget.read_cache), state, catalogue)
        check(snapshot, budget)
        for segment in snapshot.segments:
            if (shard_of(segment.hashes(), len(manifest.shards)) != shard).any():
                raise damaged(connection.name, "it holds a text of another shard")
