"""An index's stored settings, and its totals."""

import functools
import math
import os
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryConfig, QueryOptions, resolve
from textknn.engine.analysis import ANALYZER_VERSION, Analysis
from textknn.engine.records.labels import EMPTY_SET, label_key

VALUE_SCALE = 2**96  # Regression targets are scaled by this, and then summed as integers.
MIN_RANDOM_PICKS = 30  # With fewer, an estimate's interval would be too wide to mean anything.
_BROKEN_PROMISES = {
    "stale": "the index has changed since its threshold was chosen, and cannot check it by itself, "
    "so precision may be under {0:g}: run `textknn tune --precision {0:g}` with test data or more "
    "random picks",
    "broken": "the index has changed, and no threshold gives a precision of {0:g} now, so every "
    "new text is unsure: run `textknn tune --precision {0:g}` to see what would help",
    "old": "the threshold is from an earlier version of textknn, and is not checked as the index "
    "changes: run `textknn tune --min-confidence 0`, and then `textknn tune --precision P`",
}
_SHORT_TEXT_TERMS = 20
_FEW_EXAMPLES = 20


@dataclass
class IndexSettings:
    """The settings that an index stores.

    Attributes:
        analyzer_version: Which rules turn text into terms. It changes only with `rebuild`, so
            that queries go on matching the stored terms.
        embedding_model: The record of the model that made the stored embeddings, or None.
        adaptation: What is known of unlabelled texts, in terms of that model: see `Adaptation`.
        reading: The columns and other reading options that the documents were read with.
        promise: For a tuned threshold, its `precision`, the size of the `sample` that it was chosen
            on (None for test data), and whether its `state` is `kept`, `stale` or `broken`.
            For a threshold from formats 1 and 2 it is `old`, and nothing more is known.
        calibration: The fitted confidence and the floors of familiarity, for each vote.
        calibrated_on: How many texts it was fitted to.
        changes: How many texts have been added or deleted since.
    """

    analyzer: str = "words"
    analyzer_version: int = ANALYZER_VERSION
    embedding_model: dict[str, Any] | None = None
    adaptation: str | None = field(default=None, repr=False)
    reading: dict[str, Any] = field(default_factory=dict)
    keep_text: bool = True
    regression: bool = False
    ordinal: bool = False
    query_options: dict[str, Any] = field(default_factory=dict)
    promise: dict[str, Any] | None = None
    calibration: dict[str, Any] = field(default_factory=dict)
    calibrated_on: int = 0
    changes: int = 0

    @property
    def analysis(self) -> Analysis:
        """The analyser's name and version, which is what `tokenize` and `locate` take."""
        return Analysis(self.analyzer, self.analyzer_version)

    @property
    def dimensions(self) -> int:
        """The length of each text's embedding, which is 0 without a model."""
        return self.embedding_model["dimensions"] if self.embedding_model else 0

    def rename_weight(self, old: str, new: str) -> None:
        """Let a label's stored weight follow it to a new name, unless that has a weight already."""
        if isinstance(weights := self.query_options.get("label_weights"), dict):
            kept = {name: w for name, w in weights.items() if label_key(name) != label_key(old)}
            moved = {new: weights[min(gone)]} if (gone := weights.keys() - kept) else {}
            self.query_options = self.query_options | {"label_weights": moved | kept}

    def exported(self) -> dict[str, Any]:
        """What a new index needs, beside the documents, to give the same answers."""
        kinds = {"analyzer": self.analyzer, "regression": self.regression, "ordinal": self.ordinal}
        model = {"embedding_model": self.embedding_model, "adaptation": self.adaptation}
        optional = model | {"promise": self.promise}
        return kinds | {name: part for name, part in optional.items() if part} | self.query_options


class LabelSize(NamedTuple):
    """A label, with how many documents and distinct texts have it."""

    name: str
    documents: int
    texts: int


@dataclass
class IndexStats:
    """The settings and totals of one version of an index.

    Attributes:
        entries: The postings that are stored. Those of deleted texts count until a merge, so no
            answer may depend on this.
        labels: Each label, by its number. Numbers start at 1.
        value_sums: Under regression, the sums of the scaled targets and of their squares.
        provenances: How many distinct texts have each `Document.provenance`.
    """

    settings: IndexSettings
    documents: int
    texts: int
    entries: int
    labels: dict[int, LabelSize]
    multi_label: bool
    value_sums: tuple[int, int]
    value_range: tuple[float, float]
    provenances: dict[str, int] = field(default_factory=dict)

    def config(self, query_options: QueryOptions) -> QueryConfig:
        if self.settings.regression and query_options.get("min_confidence"):
            raise UsageError("regression has no confidence: leave out `min_confidence=`")
        return resolve(query_options, self.settings.query_options, self.texts)

    @property
    def examples(self) -> int:
        """How many of the texts are not descriptions of labels."""
        return self.texts - self.provenances.get("description", 0)

    @property
    def texts_per_label(self) -> float:
        return max(self.texts / max(len(self.labels), 1), 1)

    def embeddings_hint(self) -> str | None:
        """One line that suggests embeddings, where texts are short or examples are few."""
        settings = self.settings
        if settings.embedding_model or not settings.keep_text or len(self.labels) < 2:
            return None
        sizes = sorted(label.texts for label in self.labels.values())
        if sizes[len(sizes) // 2] <= _FEW_EXAMPLES:
            reason = "the labels have few examples"
        elif settings.analyzer == "words" and self.entries <= _SHORT_TEXT_TERMS * self.texts:
            reason = "the texts are short"
        else:
            return None
        return f"{reason}, so `textknn rebuild --embeddings` may raise accuracy on English text"

    def confidence_hint(self) -> str | None:
        """One line that says so, if confidence or the stored threshold cannot be relied on."""
        if (promise := self.settings.promise) and promise["state"] in _BROKEN_PROMISES:
            return _BROKEN_PROMISES[promise["state"]].format(promise["precision"])
        fitted, random = self.settings.calibrated_on, self.provenances.get("random", 0)
        has_enough = max(fitted, random) >= MIN_RANDOM_PICKS
        is_starting = self.provenances.get("hard") or self.provenances.get("description")
        if has_enough or self.settings.regression or not is_starting:
            return None
        if not self.examples:
            return (
                "names alone cannot tell how often an answer is right, so confidence is rough and "
                "only ranks the answers: label some texts with `textknn pick` or `textknn label`"
            )
        return (
            f"confidence is rough, because it rests on {random} of the {MIN_RANDOM_PICKS} random "
            "picks that it needs: label more with `textknn pick` or `textknn label`"
        )

    @functools.cached_property
    def version(self) -> int:
        """A random id of this index version. It is part of the keys of caches."""
        return int.from_bytes(os.urandom(8)) >> 1

    @functools.cached_property
    def names(self) -> list[str | None]:
        """Each label's name, at its number."""
        numbers = range(max(self.labels, default=0) + 1)
        return [self.labels[number].name if number in self.labels else None for number in numbers]

    @functools.cached_property
    def empty_set(self) -> int:
        """The number of the label that documents with no labels have, or 0 if there are none."""
        return self.names.index(EMPTY_SET) if EMPTY_SET in self.names else 0

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """How many texts carry each label, at its number."""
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
        """Each label's rank in the order of the names, at its number."""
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
