"""The `Searcher` for one index file."""

import numpy as np

from textknn.common.budget import Budget
from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr
from textknn.engine.search.algorithms.accumulate import ScaledQueries, SegmentArrays, score_segment
from textknn.engine.search.algorithms.buffers import Buffers, Scales
from textknn.engine.search.algorithms.exhaustive import Docs, score_all
from textknn.engine.search.embeddings import nearest_embeddings
from textknn.engine.search.metric import Metric
from textknn.engine.search.searcher import Hits, QueryVectors
from textknn.engine.segments.postings import as_u16, padded
from textknn.engine.segments.segment import SegmentReader
from textknn.engine.segments.snapshot import Snapshot, State
from textknn.engine.storage import sstable
from textknn.engine.storage.sstable import ByteRanges

_NO_LABELS = np.empty(0, np.uint32)


def _is_gone(reader: SegmentReader, hidden: np.ndarray | None) -> np.ndarray:
    """For each doc, whether it is deleted or has one of the `hidden` hashes."""
    is_gone = reader.is_deleted()
    if hidden is not None:
        is_gone[reader.find(hidden, ascending=True)[1]] = True
    return is_gone


def _scales(reader: SegmentReader, hidden: np.ndarray | None) -> Scales:
    def compute() -> Scales:
        return Scales.of(reader, _is_gone(reader, hidden))

    # Every delete gives a segment new tombstones, and so a new key.
    key = reader.segment.tombstones, "scales"
    return compute() if hidden is not None else reader.chunks.derived(key, compute)


def _posting_lists(reader: SegmentReader, queries: QueryVectors, rows: np.ndarray) -> ByteRanges:
    """A list for each of the batch's terms, which is empty unless these queries have the term."""
    chunks, table, terms = reader.chunks, reader.segment.postings, queries.terms
    if len(rows) == queries.vectors.n_rows:
        return sstable.values_at(chunks, table, sstable.find(chunks, table, terms))
    is_used = np.zeros(len(terms), np.bool_)
    is_used[queries.vectors.take(rows).columns] = True
    used = np.flatnonzero(is_used)
    found = sstable.values_at(chunks, table, sstable.find(chunks, table, terms[used]))
    starts, ends = np.zeros((2, len(terms)), np.int64)
    starts[used], ends[used] = found.starts, found.ends
    return ByteRanges(found.payload, starts, ends)


class FileSearcher(Snapshot):
    """A snapshot, with the two searches that make it a `Searcher`.

    Attributes:
        label_numbers: In a shard, the whole index's number for each of the file's own labels.
    """

    def __init__(self, snapshot: Snapshot, budget: Budget) -> None:
        state = State(snapshot.manifest, snapshot.label_dictionary, snapshot.stats)
        super().__init__(snapshot.connection, snapshot.chunks.cache, state, snapshot.catalogue)
        self.budget = budget
        self.label_numbers: np.ndarray | None = None

    def _as_routed(self, labels: np.ndarray) -> np.ndarray:
        """The file's label numbers as a route gives them."""
        numbers = self.label_numbers
        return labels if numbers is None else numbers.take(labels, mode="clip")

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        hits, metric = Hits.none(queries.vectors.n_rows, config.k), Metric.of(config)
        segments, routes = self.segments, queries.routes
        if not segments or not len(queries.terms):
            return hits
        tables = [array for reader in segments for array in reader.segment.postings]
        chunks = self.chunks.for_pass(tables, len(queries.terms))
        rows = np.arange(queries.vectors.n_rows)
        if not metric.is_cosine:
            for cached in segments:
                reader = SegmentReader(chunks, cached.segment)
                every = Docs.of(reader, metric, _is_gone(reader, queries.hidden))
                score_all(queries, _posting_lists(reader, queries, rows), every, metric, hits)
            return hits

        scaled = ScaledQueries.of(queries)
        width = padded(max(reader.segment.num_docs for reader in segments))
        buffers = Buffers.sized(width, int(queries.vectors.lengths.max()))
        for cached in segments:
            reader, labels = SegmentReader(chunks, cached.segment), _NO_LABELS
            if routes is not None:
                present = self._as_routed(cached.label_set())
                rows = np.flatnonzero(np.isin(routes, present).any(axis=1) | (0 in present))
                if not len(rows):
                    continue
                if len(present) > 1:
                    labels = self._as_routed(cached.labels())
            lists = _posting_lists(reader, queries, rows)
            if (lists.starts < lists.ends).any():
                docs = reader.hashes(), labels, _scales(reader, queries.hidden)
                arrays = SegmentArrays(lists, as_u16(lists.payload), *docs)
                score_segment(scaled, rows, arrays, count_candidates, buffers, hits)
        return hits

    def search_embeddings(self, queries: np.ndarray, excluded: Csr, k: int) -> Hits:
        return nearest_embeddings(self.segments, queries, excluded, k)
