"""The client's part in forgetting and relabelling: finding the shards that an edit touches."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from textknn.cluster import building
from textknn.cluster.building import Built
from textknn.cluster.corpus import ShardedCorpus
from textknn.cluster.layout import by_shard
from textknn.cluster.routing import Plan
from textknn.cluster.spill import write_spill
from textknn.learner import Edit
from textknn.settings import Budget
from textknn.store.documents import ROWS_PER_BATCH, with_ids
from textknn.store.edits import KEY_AS_ID
from textknn.store.labels import label_key, names_in, spelled, to_stored
from textknn.texts import batched, encode, keys_of


def _held_texts(
    corpus: ShardedCorpus, texts: Iterable[str], budget: Budget
) -> Iterator[tuple[int, list[str]]]:
    for batch in batched(texts, ROWS_PER_BATCH, budget.batch_bytes):
        keys = keys_of(encode(batch))
        for number, places in by_shard(keys, len(corpus.shards)).items():
            held = places[corpus.shards[number].serials(keys[places]) > 0]
            yield number, [str(batch[at]) for at in held.tolist()]


def _held_ids(corpus: ShardedCorpus, ids: Iterable[Any]) -> Iterator[tuple[int, list[str]]]:
    """An id that no shard has may be a text's key, which stands for its documents without ids."""
    cleaned = map(spelled, ids)
    while batch := set(islice(cleaned, ROWS_PER_BATCH)):
        for number, shard in enumerate(corpus.shards):
            named = [str(row.id) for row in with_ids(shard.connection, list(batch))]
            batch.difference_update(named)
            yield number, named
        names = list(filter(KEY_AS_ID.fullmatch, batch))
        keys = np.array([int(name, 16) for name in names], np.uint64)
        for number, places in by_shard(keys, len(corpus.shards)).items():
            yield number, [names[at] for at in places.tolist()]


def _with_label(corpus: ShardedCorpus, label: Any) -> Iterator[tuple[int, list[str]]]:
    stored = to_stored(label, corpus.facts.profile.regression)
    wanted = set(map(label_key, names_in(stored)))
    for number, shard in enumerate(corpus.shards):
        held = {label_key(size.name) for size in shard.facts.labels.values()}
        if isinstance(stored, float) or wanted & held:
            yield number, [str(stored)]


def edit_tasks(
    plan: Plan, corpus: ShardedCorpus, edit: Edit, budget: Budget
) -> dict[int, "partial[Built]"]:
    """A task for each shard that holds some of the documents, so that no other is copied."""
    if edit.relabels:
        to_stored(edit.to, corpus.facts.profile.regression)  # refused even if nothing is found
    field: str | None = None
    if edit.texts is not None:
        field, found = "texts", _held_texts(corpus, edit.texts, budget)
    elif edit.ids is not None:
        field, found = "ids", _held_ids(corpus, edit.ids)
    else:
        found = _with_label(corpus, edit.label)
    touched = set()

    def blocks() -> Iterator[tuple[int, list[str]]]:
        for number, names in found:
            if names:
                touched.add(number)
                yield number, names

    spill = write_spill(plan.run, blocks())
    edit = dataclasses.replace(edit, texts=None, ids=None)
    return {n: partial(building.edit_shard, plan, n, edit, field, spill) for n in sorted(touched)}
