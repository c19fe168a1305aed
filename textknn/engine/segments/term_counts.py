"""The index's term counts, stored as count deltas that add up.

Each transaction writes one delta, with negative amounts for the texts that it deleted. A delta is
an SSTable from a term to varint pairs of a column (see `records.vectors`) and a zigzag amount.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from textknn.common.limits import LABELS
from textknn.engine.kernels.csr import Csr, add_up, row_entries
from textknn.engine.kernels.hashtable import factorize
from textknn.engine.kernels.jit import kernel
from textknn.engine.kernels.varint import get_varint, put_varint
from textknn.engine.records.vectors import count_postings, memory_cost
from textknn.engine.storage import sstable
from textknn.engine.storage.chunks import ChunkStore
from textknn.engine.storage.sstable import ByteRanges, MemTable, SSTable

# A lookup of more than a few terms goes through a large delta this many bytes at a time.
_BYTES_PER_LOOKUP = 8 * 2**20
_FEW_TERMS = 256

TermsWithCounts = tuple[np.ndarray, Csr]  # terms, and a row of counts for each


@kernel
def _encode(counts: Csr, order: np.ndarray, table: MemTable) -> None:
    at = 0
    for position, term in enumerate(order):
        for entry in row_entries(counts, term):
            amount = counts.values[entry]
            at = put_varint(table.payload, at, np.int64(counts.columns[entry]))
            at = put_varint(table.payload, at, amount << 1 ^ amount >> 63)
        table.offsets[position + 1] = at


def encode_delta(terms: np.ndarray, counts: Csr) -> MemTable:
    """The counts of distinct terms as a delta. Terms with no counts are left out."""
    order = np.flatnonzero(counts.lengths)
    order = order[np.argsort(terms[order])]
    table = MemTable.with_capacity(terms[order], 13 * len(counts.columns))
    _encode(counts, order, table)
    return table.trimmed()


def deltas_of(
    terms: np.ndarray,
    postings: Csr,
    targets: Csr,
    regression: bool,
    max_entries: int,
    sign: int = 1,
) -> Iterator[MemTable]:
    """Deltas of bounded size that add some texts to the counts, or with -1 subtract them."""
    for span, counts in count_postings(postings, targets, regression, max_entries):
        yield encode_delta(
            terms[span], counts if sign > 0 else counts._replace(values=-counts.values)
        )


@kernel
def _decode(data: ByteRanges, counts: Csr) -> None:
    size = 0
    for row in range(len(data.starts)):
        at, end = data.starts[row], data.ends[row]
        while at + 1 < end:
            column, at = get_varint(data.payload, at, end)
            zigzag, at = get_varint(data.payload, at, end)
            counts.columns[np.uint64(size)] = min(max(column, 0), LABELS)
            counts.values[np.uint64(size)] = zigzag >> 1 ^ -(zigzag & 1)
            size += 1
        counts.offsets[row + 1] = size


def _decoded(data: ByteRanges) -> Csr:
    most = int((data.ends - data.starts).sum()) // 2
    counts = Csr.with_capacity(len(data.starts), most, np.int64)
    _decode(data, counts)
    return counts.slice_rows(0, counts.n_rows)


def _in_ranges(terms: np.ndarray, delta: SSTable) -> Iterator[np.ndarray]:
    """The terms' positions, in groups that each lie in a bounded part of the delta."""
    ranges = 1 if len(terms) <= _FEW_TERMS else delta.size // _BYTES_PER_LOOKUP + 1
    range_of = sstable.range_numbers(terms, ranges)
    return (np.flatnonzero(range_of == used) for used in np.flatnonzero(np.bincount(range_of)))


def look_up(chunks: ChunkStore, deltas: Sequence[SSTable], terms: np.ndarray) -> Csr:
    """A row of counts for each term. The row is empty if no text has the term."""
    parts, rows = [], []
    chunks = chunks.for_pass([array for delta in deltas for array in delta], len(terms))
    for delta in deltas:
        for asked in _in_ranges(terms, delta):
            positions = sstable.find(chunks, delta, terms[asked])
            if len(deltas) == 1 and len(asked) == len(terms):  # There is nothing to add up.
                return _decoded(sstable.values_at(chunks, delta, positions))
            if len(found := np.flatnonzero(positions >= 0)):
                parts.append(_decoded(sstable.values_at(chunks, delta, positions[found])))
                rows.append(asked[found])
    return add_up(parts, rows, len(terms))


def read_ranges(
    chunks: ChunkStore, deltas: Sequence[SSTable], max_entries: int
) -> Iterator[list[TermsWithCounts]]:
    """For one range of hashes after another, what each delta holds in that range."""
    entries = sum(memory_cost(delta.payload.size // 2, delta.length) for delta in deltas)
    for low, high in sstable.hash_ranges(entries // max_entries + 1):
        parts = (sstable.read_range(chunks, delta, low, high) for delta in deltas)
        yield [(terms, _decoded(data)) for terms, data in parts]


def merge_range(parts: Sequence[TermsWithCounts]) -> MemTable:
    """Add up one item of `read_ranges`."""
    terms, rows = factorize(np.concatenate([terms for terms, _ in parts]))
    return encode_delta(terms, add_up([counts for _, counts in parts], [rows], len(terms)))
