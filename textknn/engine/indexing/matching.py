"""Which stored document each row of a run is. docs/changing.md gives users the same rules.

The rows that may be known wait in a temporary table until all have been read. They are then joined
with the stored documents once for each rule, from the surest to the least sure. A row is paired
once, and a document once for each source.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from textknn.engine import legacy
from textknn.engine.storage import documents, origins
from textknn.engine.storage.connection import IN_LIST, Connection, as_list
from textknn.engine.storage.documents import Columns, Row
from textknn.engine.storage.origins import NO_SOURCE, Origin

_PENDING_FIELDS = *Row._fields, *Origin._fields[1:]
_TEMPORARY_TABLES = {
    "pending": f"""({documents.COLUMN_DEFINITIONS}, source INTEGER, said_label, said_text INTEGER,
        path TEXT DEFAULT '', content INTEGER, version INTEGER)""",
    # `pending` is a row's number, or null for a file that was not read again. `repeat` is 0, except
    # for a further copy of the row that is the document.
    "matched": """(document INTEGER, source INTEGER, pending INTEGER UNIQUE, is_edit,
        repeat INTEGER DEFAULT 0, PRIMARY KEY (document, source, repeat)) WITHOUT ROWID""",
    "news": "(text_id INTEGER PRIMARY KEY)",
}

_UNMATCHED = "NOT EXISTS (SELECT 1 FROM matched WHERE matched.pending = pending.number)"
_UNCLAIMED = "NOT EXISTS (SELECT 1 FROM matched WHERE matched.document = origins.document)"
_UNSEEN = """NOT EXISTS (SELECT 1 FROM matched
    WHERE (matched.document, matched.source) = (origins.document, origins.source))"""
_IS_MISSING = "+origins.source IN (SELECT value FROM json_each(:missing))"
_HAS_PATH = "+pending.source IN (SELECT value FROM json_each(:present))"


class _Rule(NamedTuple):
    """Pairs rows with the documents that have the same key.

    Attributes:
        key: Columns of a row, and of a document or its origin. The first one is indexed.
        rows, stored: Conditions that choose the rows and the documents' origins that take part.
        has_copies: Whether several documents may have one key. The rows and the documents of a key
            are then numbered, and paired in order.
    """

    key: str
    rows: str
    stored: str
    has_copies: bool = True


# Most rows of a source that is read again are exactly as they were, and need no further work.
_IDENTICAL = _Rule(
    "text_id, source, id, said_label, said_text, file, row, path, content, version",
    f"source != {NO_SOURCE} AND provenance IS NULL AND checked IS NULL "
    "AND text_id NOT IN (SELECT text FROM repeats)",
    "1",
    has_copies=False,
)
_BY_ID = _Rule("id", "id IS NOT NULL", "id IS NOT NULL", has_copies=False)
# Only a document with an id can be given another source's text, and so differ from its file's.
_IS_FILE = "id IS NULL AND content IS NOT NULL"
# What a source gave before: the same file, the same row, a renamed file, and a relabelled text.
# Last, a row that now has an id takes over the one that had none.
_BY_ORIGIN = (
    _Rule("content, path", _IS_FILE, _IS_FILE),
    _Rule("text_id, path, said_label", "id IS NULL", "1"),
    _Rule("content", _IS_FILE, _IS_FILE),
    _Rule("text_id", "id IS NULL", "1"),
    _Rule("text_id, said_label", "id IS NOT NULL", "id IS NULL"),
)
_OWN = [
    _Rule(f"{key}, source", f"{rows} AND source != {NO_SOURCE}", f"{stored} AND {_UNSEEN}")
    for key, rows, stored, _ in _BY_ORIGIN
]
_MOVED = [
    _Rule(key, f"{rows} AND {_HAS_PATH}", f"{stored} AND {_IS_MISSING} AND {_UNCLAIMED}")
    for key, rows, stored, _ in _BY_ORIGIN
]
_LEARNED_BY_TEXT = "id IS NULL AND provenance IS NOT 'answer'"
_IS_EXAMPLE = "provenance IS NOT 'description'"
_ELSEWHERE = [
    _Rule(key, _LEARNED_BY_TEXT, f"{_IS_EXAMPLE} AND {_UNCLAIMED}")
    for key in ("text_id, label, value", "text_id")
]
# A whole file, and a document that was read from the same path. A lone file has no path inside its
# source, so there is nothing to tell it from any other lone file that has gone.
_AT_ITS_PATH = f"""
    WITH files AS (SELECT * FROM pending WHERE {_IS_FILE} AND row IS NULL AND {_UNMATCHED})
    SELECT number, source, document FROM files CROSS JOIN origins USING (source, path)
    UNION ALL SELECT number, files.source, document FROM files CROSS JOIN origins USING (path)
    WHERE origins.source IN (SELECT value FROM json_each(:missing) AS missing WHERE EXISTS (
        SELECT 1 FROM origins AS own WHERE own.source = missing.value AND own.path > ''
    ))
