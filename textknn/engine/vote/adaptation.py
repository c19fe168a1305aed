"""Adaptation: moving embeddings towards the clusters of unlabelled texts around them.

A label's name, or its only example, then reaches the whole cluster that it lies near. It is one
step of mean shift, over the centres that k-means finds. The stored embeddings stay as the model
gave them, and the vote moves those that it compares. So the step can shrink as labels gain
examples, and adapting rewrites nothing.
"""

import base64
import functools
from dataclasses import dataclass

import numpy as np

from textknn.common.errors import ModelError
from textknn.engine.records.stats import IndexSettings, IndexStats
from textknn.engine.records.vectors import quantize
from textknn.engine.search.embeddings import Embeddings, cosines

SAMPLE_TEXTS = 5_000
_TEXTS_PER_CLUSTER = 8
_SMALLEST_CLUSTER = 3  # A smaller one is dropped, since its centre is nearly one text's embedding.
_ITERATIONS = 6
_NEAREST_CLUSTERS = 12
_TEMPERATURE = 0.1  # The nearest clusters are weighted by a softmax of their cosines.
_CLOSE = 0.5  # A cluster with a lower cosine than this pulls with less than its weight.
# The length of the step, with a full sample and one text a label. It is divided by the root of the
# texts a label. A smaller sample shows the clusters less well, so its step is in proportion.
_STEP = 2.5
FADED_AT = 32  # From this many texts a label, the embeddings are compared as they are.
_ROWS_AT_A_TIME = 256


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def _centered(embeddings: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Unit rows, less the sample's mean. A row of zeros stays so."""
    return _unit(_unit(embeddings) - mean) * embeddings.any(axis=1, keepdims=True)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_ROWS_AT_A_TIME, len(rows), _ROWS_AT_A_TIME))


@dataclass(eq=False)
class Adaptation:
    """What is kept of a sample of unlabelled texts. It holds none of them."""

    texts: int  # the size of the sample
    mean: np.ndarray  # of its unit embeddings, as float32
    centers: np.ndarray  # of its clusters, as int8 rows

    @classmethod
    def fit(cls, embeddings: np.ndarray) -> "Adaptation":
        """Cluster a sample, which is in random order. Integer sums make the result repeatable."""
        total = np.sum([_unit(block).sum(axis=0) for block in _blocks(embeddings)], axis=0)
        mean = (total / len(embeddings)).astype("<f4")
        blocks = [quantize(_centered(block, mean)) for block in _blocks(embeddings)]
        centers = np.concatenate(blocks)[: len(embeddings) // _TEXTS_PER_CLUSTER]
        for _ in range(_ITERATIONS):
            prepared = Embeddings.of(centers)
            sums, sizes = np.zeros(centers.shape, np.int32), np.zeros(len(centers), np.int32)
            for block in blocks:
                nearest = cosines(Embeddings.of(block), prepared).argmax(axis=1)
                np.add.at(sums, nearest, block.astype(np.int32))
                np.add.at(sizes, nearest, 1)
            centers = quantize(sums)
        return cls(len(embeddings), mean, centers[sizes >= _SMALLEST_CLUSTER])

    def stored(self) -> str:
        """The adaptation as `IndexSettings` holds it."""
        data = self.texts.to_bytes(4, "little") + self.mean.tobytes() + self.centers.tobytes()
        return base64.b64encode(data).decode()

    @classmethod
    def of(cls, settings: IndexSettings) -> "Adaptation | None":
        if settings.adaptation is None or settings.embedding_model is None:
            return None
        try:
            return _parsed(settings.adaptation, settings.dimensions)
        except (ValueError, TypeError, LookupError):
            raise ModelError("the index's adaptation is damaged: adapt it again") from None

    @functools.cached_property
    def _prepared(self) -> tuple[Embeddings, np.ndarray]:
        """The centres as `cosines` takes them, and at unit length."""
        return Embeddings.of(self.centers), _unit(self.centers.astype(np.float32))

    def moved(self, embeddings: np.ndarray, step: float) -> np.ndarray:
        """The adapted embeddings. No row depends on the others."""
        prepared, directions = self._prepared
        count, moved = min(_NEAREST_CLUSTERS, len(self.centers)), []
        for block in _blocks(embeddings):
            rows = _centered(block, self.mean)
            to_all = cosines(Embeddings.of(quantize(rows)), prepared)
            nearest = np.sort(np.argpartition(-to_all, count - 1, axis=1)[:, :count])
            to_nearest = np.take_along_axis(to_all, nearest, axis=1)
            weights = np.exp(to_nearest / _TEMPERATURE)
            weights /= weights.sum(axis=1, keepdims=True)
            # A text that is unlike the whole sample must not be drawn into some cluster of it.
            weights *= step * (to_nearest / _CLOSE).clip(0, 1) ** 2
            for rank in range(count):
                rows += weights[:, rank, None] * directions[nearest[:, rank]]
            moved.append(quantize(rows))
        return np.concatenate(moved)


@functools.lru_cache(4)
def _parsed(stored: str, dimensions: int) -> Adaptation:
    data = base64.b64decode(stored, validate=True)
    mean = np.frombuffer(data, "<f4", dimensions, offset=4)
    centers = np.frombuffer(data, np.int8, offset=4 + mean.nbytes).reshape(-1, dimensions)
    if not (np.isfinite(mean).all() and 0 < len(centers) <= SAMPLE_TEXTS):
        raise ValueError("this is no adaptation")
    return Adaptation(min(int.from_bytes(data[:4], "little"), SAMPLE_TEXTS), mean, centers)


def is_adapted(stats: IndexStats) -> bool:
    """Whether the vote adapts embeddings, which it does only while the labels have few texts."""
    return bool(stats.settings.adaptation) and stats.texts_per_label < FADED_AT


def as_compared(embeddings: np.ndarray, stats: IndexStats) -> Embeddings:
    """Embeddings as the vote compares them."""
    if is_adapted(stats) and len(embeddings) and (adaptation := Adaptation.of(stats.settings)):
        step = _STEP * adaptation.texts / SAMPLE_TEXTS / stats.texts_per_label**0.5
        embeddings = adaptation.moved(embeddings, step)
    return Embeddings.of(embeddings)
