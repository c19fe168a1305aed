"""An out-of-core k-nearest-neighbour text classifier in one SQLite file."""

import importlib
from typing import TYPE_CHECKING, Any

from textknn.errors import (
    DamagedIndexError,
    InputError,
    LimitError,
    MissingExtraError,
    MissingIndexError,
    ModelError,
    StorageError,
    TextKNNError,
    UsageError,
)
from textknn.model.document import Document

if TYPE_CHECKING:
    from textknn.evaluation.auditing import audit
    from textknn.evaluation.evaluating import evaluate
    from textknn.evaluation.threshold import tune_threshold
    from textknn.evaluation.tuning import tune
    from textknn.filing import Filed, file_documents, undo_filing
    from textknn.frames import classify_frame
    from textknn.index.single import Index
    from textknn.index.splitting import split_label
    from textknn.labelling import Session, discover, keywords, pick
    from textknn.labelling.review import classify_table
    from textknn.model.results import Changes, Info, Neighbor, Neighbors
    from textknn.readers import read
    from textknn.readers.descriptions import read_descriptions
    from textknn.vote.answers import Answer

# Imported on first use, so that `textknn --help` does not wait for numba.
_HOMES = {
    "Answer": "vote.answers",
    "Changes": "model.results",
    "Filed": "filing",
    "Index": "index.single",
    "Info": "model.results",
    "Neighbor": "model.results",
    "Neighbors": "model.results",
    "Session": "labelling",
    "discover": "labelling",
    "keywords": "labelling",
    "pick": "labelling",
    "classify_table": "labelling.review",
    "audit": "evaluation.auditing",
    "classify_frame": "frames",
    "evaluate": "evaluation.evaluating",
    "file_documents": "filing",
    "undo_filing": "filing",
    "read": "readers",
    "read_descriptions": "readers.descriptions",
    "split_label": "index.splitting",
    "tune": "evaluation.tuning",
    "tune_threshold": "evaluation.threshold",
}

__all__ = [
    "Answer",
    "Changes",
    "DamagedIndexError",
    "Document",
    "Filed",
    "Index",
    "Info",
    "InputError",
    "LimitError",
    "MissingExtraError",
    "MissingIndexError",
    "ModelError",
    "Neighbor",
    "Neighbors",
    "Session",
    "StorageError",
    "TextKNNError",
    "UsageError",
    "audit",
    "classify_frame",
    "classify_table",
    "discover",
    "evaluate",
    "file_documents",
    "keywords",
    "pick",
    "read",
    "read_descriptions",
    "split_label",
    "tune",
    "tune_threshold",
    "undo_filing",
]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("textknn.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'textknn' has no attribute {name!r}")
    return getattr(importlib.import_module(f"textknn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
