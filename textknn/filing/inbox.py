"""Lists and classifies the files that are to be filed, and tells which must not be touched."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple

from textknn.common.display import display_path
from textknn.common.errors import InputError
from textknn.common.settings import QueryOptions
from textknn.filing.journal import Version
from textknn.index.base import BaseIndex
from textknn.readers import read
from textknn.readers.containers.folders import Excluded
from textknn.readers.layout import is_hidden
from textknn.readers.placements import word_sketch

BEING_WRITTEN = "still being written"
A_FOLDER = "a folder"

_A_LINK = "a link to a file elsewhere"
_A_SAVED_PAGE = "part of a saved web page"
_GUESSES = 3
_QUIET_SECONDS = 1.0  # A file must have been left alone for this long.
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp")
_CHECKOUTS = (".git", ".hg", ".svn")
_PAGES = (".html", ".htm", ".xhtml")
# Browsers put a page's pictures in a folder such as page_files, page-Dateien or page_fichiers.
_PAGE_FOLDER = re.compile(r"(.+)[-_.][^\W\d_]+")


@dataclass
class Filed:
    """What became of one file.

    Attributes:
        destination: Where it is now, or would be after a dry run. None if it was left.
        label: The best guess, also when that was too unsure to act on. None if there is none.
        guesses: Up to three labels with their probabilities, best first.
        reason: Why it was left, such as "unsure".
        failed: Whether it should have been filed, but could not be.
    """

    source: str
    destination: str | None
    label: str | None
    confidence: float
    guesses: list[tuple[str, float]] = field(default_factory=list)
    reason: str | None = None
    failed: bool = False

    def record(self) -> dict[str, Any]:
        """As a dict that fits in JSON."""
        return vars(self) | {
            "source": display_path(self.source),
            "destination": self.destination and display_path(self.destination),
            "guesses": [{"label": label, "confidence": p} for label, p in self.guesses],
        }


class InboxFile(NamedTuple):
    """A file with its guesses, and what it was like when it was read.

    Attributes:
        content, sketch: As in `Placement`.
    """

    result: Filed
    version: Version | None = None
    content: int | None = None
    sketch: int = 0


def list_inbox(sources: list[str], excluded: Excluded, recursive: bool) -> Iterator[Filed]:
    """What the sources hold that is not hidden. Whatever must not even be read has a `reason`."""
    for source in sources:
        whole = _kept_whole(source)
        if whole and (len(sources) > 1 or not os.path.isdir(source)):  # As after a shell's `*`.
            yield Filed(source, None, None, 0.0, reason=whole)
        elif os.path.isdir(source):
            yield from _list_folder(source, excluded, recursive)
        else:
            yield Filed(source, None, None, 0.0, reason=_A_LINK if os.path.islink(source) else None)


def _list_folder(top: str, excluded: Excluded, recursive: bool) -> Iterator[Filed]:
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            if folder == top:
                raise InputError(f"cannot read {display_path(top)}: {error.strerror}") from None
            yield Filed(folder, None, None, 0.0, reason=f"cannot be opened: {error.strerror}")
            continue
        inner = []
        page_folders = _page_folders(entries)
        for entry in entries:
            if is_hidden(entry.name) or excluded.holds_entry(entry):
                continue
            reason = _A_LINK if entry.is_symlink() else _kept_whole(entry.path, page_folders)
            if not reason and entry.is_dir() and recursive:
                inner.append(entry.path)
                continue
            if not reason and not entry.is_file():
                reason = A_FOLDER if entry.is_dir() else "not a regular file"
            yield Filed(entry.path, None, None, 0.0, reason=reason)
        folders += reversed(inner)


def _page_folders(entries: Iterable[os.DirEntry[str]]) -> set[str]:
    """The names, less their endings, of the folders that could belong to saved pages."""
    found = (_PAGE_FOLDER.fullmatch(entry.name) for entry in entries if entry.is_dir())
    return {match[1] for match in found if match}


def _kept_whole(path: str, page_folders: set[str] | None = None) -> str | None:
    """Why a file or folder is part of something that filing would break, if it is."""
    folder, name = os.path.split(os.path.normpath(path))
    if os.path.isdir(path):
        if any(os.path.lexists(os.path.join(path, marker)) for marker in _CHECKOUTS):
            return "a checkout"
        match = _PAGE_FOLDER.fullmatch(name)
        is_page = match and any(os.path.isfile(os.path.join(folder, match[1] + e)) for e in _PAGES)
        return _A_SAVED_PAGE if is_page else None
    stem, ending = os.path.splitext(name)
    if ending.lower() not in _PAGES:
        return None
    if page_folders is None:
        with contextlib.suppress(OSError), os.scandir(folder or ".") as entries:
            page_folders = _page_folders(entries)
    return _A_SAVED_PAGE if stem in (page_folders or ()) else None


def classify_files(
    index: BaseIndex,
    listed: list[Filed],
    reading: Mapping[str, Any],
    options: QueryOptions,
    progress: Callable[[int], object] | None,
) -> list[InboxFile]:
    """Gives the listed files their guesses, and a `reason` if they must stay whatever those are."""
    started = time.time()
    files = {result.source: InboxFile(result) for result in listed}
    paths = [path for path, file in files.items() if not file.result.reason]
    # Only a file that is read under a label gets a stamp.
    reader = read(*paths, **{**reading, "label": "inbox"})
    index._runtime.prepare_reader(reader)
    kept, sent = tee((file, Version.of(file.path)) for file in reader.files())
    texts = (file.document.text if file.document else "" for file, _ in sent)
    for (file, version), answer in zip(kept, index.classify_many(texts, **options), strict=True):
        guesses = list(islice(answer.probabilities.items(), 0 if answer.is_empty else _GUESSES))
        label = guesses[0][0] if guesses else None
        result = Filed(file.path, None, label, answer.confidence, guesses, file.reason)
        content, sketch = None, 0
        # If the index has this text, its bytes may also be those of the file that it learned.
        if file.document and file.document.stamp and not answer.stored:
            content, sketch = file.document.stamp.content, word_sketch(file.document.text)
        files[file.path] = InboxFile(result, version, content, sketch)
        if progress:
            progress(1)

    # A file that was saved just now may be written to again. If it is, its version will differ.
    now = time.time()
    times = [file.version.modified for file in files.values() if file.version]
    time.sleep(max([0, *(t + _QUIET_SECONDS - now for t in times if t <= now)]))
    being_written = set(_open_for_writing())
    for result, version, *_ in files.values():
        real = Path(os.path.realpath(result.source))
        is_new = version is not None and started < version.modified <= now
        if is_new or str(real) in being_written or real.suffix.lower() in _UNFINISHED:
            result.reason = BEING_WRITTEN
    # A file that was neither read nor held back is a second name for one that was.
    return [file for file in files.values() if file.version or file.result.reason]


def _open_for_writing() -> Iterator[str]:
    """The files that processes have open for writing, as far as Linux shows them to this user."""
    import psutil

    for process in psutil.process_iter(["open_files"]) if sys.platform == "linux" else ():
        yield from (file.path for file in process.info["open_files"] or () if file.mode != "r")
