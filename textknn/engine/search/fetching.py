"""Joining the parts in which a searcher gives stored texts, within a limit on memory."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from textknn.engine.analysis.bags import BagJoiner, Bags
from textknn.engine.records.vectors import VectorBatch, concat_batches, memory_cost
from textknn.engine.search.searcher import Searcher

# A part is held beside those already joined, so the limit is divided into this many small ones.
_PARTS = 24


def fetch_all(
    searcher: Searcher, hashes: np.ndarray, with_bags: bool = False, embeddings: bool = False
) -> VectorBatch:
    """The stored texts among some distinct hashes, in any order, however large they are."""
    return concat_batches(list(searcher.fetch(hashes, with_bags, embeddings)))


def fetch_within(
    searcher: Searcher, hashes: np.ndarray, embeddings: bool, max_cost: int
) -> VectorBatch | None:
    """`fetch_all` with bags, or None if the texts' `memory_cost` is over `max_cost`."""
    parts = searcher.fetch(hashes, True, embeddings, max_cost // _PARTS + 1)
    first = list(islice(parts, 2))
    if len(first) < 2:
        texts = concat_batches(first)
        return texts if texts.cost <= max_cost else None
    parts = chain(first, parts)
    del first
    joiner = BagJoiner(max_cost)
    others = []  # The parts without their bags, which the joiner has taken.
    others_cost = 0
    for part in parts:
        if joiner.entries + len(part.bags.counts.columns) > max_cost:
            return None
        joiner.add(part.bags)
        others.append(part._replace(bags=Bags.empty(len(part.hashes))))
        others_cost += others[-1].cost
        if others_cost + memory_cost(joiner.entries, joiner.terms) > max_cost:
            return None
    return concat_batches(others)._replace(bags=joiner.joined())


def fetch_in_batches(
    searcher: Searcher, hashes: np.ndarray, max_cost: int
) -> Iterator[VectorBatch]:
    """The texts with these hashes, with bags and embeddings. Each batch is sorted by hash."""
    if len(hashes) < 2:
        yield fetch_all(searcher, hashes, True, True)
    elif texts := fetch_within(searcher, hashes, True, max_cost):
        yield texts.take(np.argsort(texts.hashes))
    else:
        for half in np.array_split(hashes, 2):
            yield from fetch_in_batches(searcher, half, max_cost)


def hashes_with_any(searcher: Searcher, provenances: Iterable[str]) -> np.ndarray:
    """The sorted hashes of the texts that have a document of one of these provenances."""
    held = [searcher.hashes_with(p) for p in provenances if searcher.stats.provenances.get(p)]
    return np.unique(np.concatenate([np.empty(0, np.uint64), *held]))
