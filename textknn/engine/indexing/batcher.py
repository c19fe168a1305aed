"""Documents as callers give them, checked and cut into batches."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from textknn.common import limits
from textknn.common.errors import InputError, LimitError, TextKNNError, UsageError
from textknn.common.settings import whole_number
from textknn.engine.records.document import PROVENANCES, Document, Stamp
from textknn.engine.records.labels import StoredLabel, as_text, sqlite_safe, to_stored
from textknn.engine.records.vectors import encode
from textknn.engine.segments.segment import BATCH_DOCS

_WIDTH = len(Document._fields)
_COLLECTIONS = {tuple, list, set, frozenset}
_LABEL_BYTES = 16  # One of several labels takes about as much memory as this much text.
_PLAIN_LABELS = [{str}, {int}, {float}, {tuple}, {str, tuple}, {np.str_}, {np.int64}]


# Checked documents, as one list for each field of `Document`. The texts are in UTF-8.
Batch = dict[str, list[Any]]


def _checked_id(given: Any) -> str | None:
    name = as_text(given)
    if len(name) > limits.ID_CHARACTERS:
        raise LimitError(f"its id is over the limit of {limits.ID_CHARACTERS:,} characters")
    return name or None


def _cleaned(names: list[Any]) -> list[str | None]:
    """Paths as SQLite can store them. They nearly always can be as they are."""
    try:
        "".join(filter(None, set(names))).encode()
    except (TypeError, UnicodeEncodeError):
        return [name and sqlite_safe(str(name)) for name in names]
    return names


def _checked_labels(labels: list[Any], regression: bool) -> list[StoredLabel]:
    if set(map(type, labels)) in _PLAIN_LABELS:  # Mixed types are not safe as keys: 1 == True.
        stored = {label: to_stored(label, regression) for label in set(labels)}
        return list(map(stored.__getitem__, labels))
    return [to_stored(label, regression) for label in labels]


def _checked(cells: list[Any], regression: bool) -> Batch:
    batch = {name: cells[at::_WIDTH] for at, name in enumerate(Document._fields)}
    batch["label"] = _checked_labels(batch["label"], regression)
    if set(map(type, batch["row"])) - {int, type(None)}:
        batch["row"] = [row if row is None else whole_number("row", row) for row in batch["row"]]
    if set(map(type, batch["id"])) != {type(None)}:
        batch["id"] = [None if given is None else _checked_id(given) for given in batch["id"]]
    if any(batch["provenance"]) and any(p not in (None, *PROVENANCES) for p in batch["provenance"]):
        raise InputError(f"its `provenance` must be None or one of {', '.join(PROVENANCES)}")
    if any(batch["stamp"]) and set(map(type, batch["stamp"])) - {Stamp, type(None)}:
        raise InputError("its `stamp` must be one that a reader gave, or None")
    if batch["checked"].count(None) < len(batch["checked"]):
        batch["checked"] = [1 if checked else None for checked in batch["checked"]]
    cleaned = {name: _cleaned(batch[name]) for name in ("source", "file")}
    return batch | cleaned | {"text": encode(batch["text"])}


class DocumentBatcher:
    """Iterates over batches. Documents with no text are counted and left out."""

    def __init__(
        self,
        documents: Iterable[Document],
        regression: bool,
        batch_bytes: int,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        self._progress = progress
        self._documents, self._regression, self._batch_bytes = documents, regression, batch_bytes
        self.blank = 0
        self.given = 0
        self._blanks_at: list[int] = []  # How many of the batch's documents precede each blank.

    def _batch(self, cells: list[Any]) -> Batch:
        """Check all documents at once, and after a failure one by one, to name the bad one."""
        count = len(cells) // _WIDTH
        if self._progress:
            self._progress(count)
        try:
            return _checked(cells, self._regression)
        except TextKNNError:
            for at in range(count):
                fields = cells[at * _WIDTH : (at + 1) * _WIDTH]
                try:
                    _checked(fields, self._regression)
                except TextKNNError as error:
                    raise type(error)(f"{self._place(Document(*fields), at)}: {error}") from None
            raise
        finally:
            self.given += count
            self._blanks_at.clear()

    def _place(self, document: Document, in_batch: int) -> str:
        blanks = self.blank - len(self._blanks_at) + bisect_right(self._blanks_at, in_batch)
        return document.place or f"document {self.given + blanks + in_batch + 1}"

    def __iter__(self) -> Iterator[Batch]:
        # The documents' fields go into one flat list, because keeping thousands of tuples alive
        # would slow the garbage collector.
        cells: list[Any] = []
        room, most = self._batch_bytes, BATCH_DOCS * _WIDTH
        for document in self._documents:
            if not isinstance(document, Document):
                raise UsageError(f"expected a textknn.Document, not {document!r:.40}")
            text = document[0]
            if not isinstance(text, str):
                place = self._place(document, len(cells) // _WIDTH)
                raise InputError(f"{place}: a text must be a str, not {text!r:.40}")
            if not text or text.isspace():
                self.blank += 1
                self._blanks_at.append(len(cells) // _WIDTH)
                continue
            cells += document
            room -= len(text)
            label: Any = document[1]
            if type(label) in _COLLECTIONS:
                room -= _LABEL_BYTES * len(label)
            if room <= 0 or len(cells) == most:
                yield self._batch(cells)
                cells, room = [], self._batch_bytes
        if cells:
            yield self._batch(cells)
