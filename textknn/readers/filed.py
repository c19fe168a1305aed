"""Tells the files that `file` placed from those that a person did, as an archive is read.

A placed file is textknn's own answer for as long as it stays in its label's folder, however it is
renamed or edited. In another label's folder it is a correction. A file that was left as unsure, and
that a person then filed, is a hard case.
"""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from textknn.model.document import Document, Stamp
from textknn.model.source import Holds
from textknn.readers.context import Batches, DocumentBatch, PendingText
from textknn.readers.placements import (
    Placement,
    found_in,
    overlap,
    read_placements,
    unrecorded_placements,
    word_sketch,
)

# How many of its words an edited file must have kept. Under another name, more are needed, because
# it could be any other document of its kind.
_OVERLAP_UNDER_ITS_NAME = 0.25
_OVERLAP_UNDER_ANOTHER = 0.6

_Version = tuple[int | None, float]  # A size and a time of modification.


def _version(path: str) -> _Version:
    try:
        status = os.stat(path)
    except OSError:
        return None, 0
    return status.st_size, status.st_mtime


class _Archive:
    """The placements in one folder of label folders."""

    def __init__(self, root: str, placements: list[Placement]) -> None:
        self.root = root
        self._by_content: dict[int | None, list[Placement]] = defaultdict(list)
        self._by_folder: dict[str, list[Placement]] = defaultdict(list)
        self._by_path: dict[str, Placement] = {}
        homes = functools.cache(self._homes)
        for placed in placements:
            self._by_content[placed.content].append(placed)
            for folder in homes(placed.folder, placed.folder_inode) if placed.folder else ():
                self._by_folder[folder].append(placed)
                self._by_path[f"{folder}/{placed.name}"] = placed
        self._homes_of = lambda placed: homes(placed.folder, placed.folder_inode)
        self._strays_in = functools.cache(self._find_strays)
        # Without a hash, a file that has left its place is known by its size and time.
        self._by_version: dict[_Version, list[Placement]] = defaultdict(list)
        for placed in self._by_content[None]:
            if not any(os.path.exists(f"{root}/{f}/{placed.name}") for f in self._homes_of(placed)):
                self._by_version[placed.size, placed.modified].append(placed)

    def _homes(self, folder: str, inode: int | None) -> set[str]:
        """What a label's folder is called now. There is none if it has been merged into another."""
        homes = {folder} if os.path.isdir(os.path.join(self.root, folder)) else set()
        return homes | ({self._folders[inode]} if inode in self._folders else set())

    @functools.cached_property
    def _folders(self) -> dict[int | None, str]:
        """The archive's folders, by inode."""
        found: dict[int | None, str] = {}
        for folder, _, _ in os.walk(self.root):
            with contextlib.suppress(OSError):
                found[os.stat(folder).st_ino] = Path(folder).relative_to(self.root).as_posix()
        found.pop(0, None)  # Some file systems have no inodes.
        return found

    def _find_strays(self, folder: str) -> list[Placement]:
        """A folder's placements whose files are not in it as they were, under any name."""
        home = os.path.join(self.root, folder)
        strays = [
            placed
            for placed in self._by_folder[folder]
            if self._by_path[f"{folder}/{placed.name}"] is not placed
            or not os.path.exists(f"{home}/{placed.name}")
        ]
        renamed = found_in(strays, Path(home).rglob("*"))
        return [placed for placed in strays if placed.sketch and placed not in renamed]

    def provenance(self, path: str, content: int | None, text: str | None) -> str | None:
        """That of the file at this path in the archive. Without its text, an edit hides it."""
        folders = set(map(str, PurePosixPath(path).parents))
        version = functools.partial(_version, f"{self.root}/{path}")
        same = self._by_content.get(content, []) if content else []
        alike = self._by_version.get(version(), []) if self._by_version and not same else []
        for placed in same or alike:
            homes = self._homes_of(placed) if placed.folder else None
            # If its folder is gone, a person has moved all of that at once, and checked nothing.
            if homes and not folders.isdisjoint(homes):
                return "answer"
            if homes == set() and (same or path.endswith(f"/{placed.name}")):
                return "answer"
        if any(placed.folder for placed in same):
            return "correction"
        if same:
            return "hard"
        named = self._by_path.get(path)
        if text is not None and self._is_edited(named, folders, version()[1], text):
            return "answer"
        return "correction" if any(path.endswith(f"/{p.name}") for p in alike) else None

    def _is_edited(
        self, named: Placement | None, folders: set[str], modified: float, text: str
    ) -> bool:
        """Whether a file is a placed one with changes. `named` was placed under its name."""
        if named and not named.sketch:
            return True
        strays = (p for f in folders & self._by_folder.keys() for p in self._strays_in(f))
        candidates = [(p.sketch, _OVERLAP_UNDER_ANOTHER) for p in strays if p.filed_at <= modified]
        if named:
            candidates.append((named.sketch, _OVERLAP_UNDER_ITS_NAME))
        sketch = word_sketch(text) if candidates else 0
        return any(overlap(sketch, earlier) >= least for earlier, least in candidates)


