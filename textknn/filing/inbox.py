"""Classifies the files that are to be filed, and tells which of them must not be touched."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

from textknn.filing.journal import Version
from textknn.index.base import BaseIndex
from textknn.readers import Reader
from textknn.settings import QueryOptions

BEING_WRITTEN = "still being written"

_GUESSES = 3
_QUIET_SECONDS = 1.0  # A file must have been left alone for this long.
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp")


class InboxFile(NamedTuple):
    """A file, as it was when it was classified.

    Attributes:
        guesses: The likeliest labels, best first, with their probabilities.
        reason: Why it must stay whatever its label is, if it must.
    """

    path: str
    version: Version | None
    guesses: list[tuple[str, float]]
    confidence: float
    reason: str | None


def classify_files(
    index: BaseIndex,
    reader: Reader,
    options: QueryOptions,
    progress: Callable[[int], object] | None,
) -> list[InboxFile]:
    """Every visible file of the reader's sources. Their texts are not kept."""
    started = time.time()
    kept, sent = tee((file, Version.of(file.path)) for file in reader.files())
    texts = (file.document.text if file.document else "" for file, _ in sent)
    relative = tuple(os.path.join(os.getcwd(), p) for p in reader.paths if not os.path.isabs(p))
    files = []
    for (file, version), answer in zip(kept, index.classify_many(texts, **options), strict=True):
        guesses = list(islice(answer.probabilities.items(), _GUESSES)) if answer.label else []
        files.append(
            InboxFile(
                _as_given(file.path, relative), version, guesses, answer.confidence, file.reason
            )
        )
        if progress:
            progress(1)

    now = time.time()
    times = [file.version.modified for file in files if file.version]
    time.sleep(max([0, *(t + _QUIET_SECONDS - now for t in times if t <= now)]))
    sources = {Path(source).resolve() for source in reader.paths}
    being_written = set(_open_for_writing())

    def reason(file: InboxFile) -> str | None:
        real = Path(os.path.realpath(file.path))
        if os.path.islink(file.path) or sources.isdisjoint([real, *real.parents]):
            return file.reason or "a link to a file elsewhere"
        is_new = file.version is not None and started < file.version.modified <= now
        is_unfinished = str(real) in being_written or real.suffix.lower() in _UNFINISHED
        return BEING_WRITTEN if is_new or is_unfinished else file.reason

    return [file._replace(reason=reason(file)) for file in files]


def _as_given(path: str, relative_sources: tuple[str, ...]) -> str:
    """A path in a source that was given relative to the working folder is shown that way too."""
    here = os.path.join(os.getcwd(), "")
    return path.removeprefix(here) if path.startswith(relative_sources) else path


def _open_for_writing() -> Iterator[str]:
    """The files that processes have open for writing, as far as Linux shows them to this user."""
    import psutil

    for process in psutil.process_iter(["open_files"]) if sys.platform == "linux" else ():
        yield from (file.path for file in process.info["open_files"] or () if file.mode != "r")
