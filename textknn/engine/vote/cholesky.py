"""A Cholesky solver for small systems, where a call to LAPACK would cost more than the work.

A system is stored as the lower triangle of a matrix, in rows `width` apart, with the right-hand
side as one more row. It is factored in place from the last row up, so that the unfinished part of a
row always starts at column 0, where SIMD loads are aligned. Rows go in blocks of four, so that each
loaded vector is used four times.
"""

import math

import numpy as np

from textknn.engine.kernels import simd
from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.jit import inlined
from textknn.engine.kernels.simd import DOUBLES, NARROW_DOUBLES, load_narrow, multiply_subtract

BLOCK = 4


@inlined
def _subtract_factored_rows(system: np.ndarray, width: int, top: int, size: int) -> None:
    """Update the block that starts at row `top` with every row that has been factored."""
    for first in range(0, top + BLOCK, NARROW_DOUBLES):
        at = top * width + first
        a, b = load_narrow(system, at), load_narrow(system, at + width)
        c, d = load_narrow(system, at + 2 * width), load_narrow(system, at + 3 * width)
        for later in range(size - 1, top + BLOCK - 1, -1):
            lanes, factors = (
                load_narrow(system, later * width + first),
                np.uint64(later * width + top),
            )
            a = multiply_subtract(lanes, system[factors], a)
            b = multiply_subtract(lanes, system[factors + np.uint64(1)], b)
            c = multiply_subtract(lanes, system[factors + np.uint64(2)], c)
            d = multiply_subtract(lanes, system[factors + np.uint64(3)], d)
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
def _factor_block(system: np.ndarray, width: int, top: int, size: int, partial: np.ndarray) -> None:
    """Factor the block's rows a, b, c and d, and eliminate them from the right-hand side.

    `dc` is the matrix entry at row d and column c. `d_in_c` is the multiple of row d that is
    subtracted from row c.
    """
    aa, _, _, _ = _corner(system, top, width, top)
    ba, bb, _, _ = _corner(system, top + 1, width, top)
    ca, cb, cc, _ = _corner(system, top + 2, width, top)
    da, db, dc, dd = _corner(system, top + 3, width, top)
    rhs_a, rhs_b, rhs_c, rhs_d = _corner(system, size, width, top)
    inverse_d = 1 / dd
    d_in_a, d_in_b, d_in_c = da * inverse_d, db * inverse_d, dc * inverse_d
    ca, cb, inverse_c = ca - d_in_c * da, cb - d_in_c * db, 1 / (cc - d_in_c * dc)
    c_in_a, c_in_b = ca * inverse_c, cb * inverse_c
    ba, inverse_b = ba - d_in_b * da - c_in_b * ca, 1 / (bb - d_in_b * db - c_in_b * cb)
    b_in_a = ba * inverse_b
    inverse_a = 1 / (aa - d_in_a * da - c_in_a * ca - b_in_a * ba)
    rhs_c -= d_in_c * rhs_d
    rhs_b -= d_in_b * rhs_d + c_in_b * rhs_c
    rhs_a -= d_in_a * rhs_d + c_in_a * rhs_c + b_in_a * rhs_b
    roots = math.sqrt(inverse_a), math.sqrt(inverse_b), math.sqrt(inverse_c), math.sqrt(inverse_d)
    rhs = rhs_a * roots[0], rhs_b * roots[1], rhs_c * roots[2], rhs_d * roots[3]
    for first in range(0, top + BLOCK, NARROW_DOUBLES):
        at = top * width + first
        d = load_narrow(system, at + 3 * width)
        c = multiply_subtract(d, d_in_c, load_narrow(system, at + 2 * width))
        b = multiply_subtract(
            c, c_in_b, multiply_subtract(d, d_in_b, load_narrow(system, at + width))
        )
        a = multiply_subtract(c, c_in_a, multiply_subtract(d, d_in_a, load_narrow(system, at)))
        a = multiply_subtract(b, b_in_a, a)
        rest = load_narrow(system, size * width + first)
        for row, lanes in enumerate((a, b, c, d)):
            finished = simd.multiply(lanes, roots[row])
            simd.store(system, at + row * width, finished)
            rest = multiply_subtract(finished, rhs[row], rest)
        simd.store(system, size * width + first, rest)
    for row in range(BLOCK):
        partial[0, top + row], partial[1, top + row] = rhs[row], roots[row]


@inlined
def _known_part(system: np.ndarray, at: int, solution: np.ndarray, known: int) -> float:
    total = simd.doubles(0.0)
    for first in range(0, known, DOUBLES):
        total = simd.multiply_add(simd.load(system, at + first), simd.load(solution, first), total)
    return simd.total(total)


@inlined
def solve(
    system: np.ndarray, width: int, size: int, partial: np.ndarray, solution: np.ndarray
) -> None:
    """Solve a system whose `size` is a multiple of `BLOCK`.

    `partial` is working memory for two rows: the result of the forward substitution, and the
    inverse of the factor's diagonal.
    """
    for top in range(size - BLOCK, -1, -BLOCK):
        _subtract_factored_rows(system, width, top, size)
        _factor_block(system, width, top, size, partial)
    fill(solution, 0, width, 0.0)
    for top in range(0, size, BLOCK):
        for row in range(BLOCK):
            partial[0, top + row] -= _known_part(system, (top + row) * width, solution, top)
        for row in range(BLOCK):
            rest = partial[0, top + row]
            for earlier in range(row):
                at = np.uint64(top + earlier)
                rest -= system[np.uint64((top + row) * width) + at] * solution[at]
            solution[np.uint64(top + row)] = rest * partial[1, top + row]
