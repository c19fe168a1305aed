"""A text's target: the labels of its documents, each with the share of them that carry it."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.records.labels import StoredLabel, names_in
from textknn.engine.storage.label_dictionary import LabelDictionary

Target = dict[int, float]  # a row of `VectorBatch.targets`


def target_of(labels: Mapping[StoredLabel, int], dictionary: LabelDictionary) -> Target:
    """The target of a text, from how many of its documents have each label."""
    total = sum(labels.values())
    if isinstance(next(iter(labels), None), float):
        # Summing exactly makes the mean independent of the order of the documents.
        values: Any = labels if total == 1 else (Fraction(value) * n for value, n in labels.items())
        return {0: float(sum(values)) / total}
    counts: dict[int, int] = {}
    for stored, count in labels.items():
        for number in map(dictionary.number, names_in(stored)):
            counts[number] = counts.get(number, 0) + count
    return {number: count / total for number, count in counts.items()}


def as_targets(targets: Sequence[Target]) -> Csr:
    return Csr(
        offsets_of(np.fromiter(map(len, targets), np.int64, len(targets))),
        np.array([label for target in targets for label in target], np.uint32),
        np.array([share for target in targets for share in target.values()], np.float64),
    )


def target_at(targets: Csr, row: int) -> Target:
    labels, shares = targets.row(row)
    return dict(zip(labels.tolist(), shares.tolist(), strict=True))
