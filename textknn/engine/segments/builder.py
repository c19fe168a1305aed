"""Building a segment in memory from bags of words, and writing it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.engine.kernels import arrays
from textknn.engine.kernels.csr import Csr, transpose
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.tf import sublinear_tf
from textknn.engine.records.vectors import concat_batches
from textknn.engine.segments.forward import encode_records
from textknn.engine.segments.postings import encode_postings
from textknn.engine.segments.segment import NumberedBatch, Segment, sole_labels
from textknn.engine.storage import sstable
from textknn.engine.storage.chunks import ChunkStore
from textknn.engine.storage.sstable import MemTable

CountTerms = Callable[[np.ndarray, Csr, Csr], Iterator[MemTable]]  # terms, postings, targets


class BuiltSegment(NamedTuple):
    """A segment in memory. The keys of `arrays` are the names of the fields of `Segment`."""

    postings: MemTable
    forward: MemTable
    arrays: dict[str, np.ndarray]
    entries: int
    count_deltas: Iterable[MemTable]  # what the segment adds to the term counts

    def write(self, chunks: ChunkStore, numbers: Iterator[int]) -> Segment:
        postings = sstable.write(chunks, numbers, [self.postings])
        forward = sstable.write(chunks, numbers, [self.forward])
        stored = {name: chunks.write(next(numbers), array) for name, array in self.arrays.items()}
        return Segment(postings, forward, **stored, entries=self.entries, num_deleted=0)


@inlined
def _add_exactly(whole: int, fraction: int, value: float) -> tuple[int, int]:
    """Add in fixed point, because the order of a text's terms differs between segments."""
    scaled = value * 2.0**20
    return whole + int64(scaled), fraction + int64((scaled - int64(scaled)) * 2.0**32)


@kernel
def _norms(counts: Csr, norms: np.ndarray) -> None:
    for doc in range(len(counts.offsets) - 1):
        total = total_rest = squares = squares_rest = peak = 0
        for count in counts.values[counts.offsets[doc] : counts.offsets[doc + 1]]:
            value, peak = sublinear_tf(count), max(peak, int64(count))
            total, total_rest = _add_exactly(total, total_rest, value)
            squares, squares_rest = _add_exactly(squares, squares_rest, value * value)
        norms[0, doc] = total * 2.0**-20 + total_rest * 2.0**-52
        norms[1, doc] = np.sqrt(squares * 2.0**-20 + squares_rest * 2.0**-52)
        norms[2, doc] = sublinear_tf(np.uint32(peak))


def _rank_order(postings: Csr, by_hash: np.ndarray) -> np.ndarray:
    """Order the terms by falling frequency, then by their first doc id, then by hash.

    That keeps the gaps in a record small. Sorting packed keys is much faster than an argsort.
    """
    keys = np.empty(len(by_hash), [("position", "<u4"), ("first_doc", "<u2"), ("rarity", "<u2")])
    keys["position"] = np.arange(len(by_hash))
    keys["first_doc"] = postings.columns[postings.offsets[:-1]][by_hash]
    keys["rarity"] = (2**16 - postings.lengths)[by_hash]
    keys.view("<u8").sort()
    return by_hash[keys["position"]]


def build_segment(parts: list[NumberedBatch], count: CountTerms | None = None) -> BuiltSegment:
    """Build a segment, and its count deltas with `count`. Empties `parts` to free their memory."""
    text_ids = np.concatenate([part.text_ids for part in parts])
    hashes, targets, (terms, counts), embeddings = concat_batches([part.texts for part in parts])
    parts.clear()
    doc_order, by_hash = np.argsort(hashes), np.argsort(terms)
    postings, targets = transpose(counts, len(terms), doc_order), targets.take(doc_order)
    ordered = arrays.empty(embeddings.size, np.int8).reshape(embeddings.shape)
    embeddings.take(doc_order, axis=0, out=ordered, mode="clip")  # "raise" would make a copy.
    del counts, embeddings
    lists = encode_postings(terms, postings, by_hash, len(hashes))
    # There is nearly always one delta. If there are more, they are made as they are written.
    rest = count(terms, postings, targets) if count else iter(())
    deltas = chain(list(islice(rest, 2)), rest)
    by_rank = _rank_order(postings, by_hash)
    counts = transpose(postings, len(hashes), by_rank)
    del postings
    norms = np.empty((3, len(hashes)))
    _norms(counts, norms)
    labels = sole_labels(targets)
    fields = {
        "labels": labels,
        "label_set": np.flatnonzero(np.bincount(labels)).astype(np.uint32),
        "ranked_terms": terms[by_rank],
        "text_ids": text_ids[doc_order],
        "embeddings": ordered,
    }
    fields |= {"l1": norms[0], "l2": norms[1], "peak": norms[2], "tombstones": np.empty(0)}
    forward = encode_records(hashes[doc_order], targets, counts)
    return BuiltSegment(lists, forward, fields, len(counts.columns), deltas)
