"""The codec of the forward index, which maps a text's hash to its labels and its bag of words.

A record is a row of varints: the number of labels; the number of terms; each label with its
share; then each term in order of its rank in the segment. A term is twice the gap from the
previous rank, plus 1 if its count follows. A count of 1 is left out.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.engine.kernels import simd
from textknn.engine.kernels.csr import Csr, row_entries
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.varint import get_varint, put_varint
from textknn.engine.storage.sstable import ByteRanges, MemTable

_ONE = np.float64(1).view(np.int64)  # A share is stored XOR this, so that 1.0 takes one byte.
_PREFETCH_RECORDS = 12
_COUNT_MASK = 2**27 - 1  # No document within the size limit has a term more often.


class Records(NamedTuple):
    """Records whose labels are decoded, and whose terms are not yet."""

    targets: Csr
    lengths: np.ndarray  # each record's number of terms
    terms: ByteRanges

    def slice_rows(self, start: int, end: int) -> "Records":
        payload, starts, ends = self.terms
        terms = ByteRanges(payload, starts[start:end], ends[start:end])
        return Records(self.targets.slice_rows(start, end), self.lengths[start:end], terms)


@kernel
def _encode(targets: Csr, counts: Csr, table: MemTable) -> None:
    data, at = table.payload, 0
    for doc in range(len(table.hashes)):
        at = put_varint(data, at, targets.offsets[doc + 1] - targets.offsets[doc])
        at = put_varint(data, at, counts.offsets[doc + 1] - counts.offsets[doc])
        for entry in row_entries(targets, doc):
            at = put_varint(data, at, int64(targets.columns[entry]))
            at = put_varint(data, at, targets.values[entry] ^ _ONE)
        previous = 0
        for entry in row_entries(counts, doc):
            rank, count = int64(counts.columns[entry]), int64(counts.values[entry])
            at = put_varint(data, at, (rank - previous) * 2 + (count > 1))
            after_count = put_varint(data, at, count)
            at, previous = after_count if count > 1 else at, rank
        table.offsets[doc + 1] = at


def encode_records(hashes: np.ndarray, targets: Csr, counts: Csr) -> MemTable:
    """The records of some texts. The columns of `counts` are ranks, ascending in each row."""
    most = 10 * (len(hashes) + len(counts.columns)) + 15 * len(targets.columns)
    table = MemTable.with_capacity(hashes, most)
    _encode(targets._replace(values=targets.values.view(np.int64)), counts, table)
    return table.trimmed()


@inlined
def _prefetch(data: ByteRanges, row: int) -> None:
    simd.prefetch(data.payload, data.starts[min(row + _PREFETCH_RECORDS, len(data.starts) - 1)])


@kernel
def _decode_sizes(data: ByteRanges, sizes: np.ndarray) -> None:
    for row in range(len(data.starts)):
        _prefetch(data, row)
        at, end = data.starts[row], data.ends[row]
        for which in range(2):
            size, at = get_varint(data.payload, at, end)
            sizes[which, row] = min(max(size, 0), end - at)  # Damage must not ask for more.
        data.starts[row] = at


@kernel
def _decode_targets(data: ByteRanges, targets: Csr) -> None:
    for row in range(len(data.starts)):
        at, end = data.starts[row], data.ends[row]
        for entry in row_entries(targets, row):
            targets.columns[entry], at = get_varint(data.payload, at, end)
            bits, at = get_varint(data.payload, at, end)
            targets.values[entry] = bits ^ _ONE
        data.starts[row] = at


def decode_records(data: ByteRanges) -> Records:
    """Decode each record up to its terms. This advances `data.starts` to them."""
    sizes = np.empty((2, len(data.starts)), np.int64)
    _decode_sizes(data, sizes)
    targets = Csr.with_lengths(sizes[0], np.int64)
    _decode_targets(data, targets)
    return Records(targets._replace(values=targets.values.view(np.float64)), sizes[1], data)


@kernel
def _decode_terms(data: ByteRanges, positions: np.ndarray, ranks: np.ndarray, counts: Csr) -> int:
    distinct = 0
    for row in range(len(data.starts)):
        _prefetch(data, row)
        at, end, rank = data.starts[row], data.ends[row], 0
        for entry in row_entries(counts, row):
            gap, at = get_varint(data.payload, at, end)
            count, after_count = get_varint(data.payload, at, end)
            counts.values[entry], at = (count & _COUNT_MASK, after_count) if gap & 1 else (1, at)
            rank += gap >> 1
            if not 0 <= rank < len(positions):
                return -1
            is_new = positions[rank] == 0
            ranks[np.uint64(distinct)] = rank
            distinct += is_new
            positions[rank] = distinct if is_new else positions[rank]
            counts.columns[entry] = positions[rank] - 1
    return distinct


def decode_terms(records: Records, num_terms: int) -> tuple[np.ndarray, Csr] | None:
    """The distinct ranks, and counts whose columns index them. None if a rank is out of range."""
    counts = Csr.with_lengths(records.lengths, np.uint32)
    ranks = np.empty(min(num_terms, len(counts.columns)) + 1, np.int64)
    distinct = _decode_terms(records.terms, np.zeros(num_terms, np.uint32), ranks, counts)
    return None if distinct < 0 else (ranks[:distinct], counts)
