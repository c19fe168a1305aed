"""The settings that a user asks for, and how they meet those that an index has stored."""

import copy
import os
import sys
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from textknn.common.errors import ModelError, UsageError
from textknn.common.settings import (
    QueryConfig,
    QueryOptions,
    check_analyzer,
    check_options,
    check_share,
    resolve,
    whole_number,
)
from textknn.engine.analysis import ANALYZER_VERSION
from textknn.engine.records.stats import IndexSettings, IndexStats
from textknn.engine.vote.adaptation import Adaptation
from textknn.engine.vote.calibration import is_due
from textknn.engine.vote.label_weights import label_weights

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder, EmbeddingModel


def store_options(
    stats: IndexStats, options: QueryOptions, promise: dict[str, Any] | None = None
) -> None:
    """Replace the stored query options. A `promise` is what their threshold was chosen for."""
    settings = stats.settings
    before, after = settings.query_options, check_options(options)
    # A threshold of 0 is none, so each command's own default applies again.
    threshold = after.pop("min_confidence", 0)
    settings.query_options = after | ({"min_confidence": threshold} if threshold else {})
    config = resolve(options, {}, sys.maxsize)  # This refuses what cannot work at every size.
    if config.label_weights and stats.texts:
        label_weights(stats, config, stored=before.get("label_weights"))
    # Force a new calibration, unless only a threshold is set: it was chosen for the present one.
    if not threshold or after != {n: v for n, v in before.items() if n != "min_confidence"}:
        settings.changes += stats.texts
    if promise:
        settings.promise = promise | {"state": "new" if is_due(stats) else "kept"}
    elif threshold != before.get("min_confidence"):
        settings.promise = None


def store_adaptation(stats: IndexStats, adaptation: Adaptation, model: dict[str, Any]) -> None:
    """Replace the adaptation by one that was fitted to this model's embeddings."""
    settings = stats.settings
    if (settings.embedding_model or {}).get("fingerprint") != model["fingerprint"]:
        raise ModelError("the index's embedding model changed while it was adapted: adapt it again")
    if settings.adaptation != adaptation.stored():
        settings.adaptation = adaptation.stored()
        settings.changes += stats.texts  # This forces a new calibration.


def embedder_for(requested: "EmbeddingModel | None", recorded: Any) -> "Embedder | None":
    """The model's embedder. For words alone it is None, and `embeddings` is not imported."""
    if requested in (None, False) and recorded is None:
        return None
    from textknn.engine import embeddings

    return embeddings.embedder_for(requested, recorded)


def _keeping_prompt(model: "EmbeddingModel", record: dict[str, Any] | None) -> "EmbeddingModel":
    """The index's own model keeps its prompt when it is named again without one."""
    if not (record and record.get("prompt") and isinstance(model, str | os.PathLike)):
        return model
    from textknn.engine.embeddings import Prompted

    is_own = PurePath(model).name == PurePath(record["name"]).name
    return Prompted(model, record["prompt"]) if is_own else model


def _change_model(settings: IndexSettings, record: dict[str, Any] | None) -> bool:
    """Record a model, and return whether it gives other vectors, which voids an adaptation."""
    before, after = ((each or {}).get("fingerprint") for each in (settings.embedding_model, record))
    settings.embedding_model = record
    if before != after:
        settings.adaptation = None
    return before != after


def refuse_other_settings(settings: IndexSettings, requested: dict[str, Any]) -> None:
    """Fail if the requested settings are not those that an index's documents were added with."""
    for name in sorted(requested.keys() - {"ordinal", "embeddings"}):
        if requested[name] != getattr(settings, name):
            remedy = "rebuild it" if name == "analyzer" else "start a new index"
            raise UsageError(
                f"the index was built with {name}={getattr(settings, name)}: "
                f"leave that option out, or {remedy}"
            )
    has_model = settings.embedding_model is not None
    if "embeddings" in requested and (requested["embeddings"] is False) == has_model:
        raise UsageError(
            f"the index was built {'with' if has_model else 'without'} embeddings: to change "
            f"that, rebuild it with `embeddings={not has_model}`"
        )


def _adopt_model(
    settings: IndexSettings, requested: "EmbeddingModel | None", num_documents: int
) -> None:
    """An empty index takes the requested model. Any other checks that it is its own."""
    recorded = settings.embedding_model
    if requested is False:
        _change_model(settings, None)
    elif requested:
        must_match = recorded if num_documents or requested is True else None
        if embedder := embedder_for(_keeping_prompt(requested, recorded), must_match):
            _change_model(settings, embedder.record)


def _checked_promise(promise: Any) -> dict[str, Any] | None:
    """An export's promise. The new index chooses its threshold again, or says that it cannot."""
    if not isinstance(promise, dict) or promise.get("state") == "old":
        return None
    sample = promise.get("sample") and whole_number("sample", promise["sample"])
    precision = check_share("precision", promise.get("precision"))
    return (
        {"precision": precision, "sample": sample, "state": "kept"} if 0 < precision < 1 else None
    )


def adopt_settings(
    settings: IndexSettings, requested: dict[str, Any], num_documents: int, exported: dict[str, Any]
) -> bool:
    """Apply the requested settings to an index's own. Returns whether any is new.

    An empty index also takes those of an export, where none is requested.
    """
    requested, before = dict(requested), copy.copy(settings)
    if not num_documents:
        settings.analyzer_version = ANALYZER_VERSION
    if not num_documents and exported:
        analyzer = check_analyzer(exported.get("analyzer", settings.analyzer))
        kinds = {name: bool(exported.get(name)) for name in ("regression", "ordinal")}
        requested = kinds | {"analyzer": analyzer} | requested
        options: Any = {name: exported.get(name) for name in QueryConfig._fields}
        settings.query_options = check_options(options)
        settings.promise = _checked_promise(exported.get("promise"))
        _change_model(settings, exported.get("embedding_model"))
        settings.adaptation = exported.get("adaptation", settings.adaptation)
        Adaptation.of(settings)  # This refuses one that is damaged.
    if num_documents:
        refuse_other_settings(settings, requested)
    model = requested.pop("embeddings", None)
    for name, value in requested.items():
        setattr(settings, name, value)
    settings.ordinal &= settings.regression
    _adopt_model(settings, model, num_documents)
    return settings != before


def settings_for_rebuild(
    old: IndexSettings, requested: dict[str, Any]
) -> "tuple[IndexSettings, Embedder | None]":
    """The settings after a rebuild, and the model to run, unless the stored embeddings stay."""
    if not old.keep_text:
        raise UsageError(
            "the index was built with `keep_text=False`, so it has no texts to analyse: "
            "index the sources into a new file"
        )
    new = copy.deepcopy(old)
    new.analyzer = check_analyzer(requested.get("analyzer", old.analyzer))
    new.analyzer_version = ANALYZER_VERSION
    model, embedder = requested.get("embeddings"), None
    if model is False:
        _change_model(new, None)
        new.query_options.pop("word_share", None)
    elif model is not None and not (model is True and old.embedding_model):
        embedder = embedder_for(_keeping_prompt(model, old.embedding_model), None)
        assert embedder is not None
        if not _change_model(new, embedder.record):
            embedder = None
    return new, embedder
