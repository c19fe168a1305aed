"""The weighted dot products of a few bags of words with each other: their Gram matrix.

Sixteen bags at a time are laid out as a dense panel, with a lane for each bag and a row for each of
their terms. A bag is multiplied into the panel with SIMD, one term at a time.

An entry, `(1 + ln(tf)) * sqrt(weight)`, is a float32, so that a row of the panel is one cache line.
The sums are float64, because the order of a bag's terms depends on the index's history.
"""

from typing import NamedTuple

import numpy as np
from numba import float64, int64

from textknn.kernels import simd
from textknn.kernels.arrays import aligned_zeros, fill
from textknn.kernels.csr import Csr, row_entries
from textknn.kernels.jit import inlined
from textknn.kernels.simd import DOUBLES

_LAST_BASE = 2**31  # Past this, the base starts again from 0, so that `shifted_row` fits.
# A term's two numbers are read together, so they share a cache line.
_TERM = np.dtype([("shifted_row", np.uint32), ("scale", np.float32)])


class Panel(NamedTuple):
    """A panel, with the look-up tables that filling it needs.

    A term records its row plus the base, as `shifted_row`. Raising the base above all of those
    takes every term out of the panel at once. Such a term gets row 0, which is all zeros.
    """

    lanes: np.ndarray
    terms: np.ndarray  # It has one extra item, for query terms that no bag holds.
    base: np.ndarray  # One number, in an array so that a kernel can change it.
    sublinear_tf: np.ndarray  # What each of the bags' values stands for.

    @classmethod
    def sized(cls, bags: Csr, sublinear_tf: np.ndarray, term_weights: np.ndarray) -> "Panel":
        rows = min(len(term_weights), DOUBLES * int(bags.lengths.max(initial=0))) + 1
        terms = np.zeros(len(term_weights) + 1, _TERM)
        np.sqrt(term_weights, out=terms["scale"][:-1], casting="same_kind")
        lanes = aligned_zeros(rows * DOUBLES, np.float32)
        return cls(lanes, terms, np.zeros(1, np.int64), sublinear_tf.astype(np.float32))


@inlined
def _look_up(bags: Csr, entry: int, panel: Panel, base: int) -> tuple[int, float]:
    """An entry's row of the panel, and its value."""
    term = panel.terms[bags.columns[entry]]
    row = max(int64(term.shifted_row) - base, 0)
    return row, panel.sublinear_tf[bags.values[entry]] * term.scale


@inlined
def _insert(
    bags: Csr, row: int, lane: int, used: int, panel: Panel, products: np.ndarray, at: int
) -> int:
    """Put a bag in a lane, and store its products with the lanes up to that one.

    Takes and returns the number of the panel's rows that are in use.
    """
    total, square, base = simd.doubles(0.0), 0.0, panel.base[0]
    for entry in row_entries(bags, row):
        old_row, value = _look_up(bags, entry, panel, base)
        total = simd.multiply_add(simd.load_widened(panel.lanes, old_row * DOUBLES), value, total)
        used += old_row == 0
        new_row = used if old_row == 0 else old_row
        panel.terms[bags.columns[entry]].shifted_row = base + new_row
        panel.lanes[np.uint64(new_row * DOUBLES + lane)] = value
        square += float64(value) * value
    simd.store(products, at, total)
    products[at + lane] = square
    return used


@inlined
def _multiply(bags: Csr, row: int, panel: Panel, products: np.ndarray, at: int) -> None:
    """Store a bag's products with every lane."""
    total, base = simd.doubles(0.0), panel.base[0]
    for entry in row_entries(bags, row):
        panel_row, value = _look_up(bags, entry, panel, base)
        total = simd.multiply_add(simd.load_widened(panel.lanes, panel_row * DOUBLES), value, total)
    simd.store(products, at, total)


@inlined
def gram(
    bags: Csr,
    rows: np.ndarray,
    queries: Csr,
    query: int,
    panel: Panel,
    products: np.ndarray,
    width: int,
    query_row: int,
) -> None:
    """Fill in the lower triangle of the products of some bags, and a row for a query's with them.

    The rows of `products` are `width` apart. The last bags are multiplied most often.
    """
    for first in range(0, len(rows), DOUBLES):
        used, end = 0, min(first + DOUBLES, len(rows))
        for position in range(first, end):
            row, at = int64(rows[position]), position * width + first
            used = _insert(bags, row, position - first, used, panel, products, at)
        for position in range(end, len(rows)):
            _multiply(bags, int64(rows[position]), panel, products, position * width + first)
        _multiply(queries, query, panel, products, query_row * width + first)
        fill(panel.lanes, DOUBLES, (used + 1) * DOUBLES, 0.0)
        panel.base[0] += used
        if panel.base[0] > _LAST_BASE:
            for term in range(len(panel.terms)):
                panel.terms[term].shifted_row = 0
            panel.base[0] = 0
