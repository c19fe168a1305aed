"""What the names in a folder or an archive mean: labels, Maildirs, and things to leave out."""

import re
from collections.abc import Collection
from typing import NamedTuple

from textknn.errors import InputError
from textknn.readers.context import Batches, ReadContext, UnlabelledError
from textknn.readers.formats import BY_NAME, Format
from textknn.readers.report import display_path

NO_LABELS = "holds no labels"

_SYSTEM_NAMES = frozenset(["__MACOSX", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN"])
_DATA_SET_PART = re.compile(
    r"(?:.*[-_. ])?(?:(train)(?:ing)?|test(?:ing)?|dev|val|valid|validation|eval)"
    r"(?:\.(?:csv|tsv|jsonl?|parquet|xlsx|txt|gz|bz2|xz))*",
    re.IGNORECASE,
)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _SYSTEM_NAMES


def is_maildir(folders: Collection[str]) -> bool:
    return "cur" in folders and ("new" in folders or "tmp" in folders)


class Folder(NamedTuple):
    """A folder on disk or in an archive, and what it says about the files directly in it.

    Attributes:
        context: The folder's own name and path, and the label of its files.
        format: Their format, where the folder settles it.
        skip_reason: Why they are skipped, if they are.
        maildir: Whether this is the top of a Maildir.
    """

    context: ReadContext
    format: Format | None = None
    skip_reason: str | None = None
    maildir: bool = False

    @classmethod
    def top(
        cls, context: ReadContext, folders: Collection[str], files: Collection[str]
    ) -> "Folder":
        """The folder that was asked for, whose subfolders are labels if any are needed."""
        top = cls(context._replace(in_folder=True))
        if context.needs_labels:
            if is_maildir(folders):
                raise UnlabelledError(context.file)
            labels = [name for name in folders if not is_hidden(name)]
            _refuse_train_and_test(context, labels or [n for n in files if not is_hidden(n)])
            if labels:
                return top._replace(skip_reason="not in a label folder")
        return top.with_subfolders(folders)

    def with_subfolders(self, folders: Collection[str]) -> "Folder":
        if is_maildir(folders):
            return self._replace(maildir=True, skip_reason="Maildir bookkeeping")
        return self

    def why_skip_file(self, name: str) -> str | None:
        return "hidden" if is_hidden(name) else self.skip_reason

    def hides_folder(self, name: str) -> bool:
        # A Maildir keeps its other mailboxes in folders such as .Junk.
        return is_hidden(name) and not self.maildir

    def enter(self, name: str) -> "Folder":
        context = self.context.child(name)
        if context.needs_labels:
            context = context._replace(label=display_path(name).strip() or repr(name))
        if self.maildir and name == "tmp":
            return Folder(context, skip_reason="mail still being delivered")
        return Folder(context, BY_NAME["mail"] if self.maildir and name in ("cur", "new") else None)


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
    without_labels = context.report.count(NO_LABELS)
    found = False
    for batch in batches:
        found = found or bool(batch.documents)
        yield batch
    if not found and context.report.count(NO_LABELS) > without_labels:
        raise UnlabelledError(context.file)
