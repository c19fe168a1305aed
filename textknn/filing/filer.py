"""`file_documents` and `undo_filing`."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import filterfalse
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from textknn.common.display import UNSURE
from textknn.common.errors import StorageError, UsageError
from textknn.common.settings import QueryOptions
from textknn.engine.records.tabular import ResultList
from textknn.filing.inbox import BEING_WRITTEN, Filed, InboxFile, classify_files, list_inbox
from textknn.filing.journal import Entry, Journal, Version, same_bytes
from textknn.filing.names import LabelFolders, numbered_paths
from textknn.index.base import BaseIndex
from textknn.readers import read
from textknn.readers.containers.folders import Excluded
from textknn.readers.placements import (
    Placement,
    default_journal,
    read_placements,
)
from textknn.writers.files import remove
from textknn.writers.placements import add_placements, change_placements, complete_record

AnyPath: TypeAlias = str | os.PathLike[str]

DEFAULT_MIN_CONFIDENCE = 0.8
_COLUMNS = "source", "destination", "label", "confidence", "reason", "failed"


def file_documents(
    index: BaseIndex,
    sources: AnyPath | Iterable[AnyPath],
    to: AnyPath,
    *,
    copy: bool = False,
    recursive: bool = False,
    dry_run: bool = False,
    journal: AnyPath | None = None,
    reading: Mapping[str, Any] | None = None,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> ResultList[Filed]:
    """Moves each file into its label's folder in `to`, and says what became of every file.

    Nothing is overwritten. A file stays where it is if its label is unsure, if it is not exactly
    one readable document, or if it is still being written. With several labels, the best counts.
    The target records what was placed in it, so that no index learns those files unconfirmed.

    Args:
        sources: Files and folders.
        copy: Leaves the originals, and does not copy a file that an earlier run copied.
        recursive: Also files what is in the sources' subfolders, which are otherwise left whole.
        dry_run: Changes nothing.
        journal: The folder for the record that `undo_filing` needs. By default it is a hidden one
            beside the index.
        reading: Arguments for `textknn.read`, such as `ocr`.
        progress: Called with 1 for each file that has been classified.
        **options: See `QueryOptions`. Without a `min_confidence` here or in the index, it is
            `DEFAULT_MIN_CONFIDENCE`, since a misfiled document is hard to find again.
    """
    stats = index._runtime.stats
    target = Path(to)
    if stats.settings.regression:
        raise UsageError("a regression index gives numbers, not folders: file with one of labels")
    if target.exists() and not target.is_dir():
        raise UsageError(f"{target} is not a folder: give `to=` one")
    threshold = stats.config(options).min_confidence
    if options.get("min_confidence") is None:
        threshold = threshold or DEFAULT_MIN_CONFIDENCE
    if options.get("familiar_only") is None:
        options["familiar_only"] = threshold > 0
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    paths = read(*given, **{**(reading or {}), "labelled": False}, exclude=[index.path]).paths
    log = _journal(index, journal)
    filer = _Filer(index, target, log, copy, dry_run)
    filed = filer.filed_folders(paths, [label.name for label in stats.labels.values()])
    excluded = Excluded([*filed, str(index.path), str(log.folder)])
    with contextlib.nullcontext() if dry_run else log.locked():
        # All files are classified before any is moved, so that none is met again in its new place.
        listed = list(list_inbox(paths, excluded, recursive))
        options = options | {"min_confidence": 0}
        files = classify_files(index, listed, reading or {}, options, progress)
        return ResultList(filer.file_all(files, threshold), *_COLUMNS)


def _journal(index: BaseIndex, folder: AnyPath | None) -> Journal:
    return Journal(default_journal(index.path) if folder is None else Path(folder))


class _Filer:
    """Decides where each classified file goes, and puts it there."""

    def __init__(
        self, index: BaseIndex, target: Path, journal: Journal, copy: bool, dry_run: bool
    ) -> None:
        self._index_path = index.path
        self._real_target = Path(os.path.realpath(target))
        self._journal = journal
        self._copy = copy
        self._dry_run = dry_run
        self._folders = LabelFolders(target)
        # The search for a free name goes on from where the last file of that name left it.
        self._names: dict[Path, Iterator[Path]] = {}
        self._withdrawn: set[Placement] = set()  # those whose files could not be moved
        self._taken: set[Path] = set()  # the names that a dry run has given out

    def filed_folders(self, sources: list[str], labels: list[str]) -> list[str]:
        """What is no part of the inbox: the target, or its label folders if it is a source."""
        inboxes = {Path(path).resolve() for path in sources}
        folders = {self._real_target}
        if self._real_target in inboxes:
            folders = {self._folders.of(label) for label in labels}
        return [str(f) for f in folders if os.path.isdir(f) and f.resolve() not in inboxes]

    def file_all(self, files: list[InboxFile], threshold: float) -> list[Filed]:
        copied = self._journal.copied_into(str(self._real_target)) if self._copy else set()
        if not self._dry_run and self._real_target.is_dir():
            complete_record(str(self._real_target), [self._journal.folder])
        unsure = []
        results: dict[str, Filed] = {}
        for file in files:
            result = file.result
            source = _real(result.source)
            if source in results:  # A file is met twice if one source lies inside another.
                continue
            results[source] = result
            if result.reason:
                continue
            if (source, file.version) in copied:
                result.reason = "already copied"
            elif result.label is None or result.confidence < threshold:
                result.reason = UNSURE
                unsure += [Placement(content=file.content)] * bool(file.content)
            else:
                with _failure_noted(result):
                    self._file(file, self._folders.of(result.label))
        if not self._dry_run and self._real_target.is_dir():
            with contextlib.suppress(StorageError):  # The next run tries again.
                target, failed = str(self._real_target), self._withdrawn
                change_placements(target, lambda placed: None if placed in failed else placed)
                complete_record(target, [], unsure)
        return list(results.values())

    def _file(self, file: InboxFile, folder: Path) -> None:
        result, version = file.result, file.version
        source = _real(result.source)
        real_folder = Path(os.path.realpath(folder))
        inside = [real_folder, *real_folder.parents]
        if self._real_target not in inside or self._index_path in inside:
            result.reason = f"{folder} leads out of the target, or into the index"
            result.failed = True
            return
        if real_folder in Path(source).parents:
            result.reason = "already in its folder"
            return
        if version is None or Version.of(source) != version:
            result.reason = BEING_WRITTEN if os.path.lexists(source) else "no longer there"
            return
        wanted = real_folder / os.path.basename(source)
        if self._copy and same_bytes(source, wanted):
            result.reason = "already copied"
            return
        target = str(self._real_target)
        created = [str(path) for path in reversed(inside) if not os.path.lexists(path)]
        for path in self._names.setdefault(wanted, numbered_paths(wanted)):
            if path in self._taken or os.path.lexists(path):
                continue
            if self._dry_run:
                self._taken.add(path)
                break
            real_folder.mkdir(parents=True, exist_ok=True)
            guess = result.label, result.confidence
            entry = Entry(source, str(path), target, *guess, self._copy, *version, created, True)
            with contextlib.suppress(FileExistsError):  # Another program has just taken the name.
                self._place(file, entry)
                break
        result.destination = str(folder / path.name)

    def _place(self, file: InboxFile, entry: Entry) -> None:
        """The record comes first, since a file that it lacked would be taken for a person's."""
        journal = self._journal.folder.resolve()
        placed = Placement.of_entry(entry._asdict())._replace(
            content=file.content,
            sketch=file.sketch,
            filed_at=int(time.time()) - 1,  # A file system's clock may lag.
            folder_inode=os.stat(os.path.dirname(entry.destination)).st_ino,
            journal=None if journal == default_journal(self._index_path) else str(journal),
        )
        add_placements(entry.target, [placed])
        try:
            self._journal.transfer(entry.source, entry.destination, entry)
        except (OSError, StorageError):
            self._withdrawn.add(placed)
            raise


