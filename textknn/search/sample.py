"""An unbiased sample of the stored texts, for estimating accuracy and confidence.

`pick` chooses most of its rows for being hard, so the index is wrong about them far more often than
about a typical text. Accuracy, confidence and thresholds must therefore be estimated without them.
"""

from typing import NamedTuple

import numpy as np

from textknn.search.searcher import Searcher

# While hard picks are under this share of an index, the rest of it counts as typical. Above it, the
# unpicked texts are more likely a hand-made seed, and only the random picks count.
_FEW_HARD = 0.1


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


def representative_sample(searcher: Searcher, count: int) -> Sample:
    """At most `count` typical texts."""
    texts, hard = searcher.stats.texts, searcher.stats.provenances.get("hard", 0)
    if not hard:
        return Sample(searcher.lowest_hashes(count), texts, False)
    if hard < _FEW_HARD * texts:
        others = np.setdiff1d(searcher.lowest_hashes(count + hard), searcher.hashes_with("hard"))
        return Sample(others[:count], texts - hard, True)
    random = searcher.hashes_with("random")
    return Sample(random[:count], len(random), True)
