"""Putting texts in order of label, so that a search among a few labels can skip most segments.

It is a distribution sort. The labels are divided into buckets, each segment's texts are dealt into
those in a temporary table, and the buckets are then read back one after another.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from textknn.engine.records.vectors import concat_batches
from textknn.engine.segments.segment import BATCH_DOCS, NumberedBatch, SegmentReader
from textknn.engine.storage.chunks import ChunkedArray, ChunkStore

_BUCKETS = 256  # With more, a segment would be dealt into pieces too small to handle quickly.
_SPREAD = 2


class LabelBuckets:
    """Ranges of labels that have about equal shares of some segments' texts."""

    def __init__(self, readers: Sequence[SegmentReader]) -> None:
        width = max((int(reader.label_set().max()) + 1 for reader in readers), default=1)
        sizes = np.zeros(width, np.int64)
        for reader in readers:
            sizes += np.bincount(reader.labels(), minlength=width)
        # Every search reads the texts that have no one label, so they get bucket 0 to themselves.
        self._bucket_of = np.append(0, 1 + sizes.cumsum()[:-1] * _BUCKETS // max(sizes.sum(), 1))
        self._sizes = np.bincount(self._bucket_of, sizes)

    def is_unsorted(self, reader: SegmentReader) -> bool:
        """Whether a segment's buckets hold far more texts than it does.

        Even a sorted segment has only a part of its first and last buckets, so two do not count.
        """
        sizes = np.sort(self._sizes[np.unique(self._bucket_of[reader.label_set()])])
        return bool(sizes[:-2].sum() > _SPREAD * reader.segment.num_docs)

    def in_order(
        self,
        readers: Sequence[SegmentReader],
        spill: ChunkStore,
        numbers: Iterator[int],
        max_entries: int,
    ) -> Iterator[NumberedBatch]:
        """The segments' texts, without the deleted ones, bucket by bucket."""
        pieces: dict[int, list[ChunkedArray]] = defaultdict(list)
        for reader in readers:
            live = np.flatnonzero(~reader.is_deleted())
            buckets = self._bucket_of[reader.labels()[live]]
            for bucket in np.unique(buckets).tolist():
                for batch in reader.read(live[buckets == bucket], max_entries):
                    data = np.frombuffer(pickle.dumps(batch), np.uint8)
                    pieces[bucket].append(spill.write(next(numbers), data))

        # Small pieces repeat each other's terms. Unless they are joined first, they seem to fill a
        # segment long before they do.
        waiting: list[NumberedBatch] = []
        docs = cost = 0
        for piece in (piece for bucket in sorted(pieces) for piece in pieces[bucket]):
            waiting.append(pickle.loads(spill.read(piece, np.uint8).data))
            spill.delete(piece)
            docs, cost = docs + len(waiting[-1].text_ids), cost + waiting[-1].texts.cost
            if docs >= BATCH_DOCS // 2 or cost >= max_entries:
                yield _joined(waiting)
                waiting, docs, cost = [], 0, 0
        if waiting:
            yield _joined(waiting)


def _joined(batches: Sequence[NumberedBatch]) -> NumberedBatch:
    text_ids, texts = zip(*batches, strict=True)
    return NumberedBatch(np.concatenate(text_ids), concat_batches(texts))
