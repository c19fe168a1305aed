"""Sparse matrices in compressed sparse row (CSR) form, as named tuples that kernels can take.

scipy's matrices would do for most of this, but importing scipy takes longer than a query.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from textknn.engine.kernels import arrays, simd
from textknn.engine.kernels.jit import inlined, kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROWS_AHEAD = 4
_LINE = 16  # The number of 32-bit entries in a cache line.


class Csr(NamedTuple):
    """A sparse matrix. Row `r` has the entries from `offsets[r]` up to `offsets[r + 1]`."""

    offsets: np.ndarray  # int64
    columns: np.ndarray  # uint32
    values: np.ndarray

    @classmethod
    def empty(cls, rows: int, dtype: type) -> "Csr":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.uint32), np.empty(0, dtype))

    @classmethod
    def with_capacity(cls, rows: int, most: int, dtype: type | np.dtype) -> "Csr":
        """A matrix with room for `most` entries. A kernel fills in the entries and the offsets."""
        offsets = np.zeros(rows + 1, np.int64)
        return cls(offsets, arrays.empty(most, np.uint32), arrays.empty(most, dtype))

    @classmethod
    def with_lengths(cls, lengths: np.ndarray, dtype: type | np.dtype) -> "Csr":
        """A matrix with rows of these lengths. A kernel fills in the entries."""
        offsets = offsets_of(lengths)
        return cls(offsets, arrays.empty(offsets[-1], np.uint32), arrays.empty(offsets[-1], dtype))

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def entry_rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows), self.lengths)

    def trimmed(self) -> "Csr":
        """The matrix without its unused capacity."""
        size = self.offsets[-1]
        return Csr(self.offsets, arrays.first(self.columns, size), arrays.first(self.values, size))

    def row(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.offsets[number], self.offsets[number + 1])
        return self.columns[span], self.values[span]

    def slice_rows(self, start: int, end: int) -> "Csr":
        offsets = self.offsets[start : end + 1]
        span = slice(offsets[0], offsets[-1])
        return Csr(offsets - offsets[0], self.columns[span], self.values[span])

    def take(self, rows: np.ndarray) -> "Csr":
        starts = self.offsets[rows]
        lengths = self.offsets[1:][rows] - starts
        offsets = offsets_of(lengths)
        entries = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return Csr(offsets, self.columns[entries], self.values[entries])

    def keep(self, is_kept: np.ndarray) -> "Csr":
        """The matrix with only some of its entries."""
        return Csr(offsets_of(is_kept)[self.offsets], self.columns[is_kept], self.values[is_kept])

    def to_scipy(self, width: int) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.offsets), (self.n_rows, width))

    def row_sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.entry_rows, values, self.n_rows)


@inlined
def row_entries(matrix: Csr, row: int) -> range:
    """The positions of a row's entries, for a kernel. They are unsigned, which indexes faster."""
    return range(np.uint64(matrix.offsets[row]), np.uint64(matrix.offsets[row + 1]))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def spans(sizes: np.ndarray, limit: int) -> Iterator[tuple[int, int]]:
    """Divide items into ranges whose sizes sum to at most the limit, or that hold one item."""
    offsets, start = offsets_of(sizes), 0
    while start < len(sizes):
        end = max(start + 1, int(np.searchsorted(offsets, offsets[start] + limit, "right")) - 1)
        yield start, end
        start = end


def stack(parts: Sequence[Csr]) -> Csr:
    if len(parts) == 1:
        return parts[0]
    return Csr(
        offsets_of(np.concatenate([part.lengths for part in parts])),
        arrays.joined([part.columns for part in parts]),
        arrays.joined([part.values for part in parts]),
    )


@kernel
def _transpose(matrix: Csr, order: np.ndarray, cursors: np.ndarray, result: Csr) -> None:
    for column in matrix.columns:
        cursors[column] += 1
    for column in range(len(cursors)):
        result.offsets[column + 1] = result.offsets[column] + cursors[column]
        cursors[column] = result.offsets[column]
    for position, row in enumerate(order):
        coming = matrix.offsets[order[min(position + _ROWS_AHEAD, len(order) - 1)]]
        for line in range(0, 4 * _LINE, _LINE):
            simd.prefetch(matrix.columns, coming + line)
            simd.prefetch(matrix.values, coming + line)
        for entry in row_entries(matrix, row):
            at = cursors[matrix.columns[entry]]
            cursors[matrix.columns[entry]] = at + 1
            simd.prefetch(result.columns, at + _LINE)
            simd.prefetch(result.values, at + _LINE)
            result.columns[at] = position
            result.values[at] = matrix.values[entry]


def transpose(matrix: Csr, width: int, order: np.ndarray | None = None) -> Csr:
    """The transpose, with sorted rows. With `order`, old row `order[i]` becomes column `i`."""
    result = Csr.with_capacity(width, len(matrix.columns), matrix.values.dtype)
    order = np.arange(matrix.n_rows) if order is None else order
    _transpose(matrix, order, np.zeros(width, np.uint32), result)
    return result


@kernel
def _sum_rows(matrix: Csr, groups: Csr, counted: bool, totals: np.ndarray, result: Csr) -> None:
    seen, sums = totals[0], totals[1]
    size = 0
    for group in range(len(groups.offsets) - 1):
        rows = groups.columns[groups.offsets[group] : groups.offsets[group + 1]]
        result.columns[np.uint64(size)], result.values[np.uint64(size)] = 0, len(rows)
        first = size = size + (counted and len(rows) > 0)
        for row in rows:
            for entry in row_entries(matrix, row):
                column = matrix.columns[entry]
                result.columns[np.uint64(size)] = column
                size += seen[column] <= group
                seen[column] = group + 1
                sums[column] += matrix.values[entry]
        touched, size = size, first
        for column in result.columns[first:touched]:
            result.columns[np.uint64(size)] = column
            result.values[np.uint64(size)] = sums[column]
            size += sums[column] != 0
            sums[column] = 0
        result.offsets[group + 1] = size


def sum_rows(matrix: Csr, groups: Csr, most: int, counted: bool = False) -> Csr:
    """For each group, the sum of the int64 rows that it lists, without zeros.

    `most` bounds the number of entries in the result. If `counted`, its column 0 is the number
    of rows, and the matrix must have none.
    """
    width = int(matrix.columns.max(initial=0)) + 1
    result = Csr.with_capacity(groups.n_rows, most + 1, np.int64)
    _sum_rows(matrix, groups, counted, np.zeros((2, width), np.int64), result)
    return result.trimmed()


def add_up(parts: Sequence[Csr], rows: Sequence[np.ndarray], n_rows: int) -> Csr:
    """Sum int64 matrices into one, where `rows` gives the row that each of their rows goes to."""
    if not parts:
        return Csr.empty(n_rows, np.int64)
    matrix, goes_to = stack(parts), np.concatenate(rows, dtype=np.uint32, casting="unsafe")
    groups = transpose(Csr(np.arange(len(goes_to) + 1), goes_to, goes_to), n_rows)
    return sum_rows(matrix, groups, len(matrix.columns))
