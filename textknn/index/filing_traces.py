"""Takes forgotten files out of what `file` has written: its journals and the archives' records."""

import json
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from textknn.common.errors import StorageError
from textknn.engine.storage import locks
from textknn.readers.placements import (
    Placement,
    default_journal,
    found_in,
    journal_entries,
    read_placements,
    run_entries,
    unrecorded_placements,
)
from textknn.writers.files import failures_named, open_output
from textknn.writers.placements import change_placements, complete_record


class FilingTraces:
    """The filed files that one call of `forget` concerns.

    Args:
        index: The index's path.
        paths: The files and folders that are being forgotten, if it goes by paths.
    """

    def __init__(self, index: Path, paths: Iterable[str]) -> None:
        self._paths = {Path(os.path.realpath(path)) for path in paths}
        self._journals = {default_journal(index)}
        archives = {str(top) for path in self._paths for top in (path, *path.parents)}
        archives.update(entry["target"] for _, entry in journal_entries(self._journals))
        records = {archive: read_placements(archive) for archive in archives}
        recorded = (placed for some in records.values() for placed in some)
        self._journals.update(Path(placed.journal) for placed in recorded if placed.journal)
        self._placements = {
            archive: placements + unrecorded_placements(archive, self._journals)
            for archive, placements in records.items()
        }
        self._learned_contents: set[int] = set()
        self._learned_paths: set[str] = set()

    @property
    def exist(self) -> bool:
        return any(self._placements.values())

    def note_learned(self, files: Iterable[tuple[str, int]]) -> None:
        """Takes the path and the `Stamp.content` of each file whose document is being removed."""
        for path, content in files:
            self._learned_paths.add(path)
            self._learned_contents.add(content)

    def _is_named(self, path: str) -> bool:
        return not self._paths.isdisjoint([Path(path), *Path(path).parents])

    def erase(self, dry_run: bool) -> int:
        """Removes the files' names. Returns how many of the files the index had never learned.

        A placement stays without its name, or a file that is kept would be taken for a person's.
        """
        erased: dict[str, set[Placement]] = {}
        unlearned = set()
        for archive, placements in self._placements.items():
            paths = {p: str(Path(archive, str(p.folder), p.name)) for p in placements if p.name}
            missing = (placed for placed, path in paths.items() if not os.path.exists(path))
            named = (file for path in self._paths for file in chain([path], path.rglob("*")))
            renamed = found_in(missing, named)
            for placed, path in paths.items():
                is_learned = placed.content in self._learned_contents or path in self._learned_paths
                if is_learned or placed in renamed or self._is_named(path):
                    erased.setdefault(archive, set()).add(placed)
                    unlearned.update([] if is_learned else [path])
        if not dry_run:
            for archive in filter(os.path.isdir, erased):
                self._erase_names(archive, erased[archive])
            self._erase_entries({p.key for some in erased.values() for p in some})
        return len(unlearned)

    def _erase_names(self, archive: str, placements: set[Placement]) -> None:
        complete_record(archive, self._journals)
        change_placements(archive, lambda p: p._replace(name=None) if p in placements else p)

    def _erase_entries(self, keys: set[tuple[object, ...]]) -> None:
        def is_forgotten(entry: dict[str, Any]) -> bool:
            is_named = self._is_named(entry["source"]) or self._is_named(entry["destination"])
            return is_named or Placement.of_entry(entry).key in keys

        for run in {run for run, entry in journal_entries(self._journals) if is_forgotten(entry)}:
            with failures_named(run), open(run.with_name("lock"), "ab") as lock:
                if not locks.try_lock(lock):
                    raise StorageError(f"a run is filing with {run.parent}: try again after it")
                if kept := [entry for entry in run_entries(run) if not is_forgotten(entry)]:
                    with open_output(run) as file:
                        file.writelines(json.dumps(entry).encode() + b"\n" for entry in kept)
                else:
                    run.unlink()
