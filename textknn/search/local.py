"""One index file as a `Corpus`."""

import numpy as np

from textknn.search.corpus import Hits, Queries
from textknn.search.measure import Measure
from textknn.search.scoring import Mode, Scales, Scratch, score_segment
from textknn.settings import Method
from textknn.store import tables
from textknn.store.postings import padded
from textknn.store.segments import SegmentReader
from textknn.store.snapshot import Snapshot


def _scales(reader: SegmentReader, measure: Measure) -> Scales:
    segment, texts = reader.segment, reader.segment.texts
    norm = {"l1": segment.l1, "l2": segment.l2, "max": segment.peak}.get(measure.norm)
    norms = reader.columns.read(norm, np.float64) if norm else np.ones(texts)
    there = ~reader.forgotten()
    scale = np.zeros(padded(texts))
    np.divide(1, norms, out=scale[:texts], where=there & (norms > 0))
    offset = np.zeros(0 if measure.unit_sized else len(scale))
    if not measure.unit_sized:
        sizes = reader.columns.read(segment.l1 if measure.manhattan else segment.l2, np.float64)
        offset[:texts] = -0.5 * (sizes * scale[:texts]) ** (1 if measure.manhattan else 2)
    rough_scale, rough_offset = scale.astype(np.float32), (offset * (1 - 1e-6)).astype(np.float32)
    if len(offset):
        rough_offset[texts:] = rough_offset[:texts][~there] = -np.inf
    rough_factor = np.sign(rough_scale) if measure.manhattan else rough_scale
    return Scales(scale, offset, rough_scale, rough_factor, rough_offset)


class LocalCorpus(Snapshot):
    def search(self, queries: Queries, method: Method, count_candidates: bool = False) -> Hits:
        hits, measure = Hits.none(queries.vectors.height, method.k), Measure.of(method)
        readers = self.segments
        if not readers or not len(queries.terms):
            return hits
        mode = Mode(measure.manhattan, measure.unit_sized, count_candidates)
        width = padded(max(reader.segment.texts for reader in readers))
        scratch = Scratch.sized(width, len(queries.terms))
        for reader in readers:
            segment = reader.segment
            places = tables.find(self.columns, segment.postings, queries.terms)
            if measure.unit_sized and places.max() < 0:
                continue
            lists = tables.slices(self.columns, segment.postings, places)
            words = lists.payload[: len(lists.payload) & ~1].view(np.uint16)
            scales = self.columns.derived((segment.mask, measure), _scales, reader, measure)
            score_segment(queries, lists, words, reader.keys(), scales, mode, scratch, hits)
        return hits
