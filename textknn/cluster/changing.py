"""The client's part in a change: it sends out each stage's tasks, and adds up what they did."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from textknn.cluster import building, routing
from textknn.cluster.building import Built, Delivery
from textknn.cluster.corpus import ShardedCorpus
from textknn.cluster.layout import by_shard
from textknn.cluster.pool import Pool
from textknn.cluster.routing import Plan, Routed
from textknn.cluster.spill import write_spill
from textknn.cluster.totals import JointBook
from textknn.document import Document
from textknn.learner import Edit
from textknn.readers import Reader, parts
from textknn.results import Changes
from textknn.settings import Budget
from textknn.store import documents
from textknn.store.documents import ROWS_PER_BATCH
from textknn.store.edits import KEY_AS_ID
from textknn.store.labels import label_key, names_in, spelled, to_stored
from textknn.texts import batched, encode, keys_of

_COUNTS = [field.name for field in dataclasses.fields(Changes) if field.type is int]


def route_all(
    pool: Pool,
    plan: Plan,
    documents: Iterable[Document],
    stream: Iterator[Document],
    budget: Budget,
    progress: Callable[[int], object] | None,
) -> list[Routed]:
    """Workers read files and folders. Pipes and Python's iterables can be read here alone."""
    if not (isinstance(documents, Reader) and parts.can_split(documents)):
        return [routing.route(plan, stream, budget, progress)]
    pieces = parts.split(documents, sum(pool.threads().values()) or plan.shards, pool.map)
    routed = []
    for done in pool.map(partial(routing.route_part, plan, piece) for piece in pieces):
        routed.append(done)
        if progress:
            progress(done.documents)
    parts.sum_up(
        documents, [(p, r.report, r.documents) for p, r in zip(pieces, routed, strict=True)]
    )
    return routed


def _find_moves(pool: Pool, plan: Plan, routed: list[Routed]) -> list[str]:
    given = [done.spill for done in routed if done.has_ids]
    if not given:
        return []
    earlier = range(len(plan.layout.shards))
    held = list(pool.map(partial(routing.list_held_ids, plan, shard) for shard in earlier))
    buckets = range(plan.shards)
    return list(pool.map(partial(routing.find_moves, plan, n, given, held) for n in buckets))


def build_all(
    pool: Pool,
    plan: Plan,
    documents: Iterable[Document],
    routed: list[Routed],
    replace: bool,
    sync: bool,
) -> tuple[dict[int, Built], Changes]:
    sources = set(documents.sources if isinstance(documents, Reader) else ())
    sources.update(source for done in routed for source in done.sources if source is not None)
    spills = [done.spill for done in routed if done.documents]
    delivery = Delivery(spills, _find_moves(pool, plan, routed), sorted(sources), replace, sync)
    tasks = (partial(building.build_shard, plan, n, delivery) for n in range(plan.shards))
    built = list(pool.map(tasks))
    changes = Changes(
        **{name: sum(getattr(new.outcome, name) for new in built) for name in _COUNTS},
        spellings=JointBook(new.labels for new in built).variants(),
    )
    changes.skipped += sum(done.blank for done in routed)
    return dict(enumerate(built)), changes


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
            named = [str(row.id) for row in documents.with_ids(shard.connection, list(batch))]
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
