"""scikit-learn estimators that take raw texts, or a data frame whose columns are all text."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, make_dataclass
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy.sparse import csr_matrix
from xxhash import xxh3_64_hexdigest

from textknn.common.errors import MissingExtraError, UsageError
from textknn.common.iterables import require_iterable
from textknn.common.limits import LABEL_CHARACTERS
from textknn.common.settings import QueryOptions, Stage, check_options, options_until, whole_number
from textknn.engine.embeddings import EmbeddingModel
from textknn.engine.indexing import copying
from textknn.engine.records.labels import label_key, sqlite_safe
from textknn.engine.records.results import Neighbor
from textknn.engine.vote.label_weights import label_weights
from textknn.index.frames import as_frame, column_cells, frame_library, frame_texts
from textknn.index.single import Index

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d
except ImportError as error:
    raise MissingExtraError("textknn.sklearn", "sklearn") from error

__all__ = ["TextKNNClassifier", "TextKNNRegressor"]

_DEFAULT_NEIGHBORS = 5  # This is scikit-learn's default.
_READABLE_CHARACTERS = 200
_NO_ROW = -1
_QUERY_PARAMETERS = options_until(Stage.VOTE)
_CHECKED_ROWS = 1000  # A column's type is judged by its first value in this many rows.


def _names_in_index(classes: list[Any], earlier: dict[Any, str]) -> dict[Any, str]:
    """The label that stands for each class in the index. The `earlier` ones keep theirs.

    An index ignores a label's case and outer spaces, so a class that it would confuse with another
    gets a hash added.
    """
    names = dict(earlier)
    taken = {"", *map(label_key, names.values())}
    for label in classes:
        if label not in names:
            name = sqlite_safe(str(label))[:LABEL_CHARACTERS].strip()
            while label_key(name) in taken:
                digest = xxh3_64_hexdigest(f"{label}{name}".encode(errors="surrogatepass"))
                name = f"{name[:_READABLE_CHARACTERS]} #{digest}".strip()
            taken.add(label_key(name))
            names[label] = name
    return {label: names[label] for label in classes}


def _as_targets(y: Any) -> np.ndarray:
    if not hasattr(y, "__array__"):
        y = list(require_iterable("y", y))
    if isinstance(y, list) or np.asarray(y).dtype == object:
        _check_one_type(y)
    column = column_or_1d(y, warn=True)
    if not len(column):
        raise UsageError("y is empty: give at least one text and its label")
    return column


def _check_one_type(y: Any) -> None:
    """Refuse a mix of types, which numpy would silently turn into strings or fail to sort."""
    kinds = set(map(type, np.asarray(y, object).flat))
    if any(issubclass(kind, list | tuple | set) for kind in kinds):
        raise UsageError("y has several labels to a text: give one each, or use textknn.Index")
    if type(None) in kinds or len({issubclass(kind, str) for kind in kinds}) > 1:
        raise UsageError("y has missing labels, or mixes text with numbers: give all of one type")


def _is_frame(X: Any) -> bool:
    return frame_library(X) is not None and as_frame(X) is X


def _texts(X: Any, fitted_columns: Iterable[Any] | None) -> Iterable[str]:
    """The texts of X. A frame gives the columns that were fitted on, or else all, joined."""
    if not frame_library(X):
        return X
    frame = as_frame(X)
    if _is_frame(X) and fitted_columns is not None:
        return frame_texts(frame, fitted_columns)
    for name in frame.columns:
        cells = column_cells(frame, name, 0, _CHECKED_ROWS)
        first = next((cell for cell in cells if cell is not None and cell == cell), "")
        if not isinstance(first, str | bytes | list):
            raise UsageError(f"X's column {name!r} is not text: select only the columns of text")
    return frame_texts(frame, frame.columns)


def _distance(neighbor: Neighbor) -> float:
    return max(1 - neighbor.similarity, 0) if neighbor.distance is None else neighbor.distance


# scikit-learn reads the parameters from the signature of `__init__`, which `dataclass` writes.
_with_parameters: Any = functools.partial(dataclass, eq=False, repr=False, kw_only=True)
_QueryParameters: Any = make_dataclass(
    "_QueryParameters",
    [(name, Any, field(default=None, kw_only=name != "k")) for name in _QUERY_PARAMETERS],
    eq=False,
    repr=False,
)


@_with_parameters
class _TextKNN(_QueryParameters, BaseEstimator):
    """What the classifier and the regressor share. A document's id is its training row."""

    analyzer: str = "words"
    embeddings: EmbeddingModel | None = None
    memory: int | str | None = None
    threads: int | None = None

    _regression: ClassVar[bool]
    index_: Index = field(init=False)
    n_samples_fit_: int = field(init=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _query_options(self) -> QueryOptions:
        return cast(QueryOptions, {name: getattr(self, name) for name in _QUERY_PARAMETERS})

    def _new_index(self, **settings: Any) -> Index:
        return Index(
            regression=self._regression, memory=self.memory, threads=self.threads, **settings
        )

    def _texts(self, X: Any) -> Iterable[str]:
        return _texts(X, getattr(self, "feature_names_in_", None))

    def _fit(self, X: Any, labels: list[Any], reset: bool) -> None:
        """Add training rows, to a new index if `reset`. A failure changes nothing."""
        if reset:
            index = self._new_index(analyzer=self.analyzer, embeddings=self.embeddings)
            index.configure(**self._query_options())
        else:
            index = self._fitted()
        first = 0 if reset else self.n_samples_fit_
        # Ids are compared as text, and the padding makes the earliest row's id the lowest.
        rows = map("{:012}".format, range(first, first + len(labels)))
        index.add(_texts(X, None) if reset else self._texts(X), labels, rows, replace=False)
        if reset:
            self._fitted_embeddings = self.embeddings  # `set_params` may replace the parameter.
            self.__dict__.pop("feature_names_in_", None)
            if _is_frame(X):
                self.feature_names_in_ = np.array(list(X.columns), object)
        self.index_ = index
        self.n_samples_fit_ = first + len(labels)

    def _fitted(self, calibrated: bool = False) -> Index:
        """The index, with the current parameters stored. `calibrated` also refits confidence."""
        check_is_fitted(self)
        settings = self.index_._runtime.stats.settings
        options = self._query_options()
        if settings.query_options != check_options(options) or (calibrated and settings.changes):
            self.index_.configure(**options)
        return self.index_

    def _nearest(self, texts: Iterable[str] | None, count: int) -> Iterator[list[Neighbor]]:
        index = self._fitted()
        if texts is not None:
            yield from index.neighbors_many(self._texts(texts), count)
            return
        own = {int(str(document.id)): document.text for document in index.documents()}
        rows = (own.get(row, "") for row in range(self.n_samples_fit_))
        for near in index.neighbors_many(rows, count + 1):
            yield [neighbor for neighbor in near if not neighbor.identical][:count]

    def kneighbors(
        self,
        X: Iterable[str] | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """The distances and the row numbers of each text's nearest training texts.

        Both have the shape (texts, n_neighbors). Copies of a text are one neighbour. Where fewer
        texts share a term with the query, the rest are row -1 at an infinite distance.

        Args:
            X: Texts. Without them, each training text is a query, and is not its own neighbour.
            n_neighbors: By default `k`, or 5 if that is not set.
            return_distance: False gives the row numbers alone.
        """
        count = (self.k or _DEFAULT_NEIGHBORS) if n_neighbors is None else n_neighbors
        count = whole_number("n_neighbors", count)
        padding = [(np.inf, _NO_ROW)] * count
        padded = (
            [(_distance(neighbor), int(neighbor.id)) for neighbor in near] + padding[len(near) :]
            for near in self._nearest(X, count)
        )
        found = np.fromiter(padded, np.dtype((np.float64, (count, 2))))
        rows = found[..., 1].astype(np.intp)
        return (found[..., 0].copy(), rows) if return_distance else rows

    def kneighbors_graph(
        self,
        X: Iterable[str] | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
    ) -> csr_matrix:
        """`kneighbors` as a (texts, training rows) matrix, of ones or with `mode="distance"`."""
        if mode not in ("connectivity", "distance"):
            raise UsageError(f"mode must be connectivity or distance, not {mode!r}")
        distances, rows = self.kneighbors(X, n_neighbors)
        found = rows != _NO_ROW
        values = distances[found] if mode == "distance" else np.ones(found.sum())
        offsets = np.append(0, found.sum(axis=1).cumsum())
        return csr_matrix((values, rows[found], offsets), (len(rows), self.n_samples_fit_))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Copy the index to a new file, for `textknn.Index` and the command line."""
        copying.copy_to_new_file(self._fitted().path, path)

    def __getstate__(self) -> dict[str, Any]:
        """The index goes into the pickle whole, so that it works on another machine."""
        state = dict(super().__getstate__())
        if "index_" in state:
            state["index_"] = copying.to_bytes(self.index_.path)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "index_" in state:
            # A pickle from 0.1 holds a format-1 index, and has no `_fitted_embeddings`.
            self.index_ = self._new_index(embeddings=state.get("_fitted_embeddings"))
            copying.from_bytes(state["index_"], self.index_.path)


@_with_parameters
class TextKNNClassifier(ClassifierMixin, _TextKNN):
    """A k-nearest-neighbour classifier of raw texts, on a temporary index of its own.

    Args:
        k, vote, weighting, metric, norm, word_share, fast: As in `textknn.Index.classify`. None
            is the default.
        analyzer, embeddings, memory, threads: As in `textknn.Index`.
        unsure_label: What `predict` gives a text that shares no term with the training texts.
            By default, the most frequent class.
        class_weight: A weight for each of some classes, by which its probability is multiplied.
            Or `balanced`, for weights inverse to the classes' sizes.

    Attributes:
        classes_: The sorted classes, of the type that `y` had.
        feature_names_in_: The text columns, if it was fitted on a pandas or polars frame.
        n_samples_fit_: The training rows so far, blank ones included.
        index_: The `textknn.Index`. It is deleted with the estimator.

    Example:
        >>> model = TextKNNClassifier().fit(["cheap pills here", "lunch at noon"], [1, 0])
        >>> model.predict(["pills"]).tolist()
        [1]
    """

    unsure_label: Any = None
    class_weight: dict[Any, float] | str | None = None

    _regression = False
    classes_: np.ndarray = field(init=False)

    def _label_weights(self) -> dict[str, float] | str | None:
        """`class_weight` by the index's labels. A class that has no text yet needs no weight."""
        weights = self.class_weight
        check_options({"label_weights": weights})
        if not isinstance(weights, dict):
            return weights
        if unknown := [label for label in weights if label not in self._names]:
            raise UsageError(f"`class_weight=` has {unknown[0]!r}, which is not one of the classes")
        held = self.index_.info().labels
        return {self._names[c]: weight for c, weight in weights.items() if self._names[c] in held}

    def _fit_classes(self, texts: Iterable[str], y: Any, classes: Any, reset: bool) -> Self:
        labels = _as_targets(y)
        check_classification_targets(labels)
        earlier = [] if reset else [self.classes_]
        parts = [*earlier, labels, *([] if classes is None else [_as_targets(classes)])]
        if len({isinstance(part[0], str) for part in parts}) > 1:
            raise UsageError("the classes mix text with numbers: give labels of one type")
        known = np.unique(np.concatenate(parts))
        # A class keeps its name, even if a batch of 1.0s follows one of 1s.
        names = _names_in_index(known.tolist(), {} if reset else self._names)
        self._fit(texts, list(map(names.__getitem__, labels.tolist())), reset)
        self.classes_ = known
        self._names: dict[Any, str] = names
        return self

    def fit(self, X: Iterable[str], y: Any) -> Self:
        """Learn texts, which are streamed, and their classes, in place of any before."""
        return self._fit_classes(X, y, None, reset=True)

    def partial_fit(self, X: Iterable[str], y: Any, classes: Any = None) -> Self:
        """Learn more texts. New classes may come at any time; `classes` announces them early."""
        return self._fit_classes(X, y, classes, reset=not hasattr(self, "index_"))

    def _columns(self) -> dict[str | None, int]:
        return {name: column for column, name in enumerate(self._names.values())}

    def _prior(self) -> np.ndarray:
        sizes = self.index_.info().labels
        counts = np.array([sizes.get(name, 0) for name in self._names.values()])
        return counts / counts.sum() if sizes else np.full(len(counts), 1 / len(counts))

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Each text's class."""
        answers = self._fitted().classify_many(self._texts(X), label_weights=self._label_weights())
        if self.unsure_label is None:
            outcomes = self.classes_
            unsure = int(self._prior().argmax())
        else:
            extra = np.array([self.unsure_label])
            unsure = len(self.classes_)
            kinds = {extra.dtype.kind, self.classes_.dtype.kind}
            # Numbers must stay in a numeric array, because `score` refuses them as objects.
            is_alike = len(kinds) == 1 or kinds <= set("iuf")
            outcomes = np.concatenate([self.classes_, extra], dtype=None if is_alike else object)
        columns = self._columns() | {None: unsure}
        return outcomes[np.fromiter((columns[answer.label] for answer in answers), np.intp)]

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """Probabilities of the shape (texts, classes). With no evidence, the classes' shares."""
        index, options = self._fitted(calibrated=True), {"label_weights": self._label_weights()}
        answers = index.classify_many(self._texts(X), label_weights=options["label_weights"])
        columns, prior, stats = self._columns(), self._prior(), index._runtime.stats
        by_label = label_weights(stats, stats.config(cast(QueryOptions, options)))
        weights = np.ones(len(prior))
        weights[[columns[label.name] for label in stats.labels.values()]] = by_label[
            [*stats.labels]
        ]

        def row(probabilities: dict[str, float]) -> np.ndarray:
            if not probabilities:
                return prior
            voted = [columns[name] for name in probabilities]
            rest = max(1 - sum(probabilities.values()), 0)
            shares = np.full(len(prior), rest / max(len(prior) - len(voted), 1))
            shares[voted] = list(probabilities.values())
            shares *= weights
            shares[voted[0]] = shares.max() + 1e-12  # A tie then goes as it does in `predict`.
            return shares / shares.sum()

        rows = (row(answer.probabilities) for answer in answers)
        return np.fromiter(rows, np.dtype((np.float64, (len(prior),))))


class TextKNNRegressor(RegressorMixin, _TextKNN):
    """A k-nearest-neighbour regressor of raw texts.

    Its arguments and attributes are those of `TextKNNClassifier`, less `unsure_label` and
    `classes_`.
    """

    _regression = True

    def fit(self, X: Iterable[str], y: Any) -> Self:
        """Learn texts, which are streamed, and their numbers, in place of any before."""
        self._fit(X, _as_targets(y).tolist(), reset=True)
        return self

    def partial_fit(self, X: Iterable[str], y: Any) -> Self:
        """Learn more texts."""
        self._fit(X, _as_targets(y).tolist(), reset=not hasattr(self, "index_"))
        return self

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Each text's number. With no evidence, the mean of the distinct training texts'."""
        index = self._fitted()
        mean = index._runtime.stats.mean
        values = (answer.value for answer in index.classify_many(self._texts(X)))
        return np.fromiter((mean if value is None else value for value in values), np.float64)
