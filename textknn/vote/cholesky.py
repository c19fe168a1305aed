"""Cholesky's method for small systems, where a call to LAPACK would cost more than the work.

A system is the lower triangle of a matrix, in rows `width` apart, with the right-hand side as one
more row. It is factored in place from the last row up, so that what is left of a row always starts
at its first column. Rows go four at a time, which share each vector that is loaded.
"""

import math

import numpy as np

from textknn.kernels import simd
from textknn.kernels.arrays import fill
from textknn.kernels.jit import inlined
from textknn.kernels.simd import DOUBLES, multiply_subtract

BLOCK = 4


@inlined
def _take_later_rows(system: np.ndarray, width: int, top: int, size: int) -> None:
    """Subtract the share of every factored row from the block that starts at row `top`."""
    for first in range(0, top + BLOCK, DOUBLES):
        at = top * width + first
        a, b = simd.load(system, at), simd.load(system, at + width)
        c, d = simd.load(system, at + 2 * width), simd.load(system, at + 3 * width)
        for later in range(size - 1, top + BLOCK - 1, -1):
            lanes, shares = simd.load(system, later * width + first), np.uint64(later * width + top)
            a = multiply_subtract(lanes, system[shares], a)
            b = multiply_subtract(lanes, system[shares + np.uint64(1)], b)
            c = multiply_subtract(lanes, system[shares + np.uint64(2)], c)
            d = multiply_subtract(lanes, system[shares + np.uint64(3)], d)
        simd.store(system, at, a)
        simd.store(system, at + width, b)
        simd.store(system, at + 2 * width, c)
        simd.store(system, at + 3 * width, d)


@inlined
def _corner(system: np.ndarray, row: int, width: int, column: int) -> tuple[float, ...]:
    at = np.uint64(row * width + column)
    return (
        system[at],
        system[at + np.uint64(1)],
        system[at + np.uint64(2)],
        system[at + np.uint64(3)],
    )


@inlined
def _factor_block(system: np.ndarray, width: int, top: int, size: int, halfway: np.ndarray) -> None:
    """Finish the block's rows a, b, c and d, and take them out of the right-hand side."""
    aa, _, _, _ = _corner(system, top, width, top)
    ba, bb, _, _ = _corner(system, top + 1, width, top)
    ca, cb, cc, _ = _corner(system, top + 2, width, top)
    da, db, dc, dd = _corner(system, top + 3, width, top)
    side_a, side_b, side_c, side_d = _corner(system, size, width, top)
    over_d = 1 / dd
    d_in_a, d_in_b, d_in_c = da * over_d, db * over_d, dc * over_d
    ca, cb, over_c = ca - d_in_c * da, cb - d_in_c * db, 1 / (cc - d_in_c * dc)
    c_in_a, c_in_b = ca * over_c, cb * over_c
    ba, over_b = ba - d_in_b * da - c_in_b * ca, 1 / (bb - d_in_b * db - c_in_b * cb)
    b_in_a = ba * over_b
    over_a = 1 / (aa - d_in_a * da - c_in_a * ca - b_in_a * ba)
    side_c -= d_in_c * side_d
    side_b -= d_in_b * side_d + c_in_b * side_c
    side_a -= d_in_a * side_d + c_in_a * side_c + b_in_a * side_b
    roots = math.sqrt(over_a), math.sqrt(over_b), math.sqrt(over_c), math.sqrt(over_d)
    sides = side_a * roots[0], side_b * roots[1], side_c * roots[2], side_d * roots[3]
    for first in range(0, top + BLOCK, DOUBLES):
        at = top * width + first
        d = simd.load(system, at + 3 * width)
        c = multiply_subtract(d, d_in_c, simd.load(system, at + 2 * width))
        b = multiply_subtract(
            c, c_in_b, multiply_subtract(d, d_in_b, simd.load(system, at + width))
        )
        a = multiply_subtract(c, c_in_a, multiply_subtract(d, d_in_a, simd.load(system, at)))
        a = multiply_subtract(b, b_in_a, a)
        rest = simd.load(system, size * width + first)
        for row, lanes in enumerate((a, b, c, d)):
            finished = simd.multiply(lanes, roots[row])
            simd.store(system, at + row * width, finished)
            rest = multiply_subtract(finished, sides[row], rest)
        simd.store(system, size * width + first, rest)
    for row in range(BLOCK):
        halfway[0, top + row], halfway[1, top + row] = sides[row], roots[row]


@inlined
def _known_part(system: np.ndarray, at: int, solution: np.ndarray, known: int) -> float:
    total = simd.doubles(0.0)
    for first in range(0, known, DOUBLES):
        total = simd.multiply_add(simd.load(system, at + first), simd.load(solution, first), total)
    return simd.total(total)


@inlined
def solve(
    system: np.ndarray, width: int, size: int, halfway: np.ndarray, solution: np.ndarray
) -> None:
    """`size` is a multiple of `BLOCK`. `halfway` is room for two rows."""
    for top in range(size - BLOCK, -1, -BLOCK):
        _take_later_rows(system, width, top, size)
        _factor_block(system, width, top, size, halfway)
    fill(solution, 0, width, 0.0)
    for top in range(0, size, BLOCK):
        for row in range(BLOCK):
            halfway[0, top + row] -= _known_part(system, (top + row) * width, solution, top)
        for row in range(BLOCK):
            rest = halfway[0, top + row]
            for earlier in range(row):
                at = np.uint64(top + earlier)
                rest -= system[np.uint64((top + row) * width) + at] * solution[at]
            solution[np.uint64(top + row)] = rest * halfway[1, top + row]
