"""The `Searcher` for one index file."""

from typing import Any

import numpy as np

from textknn.kernels.csr import Csr
from textknn.search.algorithms.accumulate import heaviest_first, score_segment
from textknn.search.algorithms.buffers import Buffers, Mode, Scales
from textknn.search.embeddings import nearest_embeddings
from textknn.search.metric import Metric
from textknn.search.searcher import Hits, QueryVectors
from textknn.segments.postings import as_u16, padded
from textknn.segments.segment import SegmentReader
from textknn.segments.snapshot import Snapshot
from textknn.settings import QueryConfig
from textknn.storage import sstable


class FileSearcher:
    """Has the two searches. The other `Searcher` methods are `Snapshot`'s."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.stats = snapshot, snapshot.stats

    def __getattr__(self, name: str) -> Any:
        return getattr(self.snapshot, name)

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        hits, metric = Hits.none(queries.vectors.n_rows, config.k), Metric.of(config)
        segments = self.snapshot.manifest.segments
        if not segments or not len(queries.terms):
            return hits
        mode = Mode(metric.manhattan, metric.unit_sized, count_candidates)
        width = padded(max(segment.num_docs for segment in segments))
        buffers = Buffers.sized(width, int(queries.vectors.lengths.max()))
        hidden = queries.hidden
        queries, units = heaviest_first(queries._replace(hidden=None), metric.manhattan)
        tables = [array for segment in segments for array in segment.postings]
        chunks = self.snapshot.chunks.for_pass(tables, len(queries.terms))
        for segment in segments:
            reader = SegmentReader(chunks, segment)
            positions = sstable.find(chunks, segment.postings, queries.terms)
            if metric.unit_sized and positions.max() < 0:
                continue
            lists = sstable.values_at(chunks, segment.postings, positions)
            if hidden is None:  # Every delete gives a segment new tombstones, and so a new key.
                scales = chunks.derived((segment.tombstones, metric), Scales.of, reader, metric)
            else:
                scales = Scales.of(reader, metric, hidden)
            u16, hashes = as_u16(lists.payload), reader.hashes()
            score_segment(queries, units, lists, u16, hashes, scales, mode, buffers, hits)
        return hits

    def search_embeddings(self, queries: np.ndarray, excluded: Csr, k: int) -> Hits:
        return nearest_embeddings(self.snapshot.segments, queries, excluded, k)
