"""An archive's record of the files that `file` placed in it.

The record is a hidden JSON Lines file at the top of the archive. It therefore goes wherever the
archive goes, and outlives any index or journal. `filed.py` recognises the files from it.
"""

import contextlib
import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from textknn.common.display import display_path
from textknn.common.errors import InputError
from textknn.readers.stamps import hash_of

RECORD = ".textknn-filed"

_SKETCH_BYTES = 64
_SKETCHED_CHARACTERS = 100_000
_WORD = re.compile(r"\w+")


class Placement(NamedTuple):
    """A file that was put into a label's folder, or left in the inbox as unsure.

    Attributes:
        folder: The label's folder, inside the archive. None if the file was left.
        name: The file's name there. None if it was left, or has been forgotten.
        content: Its `Stamp.content`. None if that is not known, or would not tell it from a
            person's copy of the same document.
        sketch: Its `word_sketch`, by which it is known after an edit.
        size, modified: Its size and time of modification, which a new name does not change.
        filed_at: When it was filed.
        folder_inode: By this, the folder is known after it has been renamed.
        journal: The journal that names the file too, unless that is beside the index.
    """

    folder: str | None = None
    name: str | None = None
    content: int | None = None
    sketch: int = 0
    size: int | None = None
    modified: float = 0
    filed_at: float = 0
    folder_inode: int | None = None
    journal: str | None = None

    @classmethod
    def of_entry(cls, entry: Mapping[str, Any]) -> "Placement":
        """As much of a placement as an entry of the journal tells."""
        path = Path(entry["destination"]).relative_to(entry["target"])
        folder, _, name = display_path(path.as_posix()).rpartition("/")
        return cls(folder, name, size=entry["size"], modified=entry["modified"])

    @property
    def key(self) -> tuple[object, ...]:
        """What it has in common with its entry in the journal."""
        return self.folder, self.name, self.size, self.modified

    def line(self) -> bytes:
        return json.dumps({k: v for k, v in self._asdict().items() if v is not None}).encode()


def placements_in(record: bytes) -> Iterator[Placement]:
    for line in record.splitlines():
        with contextlib.suppress(ValueError, TypeError):  # A full disk cut the line short.
            yield Placement(**json.loads(line))


def read_placements(archive: str) -> list[Placement]:
    """Those in a folder's record, oldest first. Raises `InputError` if that cannot be opened."""
    path = Path(archive, RECORD)
    try:
        return list(placements_in(path.read_bytes())) if os.path.isfile(path) else []
    except OSError as error:
        raise InputError(
            f"cannot read {display_path(str(path))}, which tells the files that textknn filed "
            f"from a person's: {error.strerror}"
        ) from None


def found_in(placements: Iterable[Placement], files: Iterable[Path]) -> set[Placement]:
    """The placements whose files are among these, unchanged but for their names."""
    by_version = defaultdict(list)
    for placed in placements:
        by_version[placed.size, placed.modified].append(placed)
    found: set[Placement] = set()
    for file in files if by_version else ():
        with contextlib.suppress(OSError):
            status = file.stat()
            if alike := by_version.get((status.st_size, status.st_mtime)):
                content = hash_of([file.read_bytes()])
                found.update(placed for placed in alike if placed.content in (content, None))
    return found


def default_journal(index: Path) -> Path:
    return index.with_name(f".{index.name}-filing")


def run_entries(run: Path) -> Iterator[dict[str, Any]]:
    for line in run.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # A full disk cut the line short.
            yield json.loads(line)


def journal_entries(journals: Iterable[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each entry of these journals, with its run's file."""
    runs = (run for journal in journals for run in sorted(journal.glob("[0-9]" * 9 + ".jsonl")))
    return ((run, entry) for run in runs for entry in run_entries(run))


def unrecorded_placements(archive: str, journals: Iterable[Path]) -> list[Placement]:
    """What only the journals know of an archive.

    Version 0.2 kept no record, and `mv archive/* elsewhere` leaves the hidden file behind.
    """
    has_record = os.path.isfile(os.path.join(archive, RECORD))
    is_folder = functools.cache(os.path.isdir)

    def is_here(placed: Placement, target: str) -> bool:
        folder = os.path.join(archive, str(placed.folder))
        if target == archive or not is_folder(folder):
            return target == archive
        try:
            return os.path.getsize(os.path.join(folder, str(placed.name))) == placed.size
        except OSError:
            return not is_folder(target)  # The archive was moved, and then the file too.

    entries = (e for _, e in journal_entries(journals) if not (has_record and e.get("recorded")))
    found = ((Placement.of_entry(entry), entry["target"]) for entry in entries)
    return [placed for placed, target in found if is_here(placed, target)]


def word_sketch(text: str) -> int:
    """A MinHash of a text's words, with one byte for each bucket. No word can be read from it."""
    least: dict[int, int] = {}
    for word in set(_WORD.findall(text[:_SKETCHED_CHARACTERS].casefold())):
        value, bucket = divmod(xxh3_64_intdigest(word.encode(errors="replace")), _SKETCH_BYTES)
        least[bucket] = min(value, least.get(bucket, value))
    return sum((value % 255 + 1) << 8 * bucket for bucket, value in least.items())


def share_kept(earlier: int, later: int) -> float:
    """From two sketches, about what share of the earlier text's words the later one has."""
    pairs = zip(earlier.to_bytes(_SKETCH_BYTES), later.to_bytes(_SKETCH_BYTES), strict=True)
    kept = [before == after for before, after in pairs if before]
    return sum(kept) / len(kept)
