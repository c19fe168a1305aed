"""What the names in a folder or an archive mean: labels, Maildirs, and things to leave out."""

import re
from collections.abc import Collection
from typing import NamedTuple

from textknn.errors import InputError
from textknn.readers.context import Batches, ReadContext, UnlabelledError
from textknn.readers.report import display_path

LABEL_UNKNOWN = "holds no labels"

_SYSTEM_NAMES = frozenset(["__MACOSX", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN"])
_SPLIT = re.compile(
    r"(?:.*[-_. ])?(?:(train)(?:ing)?|test(?:ing)?|dev|val|valid|validation|eval)"
    r"(?:\.(?:csv|tsv|jsonl?|parquet|xlsx|txt|gz|bz2|xz))*",
    re.IGNORECASE,
)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _SYSTEM_NAMES


def is_maildir(folders: Collection[str]) -> bool:
    return "cur" in folders and ("new" in folders or "tmp" in folders)


class Place(NamedTuple):
    """What a folder says about the files directly in it.

    Attributes:
        job: The job for those files, but for their name.
        kind: Their format, where the folder settles it.
        left_out: Why they are skipped, if they are.
        maildir: Whether this is the top of a Maildir.
    """

    context: ReadContext
    kind: str | None = None
    left_out: str | None = None
    maildir: bool = False

    @classmethod
    def top(cls, context: ReadContext, folders: Collection[str], files: Collection[str]) -> "Place":
        """The folder that was asked for, whose subfolders are labels if any are needed."""
        place = cls(context._replace(in_folder=True))
        if context.needs_labels:
            if is_maildir(folders):
                raise UnlabelledError(context.file)
            labels = [name for name in folders if not is_hidden(name)]
            _question_splits(context, labels or [name for name in files if not is_hidden(name)])
            if labels:
                return place._replace(left_out="not in a label folder")
        return place.holding(folders)

    def holding(self, folders: Collection[str]) -> "Place":
        if is_maildir(folders):
            return self._replace(maildir=True, left_out="Maildir bookkeeping")
        return self

    def why_not_file(self, name: str) -> str | None:
        return "hidden" if is_hidden(name) else self.left_out

    def hides_folder(self, name: str) -> bool:
        # A Maildir keeps its other mailboxes in folders such as .Junk.
        return is_hidden(name) and not self.maildir

    def enter(self, name: str) -> "Place":
        context = self.context
        if context.needs_labels:
            context = context._replace(label=display_path(name).strip() or repr(name))
        if self.maildir and name == "tmp":
            return Place(context, left_out="mail still being delivered")
        return Place(context, "mail" if self.maildir and name in ("cur", "new") else None)


def _question_splits(context: ReadContext, names: list[str]) -> None:
    splits = [split for name in sorted(names) if (split := _SPLIT.fullmatch(name))]
    training = [split.string for split in splits if split.group(1)]
    if training and len(training) < len(splits) == len(names):
        found = " and ".join(display_path(split.string) for split in splits)
        raise InputError(
            f"{context.file} holds {found}, which look like parts of a data set, not labels: "
            f"give its {display_path(training[0])} alone (unpacked, if this is an archive), "
            "or each part with `label=`"
        )


def requiring_labels(batches: Batches, context: ReadContext) -> Batches:
    """Refuses a flat folder or archive in which no file had labels of its own."""
    without_labels = context.report.count(LABEL_UNKNOWN)
    found = False
    for batch in batches:
        found = found or bool(batch.documents)
        yield batch
    if not found and context.report.count(LABEL_UNKNOWN) > without_labels:
        raise UnlabelledError(context.file)
