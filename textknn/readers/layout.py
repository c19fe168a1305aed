"""What the names in a folder or an archive mean: labels, Maildirs, and things to leave out."""

import os
import re
from collections.abc import Collection
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from textknn.common.display import display_path
from textknn.common.errors import InputError
from textknn.readers.context import NO_LABELS, Batches, ReadContext, UnlabelledError
from textknn.readers.formats import BY_NAME, Format

_SYSTEM_NAMES = frozenset(["__MACOSX", "Thumbs.db", "desktop.ini", "lost+found"])
_SYSTEM_NAMES |= {"$RECYCLE.BIN", "$Recycle.Bin", "RECYCLER", "System Volume Information"}
# The wastebaskets, snapshots and thumbnails of Synology's and QNAP's file servers.
_SYSTEM_NAMES |= {"#recycle", "#snapshot", "@eaDir", "@Recycle", "@Recently-Snapshot"}
_SYSTEM_NAMES |= {"_SUCCESS", "_metadata", "_common_metadata"}  # beside Parquet files
_PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DATA_SET_PART = re.compile(
    r"(?:.*[-_. ])?(?:(train)(?:ing)?|test(?:ing)?|dev|val|valid|validation|eval)"
    r"(?:\.(?:csv|tsv|jsonl?|parquet|xlsx|txt|gz|bz2|xz))*",
    re.IGNORECASE,
)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _SYSTEM_NAMES


def visible(names: Collection[str]) -> list[str]:
    return [name for name in names if not is_hidden(name)]


def named_path(folder: str, cell: str) -> str:
    """The file that a table's cell names. Windows and macOS each have their own way to spell it."""
    start = "" if folder == "." else folder
    cell = os.path.expanduser(cell) if cell.startswith("~/") else cell
    slashed = cell.replace("\\", "/")
    spellings = dict.fromkeys([cell, slashed, normalize("NFC", slashed), normalize("NFD", slashed)])
    # Names are taken to be UTF-8 on disk, whatever the locale is.
    paths = [os.path.join(start, os.fsdecode(one.encode(errors="replace"))) for one in spellings]
    return next(filter(os.path.exists, paths), paths[1 if slashed != cell else 0])


def is_maildir(folders: Collection[str]) -> bool:
    return "cur" in folders and ("new" in folders or "tmp" in folders)


def are_partitions(folders: Collection[str]) -> bool:
    """Whether all of these folders are named `key=value`, with the same key."""
    keys = {found and found[1] for found in map(_PARTITION.fullmatch, folders)}
    return len(keys) == 1 and None not in keys


def partition_label(context: ReadContext) -> str | None:
    """The label that `key=value` folders give to a file with no columns of its own."""
    values = context.partitions
    key = context.options.label_column or (next(iter(values)) if len(values) == 1 else "label")
    return values.get(key) or None


class Folder(NamedTuple):
    """A folder on disk or in an archive, and what it says about the files directly in it.

    Attributes:
        context: The folder's own name and path, and the label of its files.
        format: Their format, where the folder settles it.
        skip_reason: Why they are skipped, if they are.
        maildir: Whether this is the top of a Maildir.
        partitioned: Whether its subfolders are values of a column, as in `year=2023`.
        label_levels: How many further levels of folders add to the label.
        databases: The files that have SQLite's `-wal` or `-journal` file beside them.
    """

    context: ReadContext
    format: Format | None = None
    skip_reason: str | None = None
    maildir: bool = False
    partitioned: bool = False
    label_levels: int = 0
    databases: Collection[str] = ()

    @classmethod
    def top(
        cls, context: ReadContext, folders: Collection[str], files: Collection[str]
    ) -> "Folder":
        """The folder that was asked for, whose subfolders are labels if any are needed."""
        levels = 0
        if context.needs_labels:
            if is_maildir(folders):
                raise UnlabelledError(context.file)
            _refuse_train_and_test(context, visible(folders) or visible(files))
            levels = context.options.value_of("label_depth") or 1
        return cls(context._replace(in_folder=True), label_levels=levels).with_subfolders(folders)

    def with_subfolders(self, folders: Collection[str]) -> "Folder":
        if is_maildir(folders):
            return self._replace(maildir=True, skip_reason="Maildir bookkeeping", label_levels=0)
        if are_partitions(visible(folders)):
            return self._replace(partitioned=True)
        if self.context.needs_labels and visible(folders):
            return self._replace(skip_reason="not in a label folder")
        return self

    def hides_folder(self, name: str) -> bool:
        # A Maildir keeps its other mailboxes in folders such as .Junk.
        return is_hidden(name) and not self.maildir

    def enter(self, name: str) -> "Folder":
        context, levels = self.context.child(name), self.label_levels
        if self.maildir and name == "tmp":
            return Folder(context, skip_reason="mail still being delivered")
        if self.maildir and name in ("cur", "new"):
            return Folder(context, BY_NAME["mail"])
        if self.partitioned:
            key, _, value = map(unquote, display_path(name).partition("="))
            value = "" if value == _NULL_PARTITION else value
            context = context._replace(partitions={**context.partitions, key: value})
        elif levels:
            level = display_path(name).strip() or repr(name)
            label = f"{context.label}/{level}" if context.label else level
            context, levels = context._replace(label=label), levels - 1
        return Folder(context, label_levels=levels)


def _refuse_train_and_test(context: ReadContext, names: list[str]) -> None:
    parts = [part for name in sorted(names) if (part := _DATA_SET_PART.fullmatch(name))]
    training = [part.string for part in parts if part.group(1)]
    if training and len(training) < len(parts) == len(names):
        raise InputError(
            f"{context.file} holds {display_path(' and '.join(sorted(names)))}, which look like "
            f"parts of a data set, not labels: give its {display_path(training[0])} alone "
            "(unpacked, if this is an archive), or each part with `label=`"
        )


def require_labels(batches: Batches, context: ReadContext) -> Batches:
    """Refuses a flat folder or archive in which no file had labels of its own."""
    without_labels, unchanged = context.report.count(NO_LABELS), context.report.unchanged
    found = False
    for batch in batches:
        found = found or bool(batch.documents or batch.pending)
        yield batch
    found = found or context.report.unchanged > unchanged
    if not found and context.report.count(NO_LABELS) > without_labels:
        raise UnlabelledError(context.file)
