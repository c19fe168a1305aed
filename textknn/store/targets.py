"""What a text votes for: the labels of its copies, each with its share of them."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from textknn.compiled.sparse import Sparse, offsets_of
from textknn.store.labels import LabelBook, Stored, names_in

Target = dict[int, float]  # a row of `Texts.targets`


def target_of(labels: Sequence[Stored], book: LabelBook) -> Target:
    if labels and isinstance(labels[0], float):
        return {0: math.fsum(map(float, labels)) / len(labels)}
    numbers = [book.number(name) for stored in labels for name in names_in(stored)]
    return {number: count / len(labels) for number, count in Counter(numbers).items()}


def as_targets(targets: Sequence[Target]) -> Sparse:
    return Sparse(
        offsets_of(np.fromiter(map(len, targets), np.int64, len(targets))),
        np.array([label for target in targets for label in target], np.uint32),
        np.array([share for target in targets for share in target.values()], np.float64),
    )


def target_at(targets: Sparse, row: int) -> Target:
    labels, shares = targets.row(row)
    return dict(zip(labels.tolist(), shares.tolist(), strict=True))
