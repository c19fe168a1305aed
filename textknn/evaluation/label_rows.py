"""Operations on CSR matrices that have one row of labels for each text or document.

The columns are label numbers. Under regression, a row has one entry, whose value is the number.
An empty row of predictions is an unsure answer.
"""

import numpy as np

from textknn.engine.kernels.csr import Csr


def as_values(values: np.ndarray) -> Csr:
    return Csr(np.arange(len(values) + 1), np.zeros(len(values), np.uint32), values)


def as_labels(labels: np.ndarray) -> Csr:
    return Csr(np.arange(len(labels) + 1), labels.astype(np.uint32), np.ones(len(labels)))


def is_among(rows: Csr, others: Csr) -> np.ndarray:
    """For each entry, whether the same row of `others` has its label."""
    ours, theirs = (matrix.entry_rows << 32 | matrix.columns for matrix in (rows, others))
    return np.isin(ours, theirs, assume_unique=True)


def first_labels(rows: Csr) -> Csr:
    """Only the first label of each row, which in a prediction is the winner."""
    return rows.keep(np.arange(len(rows.columns)) == rows.offsets[rows.entry_rows])


def f1_by_row(truth: Csr, predicted: Csr) -> np.ndarray:
    """Each document's F1, which is 1 when it got exactly its own labels."""
    return 2 * truth.row_sums(is_among(truth, predicted)) / (truth.lengths + predicted.lengths)


def errors_by_row(truth: Csr, predicted: Csr, mean: float = 0.0) -> np.ndarray:
    """Each estimate's absolute error. An unsure answer counts as `mean`."""
    estimates = np.where(predicted.lengths, predicted.row_sums(predicted.values), mean)
    return np.abs(estimates - truth.values)
