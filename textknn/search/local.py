"""One index file as a `Corpus`."""

import numpy as np

from textknn.search.corpus import Hits, Queries
from textknn.search.measure import Measure
from textknn.search.scoring import heaviest_first, score_segment
from textknn.search.workspace import Mode, Scales, Scratch
from textknn.settings import Method
from textknn.store import tables
from textknn.store.postings import padded
from textknn.store.snapshot import Snapshot


class LocalCorpus(Snapshot):
    def search(self, queries: Queries, method: Method, count_candidates: bool = False) -> Hits:
        hits, measure = Hits.none(queries.vectors.height, method.k), Measure.of(method)
        readers = self.segments
        if not readers or not len(queries.terms):
            return hits
        mode = Mode(measure.manhattan, measure.unit_sized, count_candidates)
        width = padded(max(reader.segment.texts for reader in readers))
        scratch = Scratch.sized(width, int(queries.vectors.lengths.max()), method.k)
        queries, units = heaviest_first(queries, measure.manhattan)
        for reader in readers:
            segment = reader.segment
            places = tables.find(self.columns, segment.postings, queries.terms)
            if measure.unit_sized and places.max() < 0:
                continue
            lists = tables.slices(self.columns, segment.postings, places)
            words = lists.payload[: len(lists.payload) & ~1].view(np.uint16)
            scales = self.columns.derived((segment.mask, measure), Scales.of, reader, measure)
            score_segment(queries, units, lists, words, reader.keys(), scales, mode, scratch, hits)
        return hits
