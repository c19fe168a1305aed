"""Finding the stored document that a file or mail message gave before, whatever its text was."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from textknn.indexer.identity import is_outdated, repeats_label
from textknn.model.labels import StoredLabel
from textknn.segments.snapshot import Snapshot
from textknn.storage import documents, origins
from textknn.storage.connection import Connection
from textknn.storage.documents import Row
from textknn.storage.origins import NO_SOURCE, Origin, Origins

_TEMPORARY_TABLES = (
    "TABLE IF NOT EXISTS temp.files "
    "(number INTEGER PRIMARY KEY, source, path, row, content, label, text_hash)",
    "INDEX IF NOT EXISTS temp.files_by_path ON files (source, path, row)",
    "INDEX IF NOT EXISTS temp.files_by_content ON files (source, content)",
    "INDEX IF NOT EXISTS temp.files_by_text ON files (source, text_hash)",
    "TABLE IF NOT EXISTS temp.seen "
    "(document INTEGER, source INTEGER, PRIMARY KEY (document, source)) WITHOUT ROWID",
)
# A condition on `origins`: the source has not been found to give the document in this run.
UNSEEN = (
    "NOT EXISTS (SELECT 1 FROM temp.seen WHERE (seen.document, seen.source) = "
    "(origins.document, origins.source))"
)
_PREFIX_SAMPLE = 1_000


class FileRow(NamedTuple):
    """An incoming row that has a stamp. Only a message of a mailbox has a `row`."""

    number: int
    source: int
    path: str
    row: int | None
    content: int
    label: StoredLabel
    text_hash: int


class FilePair(NamedTuple):
    """An incoming row, and the document that its file gave before.

    If `must_resemble` is set, the two are one document only if their texts resemble each other.
    The name may have been reused for something else.
    """

    new: FileRow
    old: Row
    origins: Origins
    must_resemble: bool


_Rule = Callable[[Row, Origin, Origins], FileRow | None]


def parts_of(file: str) -> tuple[str, ...]:
    return tuple(file.replace("\\", "/").split("/"))


def terms_of(snapshot: Snapshot, text_hash: int) -> np.ndarray:
    """The terms of a stored text, given its signed hash."""
    for reader, _, doc_ids in snapshot.locate(np.array([text_hash]).view(np.uint64)):
        return reader.bags(reader.records(doc_ids)).terms
    raise snapshot.connection.damaged("a text is missing")


class FileMatcher:
    """Collects the stamped rows of a run, then pairs them with their sources' documents.

    It writes only to temporary tables, so it also works on a read-only file of any format. The
    table `seen` lists the documents that each source has been found to give in this run.
    """

    def __init__(self, connection: Connection) -> None:
        self._sql = connection
        self.sources: set[int] = set()
        self._prefixes: dict[int, tuple[str, ...] | None] = {}
        for definition in _TEMPORARY_TABLES:
            connection.run(f"CREATE {definition}")

    def add(self, rows: Iterable[FileRow]) -> None:
        rows = list(rows)
        self._sql.insert("temp.files", rows)
        self.sources.update(row.source for row in rows)

    def _first(self, source: int, condition: str, *values: object) -> FileRow | None:
        query = f"SELECT * FROM temp.files WHERE source = ? AND {condition} LIMIT 1"
        return next(map(FileRow._make, self._sql.run(query, [source, *values])), None)

    def _find_prefix(self, source: int) -> tuple[str, ...] | None:
        """The folder prefix of a source's unstamped file names, as it was on the command line.

        It is what most of those names have in front of a path that this run has given.
        """

        def prefixes() -> Iterator[tuple[str, ...]]:
            for parts in map(parts_of, origins.unstamped_files(self._sql, source)):
                for end in range(len(parts) + 1):
                    if self._first(source, "path = ?", "/".join(parts[end:])):
                        yield parts[:end]
                        break

        counts = Counter(islice(prefixes(), _PREFIX_SAMPLE))
        return max(counts, key=lambda prefix: (counts[prefix], -len(prefix)), default=None)

    def _at_its_path(self, old: Row, origin: Origin) -> FileRow | None:
        """The row from the path, and in a mailbox from the number, where the document was."""
        path, prefix = origin.path, self._prefixes[origin.source]
        if path is None:
            parts = parts_of(old.file or "")
            if prefix is None or not old.file or parts[: len(prefix)] != prefix:
                return None
            path = "/".join(parts[len(prefix) :])
        elif whole := self._first(origin.source, "path = ? AND row IS NULL", path):
            return whole  # A correction from a table may have given the document a row.
        return self._first(origin.source, "path = ? AND row IS ?", path, old.row)

    def _same_file(self, old: Row, origin: Origin, _: Origins) -> FileRow | None:
        new = self._at_its_path(old, origin)
        is_same = new and (new.content == origin.content or new.text_hash == old.text_hash)
        return new if is_same else None

    def _same_bytes(self, old: Row, origin: Origin, _: Origins) -> FileRow | None:
        return self._first(origin.source, "content = ?", origin.content)

    def _same_path(self, old: Row, origin: Origin, others: Origins) -> FileRow | None:
        """The file has changed, or format 1 did not record its bytes."""
        new = self._at_its_path(old, origin)
        if not new or self._first(origin.source, "text_hash = ?", old.text_hash):
            return None  # If its text is still there under another path, that is its match.
        if origin.path is None:
            return new
        # A mailbox's numbers are reused, and another source may still give the old text.
        is_alone = others.keys() <= {origin.source, NO_SOURCE}
        return new if is_alone and new.row is None else None

    def unseen(self, source: int, before: int, condition: str) -> Iterator[tuple[Row, Origins]]:
        """A source's documents that have not been paired, newest first, while rows are left."""
        for numbers in origins.documents_of(self._sql, source, before, f"{UNSEEN} AND {condition}"):
            if not self._sql.value("SELECT 1 FROM temp.files WHERE source = ?", [source]):
                return
            olds = documents.with_numbers(self._sql, numbers)
            yield from reversed(origins.with_origins(self._sql, olds))

    def unpaired(self, source: int, limit: int) -> list[FileRow]:
        query = "SELECT * FROM temp.files WHERE source = ? LIMIT ?"
        return list(map(FileRow._make, self._sql.run(query, [source, limit])))

    def take(self, number: int) -> None:
        """Remove a row that has been paired, so that it is not paired again."""
        self._sql.run("DELETE FROM temp.files WHERE number = ?", [number])

    def rounds(self, before: int) -> Iterator[Iterator[FilePair]]:
        """The pairs among documents numbered below `before`, in rounds from sure to likely.

        The caller lists the pairs that it accepts in `seen`, before it starts the next round.
        """
        for source in sorted(self.sources):
            self._prefixes[source] = self._find_prefix(source)
            for rule in self._same_file, self._same_bytes, self._same_path:
                yield self._pairs(source, before, rule)

    def _pairs(self, source: int, before: int, rule: _Rule) -> Iterator[FilePair]:
        # Without a prefix, the documents that have no stamp are only the rows of tables.
        stamped = "path IS NOT NULL" if self._sql.format_version > 1 else "0"
        condition = stamped if self._prefixes[source] is None else "1"
        for old, old_origins in self.unseen(source, before, condition):
            origin = old_origins[source]
            new = rule(old, origin, old_origins)
            if new is None or is_outdated(origin, new.label, new.text_hash):
                continue
            if new.text_hash == old.text_hash and not repeats_label(origin, new.label):
                # The label is new, as when a file moves to another label folder. That is left to
                # `identity.match_text`, which also relabels the text's other copies.
                continue
            self.take(new.number)
            # In format 1, a file inside a folder or an archive is known by its path alone.
            by_path_alone = origin.path is None and new.path != "" and new.row is None
            is_sure = new.content == origin.content or new.text_hash == old.text_hash
            yield FilePair(new, old, old_origins, not (is_sure or by_path_alone))

    def clear(self) -> None:
        for table in "files", "seen":
            self._sql.run(f"DELETE FROM temp.{table}")
