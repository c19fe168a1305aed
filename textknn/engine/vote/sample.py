"""The stored texts by which an index may be judged: typical ones, and one of each group of copies.

A text is not typical if it is in the index because of how the index answered it. Hard picks and
corrections would make the index look worse than it is, and confirmed answers better. Nor is a
label's description a text that anyone will ask about.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from textknn.engine.kernels.csr import Csr, stack
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.records.stats import MIN_RANDOM_PICKS
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.search.copies import near_copies
from textknn.engine.search.fetching import fetch_all, fetch_in_batches, hashes_with_any
from textknn.engine.search.searcher import Searcher

# Applies a function to each item, in order: the builtin `map`, or that of a `ThreadPool`.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

BIASED = ("hard", "correction", "confirmation")
UNSCORED = (*BIASED, "description", "answer")
# Biased texts fill the gaps between those that the index had. Once they are this share of it, a
# source's text that is held out leaves a hole that no new text meets, so only random picks count.
_MANY_BIASED = 0.1
_SCRAMBLE = 0x9E3779B97F4A7C15
_TEXTS_AT_A_TIME = 512
_FEW_TEXTS = 256
_SPARE = 1.1
_MOST_EXAMINED = 10  # For each text that is wanted, at most this many are examined.
_MAX_GROUP_ENTRIES = 2**20  # A group with more would not fit in memory while it is held out.


def even_spans(count: int, size: int) -> Iterator[tuple[int, int]]:
    """Ranges of at most `size` items. Unless they are few, two threads can share them."""
    parts = max(math.ceil(count / size), 1 + (count >= _FEW_TEXTS))
    return pairwise(np.unique(np.arange(parts + 1) * count // parts).tolist())


def draw_order(text_hash: Any) -> Any:
    """A number from 0 to 1 for a hash, or an array of hashes, by which samples are drawn.

    The hash is scrambled, because shards and calibration already divide texts by its plain value.
    """
    return (text_hash * _SCRAMBLE & 2**64 - 1) / 2**64


class Population:
    """The stored texts that are typical of those that the index will be asked about.

    Args:
        with_sources: Count the sources' texts however many biased ones there are. A figure that
            rests on them is then too low.

    Attributes:
        size: How many they are.
        biased: How many texts are left out because of how they, or many others, were chosen.
    """

    def __init__(self, searcher: Searcher, with_sources: bool = False) -> None:
        stats, self._searcher = searcher.stats, searcher
        examples = stats.texts - stats.provenances.get("description", 0)
        biased = sum(stats.provenances.get(provenance, 0) for provenance in BIASED)
        self._only_random = biased >= max(_MANY_BIASED * examples, 1) and not with_sources
        # These are the members if only random picks are, and otherwise the texts that are not.
        self._listed = hashes_with_any(searcher, ["random"] if self._only_random else UNSCORED)
        self.size = len(self._listed) if self._only_random else stats.texts - len(self._listed)
        self.biased = max(examples - self.size, 0)

    def has(self, hashes: np.ndarray) -> np.ndarray:
        return (positions_in(self._listed, hashes) < len(self._listed)) == self._only_random

    def lowest_hashes(self, count: int) -> np.ndarray:
        if self._only_random:
            return self._listed[:count]
        lowest = self._searcher.lowest_hashes(count + len(self._listed))
        return lowest[self.has(lowest)][:count]


@dataclass
class Sample:
    """Typical stored texts, of which no two are near-copies.

    Attributes:
        groups: A row for each text, by rising hash. Its columns are the text's own hash, and then
            those of the near-copies that must be held out with it.
        copies: How many of the texts that were examined are left out as copies of another.
        alone: How many are left out because their label has no example outside their group.
        biased: As in `Population`.
    """

    groups: Csr
    copies: int = 0
    alone: int = 0
    biased: int = 0

    def __len__(self) -> int:
        return self.groups.n_rows

    @property
    def hashes(self) -> np.ndarray:
        return self.groups.columns[self.groups.offsets[:-1]]

    @property
    def is_too_small(self) -> bool:
        """Whether so much is left out that the rest cannot give an honest figure."""
        is_small = len(self) < MIN_RANDOM_PICKS
        return not len(self) or (is_small and (self.biased > 0 or self.alone > len(self)))


class _Examined(NamedTuple):
    groups: Csr
    stands_for_group: np.ndarray
    has_example_left: np.ndarray


def _has_example_left(searcher: Searcher, texts: VectorBatch, groups: Csr) -> np.ndarray:
    """For each text, whether one of its labels also has a text outside its group."""
    own = texts.targets
    if searcher.stats.settings.regression:
        return groups.lengths < searcher.stats.texts
    members = fetch_all(searcher, np.unique(groups.columns))
    labels = members.targets.take(positions_in(members.hashes, groups.columns))
    pairs, held_out = np.unique(
        groups.entry_rows[labels.entry_rows] << 32 | labels.columns, return_counts=True
    )
    held_out = held_out[pairs.searchsorted(own.entry_rows << 32 | own.columns)]
    return (own.row_sums(searcher.stats.sizes[own.columns] > held_out) > 0) | (own.lengths == 0)


def _examine(searcher: Searcher, population: Population, hashes: np.ndarray) -> list[_Examined]:
    def comes_first(own: np.ndarray, copies: Csr) -> np.ndarray:
        """Of each group, the typical text that is drawn first stands for the others."""
        is_earlier = draw_order(copies.columns) < draw_order(own)[copies.entry_rows]
        return copies.row_sums(is_earlier & population.has(copies.columns)) == 0

    examined = []
    for texts in fetch_in_batches(searcher, hashes, searcher.budget.held_out_entries):
        groups, is_first = near_copies(searcher, texts, comes_first)
        is_first &= (groups.lengths - 1) * texts.bags.counts.lengths <= _MAX_GROUP_ENTRIES
        examined.append(_Examined(groups, is_first, _has_example_left(searcher, texts, groups)))
    return examined


def independent_sample(
    searcher: Searcher, count: int, map_work: Map = map, population: Population | None = None
) -> Sample:
    """At most `count` texts to score. They are chosen by hash, so history does not matter."""
    population = population or Population(searcher)
    candidates = population.lowest_hashes(count * _MOST_EXAMINED)
    work = functools.partial(_examine, searcher, population)
    parts = [Csr(np.zeros(1, np.int64), np.empty(0, np.uint64), np.empty(0))]
    start = kept = copies = alone = 0
    while kept < count and start < len(candidates):
        # At the rate so far, this many more will fill the sample, with a few to spare.
        end = start + math.ceil((count - kept) * _SPARE * (start + 1) / (kept + 1))
        some, start = candidates[start:end], end
        for examined in map_work(
            work, (some[first:last] for first, last in even_spans(len(some), _TEXTS_AT_A_TIME))
        ):
            for groups, is_first, has_example in examined:
                rows = np.flatnonzero(is_first & has_example)[: count - kept]
                parts.append(groups.take(rows))
                kept += len(rows)
                copies += int((~is_first).sum())
                alone += int((is_first & ~has_example).sum())
    return Sample(stack(parts), copies, alone, population.biased)
