"""Adding up what each shard knows about itself."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from textknn.model.stats import IndexSettings, IndexStats
from textknn.segments.snapshot import State
from textknn.storage.label_dictionary import LabelDictionary


class Totals:
    """The labels and statistics of all shards together, exactly as one file would have them.

    Attributes:
        label_numbers: For each shard, an array from its own label numbers to the index's.
        states: Each shard's state, with labels spelled as the whole index spells them.
    """

    def __init__(self, states: Sequence[State], settings: IndexSettings) -> None:
        labels = LabelDictionary.merged(state.label_dictionary for state in states)
        self.states = [state._replace(label_dictionary=labels) for state in states]
        shards = [state.stats for state in states]
        self.label_numbers = [
            np.array([labels.number(name) if name else 0 for name in stats.names], np.uint32)
            for stats in shards
        ]
        ranges = [stats.value_range for stats in shards if stats.documents] or [(0.0, 0.0)]
        self.stats = IndexStats(
            settings=settings,
            documents=sum(stats.documents for stats in shards),
            texts=sum(stats.texts for stats in shards),
            entries=sum(stats.entries for stats in shards),
            labels=labels.sizes(),
            multi_label=any(stats.multi_label for stats in shards),
            value_sums=(sum(s.value_sums[0] for s in shards), sum(s.value_sums[1] for s in shards)),
            picked=dict(sum((Counter(stats.picked) for stats in shards), Counter[str]())),
            value_range=(min(low for low, _ in ranges), max(high for _, high in ranges)),
        )
