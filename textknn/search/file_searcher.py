"""One index file as a `Searcher`."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from textknn.search.algorithms.accumulate import heaviest_first, score_segment
from textknn.search.algorithms.buffers import Mode, Scales, Scratch
from textknn.search.metric import Metric
from textknn.search.searcher import Hits, QueryVectors
from textknn.segments.postings import padded
from textknn.segments.segment import SegmentReader
from textknn.segments.snapshot import Snapshot
from textknn.settings import QueryConfig
from textknn.storage import sstable
from textknn.storage.chunks import CHUNK_BYTES, StreamingChunks

_CHUNKS_PER_TERM = 4  # about: for its hash, its offset and its list


class FileSearcher(Snapshot):
    def _in_turn(self, terms: int) -> Iterator[SegmentReader]:
        """The segments. If a search needs more than the cache holds, most of them go past it."""
        segments, room = self.manifest.segments, self.columns.cache.limit
        needs = [min(s.postings.size, terms * _CHUNKS_PER_TERM * CHUNK_BYTES) for s in segments]
        passing = StreamingChunks(self.columns)
        if sum(needs) > room:
            room //= 4
        for segment, needed in zip(segments, accumulate(needs), strict=True):
            passing.step()
            yield SegmentReader(self.columns if needed <= room else passing, segment)

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        hits, metric = Hits.none(queries.vectors.n_rows, config.k), Metric.of(config)
        if not self.manifest.segments or not len(queries.terms):
            return hits
        mode = Mode(metric.manhattan, metric.unit_sized, count_candidates)
        width = padded(max(segment.num_docs for segment in self.manifest.segments))
        scratch = Scratch.sized(width, int(queries.vectors.lengths.max()), config.k)
        queries, units = heaviest_first(queries, metric.manhattan)
        for reader in self._in_turn(len(queries.terms)):
            columns, segment = reader.columns, reader.segment
            positions = sstable.find(columns, segment.postings, queries.terms)
            if metric.unit_sized and positions.max() < 0:
                continue
            lists = sstable.slices(columns, segment.postings, positions)
            words = lists.payload[: len(lists.payload) & ~1].view(np.uint16)
            scales = columns.derived((segment.tombstones, metric), Scales.of, reader, metric)
            score_segment(
                queries, units, lists, words, reader.hashes(), scales, mode, scratch, hits
            )
        return hits
