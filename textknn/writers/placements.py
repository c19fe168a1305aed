"""Keeps an archive's record of what was placed in it, which `readers/placements.py` describes."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from textknn.readers.placements import RECORD, Placement, read_placements, unrecorded_placements
from textknn.writers.files import failures_named, open_output


def add_placements(archive: str, placements: Iterable[Placement]) -> None:
    """Appends to the record, which whoever may read the archive may read too."""
    if not (lines := [placed.line() for placed in placements]):
        return
    path = os.path.join(archive, RECORD)
    mode = os.stat(archive).st_mode & 0o666
    with (
        failures_named(path),
        open(path, "ab", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        # The line end comes first, so that a line which a full disk cut short spoils no other.
        file.write(b"\n" + b"\n".join(lines))


def complete_record(archive: str, journals: Iterable[Path], more: Iterable[Placement] = ()) -> None:
    """Adds what only the journals know, and `more`, unless the record has them."""
    known = set(read_placements(archive))
    wanted = dict.fromkeys([*unrecorded_placements(archive, journals), *more])
    add_placements(archive, (placed for placed in wanted if placed not in known))


def change_placements(archive: str, change: Callable[[Placement], Placement | None]) -> None:
    """Replaces each placement by what `change` gives, or drops it. An empty record is removed."""
    before = read_placements(archive)
    after = [placed for placed in map(change, before) if placed is not None]
    path = Path(archive, RECORD)
    if after == before:
        return
    with failures_named(path):
        if after:
            with open_output(path) as file:
                file.write(b"\n".join(placed.line() for placed in after))
        else:
            path.unlink()
