"""Labels, values and votes as sparse rows, one to a text or a document."""

import numpy as np

from textknn.kernels.csr import Csr, offsets_of


def as_values(values: np.ndarray) -> Csr:
    """Regression targets. NaN is an empty row."""
    known = ~np.isnan(values)
    return Csr(offsets_of(known), np.zeros(known.sum(), np.uint32), values[known])


def as_labels(labels: np.ndarray) -> Csr:
    """One label to a row."""
    return Csr(np.arange(len(labels) + 1), labels.astype(np.uint32), np.ones(len(labels)))


def only(rows: Csr, kept: np.ndarray) -> Csr:
    """The same rows, with some of their entries."""
    return Csr(offsets_of(kept)[rows.offsets], rows.columns[kept], rows.values[kept])


def is_among(rows: Csr, others: Csr) -> np.ndarray:
    """For each entry, whether the same row of the others has its column."""
    ours, theirs = (matrix.entry_rows << 32 | matrix.columns for matrix in (rows, others))
    return np.isin(ours, theirs, assume_unique=True)


def is_first(rows: Csr) -> np.ndarray:
    return np.arange(len(rows.columns)) == rows.offsets[rows.entry_rows]
