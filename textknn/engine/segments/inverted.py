"""Changing the inverted index: writing, deleting from and merging segments and count deltas."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from textknn.common.budget import Budget
from textknn.common.threads import ThreadPool
from textknn.engine.kernels.csr import Csr, transpose
from textknn.engine.records.stats import VALUE_SCALE
from textknn.engine.records.vectors import memory_cost
from textknn.engine.segments.builder import build_segment
from textknn.engine.segments.manifest import Manifest
from textknn.engine.segments.merge_policy import choose_merge
from textknn.engine.segments.segment import MAX_SEGMENT_DOCS, NumberedBatch, Segment, SegmentReader
from textknn.engine.segments.sorting import LabelBuckets
from textknn.engine.segments.term_counts import deltas_of, merge_range, read_ranges
from textknn.engine.storage import sstable
from textknn.engine.storage.chunks import ChunkStore
from textknn.engine.storage.label_dictionary import LabelDictionary
from textknn.engine.storage.sstable import MemTable, SSTable

SMALL_ENTRIES = 50_000  # Less work than this is not worth handing to a thread.
_BATCHES_PER_SEGMENT = 16


class InvertedIndex:
    """Changes the segments in one transaction, and updates the manifest and the labels' sizes."""

    def __init__(
        self,
        chunks: ChunkStore,
        manifest: Manifest,
        labels: LabelDictionary,
        budget: Budget,
        workers: ThreadPool,
    ) -> None:
        self._chunks, self._manifest, self._labels = chunks, manifest, labels
        self._budget, self._workers = budget, workers
        self._numbers = manifest.array_numbers()
        # A transaction's deltas wait in a temporary table, and are then merged into one. Most
        # transactions have only one, so the first waits in memory.
        self._spill = ChunkStore(chunks.connection, chunks.cache, "temp.spill")
        self._spilled: list[SSTable] = []
        self._unspilled: list[MemTable] = []
        self.batch_entries = budget.segment_postings // _BATCHES_PER_SEGMENT
        self.was_large = False  # whether `make_room` has shrunk the cache

    def make_room(self) -> None:
        """Shrink the cache, to leave its memory for writing."""
        self.was_large = True
        self._chunks.cache.resize(self._budget.write_cache)

    def _grouped(self, batches: Iterable[NumberedBatch]) -> Iterator[list[NumberedBatch]]:
        """Gather as many batches at a time as fit into one segment."""
        group: list[NumberedBatch] = []
        docs = cost = 0
        for batch in batches:
            docs, cost = docs + len(batch.text_ids), cost + batch.texts.cost
            if cost > SMALL_ENTRIES * 8:
                self.make_room()
            if group and (docs > MAX_SEGMENT_DOCS or cost > self._budget.segment_postings):
                yield group
                group, docs, cost = [], len(batch.text_ids), batch.texts.cost
            group.append(batch)
        if group:
            yield group

    def _deltas_of(
        self, terms: np.ndarray, postings: Csr, targets: Csr, sign: int = 1
    ) -> Iterator[MemTable]:
        regression, most = self._manifest.settings.regression, self._budget.segment_postings // 2
        return deltas_of(terms, postings, targets, regression, most, sign)

    def _write(self, batches: Iterable[NumberedBatch], counted: bool) -> None:
        for built in self._workers.map(
            functools.partial(build_segment, count=self._deltas_of if counted else None),
            self._grouped(batches),
            ahead=1,
            is_small=lambda group: sum(batch.texts.cost for batch in group) < SMALL_ENTRIES,
        ):
            self._manifest.segments.append(built.write(self._chunks, self._numbers))
            self._add_deltas(built.count_deltas)
            del built  # Free it before the next one is built.

    def add(self, batches: Iterable[NumberedBatch]) -> None:
        """Add texts that the index does not hold yet."""
        self._write((self._update_totals(batch, 1) for batch in batches), counted=True)

    def delete_texts(self, reader: SegmentReader, doc_ids: np.ndarray) -> Iterator[NumberedBatch]:
        """Delete some of a segment's texts, and yield them. The caller must take them all."""
        for batch in reader.read(doc_ids, self.batch_entries):
            (terms, counts), targets = batch.texts.bags, batch.texts.targets
            self._add_deltas(self._deltas_of(terms, transpose(counts, len(terms)), targets, -1))
            yield self._update_totals(batch, -1)
        deleted, old, segments = reader.is_deleted(), reader.segment, self._manifest.segments
        deleted[doc_ids] = True
        self._chunks.delete(old.tombstones)
        stored = self._chunks.write(next(self._numbers), np.packbits(deleted))
        new = old._replace(tombstones=stored, num_deleted=int(deleted.sum()))
        segments[segments.index(old)] = new

    def _update_totals(self, batch: NumberedBatch, sign: int) -> NumberedBatch:
        """Add a batch to the index's totals, or with a sign of -1 subtract it. Returns it."""
        manifest, targets = self._manifest, batch.texts.targets
        manifest.settings.changes += targets.n_rows
        if manifest.settings.regression:
            scaled = list(map(int, (targets.values * float(VALUE_SCALE)).tolist()))
            total, squares = (int(digits, 16) for digits in manifest.value_sums)
            total += sign * sum(scaled)
            squares += sign * sum(value * value for value in scaled)
            manifest.value_sums = hex(total), hex(squares)
        else:
            sizes = np.bincount(targets.columns)
            for label in np.flatnonzero(sizes).tolist():
                self._labels.entries[label].texts += sign * int(sizes[label])
        return batch

    def _add_deltas(self, deltas: Iterable[MemTable]) -> None:
        for delta in deltas:
            self._unspilled.append(delta)
            if self._spilled or len(self._unspilled) > 1:
                self._spilled += self._write_unspilled(self._spill)

    def _write_unspilled(self, chunks: ChunkStore) -> list[SSTable]:
        deltas, self._unspilled = self._unspilled, []
        return [sstable.write(chunks, self._numbers, [delta]) for delta in deltas]

    def _merge_deltas(self, source: ChunkStore, deltas: Sequence[SSTable]) -> None:
        """Replace some deltas, stored or spilled, by one stored delta that is their sum."""
        most, workers = self._budget.counted_entries, self._workers
        small = sum(delta.size for delta in deltas) < most
        ranges = read_ranges(source, deltas, most)
        parts = workers.map(merge_range, ranges, ahead=workers.threads, is_small=lambda _: small)
        merged = sstable.write(self._chunks, self._numbers, parts)
        source.delete(*(array for delta in deltas for array in delta))
        kept = [delta for delta in self._manifest.count_deltas if delta not in deltas]
        self._manifest.count_deltas[:] = [*kept, merged]

    def _merge_segments(
        self, segments: Sequence[Segment], buckets: LabelBuckets | None = None
    ) -> None:
        """Rewrite segments into as few as will hold them, without their deleted texts.

        With `buckets`, the texts are sorted by label on the way.
        """
        readers, most = [SegmentReader(self._chunks, s) for s in segments], self.batch_entries
        if buckets:
            batches = buckets.in_order(readers, self._spill, self._numbers, most)
        else:
            batches = (batch for reader in readers for batch in reader.scan(most))
        self._write(batches, counted=False)
        for segment in segments:
            self._manifest.segments.remove(segment)
            self._chunks.delete(*segment.all_arrays)

    def _fullness(self, segment: Segment) -> float:
        """The share of a full segment that this one's remaining texts would take."""
        # Labels are not counted in `entries`, but each takes about three bytes of its record.
        entries = max(segment.entries, segment.forward.payload.size // 3)
        cost = memory_cost(entries, segment.postings.length, segment.embeddings.size)
        share = max(segment.num_docs / MAX_SEGMENT_DOCS, cost / self._budget.segment_postings)
        return share * (1 - segment.num_deleted / segment.num_docs)

    def flush(self) -> None:
        """Write the transaction's count delta, then merge what the merge policy chooses."""
        deltas, segments = self._manifest.count_deltas, self._manifest.segments
        deltas += self._write_unspilled(self._chunks)
        if self._spilled:
            self._merge_deltas(self._spill, self._spilled)
            self._spilled = []
        if chosen := choose_merge([delta.size for delta in deltas]):
            self._merge_deltas(self._chunks, [deltas[position] for position in chosen])
        chosen = choose_merge(list(map(self._fullness, segments)), limit=0.75)
        self._merge_segments(
            [s for at, s in enumerate(segments) if at in chosen or 2 * s.num_deleted > s.num_docs]
        )

    def compact(self) -> None:
        """Merge all deltas, and all segments that have tombstones, are small or mix many labels."""
        self.make_room()
        if len(self._manifest.count_deltas) > 1:
            self._merge_deltas(self._chunks, list(self._manifest.count_deltas))
        segments = self._manifest.segments
        readers = [SegmentReader(self._chunks, segment) for segment in segments]
        buckets = LabelBuckets(readers)
        unsorted = {reader.segment for reader in readers if buckets.is_unsorted(reader)}
        loose = [s for s in segments if s.num_deleted or self._fullness(s) < 0.5 or s in unsorted]
        if len(loose) > 1 or any(segment.num_deleted for segment in loose):
            self._merge_segments(loose, buckets if unsorted else None)
