"""The index as it would be without its random picks, which is what hard picks are chosen from.

Accuracy is estimated by leaving out each random pick in turn. If hard picks were chosen knowing the
random ones, they would avoid the texts around each of them. Leaving one out would then leave a gap
that no new text meets, and the estimate would be about ten points too low.
"""

import contextlib
from collections.abc import Iterator

from textknn.engine.records.stats import IndexStats
from textknn.engine.search.hiding import Hidden, without
from textknn.engine.search.searcher import Searcher
from textknn.index.base import BaseIndex
from textknn.labelling.pool import stats_of

_MAX_HIDDEN = 2_000  # An index with more random picks is so dense that one text leaves no gap.


class BlindIndex:
    """An index whose snapshots lack its random picks. It may be shared between threads."""

    def __init__(self, index: BaseIndex) -> None:
        self.index = index
        self._latest: tuple[int, Hidden] | None = None  # The number is the index's version.

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Searcher]:
        with self.index._runtime.snapshot() as searcher:
            if not searcher.stats.provenances.get("random"):
                yield searcher
                return
            latest, version = self._latest, searcher.stats.version
            if latest is None or latest[0] != version:
                hashes = searcher.hashes_with("random")[:_MAX_HIDDEN]
                hidden = Hidden.of(searcher, hashes)
                latest = self._latest = version, hidden
            yield without(searcher, latest[1])

    @property
    def stats(self) -> IndexStats | None:
        """The stats without the random picks, or None if no other text is stored."""
        if not stats_of(self.index):
            return None
        with self.snapshot() as searcher:
            return searcher.stats if searcher.stats.texts else None
