"""Term counts for the whole index, as layers that add up.

A change writes a new layer, with negative counts for what it took away. A layer is a table from
each term to (column, zigzag amount) varints.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from textknn.kernels import arrays
from textknn.kernels.csr import Csr, add_up
from textknn.kernels.hashtable import factorize
from textknn.kernels.jit import kernel
from textknn.kernels.varint import get_varint, put_varint
from textknn.limits import LABELS
from textknn.settings import Budget
from textknn.storage import sstable
from textknn.storage.chunks import ChunkStore
from textknn.storage.sstable import Entries, Slices, SSTable, SSTableWriter
from textknn.util.threads import ThreadPool

_BYTES_PER_LOOKUP = 8 * 2**20  # how much of a large layer many terms bring into memory at once
_FEW_TERMS = 256

TermCounts = tuple[np.ndarray, Csr]  # terms, and a row for each


@kernel
def _encode(counts: Csr, order: np.ndarray, entries: Entries) -> None:
    at = 0
    for position, term in enumerate(order):
        for entry in range(counts.offsets[term], counts.offsets[term + 1]):
            amount = counts.values[entry]
            at = put_varint(entries.payload, at, np.int64(counts.columns[entry]))
            at = put_varint(entries.payload, at, amount << 1 ^ amount >> 63)
        entries.offsets[position + 1] = at


@kernel
def _decode(rows: Slices, counts: Csr) -> None:
    size = 0
    for row in range(len(rows.starts)):
        at, end = rows.starts[row], rows.ends[row]
        while at + 1 < end:
            column, at = get_varint(rows.payload, at, end)
            zigzag, at = get_varint(rows.payload, at, end)
            counts.columns[np.uint64(size)] = min(max(column, 0), LABELS)
            counts.values[np.uint64(size)] = zigzag >> 1 ^ -(zigzag & 1)
            size += 1
        counts.offsets[row + 1] = size


def _decoded(rows: Slices) -> Csr:
    most = int((rows.ends - rows.starts).sum()) // 2
    counts = Csr.with_capacity(len(rows.starts), most, np.int64)
    _decode(rows, counts)
    return counts.slice_rows(0, counts.n_rows)


def look_up(columns: ChunkStore, count_deltas: Sequence[SSTable], terms: np.ndarray) -> Csr:
    """A row of counts for each term; an empty one for a term that no text holds."""
    parts, rows = [], []
    for delta in count_deltas:
        steps = 1 if len(terms) <= _FEW_TERMS else delta.size // _BYTES_PER_LOOKUP + 1
        for low, high in sstable.hash_ranges(steps):
            asked = np.flatnonzero((low <= terms) & (terms <= high)) if steps > 1 else None
            positions = sstable.find(columns, delta, terms if asked is None else terms[asked])
            if len(count_deltas) == steps == 1:
                return _decoded(sstable.slices(columns, delta, positions))
            held = np.flatnonzero(positions >= 0)
            if len(held):
                parts.append(_decoded(sstable.slices(columns, delta, positions[held])))
                rows.append(held if asked is None else asked[held])
    return add_up(parts, rows, len(terms))


def summed(parts: Sequence[TermCounts]) -> Entries:
    """The parts added up, in the form of a layer, less the terms that come to nothing."""
    terms, counts = parts[0]
    if len(parts) > 1:
        terms, positions = factorize(np.concatenate([terms for terms, _ in parts]))
        counts = add_up([counts for _, counts in parts], [positions], len(terms))
    order = np.flatnonzero(counts.lengths)
    order = order[np.argsort(terms[order])]
    payload = arrays.empty(13 * len(counts.columns), np.uint8)
    entries = Entries(terms[order], np.zeros(len(order) + 1, np.int64), payload)
    _encode(counts, order, entries)
    return entries._replace(payload=arrays.first(entries.payload, entries.offsets[-1]))


def read_ranges(
    columns: ChunkStore, count_deltas: Sequence[SSTable], max_entries: int
) -> Iterator[list[TermCounts]]:
    """The layers side by side, a range of hashes at a time."""
    entries = sum(delta.payload.size // 2 + delta.length for delta in count_deltas)
    for low, high in sstable.hash_ranges(entries // max_entries + 1):
        stretches = (sstable.stretch(columns, delta, low, high) for delta in count_deltas)
        yield [(terms, _decoded(rows)) for terms, rows in stretches]


def merge_deltas(
    columns: ChunkStore,
    count_deltas: Sequence[SSTable],
    target: SSTableWriter,
    budget: Budget,
    workers: ThreadPool,
) -> SSTable:
    most = budget.batch_entries // 2
    ranges = read_ranges(columns, count_deltas, most)
    small = sum(delta.size for delta in count_deltas) < most
    for entries in workers.map(summed, ranges, ahead=workers.threads, is_small=lambda _: small):
        target.append(entries)
    return target.finish()
