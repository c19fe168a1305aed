"""The dot products of a few sparse vectors with each other: their Gram matrix.

Sixteen vectors at a time are laid out as a dense panel, with a lane for each vector and a row for
each of their terms. A vector is multiplied into the panel with SIMD, one term at a time.

An entry is a float32, so that a row of the panel is one cache line. The sums are float64, because
the order of a vector's terms depends on the index's history.
"""

from typing import NamedTuple

import numpy as np
from numba import float64, int64

from textknn.engine.kernels import simd
from textknn.engine.kernels.arrays import aligned_zeros, fill
from textknn.engine.kernels.csr import Csr, row_entries
from textknn.engine.kernels.jit import inlined
from textknn.engine.kernels.simd import DOUBLES, Lanes

_LAST_BASE = 2**31  # Past this, the base starts again from 0, so that `shifted_row` fits.
# A term's two numbers are read together, so they share a cache line.
_TERM = np.dtype([("shifted_row", np.uint32), ("factor", np.float32)])


class Panel(NamedTuple):
    """A panel, with the table that says which row each term has.

    A term records its row plus the base, as `shifted_row`. Raising the base above all of those
    takes every term out of the panel at once. Such a term gets row 0, which is all zeros.
    A term's part of every product is multiplied by its `factor`, which starts as 1.
    """

    lanes: np.ndarray
    terms: np.ndarray  # It has one extra item, for query terms that no vector holds.
    base: np.ndarray  # One number, in an array so that a kernel can change it.

    @classmethod
    def sized(cls, vectors: Csr, num_terms: int) -> "Panel":
        rows = min(num_terms, DOUBLES * int(vectors.lengths.max(initial=0))) + 1
        terms = np.zeros(num_terms + 1, _TERM)
        terms["factor"] = 1
        return cls(aligned_zeros(rows * DOUBLES, np.float32), terms, np.zeros(1, np.int64))


@inlined
def _row_of(vectors: Csr, entry: int, panel: Panel, base: int) -> int:
    return max(int64(panel.terms[vectors.columns[np.uint64(entry)]].shifted_row) - base, 0)


@inlined
def _add_products(vectors: Csr, entry: int, panel: Panel, base: int, total: Lanes) -> Lanes:
    lanes = simd.load_widened(panel.lanes, _row_of(vectors, entry, panel, base) * DOUBLES)
    return simd.multiply_add(lanes, vectors.values[np.uint64(entry)], total)


@inlined
def _insert(
    vectors: Csr, row: int, lane: int, used: int, panel: Panel, products: np.ndarray, at: int
) -> int:
    """Put a vector in a lane, and store its products with the lanes up to that one.

    Takes and returns the number of the panel's rows that are in use.
    """
    total, square, base = simd.doubles(0.0), 0.0, panel.base[0]
    for entry in row_entries(vectors, row):
        term, value = panel.terms[vectors.columns[entry]], vectors.values[entry]
        old_row, stored = _row_of(vectors, entry, panel, base), value * term.factor
        total = _add_products(vectors, entry, panel, base, total)
        used += old_row == 0
        new_row = used if old_row == 0 else old_row
        term.shifted_row = base + new_row
        panel.lanes[np.uint64(new_row * DOUBLES + lane)] = stored
        square += float64(value) * stored
    simd.store(products, at, total)
    products[at + lane] = square
    return used


@inlined
def _multiply_rest(vectors: Csr, row: int, done: int, panel: Panel, total: Lanes) -> Lanes:
    """Complete a vector's products with every lane, of which `total` has the first few terms."""
    for entry in range(vectors.offsets[row] + done, vectors.offsets[row + 1]):
        total = _add_products(vectors, entry, panel, panel.base[0], total)
    return total


@inlined
def _multiply_two(vectors: Csr, row: int, other: int, panel: Panel) -> tuple[Lanes, Lanes]:
    """Two vectors' products with every lane. The CPU can overlap two independent sums."""
    offsets, base = vectors.offsets, panel.base[0]
    both = min(offsets[row + 1] - offsets[row], offsets[other + 1] - offsets[other])
    ones = others = simd.doubles(0.0)
    for step in range(both):
        ones = _add_products(vectors, offsets[row] + step, panel, base, ones)
        others = _add_products(vectors, offsets[other] + step, panel, base, others)
    ones = _multiply_rest(vectors, row, both, panel, ones)
    return ones, _multiply_rest(vectors, other, both, panel, others)


@inlined
def gram(
    vectors: Csr,
    rows: np.ndarray,
    queries: Csr,
    query: int,
    panel: Panel,
    products: np.ndarray,
    width: int,
    query_row: int,
) -> None:
    """Fill in the lower triangle of some vectors' products, and a row for a query's with them.

    The rows of `products` are `width` apart. The last vectors are multiplied most often.
    """
    for first in range(0, len(rows), DOUBLES):
        used, end = 0, min(first + DOUBLES, len(rows))
        for position in range(first, end):
            row, at = int64(rows[position]), position * width + first
            used = _insert(vectors, row, position - first, used, panel, products, at)
        for position in range(end, len(rows), 2):
            following = min(position + 1, len(rows) - 1)
            pair = _multiply_two(vectors, int64(rows[position]), int64(rows[following]), panel)
            simd.store(products, position * width + first, pair[0])
            simd.store(products, following * width + first, pair[1])
        own = _multiply_rest(queries, query, 0, panel, simd.doubles(0.0))
        simd.store(products, query_row * width + first, own)
        fill(panel.lanes, DOUBLES, (used + 1) * DOUBLES, 0.0)
        panel.base[0] += used
        if panel.base[0] > _LAST_BASE:
            for term in range(len(panel.terms)):
                panel.terms[term].shifted_row = 0
            panel.base[0] = 0
