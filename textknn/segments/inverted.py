"""Changing the inverted index: segments and the layers of term counts that go with them."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from textknn.kernels.csr import Csr
from textknn.model.stats import VALUE_SCALE
from textknn.model.vectors import VectorBatch, count_terms
from textknn.segments.manifest import Manifest
from textknn.segments.merge_policy import choose_merge
from textknn.segments.segment import (
    MAX_SEGMENT_DOCS,
    NumberedBatch,
    Segment,
    SegmentReader,
    build_segment,
    write_segment,
)
from textknn.segments.term_counts import merge_deltas, summed
from textknn.settings import Budget
from textknn.storage.chunks import ChunkStore
from textknn.storage.label_dictionary import LabelDictionary
from textknn.storage.sstable import Entries, SSTable, SSTableWriter
from textknn.util.threads import ThreadPool

SMALL_ENTRIES = 50_000  # less work than this is not worth a thread
_TERM_COST = 4  # a distinct term takes the memory of this many postings while a segment is built
_PIECES_PER_SEGMENT = 16


def _cost(batch: NumberedBatch) -> int:
    return len(batch.texts.bags.counts.columns) + _TERM_COST * len(batch.texts.bags.terms)


class InvertedIndex:
    """Works inside one transaction, and keeps the manifest and the labels' sizes in step."""

    def __init__(
        self,
        columns: ChunkStore,
        manifest: Manifest,
        label_dictionary: LabelDictionary,
        budget: Budget,
        workers: ThreadPool,
    ) -> None:
        self._columns, self._manifest, self._label_dictionary = columns, manifest, label_dictionary
        self._budget, self._workers = budget, workers
        self._numbers = self._column_numbers()
        self._spill = ChunkStore(columns.connection, columns.cache, "temp.spill")
        self._spilled: list[SSTable] = []
        self._first_change: Entries | None = None  # most transactions have no second
        self.batch_entries = budget.segment_postings // _PIECES_PER_SEGMENT
        self.was_large = False

    def _column_numbers(self) -> Iterator[int]:
        while True:
            self._manifest.next_array_id += 1
            yield self._manifest.next_array_id - 1

    def make_room(self) -> None:
        """Give most of the cache's memory to the work of writing."""
        self.was_large = True
        self._columns.cache.resize(self._budget.write_cache)

    def _grouped(self, batches: Iterable[NumberedBatch]) -> Iterator[list[NumberedBatch]]:
        group: list[NumberedBatch] = []
        texts = cost = 0
        for batch in batches:
            texts, cost = texts + len(batch.text_ids), cost + _cost(batch)
            if cost > SMALL_ENTRIES * 8:
                self.make_room()
            if group and (texts > MAX_SEGMENT_DOCS or cost > self._budget.segment_postings):
                yield group
                group, texts, cost = [], len(batch.text_ids), _cost(batch)
            group.append(batch)
        if group:
            yield group

    def _write(self, batches: Iterable[NumberedBatch], counted: bool) -> None:
        build = functools.partial(
            build_segment, counted=counted, regression=self._manifest.settings.regression
        )
        for built in self._workers.map(
            build,
            self._grouped(batches),
            ahead=1,
            is_small=lambda group: sum(map(_cost, group)) < SMALL_ENTRIES,
        ):
            self._manifest.segments.append(write_segment(self._columns, self._numbers, built))
            if built.counts:
                self._change_counts(built.counts)
            del built

    def add(self, batches: Iterable[NumberedBatch]) -> None:
        """Take in texts that are not held yet."""

        def tallied() -> Iterator[NumberedBatch]:
            for batch in batches:
                self._tally(batch.texts.targets, 1)
                yield batch

        self._write(tallied(), counted=True)

    def delete_docs(self, reader: SegmentReader, positions: np.ndarray) -> Iterator[NumberedBatch]:
        """Mask and uncount some of a segment's texts, handing them back in pieces."""
        for batch in reader.read(positions, self.batch_entries):
            self._uncount(batch.texts)
            yield batch
        deleted = reader.is_deleted()
        deleted[positions] = True
        self._columns.delete(reader.segment.tombstones)
        tombstones = self._columns.write(next(self._numbers), np.packbits(deleted))
        segments = self._manifest.segments
        segments[segments.index(reader.segment)] = reader.segment._replace(
            tombstones=tombstones, num_deleted=int(deleted.sum())
        )

    def _uncount(self, texts: VectorBatch) -> None:
        self._tally(texts.targets, -1)
        counts = count_terms(texts.bags, texts.targets, self._manifest.settings.regression)
        self._change_counts(summed([(texts.bags.terms, counts._replace(values=-counts.values))]))

    def _tally(self, targets: Csr, sign: int) -> None:
        manifest = self._manifest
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
                self._label_dictionary.entries[label].texts += sign * int(sizes[label])

    def _change_counts(self, change: Entries) -> None:
        if self._first_change is None and not self._spilled:
            self._first_change = change
            return
        for entries in filter(None, (self._first_change, change)):
            self._spilled.append(SSTableWriter(self._spill, self._numbers).append(entries).finish())
        self._first_change = None

    def _merged(self, columns: ChunkStore, count_deltas: Sequence[SSTable]) -> SSTable:
        target = SSTableWriter(self._columns, self._numbers)
        merged = merge_deltas(columns, count_deltas, target, self._budget, self._workers)
        for delta in count_deltas:
            for column in delta:
                columns.delete(column)
        return merged

    def _merge_deltas(self, chosen: Sequence[int]) -> None:
        count_deltas = self._manifest.count_deltas
        merged = self._merged(self._columns, [count_deltas[position] for position in chosen])
        count_deltas[:] = [
            delta for position, delta in enumerate(count_deltas) if position not in chosen
        ]
        count_deltas.append(merged)

    def _rewrite(self, segments: Sequence[Segment]) -> None:
        readers = [SegmentReader(self._columns, segment) for segment in segments]
        batches = (batch for reader in readers for batch in reader.scan(self.batch_entries))
        self._write(batches, counted=False)
        for segment in segments:
            self._manifest.segments.remove(segment)
            for column in segment.all_arrays:
                self._columns.delete(column)

    def _fullness(self, segment: Segment) -> float:
        """How much of a segment's room its texts take."""
        cost = segment.entries + _TERM_COST * segment.postings.length
        share = max(segment.num_docs / MAX_SEGMENT_DOCS, cost / self._budget.segment_postings)
        return share * (1 - segment.num_deleted / segment.num_docs)

    def flush(self) -> None:
        """Write the change of counts as one layer, and merge what has grown to need it."""
        count_deltas, segments = self._manifest.count_deltas, self._manifest.segments
        if self._spilled:
            count_deltas.append(self._merged(self._spill, self._spilled))
        elif self._first_change:
            writer = SSTableWriter(self._columns, self._numbers)
            count_deltas.append(writer.append(self._first_change).finish())
        self._spilled, self._first_change = [], None
        if chosen := choose_merge([delta.size for delta in count_deltas]):
            self._merge_deltas(chosen)
        chosen = choose_merge(list(map(self._fullness, segments)), limit=0.75)
        self._rewrite(
            [
                s
                for position, s in enumerate(segments)
                if position in chosen or 2 * s.num_deleted > s.num_docs
            ]
        )

    def compact(self) -> None:
        """Leave one layer, and no segment that is masked or could share with another."""
        self.make_room()
        if len(self._manifest.count_deltas) > 1:
            self._merge_deltas(range(len(self._manifest.count_deltas)))
        loose = [s for s in self._manifest.segments if s.num_deleted or self._fullness(s) < 0.5]
        if len(loose) > 1 or any(segment.num_deleted for segment in loose):
            self._rewrite(loose)
