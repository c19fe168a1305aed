"""The second stage of adding documents: the checks that no shard can make alone.

An id may be given only once in a run, and a file whose text has changed is still the same document,
although its new text belongs to another shard.
"""

import contextlib
from collections.abc import Iterator
from itertools import chain

from textknn.cluster import worker
from textknn.cluster.manifest import shard_of
from textknn.cluster.routing import Blocks, WritePlan, move_blocks, read_batches, to_block
from textknn.cluster.shard_cache import open_snapshot
from textknn.cluster.spill import Topic, read_spills, write_spill
from textknn.indexer.batcher import Batch, require_new_ids
from textknn.indexer.shard_transfers import counterparts_by_file
from textknn.model.vectors import hashes_of
from textknn.storage.connection import IN_LIST, Connection, as_list

_PAGE_CACHE_KB = 32_768


def check_ids(plan: WritePlan, shard: int, spills: list[str]) -> None:
    """Refuse an id that is given twice. The ids are kept on disk, as they may not fit in memory."""
    with worker.scratch_folder() as folder:
        (folder / "ids.db").touch()
        with contextlib.closing(Connection(folder / "ids.db", "the list of the run's ids")) as sql:
            sql.run("PRAGMA journal_mode=OFF")
            sql.run(f"PRAGMA cache_size=-{_PAGE_CACHE_KB}")
            sql.run("BEGIN")
            sql.run("CREATE TABLE given (id TEXT PRIMARY KEY) WITHOUT ROWID")
            for rows in read_spills(plan.run, spills, Topic.IDS, shard):
                ids = [row[0] for row in rows]
                used = sql.run(f"SELECT id FROM given WHERE id {IN_LIST}", [as_list(ids)])
                require_new_ids(rows, {name for (name,) in used})
                sql.insert("given", [(name,) for name in ids])


def find_new_files(plan: WritePlan, shard: int, spills: list[str]) -> str:
    """Spill the files that match no document of their own shard."""
    budget = worker.writing_budget(plan.memory)

    def own() -> Iterator[Batch]:
        return read_batches(plan.run, spills, Topic.ROWS, shard, budget.batch_bytes)

    def blocks() -> Blocks:
        with open_snapshot(plan.manifest, shard, budget.read_cache) as snapshot:
            for batch, paired in counterparts_by_file(snapshot, own):
                new = [at for at, stamp in enumerate(batch.stamps) if stamp and at not in paired]
                yield Topic.NEW_FILES, 0, to_block(batch.take(new))

    return write_spill(plan.run, blocks())


def find_old_files(
    plan: WritePlan, shard: int, spills: list[str], new_files: dict[int, str]
) -> str:
    """Spill the shard's documents that the other shards' new files may be a later version of."""
    budget = worker.writing_budget(plan.memory)
    foreign = [spill for other, spill in new_files.items() if other != shard]

    def batches() -> Iterator[Batch]:
        return chain(
            read_batches(plan.run, spills, Topic.ROWS, shard, budget.batch_bytes),
            read_batches(plan.run, foreign, Topic.NEW_FILES, 0, budget.batch_bytes),
        )

    def blocks() -> Blocks:
        with open_snapshot(plan.manifest, shard, budget.read_cache) as snapshot:
            for batch, paired in counterparts_by_file(snapshot, batches):
                homes = shard_of(hashes_of(batch.texts), plan.num_shards).tolist()
                for at, old in paired.items():
                    if homes[at] != shard:
                        place = batch.sources[at], batch.files[at], batch.rows[at]
                        yield Topic.OLD_FILES, homes[at], (place, shard, old.number)

    return write_spill(plan.run, blocks())


def choose_moves(plan: WritePlan, shard: int, spills: list[str]) -> str:
    """Spill the moves into a shard. Several documents may match a file, but only one can be it."""
    found = read_spills(plan.run, spills, Topic.OLD_FILES, shard)
    chosen = {place: (old_shard, shard, number) for place, old_shard, number in found}
    return write_spill(plan.run, move_blocks(set(chosen.values())))
