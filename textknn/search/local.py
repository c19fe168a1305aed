"""One index file as a `Corpus`."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from textknn.search.corpus import Hits, Queries
from textknn.search.measure import Measure
from textknn.search.scoring import heaviest_first, score_segment
from textknn.search.workspace import Mode, Scales, Scratch
from textknn.settings import Method
from textknn.store import tables
from textknn.store.columns import CHUNK_BYTES, PassingColumns
from textknn.store.postings import padded
from textknn.store.segments import SegmentReader
from textknn.store.snapshot import Snapshot

_CHUNKS_PER_TERM = 4  # about: for its hash, its offset and its list


class LocalCorpus(Snapshot):
    def _in_turn(self, terms: int) -> Iterator[SegmentReader]:
        """The segments. If a search needs more than the cache holds, most of them go past it."""
        segments, room = self.manifest.segments, self.columns.cache.limit
        needs = [min(s.postings.size, terms * _CHUNKS_PER_TERM * CHUNK_BYTES) for s in segments]
        passing = PassingColumns(self.columns)
        if sum(needs) > room:
            room //= 4
        for segment, needed in zip(segments, accumulate(needs), strict=True):
            passing.step()
            yield SegmentReader(self.columns if needed <= room else passing, segment)

    def search(self, queries: Queries, method: Method, count_candidates: bool = False) -> Hits:
        hits, measure = Hits.none(queries.vectors.height, method.k), Measure.of(method)
        if not self.manifest.segments or not len(queries.terms):
            return hits
        mode = Mode(measure.manhattan, measure.unit_sized, count_candidates)
        width = padded(max(segment.texts for segment in self.manifest.segments))
        scratch = Scratch.sized(width, int(queries.vectors.lengths.max()), method.k)
        queries, units = heaviest_first(queries, measure.manhattan)
        for reader in self._in_turn(len(queries.terms)):
            columns, segment = reader.columns, reader.segment
            places = tables.find(columns, segment.postings, queries.terms)
            if measure.unit_sized and places.max() < 0:
                continue
            lists = tables.slices(columns, segment.postings, places)
            words = lists.payload[: len(lists.payload) & ~1].view(np.uint16)
            scales = columns.derived((segment.mask, measure), Scales.of, reader, measure)
            score_segment(queries, units, lists, words, reader.keys(), scales, mode, scratch, hits)
        return hits
