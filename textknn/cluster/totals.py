"""The labels and facts of all shards together, exactly as one file would have them."""

from collections.abc import Iterable, Sequence

import numpy as np

from textknn.model.stats import IndexSettings, IndexStats, LabelSize
from textknn.segments.snapshot import State
from textknn.storage.label_dictionary import LabelDictionary

Counted = tuple[dict[str, int], int]  # a label's documents by spelling, and its texts


def counted(label_dictionary: LabelDictionary) -> list[Counted]:
    entries = label_dictionary.entries.values()
    return [(dict(+entry.spellings), entry.texts) for entry in entries if entry.spellings.total()]


class MergedLabels(LabelDictionary):
    """The shards' labels under one numbering. It is never saved."""

    def __init__(self, shards: Iterable[list[Counted]]) -> None:
        self.entries, self.numbers, self._lowest_free = {}, {}, 1
        for labels in shards:
            for spellings, texts in labels:
                entry = self.entries[self.number(next(iter(spellings)))]
                entry.spellings.update(spellings)
                entry.texts += texts

    def sizes(self) -> dict[int, LabelSize]:
        return {n: LabelSize(e.name, e.spellings.total(), e.texts) for n, e in self.entries.items()}


class Totals:
    def __init__(self, states: Sequence[State], settings: IndexSettings) -> None:
        self.label_dictionary = MergedLabels(counted(state.label_dictionary) for state in states)
        shards = [state.stats for state in states]
        # For each shard, the joint number of each of its labels, at its own number.
        self.renumberings = [
            np.array(
                [self.label_dictionary.number(name) if name else 0 for name in stats.names],
                np.uint32,
            )
            for stats in shards
        ]
        ranges = [stats.value_range for stats in shards if stats.documents] or [(0.0, 0.0)]
        self.stats = IndexStats(
            settings,
            sum(stats.documents for stats in shards),
            sum(stats.texts for stats in shards),
            sum(stats.entries for stats in shards),
            self.label_dictionary.sizes(),
            any(stats.multi_label for stats in shards),
            (sum(f.value_sums[0] for f in shards), sum(f.value_sums[1] for f in shards)),
            (min(low for low, _ in ranges), max(high for _, high in ranges)),
        )
