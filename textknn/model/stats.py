"""What is known of an index as a whole: its settings, labels and totals."""

import functools
import math
import os
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from textknn.analysis import ANALYZER_VERSION, Analysis
from textknn.settings import QueryConfig, QueryOptions, resolve

VALUE_SCALE = 2**96  # regression targets are summed as whole multiples of its inverse


@dataclass
class IndexSettings:
    """The settings that an index stores.

    Attributes:
        analyzer_version: Which rules turn text into terms. It changes only with `rebuild`, so
            that queries go on matching the stored terms.
        embedding_model: The record of the model that made the stored embeddings, or None.
        reading: The columns and other reading options that the documents were read with.
    """

    analyzer: str = "words"
    analyzer_version: int = ANALYZER_VERSION
    embedding_model: dict[str, Any] | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    keep_text: bool = True
    regression: bool = False
    ordinal: bool = False
    query_options: dict[str, Any] = field(default_factory=dict)
    calibration: dict[str, list[float]] = field(default_factory=dict)  # by vote
    calibrated_on: int = 0  # the texts that it was fitted to
    changes: int = 0  # the texts added or taken out since

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "IndexSettings":
        """The settings in a manifest. Format 1 calls the query options `choices`."""
        renamed = {"query_options" if n == "choices" else n: v for n, v in fields.items()}
        return cls(**{"analyzer_version": 1} | renamed)

    @property
    def analysis(self) -> Analysis:
        """The analyser's name and version, which is what `tokenize` and `locate` take."""
        return Analysis(self.analyzer, self.analyzer_version)

    def exported(self) -> dict[str, Any]:
        """What a new index needs, beside the documents, to give the same answers."""
        kinds = {"analyzer": self.analyzer, "regression": self.regression, "ordinal": self.ordinal}
        return kinds | self.query_options


class LabelSize(NamedTuple):
    name: str
    documents: int
    texts: int


@dataclass
class IndexStats:
    settings: IndexSettings
    documents: int
    texts: int
    entries: int  # postings: about the sum of the texts' distinct terms
    labels: dict[int, LabelSize]  # by number, from 1
    multi_label: bool
    value_sums: tuple[int, int]  # of the scaled targets and of their squares
    value_range: tuple[float, float]

    def config(self, query_options: QueryOptions) -> QueryConfig:
        return resolve(query_options, self.settings.query_options, self.texts)

    @functools.cached_property
    def version(self) -> int:
        """Tells what was worked out from this state of the index from all else."""
        return int.from_bytes(os.urandom(8)) >> 1

    @functools.cached_property
    def names(self) -> list[str | None]:
        """Each label's name, at its number."""
        numbers = range(max(self.labels, default=0) + 1)
        return [self.labels[number].name if number in self.labels else None for number in numbers]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The texts that carry each label, at its number."""
        sizes = np.zeros(len(self.names))
        sizes[list(self.labels)] = [label.texts for label in self.labels.values()]
        return sizes

    @functools.cached_property
    def prior(self) -> np.ndarray:
        return self.sizes / max(self.sizes.sum(), 1)

    @functools.cached_property
    def entropy(self) -> float:
        return -math.fsum(share * math.log(share) for share in self.prior.tolist() if share)

    @functools.cached_property
    def name_ranks(self) -> np.ndarray:
        """Each label's place in the order of the names, at its number."""
        ranks = np.zeros(len(self.names), np.int64)
        ranks[sorted(self.labels, key=self.labels.__getitem__)] = np.arange(len(self.labels))
        return ranks

    @functools.cached_property
    def mean(self) -> float:
        return self.value_sums[0] / (max(self.texts, 1) * VALUE_SCALE)

    @functools.cached_property
    def deviation(self) -> float:
        (total, squares), texts = self.value_sums, max(self.texts, 1)
        return math.sqrt(Fraction(squares * texts - total**2, (texts * VALUE_SCALE) ** 2))
