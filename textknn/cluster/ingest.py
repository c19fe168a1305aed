"""The client's part in adding documents: it sends out each stage's tasks, and sums them up."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from textknn.cluster import routing, tasks
from textknn.cluster.pool import Pool
from textknn.cluster.routing import Routed, WritePlan
from textknn.cluster.tasks import ShardInput, Written
from textknn.model.document import Document
from textknn.model.results import Changes
from textknn.readers import Reader, splits
from textknn.settings import Budget
from textknn.storage.label_dictionary import LabelDictionary

_COUNTS = [field.name for field in dataclasses.fields(Changes) if field.type is int]


def route_all(
    pool: Pool,
    plan: WritePlan,
    documents: Iterable[Document],
    stream: Iterator[Document],
    budget: Budget,
    progress: Callable[[int], object] | None,
) -> list[Routed]:
    """Workers read files and folders. Pipes and Python's iterables can be read here alone."""
    if not (isinstance(documents, Reader) and splits.can_split(documents)):
        return [routing.route(plan, stream, budget, progress)]
    batches = splits.split(documents, sum(pool.threads().values()) or plan.shards, pool.map)
    routed = []
    for done in pool.map(partial(routing.route_part, plan, batch) for batch in batches):
        routed.append(done)
        if progress:
            progress(done.documents)
    splits.sum_up(
        documents, [(p, r.report, r.documents) for p, r in zip(batches, routed, strict=True)]
    )
    return routed


def _find_moves(pool: Pool, plan: WritePlan, routed: list[Routed]) -> list[str]:
    given = [done.spill for done in routed if done.has_ids]
    if not given:
        return []
    earlier = range(len(plan.manifest.shards))
    held = list(pool.map(partial(routing.list_held_ids, plan, shard) for shard in earlier))
    buckets = range(plan.shards)
    return list(pool.map(partial(routing.find_moves, plan, n, given, held) for n in buckets))


def build_all(
    pool: Pool,
    plan: WritePlan,
    documents: Iterable[Document],
    routed: list[Routed],
    replace: bool,
    sync: bool,
) -> tuple[dict[int, Written], Changes]:
    sources = set(documents.sources if isinstance(documents, Reader) else ())
    sources.update(source for done in routed for source in done.sources if source is not None)
    spills = [done.spill for done in routed if done.documents]
    delivery = ShardInput(spills, _find_moves(pool, plan, routed), sorted(sources), replace, sync)
    builds = (partial(tasks.build_shard, plan, n, delivery) for n in range(plan.shards))
    written = list(pool.map(builds))
    changes = Changes(
        **{name: sum(getattr(new.outcome, name) for new in written) for name in _COUNTS},
        spellings=LabelDictionary.merged(new.labels for new in written).variants(),
    )
    changes.skipped += sum(done.blank for done in routed)
    return dict(enumerate(written)), changes