class FiledFiles:
    """Gives files their provenance, for one pass over some sources.

    Args:
        indexes: The paths of indexes, beside which an earlier version may have left journals.
    """

    def __init__(self, indexes: Iterable[str]) -> None:
        self._folders_of_indexes = {Path(index).resolve().parent for index in indexes}
        self._archive_at = functools.cache(self._open)
        self._archives_above = functools.lru_cache(maxsize=256)(self._find)

    @functools.cached_property
    def _unrecorded(self) -> dict[str | None, list[Placement]]:
        """By archive. Under None are those of archives that have since been moved."""
        found: dict[str | None, list[Placement]] = defaultdict(list)
        current = functools.cache(lambda archive: archive if os.path.isdir(archive) else None)
        for folder in self._folders_of_indexes:
            for journal in folder.glob(".*-filing"):
                with contextlib.suppress(PermissionError):  # It is another user's.
                    for archive, placed in unrecorded_placements(journal):
                        found[current(archive)].append(placed)
        return found

    def _open(self, folder: str, is_source: bool) -> _Archive | None:
        placements = self._unrecorded.get(folder, []) + read_placements(folder)
        if is_source and (moved := self._unrecorded.get(None)):
            names = set(os.listdir(folder))
            placements += [p for p in moved if str(p.folder).partition("/")[0] in names]
        return _Archive(folder, placements) if placements else None

    def _find(self, source: str, folder: str) -> list[tuple[_Archive, str]]:
        """Each archive that a folder lies in, and the folder's path in it."""
        real = Path(os.path.realpath(folder))
        archives = (self._archive_at(str(top), str(top) == source) for top in real.parents)
        return [(a, real.relative_to(a.root).as_posix()) for a in archives if a]

    def provenance(self, source: str, stamp: Stamp, text: str | None = None) -> str | None:
        folder, name = _location(source, stamp)
        for archive, inside in self._archives_above(source, folder):
            if provenance := archive.provenance(f"{inside}/{name}", stamp.content or 0, text):
                return provenance
        return None

    def without_answers(self, batches: Batches, holds: Holds) -> Batches:
        """Counts and leaves out the answers whose texts would be extracted only to be dropped."""
        for batch in batches:
            pending = batch.pending
            if pending and pending.stamp and self._is_answer(pending) and not holds(pending.stamp):
                pending.context.report.unconfirmed += 1
                batch = DocumentBatch([])
            yield batch

    def _is_answer(self, pending: PendingText) -> bool:
        source, stamp = pending.context.source, pending.stamp
        if pending.row is not None or not (source and stamp):
            return pending.provenance == "answer"
        if stamp.path and not os.path.isdir(source):  # A table names it, and gives it its label.
            return False
        return (self.provenance(source, stamp) or pending.provenance) == "answer"

    def marked(self, batch: DocumentBatch) -> DocumentBatch:
        """The batch with its files marked. They all lie in one folder, which is seldom filed to."""
        first = next(iter(batch.documents), None)
        if not (first and first.stamp and first.source) or first.row is not None:
            return batch
        if not self._archives_above(first.source, _location(first.source, first.stamp)[0]):
            return batch
        return batch._replace(documents=list(map(self._marked, batch.documents)))

    def _marked(self, document: Document) -> Document:
        assert document.source and document.stamp
        provenance = self.provenance(document.source, document.stamp, document.text)
        return document._replace(provenance=provenance or document.provenance)


def _location(source: str, stamp: Stamp) -> tuple[str, str]:
    """A file's folder and name."""
    return os.path.split(os.path.join(source, stamp.path) if stamp.path else source)
