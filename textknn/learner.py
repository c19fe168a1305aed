"""The ways to change an index, apart from where it is stored."""

import abc
import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, Self, Unpack

from textknn.batching import several
from textknn.classifier import Classifier
from textknn.document import Document
from textknn.errors import InputError, UsageError
from textknn.facts import Facts, Profile
from textknn.readers import Reader
from textknn.results import Changes
from textknn.settings import Choices, Method, check_choice, check_choices, resolve
from textknn.store import edits
from textknn.store.writer import Writer

_MISSING: Any = object()


def _nothing_found(reader: Reader) -> InputError:
    why = "; ".join(reader.summary()) if reader.skipped else "it holds no text"
    return InputError(f"there are no documents in {', '.join(reader.sources)}: {why}")


def paired(
    texts: Iterable[str], labels: Iterable[Any], ids: Iterable[Any] | None
) -> Iterator[Document]:
    columns = [several("texts", texts), several("labels", labels)]
    if ids is not None:
        columns.append(several("ids", ids))

    def documents() -> Iterator[Document]:
        for row in zip_longest(*columns, fillvalue=_MISSING):
            if row[0] is _MISSING or row[1] is _MISSING or row[-1] is _MISSING:
                names = "texts and labels" if ids is None else "texts, labels and ids"
                raise UsageError(f"{names} differ in length: give one of each for every document")
            yield Document(*row)

    return documents()


def begun(documents: Iterable[Document]) -> tuple[Iterator[Document], dict[str, Any]]:
    """The documents, with the settings that the first row of an export brings."""
    stream = iter(documents)
    first = list(islice(stream, 1))
    if not isinstance(documents, Reader):
        return chain(first, stream), {}
    if not first:
        raise _nothing_found(documents)
    return chain(first, stream), documents.index_settings


def store_choices(facts: Facts, choices: Choices) -> None:
    facts.profile.choices = check_choices(choices)
    resolve({}, facts.profile.choices, sys.maxsize)  # refuses what cannot work at every size
    facts.profile.changes += facts.texts  # so that confidence is fitted anew


@dataclass(frozen=True)
class Edit:
    """Forgetting, or else relabelling, the documents with some texts, some ids or a label."""

    texts: Iterable[str] | None
    ids: Iterable[Any] | None
    label: Any
    relabels: bool = False
    to: Any = None

    def checked(self) -> Self:
        if (self.texts is not None) + (self.ids is not None) + (self.label is not None) != 1:
            raise UsageError("name the documents by one of texts, ids and label")
        for name, given in ("texts", self.texts), ("ids", self.ids):
            several(name, () if given is None else given)
        return self

    def apply(self, writer: Writer) -> int:
        if self.texts is not None:
            selected = edits.with_texts(writer, self.texts)
        elif self.ids is not None:
            selected = edits.with_ids(writer, self.ids)
        else:
            selected = edits.with_label(writer, self.label)
        if self.relabels:
            return edits.relabel(writer, selected, self.to, self.label)
        return edits.forget(writer, selected)


