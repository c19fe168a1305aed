"""The client's part in forgetting and relabelling: finding the shards that an edit touches."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from textknn.cluster import tasks
from textknn.cluster.manifest import group_by_shard, shard_of
from textknn.cluster.routing import WritePlan
from textknn.cluster.searcher import ShardedSearcher
from textknn.cluster.spill import write_spill
from textknn.cluster.tasks import Built
from textknn.index.base import Edit
from textknn.indexer.edits import HASH_AS_ID
from textknn.model.labels import label_key, names_in, spelled, to_stored
from textknn.model.vectors import encode, hashes_of
from textknn.settings import Budget
from textknn.storage.documents import ROWS_PER_BATCH, with_ids
from textknn.util.iterables import batched


def _held_texts(
    searcher: ShardedSearcher, texts: Iterable[str], budget: Budget
) -> Iterator[tuple[int, list[str]]]:
    for batch in batched(texts, ROWS_PER_BATCH, budget.batch_bytes):
        hashes = hashes_of(encode(batch))
        for number, positions in group_by_shard(shard_of(hashes, len(searcher.shards))).items():
            held = positions[searcher.shards[number].text_ids(hashes[positions]) > 0]
            yield number, [str(batch[at]) for at in held.tolist()]


def _held_ids(searcher: ShardedSearcher, ids: Iterable[Any]) -> Iterator[tuple[int, list[str]]]:
    """An id that no shard has may be a text's key, which stands for its documents without ids."""
    cleaned = map(spelled, ids)
    while batch := set(islice(cleaned, ROWS_PER_BATCH)):
        for number, shard in enumerate(searcher.shards):
            named = [str(row.id) for row in with_ids(shard.connection, list(batch))]
            batch.difference_update(named)
            yield number, named
        names = list(filter(HASH_AS_ID.fullmatch, batch))
        hashes = np.array([int(name, 16) for name in names], np.uint64)
        for number, positions in group_by_shard(shard_of(hashes, len(searcher.shards))).items():
            yield number, [names[at] for at in positions.tolist()]


def _with_label(searcher: ShardedSearcher, label: Any) -> Iterator[tuple[int, list[str]]]:
    stored = to_stored(label, searcher.stats.settings.regression)
    wanted = set(map(label_key, names_in(stored)))
    for number, shard in enumerate(searcher.shards):
        held = {label_key(size.name) for size in shard.stats.labels.values()}
        if isinstance(stored, float) or wanted & held:
            yield number, [str(stored)]


def edit_tasks(
    plan: WritePlan, searcher: ShardedSearcher, edit: Edit, budget: Budget
) -> dict[int, "partial[Built]"]:
    """A task for each shard that holds some of the documents, so that no other is copied."""
    if edit.relabels:
        to_stored(edit.to, searcher.stats.settings.regression)  # refused even if nothing is found
    field: str | None = None
    if edit.texts is not None:
        field, found = "texts", _held_texts(searcher, edit.texts, budget)
    elif edit.ids is not None:
        field, found = "ids", _held_ids(searcher, edit.ids)
    else:
        found = _with_label(searcher, edit.label)
    touched = set()

    def blocks() -> Iterator[tuple[int, list[str]]]:
        for number, names in found:
            if names:
                touched.add(number)
                yield number, names

    spill = write_spill(plan.run, blocks())
    edit = dataclasses.replace(edit, texts=None, ids=None)
    return {n: partial(tasks.edit_shard, plan, n, edit, field, spill) for n in sorted(touched)}
