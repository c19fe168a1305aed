"""A segment: up to 65,536 texts with their posting lists. Only its mask ever changes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.analysis.bags import Bags
from textknn.kernels.csr import Csr, spans, transpose
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.tf import sublinear_tf
from textknn.limits import LABELS
from textknn.model.vectors import VectorBatch, concat_batches, count_postings
from textknn.segments.forward import Headers, decode_headers, decode_vectors, encode_records
from textknn.segments.postings import encode_postings
from textknn.segments.term_counts import summed
from textknn.storage import sstable
from textknn.storage.chunks import ChunkedArray, ChunkStore
from textknn.storage.sstable import Entries, SSTable, SSTableWriter

MAX_SEGMENT_DOCS = 2**16
BATCH_DOCS = MAX_SEGMENT_DOCS // 8  # the most that are handled at a time


class Segment(NamedTuple):
    """Texts are numbered in the order of their keys; terms are ranked by how many hold them."""

    postings: SSTable  # by term
    forward: SSTable  # by key
    ranked_terms: ChunkedArray  # uint64
    text_ids: ChunkedArray  # int64: each text's number in the `documents` and `texts` tables
    l1: ChunkedArray  # float64 norms of the damped counts
    l2: ChunkedArray
    peak: ChunkedArray
    tombstones: ChunkedArray  # a bit for each forgotten text; empty when there is none
    entries: int  # postings, with those of forgotten texts
    num_deleted: int

    @property
    def num_docs(self) -> int:
        return self.forward.length

    @property
    def all_arrays(self) -> list[ChunkedArray]:
        return [
            *self.postings,
            *self.forward,
            *(part for part in self if isinstance(part, ChunkedArray)),
        ]


class NumberedBatch(NamedTuple):
    """Texts with their serial numbers."""

    text_ids: np.ndarray
    texts: VectorBatch


class BuiltSegment(NamedTuple):
    """A segment in memory, ready to be written."""

    postings: Entries
    records: Entries
    arrays: tuple[np.ndarray, ...]  # from `ranked_terms` to `mask`
    entries: int
    counts: Entries | None  # what it adds to the term counts


@inlined
def _add_exactly(whole: int, fraction: int, value: float) -> tuple[int, int]:
    """Integer sums do not depend on the order of the terms, which differs between segments."""
    scaled = value * 2.0**20
    return whole + int64(scaled), fraction + int64((scaled - int64(scaled)) * 2.0**32)


@kernel
def _measure(vectors: Csr, norms: np.ndarray) -> None:
    for text in range(len(vectors.offsets) - 1):
        total = total_rest = squares = squares_rest = peak = 0
        for count in vectors.values[vectors.offsets[text] : vectors.offsets[text + 1]]:
            value, peak = sublinear_tf(count), max(peak, int64(count))
            total, total_rest = _add_exactly(total, total_rest, value)
            squares, squares_rest = _add_exactly(squares, squares_rest, value * value)
        norms[0, text] = total * 2.0**-20 + total_rest * 2.0**-52
        norms[1, text] = np.sqrt(squares * 2.0**-20 + squares_rest * 2.0**-52)
        norms[2, text] = sublinear_tf(np.uint32(peak))


def build_segment(parts: list[NumberedBatch], counted: bool, regression: bool) -> BuiltSegment:
    """Build a segment, emptying `parts` to free their memory. Every term must be in some text."""
    text_ids = np.concatenate([part.text_ids for part in parts])
    hashes, targets, (terms, vectors) = concat_batches([part.texts for part in parts])
    parts.clear()
    by_text_hash, by_hash = np.argsort(hashes), np.argsort(terms)
    postings = transpose(vectors, len(terms), by_text_hash)
    del vectors
    targets = targets.take(by_text_hash)
    lists = encode_postings(terms, postings, by_hash, len(hashes))
    counts = summed([(terms, count_postings(postings, targets, regression))]) if counted else None
    # Frequent terms get small ranks, and one text's rare terms get ranks next to each other.
    rarity = (MAX_SEGMENT_DOCS - postings.lengths) * MAX_SEGMENT_DOCS + postings.columns[
        postings.offsets[:-1]
    ]
    by_rank = by_hash[np.sort(rarity[by_hash] << 30 | np.arange(len(terms))) & (2**30 - 1)]
    vectors = transpose(postings, len(hashes), by_rank)
    del postings
    norms = np.empty((3, len(hashes)))
    _measure(vectors, norms)
    records = encode_records(hashes[by_text_hash], targets, vectors)
    arrays = terms[by_rank], text_ids[by_text_hash], *norms, np.empty(0, np.uint8)
    return BuiltSegment(lists, records, arrays, len(vectors.columns), counts)


def write_segment(columns: ChunkStore, numbers: Iterator[int], built: BuiltSegment) -> Segment:
    postings, records = (SSTableWriter(columns, numbers).append(e).finish() for e in built[:2])
    terms, text_ids, l1, l2, peak, tombstones = (
        columns.write(next(numbers), a) for a in built.arrays
    )
    return Segment(postings, records, terms, text_ids, l1, l2, peak, tombstones, built.entries, 0)


class SegmentReader:
    def __init__(self, columns: ChunkStore, segment: Segment) -> None:
        self.columns = columns
        self.segment = segment

    def hashes(self) -> np.ndarray:
        return self.columns.load(self.segment.forward.hashes, np.uint64)

    def is_deleted(self) -> np.ndarray:
        """For each text, whether it is masked."""
        if not self.segment.num_deleted:
            return np.zeros(self.segment.num_docs, np.bool_)
        bits = self.columns.load(self.segment.tombstones, np.uint8)
        return np.unpackbits(bits, count=self.segment.num_docs).view(np.bool_)

    def find(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the keys are held here, and as which texts."""
        positions = sstable.find(self.columns, self.segment.forward, hashes)
        which = np.flatnonzero(positions >= 0)
        if self.segment.num_deleted and len(which):
            which = which[~self.is_deleted()[positions[which]]]
        return which, positions[which]

    def text_ids(self, positions: np.ndarray) -> np.ndarray:
        return self.columns.load(self.segment.text_ids, np.int64, (positions, positions + 1))[
            positions
        ]

    def headers(self, positions: np.ndarray) -> Headers:
        headers = decode_headers(sstable.slices(self.columns, self.segment.forward, positions))
        if not headers.targets.lengths.all() or headers.targets.columns.max(initial=0) > LABELS:
            raise self.columns.connection.damaged("a text has no label")
        return headers

    def bags(self, headers: Headers) -> Bags:
        decoded = decode_vectors(headers, self.segment.ranked_terms.size // 8)
        if decoded is None:
            raise self.columns.connection.damaged("a text has a term that its segment lacks")
        ranks, counts = decoded
        terms = self.columns.load(self.segment.ranked_terms, np.uint64, (ranks, ranks + 1))
        return Bags(terms[ranks], counts)

    def read(self, positions: np.ndarray, max_entries: int) -> Iterator[NumberedBatch]:
        """The texts at these places, in pieces of bounded size."""
        lengths = self.headers(positions).lengths
        for start, end in spans(lengths + max_entries // BATCH_DOCS + 1, max_entries):
            batch = positions[start:end]
            headers = self.headers(batch)
            hashes = self.columns.load(self.segment.forward.hashes, np.uint64, (batch, batch + 1))
            texts = VectorBatch(hashes[batch], headers.targets, self.bags(headers))
            yield NumberedBatch(self.text_ids(batch), texts)

    def scan(self, max_entries: int) -> Iterator[NumberedBatch]:
        return self.read(np.flatnonzero(~self.is_deleted()), max_entries)
