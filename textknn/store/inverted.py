"""Changing the inverted index: segments and the layers of term counts that go with them."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from textknn.compiled.sparse import Sparse
from textknn.facts import VALUE_SCALE
from textknn.settings import Budget
from textknn.store.columns import Columns
from textknn.store.counts import merge_layers, summed
from textknn.store.labels import LabelBook
from textknn.store.manifest import Manifest
from textknn.store.merging import choose_merge
from textknn.store.segments import (
    MOST_TEXTS,
    Numbered,
    Segment,
    SegmentReader,
    draft,
    write_segment,
)
from textknn.store.tables import Entries, Table, TableWriter
from textknn.texts import Texts, count_terms
from textknn.workers import Workers

SMALL_ENTRIES = 50_000  # less work than this is not worth a thread
_TERM_COST = 4  # a distinct term takes the memory of this many postings while a segment is built
_PIECES_PER_SEGMENT = 16


def _cost(piece: Numbered) -> int:
    return len(piece.texts.bags.counts.columns) + _TERM_COST * len(piece.texts.bags.terms)


class InvertedIndex:
    """Works inside one transaction, and keeps the manifest and the labels' sizes in step."""

    def __init__(
        self,
        columns: Columns,
        manifest: Manifest,
        book: LabelBook,
        budget: Budget,
        workers: Workers,
    ) -> None:
        self._columns, self._manifest, self._book = columns, manifest, book
        self._budget, self._workers = budget, workers
        self._numbers = self._column_numbers()
        self._spill = Columns(columns.connection, columns.cache, "temp.spill")
        self._spilled: list[Table] = []
        self._first_change: Entries | None = None  # most transactions have no second
        self.piece_entries = budget.segment_postings // _PIECES_PER_SEGMENT
        self.was_large = False

    def _column_numbers(self) -> Iterator[int]:
        while True:
            self._manifest.next_column += 1
            yield self._manifest.next_column - 1

    def make_room(self) -> None:
        """Give most of the cache's memory to the work of writing."""
        self.was_large = True
        self._columns.cache.resize(self._budget.write_cache)

    def _grouped(self, pieces: Iterable[Numbered]) -> Iterator[list[Numbered]]:
        group: list[Numbered] = []
        texts = cost = 0
        for piece in pieces:
            texts, cost = texts + len(piece.serials), cost + _cost(piece)
            if cost > SMALL_ENTRIES * 8:
                self.make_room()
            if group and (texts > MOST_TEXTS or cost > self._budget.segment_postings):
                yield group
                group, texts, cost = [], len(piece.serials), _cost(piece)
            group.append(piece)
        if group:
            yield group

    def _write(self, pieces: Iterable[Numbered], counted: bool) -> None:
        build = functools.partial(
            draft, counted=counted, regression=self._manifest.profile.regression
        )
        for drafted in self._workers.map(
            build,
            self._grouped(pieces),
            ahead=1,
            is_small=lambda group: sum(map(_cost, group)) < SMALL_ENTRIES,
        ):
            self._manifest.segments.append(write_segment(self._columns, self._numbers, drafted))
            if drafted.counts:
                self._change_counts(drafted.counts)
            del drafted

    def add(self, pieces: Iterable[Numbered]) -> None:
        """Take in texts that are not held yet."""

        def tallied() -> Iterator[Numbered]:
            for piece in pieces:
                self._tally(piece.texts.targets, 1)
                yield piece

        self._write(tallied(), counted=True)

    def take_out(self, reader: SegmentReader, places: np.ndarray) -> Iterator[Numbered]:
        """Mask and uncount some of a segment's texts, handing them back in pieces."""
        for piece in reader.read(places, self.piece_entries):
            self._uncount(piece.texts)
            yield piece
        forgotten = reader.forgotten()
        forgotten[places] = True
        self._columns.delete(reader.segment.mask)
        mask = self._columns.write(next(self._numbers), np.packbits(forgotten))
        segments = self._manifest.segments
        segments[segments.index(reader.segment)] = reader.segment._replace(
            mask=mask, forgotten=int(forgotten.sum())
        )

    def _uncount(self, texts: Texts) -> None:
        self._tally(texts.targets, -1)
        counts = count_terms(texts.bags, texts.targets, self._manifest.profile.regression)
        self._change_counts(summed([(texts.bags.terms, counts._replace(values=-counts.values))]))

    def _tally(self, targets: Sparse, sign: int) -> None:
        manifest = self._manifest
        manifest.profile.changes += targets.height
        if manifest.profile.regression:
            scaled = list(map(int, (targets.values * float(VALUE_SCALE)).tolist()))
            total, squares = (int(digits, 16) for digits in manifest.value_sums)
            total += sign * sum(scaled)
            squares += sign * sum(value * value for value in scaled)
            manifest.value_sums = hex(total), hex(squares)
        else:
            sizes = np.bincount(targets.columns)
            for label in np.flatnonzero(sizes).tolist():
                self._book.entries[label].texts += sign * int(sizes[label])

    def _change_counts(self, change: Entries) -> None:
        if self._first_change is None and not self._spilled:
            self._first_change = change
            return
        for entries in filter(None, (self._first_change, change)):
            self._spilled.append(TableWriter(self._spill, self._numbers).append(entries).finish())
        self._first_change = None

    def _merged(self, columns: Columns, layers: Sequence[Table]) -> Table:
        target = TableWriter(self._columns, self._numbers)
        merged = merge_layers(columns, layers, target, self._budget, self._workers)
        for layer in layers:
            for column in layer:
                columns.delete(column)
        return merged

    def _merge_layers(self, chosen: Sequence[int]) -> None:
        layers = self._manifest.layers
        merged = self._merged(self._columns, [layers[place] for place in chosen])
        layers[:] = [layer for place, layer in enumerate(layers) if place not in chosen]
        layers.append(merged)

    def _rewrite(self, segments: Sequence[Segment]) -> None:
        readers = [SegmentReader(self._columns, segment) for segment in segments]
        pieces = (piece for reader in readers for piece in reader.scan(self.piece_entries))
        self._write(pieces, counted=False)
        for segment in segments:
            self._manifest.segments.remove(segment)
            for column in segment.all_columns:
                self._columns.delete(column)

    def _fullness(self, segment: Segment) -> float:
        """How much of a segment's room its texts take."""
        cost = segment.entries + _TERM_COST * segment.postings.length
        share = max(segment.texts / MOST_TEXTS, cost / self._budget.segment_postings)
        return share * (1 - segment.forgotten / segment.texts)

    def settle(self) -> None:
        """Write the change of counts as one layer, and merge what has grown to need it."""
        layers, segments = self._manifest.layers, self._manifest.segments
        if self._spilled:
            layers.append(self._merged(self._spill, self._spilled))
        elif self._first_change:
            writer = TableWriter(self._columns, self._numbers)
            layers.append(writer.append(self._first_change).finish())
        self._spilled, self._first_change = [], None
        if chosen := choose_merge([layer.size for layer in layers]):
            self._merge_layers(chosen)
        chosen = choose_merge(list(map(self._fullness, segments)), limit=0.75)
        self._rewrite(
            [s for place, s in enumerate(segments) if place in chosen or 2 * s.forgotten > s.texts]
        )

    def compact(self) -> None:
        """Leave one layer, and no segment that is masked or could share with another."""
        self.make_room()
        if len(self._manifest.layers) > 1:
            self._merge_layers(range(len(self._manifest.layers)))
        loose = [s for s in self._manifest.segments if s.forgotten or self._fullness(s) < 0.5]
        if len(loose) > 1 or any(segment.forgotten for segment in loose):
            self._rewrite(loose)
