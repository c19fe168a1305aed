"""The first stages of a run: each document to its shard, and each id checked across shards."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from textknn.cluster import transfer, worker
from textknn.cluster.manifest import ShardManifest, group_by_shard, shard_of
from textknn.cluster.shard_cache import open_shard
from textknn.cluster.spill import read_spills, write_spill
from textknn.indexer.batcher import Batch, DocumentBatcher
from textknn.model.document import Document
from textknn.model.vectors import encode, hashes_of
from textknn.readers.context import Report
from textknn.readers.splits import Part
from textknn.segments.segment import BATCH_DOCS
from textknn.settings import Budget


@dataclass(frozen=True)
class WritePlan:
    """What all tasks of a run know.

    Attributes:
        manifest: The state that it starts from, under the next generation and the new profile.
            A first run has no shards there.
        shards: How many there are to be.
    """

    manifest: ShardManifest
    run: Path
    shards: int
    memory: int
    dry_run: bool


@dataclass
class Routed:
    """A spill with a shard's documents in its section, and ids in the sections after those."""

    spill: str = ""
    documents: int = 0
    blank: int = 0
    has_ids: bool = False
    sources: set[str | None] = field(default_factory=set)
    report: Report = field(default_factory=Report)


def _by_id(ids: Sequence[str], shards: int) -> Iterator[tuple[int, list[int]]]:
    for bucket, positions in group_by_shard(shard_of(hashes_of(encode(ids)), shards)).items():
        yield bucket, positions.tolist()


def route(
    plan: WritePlan,
    documents: Iterable[Document],
    budget: Budget,
    progress: Callable[[int], object] | None = None,
) -> Routed:
    intake = DocumentBatcher(
        documents, plan.manifest.settings.regression, budget.batch_bytes, progress
    )
    routed = Routed()

    def blocks() -> Iterator[tuple[int, object]]:
        for batch in intake:
            routed.sources.update(batch.sources)
            given: list[transfer.Given] = []
            for shard, positions in group_by_shard(
                shard_of(hashes_of(batch.texts), plan.shards)
            ).items():
                chosen = positions.tolist()
                share = Batch._make([column[at] for at in chosen] for column in batch)
                yield shard, tuple(share)
                if plan.shards > 1 and share.ids.count(None) < len(chosen):
                    rows = zip(share.ids, share.files, share.rows, strict=True)
                    given += [(name, shard, file, row) for name, file, row in rows if name]
            given.sort(key=lambda entry: entry[3] or 0)  # so that an error names the later row
            for bucket, chosen in _by_id([entry[0] for entry in given], plan.shards):
                routed.has_ids = True
                yield plan.shards + bucket, [given[at] for at in chosen]

    routed.spill = write_spill(plan.run, blocks())
    routed.documents, routed.blank = intake.given, intake.blank
    return routed


def route_part(plan: WritePlan, part: Part) -> Routed:
    report = Report()
    routed = route(plan, part.documents(report), worker.writing_budget(plan.memory))
    routed.report = report
    return routed


class Delivered(DocumentBatcher):
    """A shard's documents, which were checked when they were routed, in full batches again."""

    def __init__(self, plan: WritePlan, spills: list[str], shard: int, batch_bytes: int) -> None:
        super().__init__((), plan.manifest.settings.regression, batch_bytes)
        self._blocks = lambda: read_spills(plan.run, spills, shard)

    def __bool__(self) -> bool:
        return any(self._blocks())

    def __iter__(self) -> Iterator[Batch]:
        batch, size = Batch._make([] for _ in Batch._fields), 0
        for block in self._blocks():
            more = sum(map(len, block[0]))
            too_many = len(batch.texts) + len(block[0]) > BATCH_DOCS
            if size and (too_many or size + more > 1.25 * self._batch_bytes):
                yield batch
                batch, size = Batch._make([] for _ in Batch._fields), 0
            for column, cells in zip(batch, block, strict=True):
                column += cells
            size += more
        if batch.texts:
            yield batch


def list_held_ids(plan: WritePlan, shard: int) -> str:
    """A spill of (shard, ids) in the sections that the run's ids with the same hashes are for."""
    with open_shard(plan.manifest, shard) as connection:
        blocks = (
            (bucket, (shard, [ids[at] for at in chosen]))
            for ids in transfer.all_ids(connection)
            for bucket, chosen in _by_id(ids, plan.shards)
        )
        return write_spill(plan.run, blocks)


def find_moves(plan: WritePlan, bucket: int, given: list[str], held: list[str]) -> str:
    """Refuse an id that is given twice. Spill (from, to, ids) to both ends of every move."""

    def moves(id_registry: transfer.IdRegistry) -> Iterator[tuple[int, object]]:
        for former, ids in read_spills(plan.run, held, bucket):
            moving = defaultdict(list)
            for name, shard in id_registry.shards_of(ids).items():
                if shard != former:
                    moving[shard].append(name)
            for shard, names in moving.items():
                yield from ((end, (former, shard, names)) for end in (former, shard))

    with (
        worker.scratch_folder() as folder,
        contextlib.closing(transfer.IdRegistry(folder / "ids.db")) as id_registry,
    ):
        for block in read_spills(plan.run, given, plan.shards + bucket):
            id_registry.enter(block)
        return write_spill(plan.run, moves(id_registry))
