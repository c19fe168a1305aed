"""Tells the files that `file` placed from those that a person did, as an archive is read.

A placed file is textknn's own answer for as long as it stays in its label's folder, however it is
renamed or edited. In another label's folder it is a correction. A file that was left as unsure, and
that a person then filed, is a hard case.
"""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from textknn.engine.records.document import Document, Stamp
from textknn.engine.records.source import Holds
from textknn.readers.context import Batches, DocumentBatch, PendingText
from textknn.readers.placements import (
    Placement,
    found_in,
    journal_entries,
    placements_in,
    read_placements,
    share_kept,
    unrecorded_placements,
    word_sketch,
)
from textknn.readers.report import ReadReport

# How many of its words an edited file must have kept. Under another name, more are needed, because
# it could be any other document of its kind.
_KEPT_UNDER_ITS_NAME = 0.25
_KEPT_UNDER_ANOTHER = 0.5

_Version = tuple[int | None, float]  # A size and a time of modification.


def _version(path: str) -> _Version:
    try:
        status = os.stat(path)
    except OSError:
        return None, 0
    return status.st_size, status.st_mtime


class _Archive:
    """The placements in one folder of label folders."""

    def __init__(
        self, root: str, placements: Iterable[Placement], has_folder: Callable[[str], bool]
    ) -> None:
        self.root, self._has_folder = root, has_folder
        self._by_content: dict[int | None, list[Placement]] = defaultdict(list)
        self._by_path: dict[str, Placement] = {}
        self._homes_of = functools.cache(self._homes)
        self._at_home: list[tuple[str, Placement]] = []
        for placed in placements:
            self._by_content[placed.content].append(placed)
            for folder in self._homes_of(placed.folder, placed.folder_inode):
                self._at_home.append((folder, placed))
                self._by_path[f"{folder}/{placed.name}"] = placed
        # Without a hash, a file that has left its place is known by its size and time.
        self._by_version: dict[_Version, list[Placement]] = defaultdict(list)
        for placed in self._by_content[None]:
            homes = self._homes_of(placed.folder, placed.folder_inode)
            if not any(os.path.exists(f"{root}/{home}/{placed.name}") for home in homes):
                self._by_version[placed.size, placed.modified].append(placed)

    def _homes(self, folder: str | None, inode: int | None) -> set[str]:
        """What a label's folder is called now. There is none if it has been merged into another."""
        if folder is None:
            return set()
        homes = {folder} if self._has_folder(folder) else set()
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

    @functools.cached_property
    def _changed(self) -> dict[str, list[Placement]]:
        """By folder, the placements whose files have been edited or deleted, and not just moved."""
        absent = [
            (folder, placed)
            for folder, placed in self._at_home
            if placed.sketch
            and _version(f"{self.root}/{folder}/{placed.name}") != (placed.size, placed.modified)
        ]
        moved = found_in((placed for _, placed in absent), Path(self.root).rglob("*"))
        changed = defaultdict(list)
        for folder, placed in absent:
            if placed not in moved:
                changed[folder].append(placed)
        return changed

    @functools.cached_property
    def _in_place(self) -> set[Placement]:
        """The placements that still have a file under their name."""
        return {p for path, p in self._by_path.items() if os.path.exists(f"{self.root}/{path}")}

    def provenance(self, path: str, content: int | None, text: str | None) -> str | None:
        """That of the file at this path in the archive. Without its text, an edit hides it."""
        folders = set(map(str, PurePosixPath(path).parents))
        same = self._by_content.get(content, []) if content else []
        alike = []
        if self._by_version and not same:
            alike = self._by_version.get(_version(f"{self.root}/{path}"), [])
        for placed in same or alike:
            homes = self._homes_of(placed.folder, placed.folder_inode)
            if not folders.isdisjoint(homes):
                return "answer"
            # If its folder is gone, a person has moved all of that at once, and checked nothing.
            if placed.folder and not homes and (same or path.endswith(f"/{placed.name}")):
                return "answer"
        if any(placed.folder for placed in same):
            return "correction"
        if same:
            return "hard"
        if text is not None and self._is_edited(path, folders, text):
            return "answer"
        return "correction" if any(path.endswith(f"/{p.name}") for p in alike) else None

    def _is_edited(self, path: str, folders: set[str], text: str) -> bool:
        """Whether a file, which lies in these folders, is a placed one with changes."""
        named = self._by_path.get(path)
        version = _version(f"{self.root}/{path}")
        if named and (not named.sketch or version == (named.size, named.modified)):
            return True
        changed = [placed for folder in folders for placed in self._changed.get(folder, ())]
        candidates = [
            (placed.sketch, _KEPT_UNDER_ITS_NAME if placed is named else _KEPT_UNDER_ANOTHER)
            for placed in changed
            if placed is named or (placed.filed_at <= version[1] and placed not in self._in_place)
        ]
        sketch = word_sketch(text) if candidates else 0
        return any(share_kept(earlier, sketch) >= least for earlier, least in candidates)


class FiledFiles:
    """Gives files their provenance, for one pass over some sources.

    Args:
        indexes: The paths of indexes, beside which there may be journals.
        report: That of the pass, which collects the records in zip and tar files.
    """

    def __init__(self, indexes: Iterable[str], report: ReadReport) -> None:
        self._indexes, self._packed = indexes, report.packed
        self._archive_at = functools.cache(self._open)
        self._archives_above = functools.lru_cache(maxsize=256)(self._find)

    @functools.cached_property
    def _journals(self) -> list[Path]:
        """Those of any index in the same folders, since an index may have been renamed."""
        folders = {Path(index).resolve().parent for index in self._indexes}
        journals = (journal for folder in folders for journal in folder.glob(".*-filing"))
        return [journal for journal in journals if os.access(journal, os.R_OK)]

    @functools.cached_property
    def _targets(self) -> set[str]:
        return {entry["target"] for _, entry in journal_entries(self._journals)}

    def _open(self, folder: str, is_source: bool) -> _Archive | None:
        if folder in self._packed:
            record, has_folder = self._packed[folder]
            return _Archive(folder, placements_in(record), has_folder)
        placements = read_placements(folder)
        if is_source or folder in self._targets:
            placements = unrecorded_placements(folder, self._journals) + placements
        if not placements:
            return None
        return _Archive(folder, placements, lambda name: os.path.isdir(os.path.join(folder, name)))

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
