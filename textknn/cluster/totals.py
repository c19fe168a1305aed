"""The labels and facts of all shards together, exactly as one file would have them."""

from collections.abc import Iterable, Sequence

import numpy as np

from textknn.facts import Facts, LabelSize, Profile
from textknn.store.labels import LabelBook
from textknn.store.snapshot import State

Counted = tuple[dict[str, int], int]  # a label's documents by spelling, and its texts


def counted(book: LabelBook) -> list[Counted]:
    entries = book.entries.values()
    return [(dict(+entry.spellings), entry.texts) for entry in entries if entry.spellings.total()]


class JointBook(LabelBook):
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
    def __init__(self, states: Sequence[State], profile: Profile) -> None:
        self.book = JointBook(counted(state.book) for state in states)
        shards = [state.facts for state in states]
        # For each shard, the joint number of each of its labels, at its own number.
        self.renumberings = [
            np.array([self.book.number(name) if name else 0 for name in facts.names], np.uint32)
            for facts in shards
        ]
        ranges = [facts.value_range for facts in shards if facts.documents] or [(0.0, 0.0)]
        self.facts = Facts(
            profile,
            sum(facts.documents for facts in shards),
            sum(facts.texts for facts in shards),
            sum(facts.entries for facts in shards),
            self.book.sizes(),
            any(facts.multi_label for facts in shards),
            (sum(f.value_sums[0] for f in shards), sum(f.value_sums[1] for f in shards)),
            (min(low for low, _ in ranges), max(high for _, high in ranges)),
        )
