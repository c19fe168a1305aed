"""Which stored texts an honest figure may rest on."""

from typing import NamedTuple

import numpy as np

from textknn.search.searcher import Searcher

MIN_RANDOM_PICKS = 30  # With fewer, an estimate's interval would be too wide to mean anything.


class Sample(NamedTuple):
    """Stored texts that are typical of those that the index will be asked about.

    Attributes:
        hashes: Their hashes, sorted.
        population: How many such texts the index has, of which these are the lowest hashes.
        is_restricted: Whether texts were left out because some were picked for being hard.
    """

    hashes: np.ndarray
    population: int
    is_restricted: bool

    @property
    def is_too_small(self) -> bool:
        return self.is_restricted and self.population < MIN_RANDOM_PICKS


def representative_sample(searcher: Searcher, count: int) -> Sample:
    """At most `count` typical texts."""
    return Sample(searcher.lowest_hashes(count), searcher.stats.texts, False)