"""
_IS_NEW_TO_SOURCE = """NOT EXISTS (SELECT 1 FROM origins AS own
    WHERE (own.document, own.source) = (matched.document, matched.source))"""
# The matches whose document a missing source gave before, as the origin `former`.
_FROM_MISSING = f"""FROM matched CROSS JOIN pending ON pending.number = matched.pending
    CROSS JOIN origins AS former ON former.document = matched.document
    WHERE +former.source IN (SELECT value FROM json_each(:missing))
    AND {_HAS_PATH} AND {_IS_NEW_TO_SOURCE}"""


class Match(NamedTuple):
    """A row of this run, what its source now says, and the stored document that it is, if any.

    A row with `is_repeat` is a further copy of one that is that document.
    """

    row: Row
    origin: Origin
    document: int | None
    is_repeat: bool


class Matcher:
    """Matches a run's rows with the documents that are numbered below `first_number`."""

    def __init__(self, connection: Connection, first_number: int) -> None:
        self._sql = connection
        self.unchanged = 0  # How many documents `match` has found to need no work at all.
        self._values: dict[str, Any] = {"first": first_number}
        for name, definition in _TEMPORARY_TABLES.items():
            connection.run(f"CREATE TEMP TABLE IF NOT EXISTS {name} {definition}")
        connection.run("CREATE INDEX IF NOT EXISTS temp.by_id ON pending (id) WHERE id IS NOT NULL")

    def _run(self, statement: str, **values: Any) -> list[Any]:
        return self._sql.run(statement, self._values | values)

    def add(self, rows: Columns) -> None:
        self._sql.insert_columns("pending", {n: rows[n] for n in _PENDING_FIELDS if n in rows})

    def waiting_ids(self, ids: Sequence[str]) -> set[str]:
        rows = self._sql.run(f"SELECT id FROM pending WHERE id {IN_LIST}", [as_list(ids)])
        return {name for (name,) in rows}

    def match_unread(self, source: int, path: str, content: Any, version: Any) -> bool:
        """Pair a file with the document that reading it would give. False if there is none."""
        self._sql.run(
            f"""INSERT INTO matched (document, source) SELECT document, source
            FROM origins INDEXED BY idx_origins_content JOIN documents ON number = document
            WHERE content = ? AND (source, path, version) = (?, ?, ?) AND id IS NULL AND {_UNSEEN}
            LIMIT 1""",
            [content, source, path, version],
        )
        return bool(self._sql.value("SELECT changes()"))

    def _join(self, rule: _Rule) -> None:
        columns = rule.key.split(", ")
        rows = f"FROM pending WHERE {rule.rows} AND {_UNMATCHED}"
        if not self._run(f"SELECT 1 {rows} LIMIT 1"):
            return
        tables = ["documents", "origins"][:: 1 if columns[0] in Row._fields else -1]
        stored = f"FROM {' CROSS JOIN '.join(tables)} ON document = number WHERE {rule.stored}"
        copy = "1"
        if rule.has_copies:
            copy = f"dense_rank() OVER (PARTITION BY {rule.key} ORDER BY number)"
            stored += f" AND {columns[0]} IN (SELECT {columns[0]} {rows})"
        is_same = " AND ".join(f"new.{name} IS old.{name}" for name in (*columns, "copy"))
        self._run(
            f"""INSERT OR IGNORE INTO matched (document, source, pending)
            SELECT old.number, new.giver, new.number
            FROM (SELECT number, source AS giver, {rule.key}, {copy} AS copy {rows}) AS new
            CROSS JOIN (SELECT number, {rule.key}, {copy} AS copy {stored} AND +number < :first) old
            ON {is_same}"""
        )

    def _match_edits(self, resemblance: Callable[[int, int], float]) -> None:
        """Pair a file with the document from its path, if their texts are mostly the same."""
        for pairs in _AT_ITS_PATH, legacy.MAY_BE_ITS_FILE.format(unmatched=_UNMATCHED):
            query = f"""
                WITH pairs (pending, source, document) AS ({pairs})
                SELECT document, source, pending, old.text_hash, new.text_hash FROM pairs
                CROSS JOIN documents AS old ON old.number = document
                CROSS JOIN (SELECT number, text_hash FROM pending) new ON new.number = pending
                WHERE +document < :first AND NOT EXISTS (SELECT 1 FROM matched
                    WHERE (matched.document, matched.source) = (pairs.document, pairs.source))
                ORDER BY pending"""
            for some in self._batches(query):
                scored = [(resemblance(old, new), *pair) for *pair, old, new in some]
                likeliest = [(*pair, True, 0) for score, *pair in sorted(scored)[::-1] if score]
                self._sql.insert("matched", likeliest, on_conflict="IGNORE")

    def _moves(self, inodes: Mapping[int, Any]) -> list[tuple[int, int, bool]]:
        """Each missing source whose documents another gives now, and whether it has moved there.

        Only unchanged documents are evidence, because those of one template all look like edits.
        Format 1 recorded too little to tell the two apart.
        """
        shares = self._run(
            f"""SELECT total(
                former.content = pending.content OR (is_edit AND former.content IS NULL)
                OR pending.text_id = (SELECT text_id FROM documents WHERE number = matched.document)
            ), former.source, matched.source {_FROM_MISSING} GROUP BY 2, 3 ORDER BY 1 DESC"""
        )
        waiting = dict(self._run("SELECT source, count(*) FROM pending GROUP BY source"))
        size = functools.partial(self._sql.value, "SELECT count(*) FROM origins WHERE source = ?")
        moves = []
        for unchanged, old, new in shares:
            # A new file may get a deleted one's inode, so that alone proves nothing.
            was_renamed = inodes[old] == inodes[new] and 4 * unchanged >= size([old])
            is_most = 2 * unchanged > max(size([old]), size([new]) + waiting[new])
            moves.append((old, new, was_renamed or is_most))
        return moves

    def _follow_moves(self, inodes: Mapping[int, Any]) -> dict[str, int]:
        """Give a missing source's origins to its new path. Returns `Changes.left_behind`."""
        moves = self._moves(inodes)
        for old, new, has_moved in moves:
            if has_moved:
                self._sql.run(
                    "UPDATE OR IGNORE origins SET source = ? WHERE source = ?", [new, old]
                )
                self._sql.run("DELETE FROM origins WHERE source = ?", [old])
        # Of a source that has not moved as a whole, only the rows that come back unchanged move.
        self._run(f"DELETE FROM matched WHERE is_edit AND {_IS_NEW_TO_SOURCE}")
        self._run(
            f"""UPDATE OR IGNORE origins SET source = moved.new FROM (
                SELECT former.document, former.source, matched.source AS new {_FROM_MISSING}
                AND former.said_label = pending.said_label
            ) AS moved WHERE (origins.document, origins.source) = (moved.document, moved.source)"""
        )
        formers = [old for old, _, _ in moves]
        origins.drop_unused_sources(self._sql, formers)
        left = f"""SELECT sources.path, count(*) FROM sources JOIN origins ON source = number
            WHERE number {IN_LIST} AND NOT EXISTS (SELECT 1 FROM origins AS other
                WHERE other.document = origins.document AND other.source != origins.source)
            GROUP BY number"""
        return dict(self._sql.run(left, [as_list(formers)]))

    def _match_repeats(self) -> None:
        """A further copy of a row that its source gave before must share that row's correction."""
        rows = f"{_LEARNED_BY_TEXT} AND source != {NO_SOURCE} AND {_UNMATCHED}"
        self._run(
            f"""INSERT INTO matched SELECT document, source, number, FALSE, number
            FROM pending JOIN (
                SELECT text_id, source, said_label, min(document) AS document
                FROM documents CROSS JOIN origins ON document = number
                WHERE text_id IN (SELECT text_id FROM pending WHERE {rows}) AND +number < :first
                GROUP BY 1, 2, 3
            ) USING (text_id, source, said_label) WHERE {rows}"""
        )

    def match(
        self,
        present: Collection[int],
        missing: Collection[int],
        inodes: Mapping[int, Any],
        resemblance: Callable[[int, int], float],
    ) -> dict[str, int]:
        """Pair the waiting rows. Returns what `Changes.left_behind` says.

        Args:
            present: The sources of this run that are files or folders.
            missing: The sources whose paths no longer exist, and which may have moved.
            inodes: For both kinds, what `origins.inode_of` gave when they were last read.
            resemblance: Scores a stored text against a waiting one, given their hashes.
        """
        self._values |= {"present": as_list(list(present)), "missing": as_list(list(missing))}
        self._join(_IDENTICAL)
        self._run("DELETE FROM pending WHERE number IN (SELECT pending FROM matched)")
        self.unchanged = self._sql.value("SELECT count(*) FROM matched")
        if not self._run("SELECT 1 FROM pending LIMIT 1"):
            return {}
        for rule in _BY_ID, *_OWN, *(_MOVED if missing else ()):
            self._join(rule)
        if self._run(f"SELECT 1 FROM pending WHERE content NOT NULL AND {_UNMATCHED} LIMIT 1"):
            self._match_edits(resemblance)
        left = self._follow_moves(inodes) if missing else {}
        self._match_repeats()
        for rule in _ELSEWHERE:
            self._join(rule)
        return left

    def _batches(self, query: str, **values: Any) -> Iterator[list[Any]]:
        """A query's rows in batches. They are set aside, so the caller may change anything."""
        self._run(f"CREATE TEMP TABLE results AS {query}", **values)
        page = f"SELECT * FROM results WHERE rowid > ? LIMIT {documents.ROWS_PER_BATCH}"
        done = 0
        while rows := self._sql.run(page, [done]):
            done += len(rows)
            yield rows
        self._sql.run("DROP TABLE results")

    def matches(self) -> Iterator[list[Match]]:
        """The rows that are not exactly as they were, in the order in which they were read."""
        width = len(Row._fields)
        query = f"""SELECT pending.*, document, repeat
            FROM pending LEFT JOIN matched ON matched.pending = number
            WHERE number > ? ORDER BY number LIMIT {documents.ROWS_PER_BATCH}"""
        last = 0
        while rows := self._sql.run(query, [last]):
            last = rows[-1][0]
            yield [
                Match(Row(*r[:width]), Origin(r[0], *r[width:-2]), r[-2], bool(r[-1])) for r in rows
            ]

    def unmatch(self, pending: int) -> None:
        """Part a row from its document, which is then gone from that source."""
        self._sql.run("DELETE FROM matched WHERE pending = ?", [pending])

    def note_news(self, text_ids: Sequence[int]) -> None:
        """Note the texts for which a source has a new label, for `other_copies`."""
        self._sql.insert("news", [(text_id,) for text_id in text_ids], on_conflict="IGNORE")

    def other_copies(self) -> Iterator[list[tuple[int, int, Any]]]:
        """The documents that no row stands for, although the run gives their text one new label.

        Each comes with a source that gave that label, and the label.
        """
        return self._batches(
            f"""SELECT documents.number, source, said_label FROM (
                SELECT text_id, source, said_label FROM pending WHERE {_LEARNED_BY_TEXT}
                AND text_id IN news
                GROUP BY text_id HAVING count(DISTINCT said_label) = 1
            ) CROSS JOIN documents USING (text_id)
            WHERE +number < :first AND {_IS_EXAMPLE}
            AND number NOT IN (SELECT document FROM matched)"""
        )

    def gone(self, source: int) -> Iterator[list[tuple[int, str | None]]]:
        """The documents that a source gave before and not now, with their paths in it."""
        unseen = f"source = :source AND +document < :first AND {_UNSEEN}"
        return self._batches(f"SELECT document, path FROM origins WHERE {unseen}", source=source)

    def clear(self) -> None:
        for table in _TEMPORARY_TABLES:
            self._sql.run(f"DELETE FROM temp.{table}")
