"""The bytes of one text's record, all varints.

The numbers of its labels and of its terms; each label with its share; then each term's rank in
the segment, as the step from the one before, doubled, plus 1 if a count above 1 follows.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.kernels import arrays, simd
from textknn.kernels.csr import Csr
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.varint import get_varint, put_varint
from textknn.storage.sstable import Entries, Slices

_ONE = np.float64(1).view(np.int64)  # a share is its bits XOR these, so that 1.0 takes one byte
_AHEAD = 12  # records to prefetch
_COUNT_MASK = 2**27 - 1  # no document within the limit has a term more often


class Headers(NamedTuple):
    targets: Csr
    lengths: np.ndarray  # each text's number of terms
    vectors: Slices


@kernel
def _encode(targets: Csr, vectors: Csr, entries: Entries) -> None:
    data, at = entries.payload, 0
    for text in range(len(entries.hashes)):
        at = put_varint(data, at, targets.offsets[text + 1] - targets.offsets[text])
        at = put_varint(data, at, vectors.offsets[text + 1] - vectors.offsets[text])
        for entry in range(targets.offsets[text], targets.offsets[text + 1]):
            at = put_varint(data, at, int64(targets.columns[entry]))
            at = put_varint(data, at, targets.values[entry] ^ _ONE)
        previous = 0
        for entry in range(np.uint64(vectors.offsets[text]), np.uint64(vectors.offsets[text + 1])):
            rank, count = int64(vectors.columns[entry]), int64(vectors.values[entry])
            at = put_varint(data, at, (rank - previous) * 2 + (count > 1))
            after_count = put_varint(data, at, count)
            at, previous = after_count if count > 1 else at, rank
        entries.offsets[text + 1] = at


def encode_records(hashes: np.ndarray, targets: Csr, vectors: Csr) -> Entries:
    most = 10 * (len(hashes) + len(vectors.columns)) + 15 * len(targets.columns)
    entries = Entries(hashes, np.zeros(len(hashes) + 1, np.int64), arrays.empty(most, np.uint8))
    _encode(targets._replace(values=targets.values.view(np.int64)), vectors, entries)
    return entries._replace(payload=arrays.first(entries.payload, entries.offsets[-1]))


@inlined
def _look_ahead(records: Slices, text: int) -> None:
    simd.prefetch(records.payload, records.starts[min(text + _AHEAD, len(records.starts) - 1)])


@kernel
def _decode_sizes(records: Slices, sizes: np.ndarray) -> None:
    for text in range(len(records.starts)):
        _look_ahead(records, text)
        at, end = records.starts[text], records.ends[text]
        for which in range(2):
            size, at = get_varint(records.payload, at, end)
            sizes[which, text] = min(max(size, 0), end - at)
        records.starts[text] = at


@kernel
def _decode_targets(records: Slices, targets: Csr) -> None:
    for text in range(len(records.starts)):
        at, end = records.starts[text], records.ends[text]
        for entry in range(targets.offsets[text], targets.offsets[text + 1]):
            targets.columns[entry], at = get_varint(records.payload, at, end)
            bits, at = get_varint(records.payload, at, end)
            targets.values[entry] = bits ^ _ONE
        records.starts[text] = at


def decode_headers(records: Slices) -> Headers:
    """Read the records up to their vectors, moving their starts on to those."""
    sizes = np.empty((2, len(records.starts)), np.int64)
    _decode_sizes(records, sizes)
    targets = Csr.with_lengths(sizes[0], np.int64)
    _decode_targets(records, targets)
    targets = Csr(targets.offsets, targets.columns, targets.values.view(np.float64))
    return Headers(targets, sizes[1], records)


@kernel
def _decode_vectors(records: Slices, positions: np.ndarray, ranks: np.ndarray, vectors: Csr) -> int:
    held = 0
    for text in range(len(records.starts)):
        _look_ahead(records, text)
        at, end, rank = records.starts[text], records.ends[text], 0
        for entry in range(np.uint64(vectors.offsets[text]), np.uint64(vectors.offsets[text + 1])):
            step, at = get_varint(records.payload, at, end)
            count, after_count = get_varint(records.payload, at, end)
            vectors.values[entry], at = (count & _COUNT_MASK, after_count) if step & 1 else (1, at)
            rank += step >> 1
            if not 0 <= rank < len(positions):
                return -1
            is_new = positions[rank] == 0
            ranks[np.uint64(held)] = rank
            held += is_new
            positions[rank] = held if is_new else positions[rank]
            vectors.columns[entry] = positions[rank] - 1
    return held


def decode_vectors(headers: Headers, terms: int) -> tuple[np.ndarray, Csr] | None:
    """The ranks in use, and counts whose columns are places among them. None if out of range."""
    vectors = Csr.with_lengths(headers.lengths, np.uint32)
    ranks = np.empty(min(terms, len(vectors.columns)) + 1, np.int64)
    held = _decode_vectors(headers.vectors, np.zeros(terms, np.uint32), ranks, vectors)
    return None if held < 0 else (ranks[:held], vectors)
