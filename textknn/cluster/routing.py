"""The first stage of adding documents: each goes to the shard that its text's hash names."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from textknn.cluster import worker
from textknn.cluster.manifest import ShardManifest, group_by_shard, shard_of
from textknn.cluster.shard_cache import open_shards
from textknn.cluster.spill import Topic, read_spills, write_spill
from textknn.indexer.batcher import Batch, DocumentBatcher
from textknn.indexer.shard_transfers import counterparts_by_id
from textknn.model.document import Document, Stamp
from textknn.model.vectors import encode, hashes_of
from textknn.readers.report import ReadReport
from textknn.readers.splits import Split
from textknn.segments.segment import BATCH_DOCS
from textknn.settings import Budget
from textknn.storage import documents, origins
from textknn.storage.connection import Connection

if TYPE_CHECKING:
    from textknn.embeddings import Embedder

Blocks = Iterator[tuple[Topic, int, Any]]


class WritePlan(NamedTuple):
    """What all the tasks of one change know.

    Attributes:
        manifest: The shards to start from, which a new index lacks, with the next generation's
            number and settings.
        run: The folder for spill files and new shards.
        memory: What each worker may use, beside the embedding model.
    """

    manifest: ShardManifest
    run: Path
    num_shards: int
    memory: int
    dry_run: bool = False
    replace: bool = True
    embedder: "Embedder | None" = None


@dataclasses.dataclass
class Routed:
    """A spill file of routed documents, and a summary of what is in it."""

    spill: str = ""
    documents: int = 0
    blank: int = 0
    has_ids: bool = False
    has_files: bool = False
    sources: set[str | None] = dataclasses.field(default_factory=set)
    report: ReadReport = dataclasses.field(default_factory=ReadReport)


def to_block(batch: Batch) -> tuple[list[Any], ...]:
    """A batch as built-in types, which are all that a spill file can hold."""
    return tuple(batch._replace(stamps=[s and tuple(s) for s in batch.stamps]))  # type: ignore[misc]


def _from_blocks(blocks: list[Batch]) -> Batch:
    batch = Batch._make(list(chain(*columns)) for columns in zip(*blocks, strict=True))
    return batch._replace(stamps=[stamp and Stamp(*stamp) for stamp in batch.stamps])


def read_batches(
    run: Path, spills: Iterable[str], topic: Topic, shard: int, batch_bytes: int
) -> Iterator[Batch]:
    """A shard's rows, joined into full batches again."""
    blocks: list[Batch] = []
    size = rows = 0
    for block in map(Batch._make, read_spills(run, spills, topic, shard)):
        more = sum(map(len, block.texts))
        if blocks and (rows + len(block.texts) > BATCH_DOCS or size + more > 1.25 * batch_bytes):
            yield _from_blocks(blocks)
            blocks, size, rows = [], 0, 0
        blocks.append(block)
        size, rows = size + more, rows + len(block.texts)
    if rows:
        yield _from_blocks(blocks)


def move_blocks(moves: Iterable[tuple[int, int, int]]) -> Blocks:
    """Tell both shards of each move, given as the old shard, the new one and a document number."""
    for shards, group in groupby(sorted(moves), lambda move: move[:2]):
        numbers = [move[2] for move in group]
        yield from ((Topic.MOVES, shard, (shards[0], numbers)) for shard in shards)


class Router:
    """Routes the documents of one reader or split, given connections to the present shards."""

    def __init__(self, plan: WritePlan, shards: list[Connection]) -> None:
        self._plan, self._shards = plan, shards
        self._unchanged: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
        # A mailbox may hold a message twice, and each stored copy stands for one of them.
        self._file = "", ""  # The source and path of the file that is being read.
        self._skipped: set[tuple[int, int]] = set()  # Its copies so far, by shard and number.

    def is_unchanged(self, source: str, stamp: Stamp) -> bool:
        """Whether a file need not be read again. If so, the shard that holds it will be told."""
        if self._file != (source, stamp.path):
            self._file, self._skipped = (source, stamp.path), set()
        for shard, connection in enumerate(self._shards if self._plan.replace else ()):
            for number in origins.with_stamp(connection, source, stamp):
                if (shard, number) not in self._skipped:
                    self._skipped.add((shard, number))
                    self._unchanged[shard].append((source, *stamp))
                    return True
        return False

    def _unchanged_blocks(self) -> Blocks:
        while self._unchanged:
            yield Topic.UNCHANGED, *self._unchanged.popitem()

    def _follow_ids(self, batch: Batch, shards: np.ndarray) -> Blocks:
        """Find the rows whose id names a document in another shard, and bring the two together.

        Usually the document takes the row's text, so it moves to the row's shard. An outdated row
        is instead redirected, in `shards`, to the document's shard, which counts it as unchanged.
        """
        elsewhere: list[int] = []
        for shard, positions in group_by_shard(shards).items():
            named = {batch.ids[at]: at for at in positions.tolist() if batch.ids[at]}
            for row in documents.with_ids(self._shards[shard], list(named)):
                del named[row.id]
            elsewhere += named.values()
        rows = batch.take(elsewhere)
        moves = []
        for shard, connection in enumerate(self._shards if elsewhere else ()):
            for position, old, is_outdated in counterparts_by_id(connection, rows):
                if is_outdated and self._plan.replace:
                    shards[elsewhere[position]] = shard
                else:
                    moves.append((shard, int(shards[elsewhere[position]]), old.number))
        return move_blocks(moves)

    def _id_blocks(self, batch: Batch) -> Blocks:
        """Each id goes to the shard that its own hash names, where a repeat of it is noticed."""
        rows = [row for row in zip(batch.ids, batch.files, batch.rows, strict=True) if row[0]]
        shards = shard_of(hashes_of(encode([str(row[0]) for row in rows])), self._plan.num_shards)
        for shard, positions in group_by_shard(shards).items():
            yield Topic.IDS, shard, [rows[at] for at in positions.tolist()]

    def _blocks(self, batches: Iterable[Batch], routed: Routed) -> Blocks:
        for batch in batches:
            routed.sources.update(batch.sources)
            routed.has_files |= any(batch.stamps)
            shards = shard_of(hashes_of(batch.texts), self._plan.num_shards)
            if self._plan.num_shards > 1 and any(batch.ids):
                routed.has_ids = True
                yield from self._id_blocks(batch)
                if self._shards:
                    yield from self._follow_ids(batch, shards)
            for shard, positions in group_by_shard(shards).items():
                yield Topic.ROWS, shard, to_block(batch.take(positions.tolist()))
            yield from self._unchanged_blocks()
        yield from self._unchanged_blocks()

    def route(
        self,
        stream: Iterable[Document],
        budget: Budget,
        progress: Callable[[int], object] | None = None,
    ) -> Routed:
        regression = self._plan.manifest.settings.regression
        routed = Routed()
        batcher = DocumentBatcher(stream, regression, budget.batch_bytes, progress)
        routed.spill = write_spill(self._plan.run, self._blocks(batcher, routed))
        routed.documents, routed.blank = batcher.given, batcher.blank
        return routed


def route_split(plan: WritePlan, split: Split) -> Routed:
    with open_shards(plan.manifest) as shards:
        router, report = Router(plan, shards), ReadReport()
        stream = split.documents(report, router.is_unchanged)
        routed = router.route(stream, worker.writing_budget(plan.memory))
    return dataclasses.replace(routed, report=report)
