"""Changes to the labels of single texts, which can be undone without harming a later change."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from textknn.common.errors import UsageError
from textknn.engine.records.document import Document, Label
from textknn.engine.records.results import shown_id
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.fetching import fetch_all
from textknn.index.base import BaseIndex
from textknn.labelling.pool import stats_of


class Stored(NamedTuple):
    """What the index says of a document. Its `id` is the text's hash if it has no id of its own."""

    id: str
    label: Label | None
    checked: bool


def hash_of(text: str) -> int:
    return int(hashes_of(encode([text]))[0])


def names_of(label: Label | None) -> list[str]:
    return list(label) if isinstance(label, tuple) else [str(label)]


def stored_among(index: BaseIndex, hashes: Sequence[int]) -> list[int]:
    """Those of these texts that the index holds."""
    if not stats_of(index):
        return []
    with index._runtime.snapshot() as searcher:
        return fetch_all(searcher, np.unique(np.array(hashes, np.uint64))).hashes.tolist()


def copies_of(index: BaseIndex, text_hash: int) -> list[Document]:
    """The stored documents that have this text. A label's description is not one of them."""
    if not stats_of(index):
        return []
    with index._runtime.snapshot() as searcher:
        found = searcher.describe(np.array([text_hash], np.uint64), None).get(text_hash, [])
    return [copy for copy in found if copy.provenance != "description"]


def stored_as(index: BaseIndex, hashes: Iterable[int]) -> Counter[Stored]:
    """What the index says of each document of these texts. Copies without ids are counted."""
    return Counter(
        Stored(shown_id(copy.id, text_hash), copy.label, bool(copy.checked))
        for text_hash in hashes
        for copy in copies_of(index, text_hash)
    )


def can_restore(stored: Iterable[Stored]) -> bool:
    """One id names all the copies that lack their own, so those can get only one label back."""
    labelled = {(each.id, each.label) for each in stored}
    return len(labelled) == len(dict(labelled))


class LabelChange:
    """Notes what the index says of some texts before and after a `with` block that changes them."""

    def __init__(self, index: BaseIndex, hashes: Sequence[int]) -> None:
        self._index, self._hashes = index, hashes

    def __enter__(self) -> Self:
        self.before = stored_as(self._index, self._hashes)
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is None:
            self.after = stored_as(self._index, self._hashes)

    def undo(self) -> None:
        """Put the texts back as they were.

        Raises:
            UsageError: Someone has changed one of them since, and would lose that change.
        """
        if stored_as(self._index, self._hashes) != self.after:
            raise UsageError("that text has been changed elsewhere since, so it stays as it is now")
        if added := {each.id for each in self.after} - {each.id for each in self.before}:
            self._index.forget(ids=added)
        for old in self.before.keys() - self.after.keys():
            self._index.relabel(ids=[old.id], to=old.label, checked=old.checked)


def store(index: BaseIndex, text: str, label: Any) -> LabelChange:
    """Learn a text, or correct it if the index holds it."""
    with LabelChange(index, [hash_of(text)]) as change:
        if change.before:
            index.relabel(ids={each.id for each in change.before}, to=label)
        elif index.add([text], [label]).skipped:
            raise UsageError("the text is blank")
    return change
