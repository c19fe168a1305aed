"""Classifies the files that are to be filed, and tells which of them must not be touched."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice, tee
from pathlib import Path
from typing import Any

from textknn.filing.journal import Version
from textknn.index.base import BaseIndex
from textknn.readers import Reader
from textknn.readers.report import display_path
from textknn.settings import QueryOptions

BEING_WRITTEN = "still being written"

_GUESSES = 3
_QUIET_SECONDS = 1.0  # A file must have been left alone for this long.
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".download", ".tmp")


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


def classify_files(
    index: BaseIndex,
    reader: Reader,
    options: QueryOptions,
    progress: Callable[[int], object] | None,
) -> list[tuple[Filed, Version | None]]:
    """Each visible file's guesses, and its version when it was read. The texts are not kept.

    A file has a `reason` if it must stay whatever its label is.
    """
    started = time.time()
    kept, sent = tee((file, Version.of(file.path)) for file in reader.files())
    texts = (file.document.text if file.document else "" for file, _ in sent)
    files = []
    for (file, version), answer in zip(kept, index.classify_many(texts, **options), strict=True):
        guesses = list(islice(answer.probabilities.items(), _GUESSES)) if answer.label else []
        label = guesses[0][0] if guesses else None
        result = Filed(file.path, None, label, answer.confidence, guesses, file.reason)
        files.append((result, version))
        if progress:
            progress(1)

    # A file that was saved just now may be written to again. If it is, its version will differ.
    now = time.time()
    times = [version.modified for _, version in files if version]
    time.sleep(max([0, *(t + _QUIET_SECONDS - now for t in times if t <= now)]))
    sources = {Path(source).resolve() for source in reader.paths}
    being_written = set(_open_for_writing())
    for result, version in files:
        real = Path(os.path.realpath(result.source))
        is_new = version is not None and started < version.modified <= now
        if os.path.islink(result.source) or sources.isdisjoint([real, *real.parents]):
            result.reason = result.reason or "a link to a file elsewhere"
        elif is_new or str(real) in being_written or real.suffix.lower() in _UNFINISHED:
            result.reason = BEING_WRITTEN
    return files


def _open_for_writing() -> Iterator[str]:
    """The files that processes have open for writing, as far as Linux shows them to this user."""
    import psutil

    for process in psutil.process_iter(["open_files"]) if sys.platform == "linux" else ():
        yield from (file.path for file in process.info["open_files"] or () if file.mode != "r")
