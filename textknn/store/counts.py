"""Term counts for the whole index, as layers that add up.

A change writes a new layer, with negative counts for what it took away. A layer is a table from
each term to (column, zigzag amount) varints.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from textknn.compiled import arrays
from textknn.compiled.jit import kernel
from textknn.compiled.pieces import get_varint, put_varint
from textknn.compiled.sparse import Sparse, add_up, intern
from textknn.limits import LABELS
from textknn.settings import Budget
from textknn.store import tables
from textknn.store.columns import Columns
from textknn.store.tables import Entries, Slices, Table, TableWriter
from textknn.workers import Workers

_BYTES_PER_LOOKUP = 8 * 2**20  # how much of a large layer many terms bring into memory at once
_FEW_TERMS = 256

TermCounts = tuple[np.ndarray, Sparse]  # terms, and a row for each


@kernel
def _encode(counts: Sparse, order: np.ndarray, entries: Entries) -> None:
    at = 0
    for place, term in enumerate(order):
        for entry in range(counts.offsets[term], counts.offsets[term + 1]):
            amount = counts.values[entry]
            at = put_varint(entries.payload, at, np.int64(counts.columns[entry]))
            at = put_varint(entries.payload, at, amount << 1 ^ amount >> 63)
        entries.offsets[place + 1] = at


@kernel
def _decode(rows: Slices, counts: Sparse) -> None:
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


def _decoded(rows: Slices) -> Sparse:
    most = int((rows.ends - rows.starts).sum()) // 2
    counts = Sparse.roomy(len(rows.starts), most, np.int64)
    _decode(rows, counts)
    return counts.between(0, counts.height)


def look_up(columns: Columns, layers: Sequence[Table], terms: np.ndarray) -> Sparse:
    """A row of counts for each term; an empty one for a term that no text holds."""
    parts, rows = [], []
    for layer in layers:
        steps = 1 if len(terms) <= _FEW_TERMS else layer.size // _BYTES_PER_LOOKUP + 1
        for low, high in tables.hash_ranges(steps):
            asked = np.flatnonzero((low <= terms) & (terms <= high)) if steps > 1 else None
            places = tables.find(columns, layer, terms if asked is None else terms[asked])
            if len(layers) == steps == 1:
                return _decoded(tables.slices(columns, layer, places))
            held = np.flatnonzero(places >= 0)
            if len(held):
                parts.append(_decoded(tables.slices(columns, layer, places[held])))
                rows.append(held if asked is None else asked[held])
    return add_up(parts, rows, len(terms))


def summed(parts: Sequence[TermCounts]) -> Entries:
    """The parts added up, in the form of a layer, less the terms that come to nothing."""
    terms, counts = parts[0]
    if len(parts) > 1:
        terms, places = intern(np.concatenate([terms for terms, _ in parts]))
        counts = add_up([counts for _, counts in parts], [places], len(terms))
    order = np.flatnonzero(counts.lengths)
    order = order[np.argsort(terms[order])]
    payload = arrays.empty(13 * len(counts.columns), np.uint8)
    entries = Entries(terms[order], np.zeros(len(order) + 1, np.int64), payload)
    _encode(counts, order, entries)
    return entries._replace(payload=arrays.first(entries.payload, entries.offsets[-1]))


def read_ranges(
    columns: Columns, layers: Sequence[Table], most_entries: int
) -> Iterator[list[TermCounts]]:
    """The layers side by side, a range of hashes at a time."""
    entries = sum(layer.payload.size // 2 + layer.length for layer in layers)
    for low, high in tables.hash_ranges(entries // most_entries + 1):
        stretches = (tables.stretch(columns, layer, low, high) for layer in layers)
        yield [(terms, _decoded(rows)) for terms, rows in stretches]


def merge_layers(
    columns: Columns, layers: Sequence[Table], target: TableWriter, budget: Budget, workers: Workers
) -> Table:
    most = budget.batch_entries // 2
    ranges = read_ranges(columns, layers, most)
    small = sum(layer.size for layer in layers) < most
    for entries in workers.map(summed, ranges, ahead=workers.threads, is_small=lambda _: small):
        target.append(entries)
    return target.finish()