def _real(path: str) -> str:
    """The absolute path with its folders' links resolved. A file that is a link stays itself."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


@contextlib.contextmanager
def _failure_noted(result: Filed) -> Iterator[None]:
    """One file that cannot be moved does not stop the others."""
    try:
        yield
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        result.reason, result.failed = f"cannot be moved: {cause}", True
    except StorageError as error:
        result.reason, result.failed = str(error), True


def undo_filing(
    index: BaseIndex,
    to: AnyPath | None = None,
    *,
    dry_run: bool = False,
    journal: AnyPath | None = None,
) -> ResultList[Filed]:
    """Takes back the last run of `file_documents` with this index. Each call goes one run further.

    Moved files return, and copies are removed. A file that has been changed or moved since is left,
    and so is a copy whose original has changed or gone. A file that fails is tried again next time.

    Args:
        to: Only runs into this folder count.

    Returns:
        For each file, `source` is where it was filed, and `destination` where it is back.
    """
    log = _journal(index, journal)
    with log.locked() if log.exists() and not dry_run else contextlib.nullcontext():
        for run in reversed(log.runs()):
            entries = log.entries(run)
            if entries and (to is None or entries[0].target == os.path.realpath(to)):
                target = entries[0].target
                if not os.path.isdir(target) and target not in entries[0].created:
                    raise UsageError(f"{target} is not there: mount or restore it first")
                results = [_undo(entry, log, dry_run) for entry in reversed(entries)][::-1]
                if not dry_run:
                    _tidy(entries, results)
                if not (dry_run or any(result.failed for result in results)):
                    run.unlink()
                return ResultList(results, *_COLUMNS)
    raise UsageError(
        "there is no run to undo: give the `path=` or `journal=` that it was made with"
    )


def _undo(entry: Entry, journal: Journal, dry_run: bool) -> Filed:
    filed = entry.destination
    result = Filed(filed, None, entry.label, entry.confidence)
    if not os.path.lexists(filed):
        result.reason = "no longer there"
    elif entry.copied and not same_bytes(entry.source, filed):
        result.reason = "the original is gone or differs"
    elif not entry.copied and not entry.is_at(filed):
        result.reason = "changed since it was filed"
    else:
        with _failure_noted(result):
            back = Path(entry.source)
            if not entry.copied:
                back = next(filterfalse(os.path.lexists, numbered_paths(back)))
                if not dry_run:
                    back.parent.mkdir(parents=True, exist_ok=True)
                    journal.transfer(filed, str(back))
            elif not dry_run:
                remove(filed)
            result.destination = str(back)
    return result


def _tidy(entries: list[Entry], results: list[Filed]) -> None:
    """Takes the files that have gone back out of the record, and removes the folders they made."""
    target = entries[0].target
    pairs = zip(entries, results, strict=True)
    undone = {Placement.of_entry(e._asdict()).key for e, result in pairs if result.destination}
    with contextlib.suppress(StorageError):  # A stale placement only withholds an example.
        change_placements(target, lambda placed: None if placed.key in undone else placed)
        if not any(placed.folder for placed in read_placements(target)):
            change_placements(target, lambda placed: None)
    for folder in reversed([folder for entry in entries for folder in entry.created]):
        with contextlib.suppress(OSError):  # It is removed only if it is empty.
            os.rmdir(folder)
