"""What one pass over the sources decided and left out."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain

from textknn.common.display import display_path
from textknn.engine.records.source import SourceReport

_PLACES_SHOWN = 3
_NOTES_SHOWN = 20


class _Places:
    """How often something happened, and the first few places where it did."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[str] = []

    def add(self, places: list[str], count: int = 1) -> None:
        self.count += count
        self.first += map(display_path, places[: _PLACES_SHOWN - len(self.first)])

    def __str__(self) -> str:
        rest = self.count - len(self.first)
        return ", ".join(self.first) + (f" and {rest:,} more" if rest else "")


class ReadReport(SourceReport):
    """The notes and the skipped files and rows of one pass. Only a few of each are named.

    Attributes:
        formats: The name and the kind of each format that was read.
        packed: For each folder in a zip or tar file that `file` has filled, its record of
            placements, and a test of whether it has a certain subfolder.
    """

    def __init__(self, sources: list[str] | None = None) -> None:
        super().__init__(sources)
        self.formats: set[str] = set()
        self.packed: dict[str, tuple[bytes, Callable[[str], bool]]] = {}
        self._notes: dict[str, _Places] = defaultdict(_Places)
        self._skips: dict[str, _Places] = defaultdict(_Places)
        self._left_out: dict[str, _Places] = defaultdict(_Places)
        self._errors: list[str] = []
        self._other_notes = _Places()

    def _places_of(self, remark: str) -> _Places:
        if remark in self._notes or len(self._notes) < _NOTES_SHOWN:
            return self._notes[remark]
        return self._other_notes

    def note(self, remark: str, place: str) -> None:
        self._places_of(remark).add([place])

    def skip(self, reason: str, place: str) -> None:
        self._skips[reason].add([place])
        self.skipped += 1

    def leave_out(self, part: str, place: str) -> None:
        """Counts a part of a document that was not read, such as an attachment."""
        self._left_out[part].add([place])

    def add_error(self, message: str) -> None:
        """Keeps the message that explains why a file was skipped."""
        if len(self._errors) < _NOTES_SHOWN:
            self._errors.append(message)

    def merge(self, later: "ReadReport") -> None:
        """Adds the notes and the skipped files of a report on one file."""
        self.skipped += later.skipped
        self.formats |= later.formats
        self._other_notes.count += later._other_notes.count
        for remark, places in later._notes.items():
            self._places_of(remark).add(places.first, places.count)
        for ours, theirs in (self._skips, later._skips), (self._left_out, later._left_out):
            for reason, places in theirs.items():
                ours[reason].add(places.first, places.count)
        for message in later._errors:
            self.add_error(message)

    def why_skipped(self) -> str | None:
        """The first error or reason for skipping something."""
        return next(chain(self._errors, self._skips), None)

    def count(self, reason: str) -> int:
        return self._skips.get(reason, _Places()).count

    def lines(self) -> list[str]:
        lines = [f"{places}: {remark}" for remark, places in self._notes.items()]
        if self._other_notes.count:
            lines.append(f"and {self._other_notes.count:,} more such notes")
        for verb, counts in ("left out", self._left_out), ("skipped", self._skips):
            lines += [f"{verb} {found.count:,} ({why}): {found}" for why, found in counts.items()]
        return lines + self._errors