class Learner(Classifier):
    """The ways to change an index, be it one file or shards."""

    path: Path

    def __init__(
        self,
        memory: int | str | None,
        threads: int | None,
        analyzer: str | None = None,
        keep_text: bool | None = None,
        regression: bool | None = None,
        ordinal: bool | None = None,
    ) -> None:
        super().__init__(memory, threads)
        wishes = {
            "analyzer": analyzer and check_choice("analyzer", analyzer),
            "keep_text": keep_text,
            "regression": ordinal or regression,
            "ordinal": ordinal,
        }
        self._wishes: dict[str, Any] = {
            name: wish for name, wish in wishes.items() if wish is not None
        }

    def _adopt_settings(
        self, profile: Profile, held: int, exported: dict[str, Any], index_name: str
    ) -> bool:
        """Apply this object's settings, and to an empty index an export's. True if any is new."""
        wishes, before = self._wishes, copy.copy(profile)
        if not held and exported:
            check_choice("analyzer", exported.get("analyzer", profile.analyzer))
            kinds = {name: bool(exported.get(name)) for name in ("regression", "ordinal")}
            wishes = kinds | {"analyzer": exported.get("analyzer", profile.analyzer)} | wishes
            profile.choices = check_choices({n: exported.get(n) for n in Method._fields})  # type: ignore[arg-type]
        for name, wish in wishes.items():
            if wish != getattr(profile, name) and held and name != "ordinal":
                raise UsageError(
                    f"{index_name} was built with {name}={getattr(profile, name)}, "
                    "which cannot change: leave that option out, or start a new index"
                )
            setattr(profile, name, wish)
        profile.ordinal &= profile.regression
        return profile != before

    @abc.abstractmethod
    def _learn(
        self,
        documents: Iterable[Document],
        replace: bool,
        sync: bool,
        dry_run: bool,
        progress: Callable[[int], object] | None,
    ) -> Changes: ...

    @abc.abstractmethod
    def _edit(self, edit: Edit, dry_run: bool) -> int: ...

    def add(
        self,
        texts: Iterable[str],
        labels: Iterable[Any],
        ids: Iterable[Any] | None = None,
        *,
        replace: bool = True,
    ) -> Changes:
        """Learn texts, all or none of them. The iterables are streamed.

        Args:
            texts: Strings. Blank ones are skipped.
            labels: One for each text: a name, a list of names, or a number under regression.
                Other numbers are classes, and come back as text.
            ids: A name for each text. Without them, a document is known by its text.
            replace: An id that comes back replaces its document, and a text that comes back with
                another label relabels its copies. False keeps both the old and the new.
        """
        return self.add_documents(paired(texts, labels, ids), replace=replace)

    def add_documents(
        self,
        documents: Iterable[Document],
        *,
        replace: bool = True,
        sync: bool = False,
        dry_run: bool = False,
        progress: Callable[[int], object] | None = None,
    ) -> Changes:
        """Learn documents, such as those of `textknn.read`, all or none of them.

        Args:
            documents: Any iterable of `Document`.
            replace: As in `add`.
            sync: Remove what has left these documents' sources, unless another source holds it.
            dry_run: Count what would change, and change nothing.
            progress: Called with the size of each batch of documents as it is read.
        """
        if sync and not replace:
            raise UsageError("sync cannot be combined with append: choose one")
        several("documents", documents)
        if isinstance(documents, Reader):
            documents.exclude(self.path)
        changes = self._learn(documents, replace, sync, dry_run, progress)
        changes.skipped += documents.skipped if isinstance(documents, Reader) else 0
        return changes

    def forget(
        self,
        texts: Iterable[str] | None = None,
        *,
        ids: Iterable[Any] | None = None,
        label: Any = None,
        dry_run: bool = False,
    ) -> int:
        """Remove the documents with these texts, these ids or this label. Returns how many.

        They stop counting at once. `compact` then clears the last traces from the file.
        """
        return self._edit(Edit(texts, ids, label).checked(), dry_run)

    def relabel(
        self,
        *,
        to: Any,
        texts: Iterable[str] | None = None,
        ids: Iterable[Any] | None = None,
        label: Any = None,
        dry_run: bool = False,
    ) -> int:
        """Correct the documents with these texts or ids, or rename or merge a label.

        Returns how many documents that was.
        """
        return self._edit(Edit(texts, ids, label, relabels=True, to=to).checked(), dry_run)

    @abc.abstractmethod
    def configure(self, **choices: Unpack[Choices]) -> None:
        """Store these choices, in place of any before, as what applies unless others are given."""

    @abc.abstractmethod
    def compact(self, wait: float = 60.0) -> None:
        """Give space back, and clear everything that was forgotten from the file's bytes.

        Raises:
            StorageError: A reader held an older state for more than `wait` seconds.
        """

    @abc.abstractmethod
    def check(self) -> None:
        """Verify the whole index.

        Raises:
            DamagedIndexError: With the first fault found.
        """
