"""A text's target: the labels of its documents, each with the share of them that carry it."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from textknn.kernels.csr import Csr, offsets_of
from textknn.model.labels import StoredLabel, names_in
from textknn.storage.label_dictionary import LabelDictionary

Target = dict[int, float]  # a row of `VectorBatch.targets`


def target_of(labels: Sequence[StoredLabel], label_dictionary: LabelDictionary) -> Target:
    if labels and isinstance(labels[0], float):
        return {0: math.fsum(map(float, labels)) / len(labels)}
    numbers = [label_dictionary.number(name) for stored in labels for name in names_in(stored)]
    return {number: count / len(labels) for number, count in Counter(numbers).items()}


def as_targets(targets: Sequence[Target]) -> Csr:
    return Csr(
        offsets_of(np.fromiter(map(len, targets), np.int64, len(targets))),
        np.array([label for target in targets for label in target], np.uint32),
        np.array([share for target in targets for share in target.values()], np.float64),
    )


def target_at(targets: Csr, row: int) -> Target:
    labels, shares = targets.row(row)
    return dict(zip(labels.tolist(), shares.tolist(), strict=True))
