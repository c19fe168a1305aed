"""The client's part in adding documents: it starts each stage's tasks, and adds up the results."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from textknn.cluster import matching, tasks
from textknn.cluster.pool import Pool
from textknn.cluster.routing import Routed, Router, WritePlan, route_split
from textknn.cluster.shard_cache import open_shards
from textknn.cluster.tasks import ShardInput, Written
from textknn.model.document import Document
from textknn.model.labels import label_key
from textknn.model.results import Changes
from textknn.readers import Reader, splits
from textknn.settings import Budget
from textknn.storage import origins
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
    """The workers read files and folders. Only this process can read a pipe or an iterable."""
    if not (isinstance(documents, Reader) and splits.can_split(documents)):
        with open_shards(plan.manifest) as shards:
            return [Router(plan, shards).route(stream, budget, progress)]
    parts = splits.split(documents, sum(pool.threads().values()) or plan.num_shards, pool.map)
    routed = []
    for done in pool.map(partial(route_split, plan, part) for part in parts):
        routed.append(done)
        if progress:
            progress(done.documents + done.report.unchanged)
    results = [(part, r.report, r.documents) for part, r in zip(parts, routed, strict=True)]
    splits.merge_reports(documents, results)
    return routed


def write_all(
    pool: Pool, plan: WritePlan, documents: Iterable[Document], routed: list[Routed], sync: bool
) -> dict[int, Written]:
    """Bring what was routed together with the documents that it replaces, and write the shards."""
    reader = documents if isinstance(documents, Reader) else None
    sources = {source for done in routed for source in done.sources if source is not None}
    sources.update(reader.sources if reader else ())
    with open_shards(plan.manifest) as shards:
        with_sources = [
            shard
            for shard, connection in enumerate(shards)
            if any(origins.source_number(connection, source) for source in sources)
        ]
    spills = [done.spill for done in routed]
    everywhere = range(plan.num_shards)
    if any(done.has_ids for done in routed):
        pool.for_shards(everywhere, matching.check_ids, plan, spills)
    if with_sources and plan.replace and any(done.has_files for done in routed):
        new_files = pool.for_shards(everywhere, matching.find_new_files, plan, spills)
        old = pool.for_shards(with_sources, matching.find_old_files, plan, spills, new_files)
        spills += pool.for_shards(everywhere, matching.choose_moves, plan, [*old.values()]).values()
    unread = dict(reader.unread) if reader else {}
    given = ShardInput(spills, sorted(sources), with_sources, unread, sync)
    return pool.for_shards(everywhere, tasks.build_shard, plan, given)


def total_changes(
    written: Collection[Written], routed: list[Routed], old_labels: Iterable[str]
) -> Changes:
    """The changes of all shards together."""
    labels = LabelDictionary.merged(w.labels for w in written)
    known = set(map(label_key, old_labels))
    counts: Any = {name: sum(getattr(w.outcome, name) for w in written) for name in _COUNTS}
    changes = Changes(**counts)
    changes.skipped = sum(done.blank for done in routed)
    changes.spellings = labels.variants()
    names = (label.name for label in labels.sizes().values())
    changes.new_labels = sorted(name for name in names if label_key(name) not in known)
    return changes
