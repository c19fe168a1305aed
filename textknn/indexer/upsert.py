"""The rows of a run whose id, file or text the index may already have.

They wait in a temporary table until the run ends, and are then matched by the rules in `identity`.
"""

import functools
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from textknn.indexer import identity
from textknn.indexer.file_matcher import UNSEEN, FileMatcher, FilePair, FileRow, parts_of, terms_of
from textknn.indexer.identity import Copy, Incoming, Match, Pairing, SourceLabel
from textknn.indexer.writer import Writer
from textknn.model.labels import canonical_label
from textknn.storage import documents, origins
from textknn.storage.connection import IN_LIST, as_list
from textknn.storage.documents import ROWS_PER_BATCH, Row
from textknn.storage.origins import NO_SOURCE, PIPE, Origin, Origins

_TEMPORARY_TABLES = (
    "TABLE IF NOT EXISTS temp.pending (number INTEGER PRIMARY KEY, id, label, value, file, row, "
    "text_id INTEGER, text_hash, picked, source, path, content, version)",
    "INDEX IF NOT EXISTS temp.pending_by_text ON pending (text_id)",
    "TABLE IF NOT EXISTS temp.given_ids (id TEXT PRIMARY KEY) WITHOUT ROWID",
    "TABLE IF NOT EXISTS temp.identical (number INTEGER PRIMARY KEY, document, source)",
    "TABLE IF NOT EXISTS temp.gone (document INTEGER PRIMARY KEY)",
)
# The waiting rows that are exactly what their source gave before, where neither has a copy.
_FIND_IDENTICAL = f"""
    INSERT INTO identical SELECT new.number, old.number, new.source
    FROM pending AS new CROSS JOIN documents AS old CROSS JOIN origins
    WHERE new.source != {NO_SOURCE} AND new.text_id NOT IN (SELECT text FROM repeats)
    AND NOT EXISTS (SELECT 1 FROM pending WHERE text_id = new.text_id AND number != new.number)
    AND old.text = new.text_id AND old.number < ?
    AND (origins.document, origins.source) = (old.number, new.source) AND {UNSEEN}
    AND (+old.id, old.file, old.row, +old.picked) IS (new.id, new.file, new.row, new.picked)
    AND (said, origins.text_hash) IS (ifnull(new.label, new.value), NULL)
    AND (origins.path, origins.content, origins.version) IS (new.path, new.content, new.version)
"""
_ROW_WIDTH = len(Row._fields)
_MOST_LEFTOVERS = 256  # How many files are compared with a document that has lost its path.


def _groups() -> dict[Any, "array[int]"]:
    return defaultdict(lambda: array("q"))


def _may_be_unread(old: Row, old_origins: Origins, source: int, unread: Collection[str]) -> bool:
    """Whether a document may come from one of the files or folders that could not be read."""
    if "" in unread:
        return True
    if (path := old_origins[source].path) is not None:
        parts, starts = tuple(path.split("/")), range(1)
    elif len(old_origins) > 1 or not old.file:
        return True  # Its file may be that of another source.
    else:  # Its file starts with the source, as that was typed.
        parts = parts_of(old.file)
        starts = range(len(parts))
    ends = range(1, len(parts) + 1)
    return any("/".join(parts[start:end]) in unread for start in starts for end in ends)


class Upserts:
    """Matches a run's waiting rows with the documents numbered below `first_number`."""

    def __init__(self, writer: Writer, first_number: int) -> None:
        self._writer, self._sql, self._first_number = writer, writer.connection, first_number
        self._files = FileMatcher(self._sql)
        self._terms = functools.partial(terms_of, writer.snapshot)
        self._exists = functools.lru_cache(ROWS_PER_BATCH)(self._look_for)
        self.outcomes: Counter[str] = Counter()
        for definition in _TEMPORARY_TABLES:
            self._sql.run(f"CREATE {definition}")

    def add(self, columns: documents.RowColumns, sources: Sequence[int], stamps: list[Any]) -> None:
        """Keep rows, given as columns, until `resolve`."""
        cells = documents.as_columns(list(map(origins.stamp_cells, stamps)), 3)
        names = *Row._fields, "source", "path", "content", "version"
        self._sql.insert_columns(
            "pending", dict(zip(names, [*columns, sources, *cells], strict=True))
        )
        self.note_ids(columns[Row._fields.index("id")])
        if any(stamps):
            rows = zip(map(Row, *columns), sources, *cells[:2], strict=True)
            self._files.add(
                FileRow(row.number, source, path, row.row, content, row.stored_label, row.text_hash)
                for row, source, path, content in rows
                if path is not None and row.id is None
            )

    def note_ids(self, ids: Iterable[str | None]) -> None:
        self._sql.insert("given_ids", [(name,) for name in ids if name is not None])

    def noted_ids(self, ids: Sequence[str]) -> set[str]:
        rows = self._sql.run(f"SELECT id FROM given_ids WHERE id {IN_LIST}", [as_list(ids)])
        return {name for (name,) in rows}

    def leave_unchanged(self, document: int, source: int) -> bool:
        """Count a document as still given by a source. False if it has been counted already."""
        self._sql.run("INSERT OR IGNORE INTO seen VALUES (?, ?)", [document, source])
        is_first = self._sql.value("SELECT changes()")
        self.outcomes["unchanged"] += is_first
        return bool(is_first)

    def _look_for(self, source: int) -> bool | None:
        """Whether a source's path still exists. None if it has no path."""
        path = origins.source_path(self._sql, source)
        return None if path in (None, PIPE) else os.path.lexists(str(path))

    def reassign_and_get_origins(self, pairs: Sequence[tuple[int, int]]) -> dict[int, Origins]:
        """The origins of the documents in (document, source) pairs.

        If one of a document's sources no longer exists on disk, its origin is first reassigned to
        the pair's source.
        """
        origins_of = origins.of_documents(self._sql, [document for document, _ in pairs])
        for document, source in pairs:
            own = origins_of[document]
            if source in own or not self._exists(source):
                continue
            if missing := [former for former in own if self._exists(former) is False]:
                own[source] = own.pop(missing[0])._replace(source=source)
                origins.write(self._sql, [own[source]])
                origins.delete(self._sql, [document], missing[0])
        return origins_of

    def _waiting(self, condition: str, parameters: Sequence[Any]) -> dict[int, Incoming]:
        found = {}
        for cells in self._sql.run(f"SELECT * FROM pending WHERE {condition}", parameters):
            row = Row._make(cells[:_ROW_WIDTH])
            source, *stamp = cells[_ROW_WIDTH:]
            origin = Origin(row.number, source, row.stored_label, None, *stamp)
            found[row.number] = Incoming(row, origin)
        return found

    def _apply(self, matches: list[Match], origins_of: dict[int, Origins]) -> None:
        self.outcomes.update(match.outcome for match in matches)
        # A document that two sources give is matched by both.
        changes = {match.old: match.new for match in matches if match.old}
        self._writer.update(list(changes.items()))
        self._writer.insert([match.new for match in matches if not match.old])
        for old, new in changes.items():
            if old.text_hash != new.text_hash:  # Its other sources still give the old text.
                stale = [o for o in origins_of[old.number].values() if o.text_hash is None]
                origins.write(self._sql, [o._replace(text_hash=old.text_hash) for o in stale])
                origins_of[old.number].clear()
        given = (origin for match in matches for origin in match.origins)
        origins.write(self._sql, [o for o in given if origins_of[o.document].get(o.source) != o])
        seen = [match.origins[0][:2] for match in matches if match.is_seen]
        self._sql.insert("seen", seen, on_conflict="IGNORE")

    def _resolve_ids(self, rows: list[Incoming]) -> None:
        """Match rows by id. A new id goes to a copy that the same source gave without one."""
        by_id = {old.id: old for old in documents.with_ids(self._sql, [new.row.id for new in rows])}
        origins_of = self.reassign_and_get_origins(
            [(by_id[new.row.id].number, new.origin.source) for new in rows if new.row.id in by_id]
        )
        matches, wanted = [], defaultdict(list)
        for new in reversed(rows):
            if old := by_id.get(new.row.id):
                matches.append(identity.match_id(new, old, origins_of[old.number]))
            else:
                label = canonical_label(new.row.stored_label)
                wanted[new.origin.source, new.row.text_id, label].append(new)
        texts = {text_id for source, text_id, _ in wanted if source != NO_SOURCE}
        without_id = f"+id IS NULL AND +number < {self._first_number}"
        for olds in documents.of_texts(self._sql, texts, without_id):
            for old, old_origins in origins.with_origins(self._sql, olds):
                for source, origin in old_origins.items():
                    waiting = wanted.get((source, old.text_id, canonical_label(origin.label)))
                    if waiting and source != NO_SOURCE:
                        new = waiting.pop()
                        match = identity.kept(new, old, old_origins)
                        matches.append(match._replace(new=match.new._replace(id=new.row.id)))
                        origins_of[old.number] = old_origins
                        break
            if not any(wanted.values()):
                break
        matches += (identity.added(new) for left in wanted.values() for new in left)
        self._apply(matches, origins_of)

    def _resolve_files(self, pairs: list[FilePair]) -> None:
        rows = self._waiting(f"number {IN_LIST}", [as_list([pair.new.number for pair in pairs])])
        matches, matched = [], []
        for new, old, old_origins, must_resemble in pairs:
            # A document that has come from another shard has no text here, and was compared there.
            if must_resemble and old.text_id:
                old_terms, new_terms = self._terms(old.text_hash), self._terms(new.text_hash)
                if not identity.resemblance(old_terms, new_terms):
                    continue
            matches.append(identity.match_file(rows[new.number], old, old_origins))
            matched.append(new.number)
        self._apply(matches, {pair.old.number: pair.origins for pair in pairs})
        self._sql.run(f"DELETE FROM pending WHERE number {IN_LIST}", [as_list(matched)])

    def _pairs_by_resemblance(self, source: int) -> Iterator[FilePair]:
        """Pair leftover files with unstamped documents, by the terms that they share.

        Format 1 needs this, because a correction from another source overwrote the file name.
        """
        terms = functools.lru_cache(_MOST_LEFTOVERS + 1)(self._terms)
        shared = (
            "path IS NULL AND EXISTS (SELECT 1 FROM origins AS other "
            "WHERE other.document = origins.document AND other.source != origins.source)"
        )
        for old, old_origins in self._files.unseen(source, self._first_number, shared):
            if not old.text_id:
                continue
            rows = self._files.unpaired(source, _MOST_LEFTOVERS)
            if all(new.text_hash != old.text_hash for new in rows):
                scores = {
                    new: identity.resemblance(terms(old.text_hash), terms(new.text_hash))
                    for new in rows
                    if identity.repeats_label(old_origins[source], new.label)
                }
                if any(scores.values()):
                    best = max(scores, key=scores.__getitem__)
                    self._files.take(best.number)
                    yield FilePair(best, old, old_origins, False)

    def _pairings(self, after: int, last: int) -> Iterator[Pairing]:
        """Match the waiting rows of a range of text ids with the stored copies of those texts."""
        rows: dict[int, Any] = defaultdict(_groups)
        query = (
            "SELECT text_id, source, ifnull(label, value), number FROM pending "
            "WHERE text_id > ? AND text_id <= ?"
        )
        for text_id, source, label, number in self._sql.stream(query, [after, last]):
            rows[text_id][SourceLabel(source, label)].append(number)
        copies: dict[int, Any] = defaultdict(_groups)
        earlier = f"+number < {self._first_number} AND (id IS NULL OR id NOT IN given_ids)"
        for olds in documents.of_texts(self._sql, rows, earlier):
            sources = {t: {key.source for key in rows[t]} for t in {old.text_id for old in olds}}
            pairs = [(old.number, source) for old in olds for source in sources[old.text_id]]
            origins_of = self.reassign_and_get_origins(pairs)
            seen = defaultdict(list)
            query = f"SELECT * FROM seen WHERE document {IN_LIST}"
            for document, source in self._sql.run(query, [as_list(list(origins_of))]):
                seen[document].append(source)
            for old in olds:
                labels = tuple(SourceLabel(s, o.label) for s, o in origins_of[old.number].items())
                copy = Copy(old.stored_label, labels, tuple(seen.get(old.number, ())))
                copies[old.text_id][copy].append(old.number)
        for text_id, groups in rows.items():
            for numbers in (*groups.values(), *copies[text_id].values()):
                numbers.reverse()  # They are popped from the end, and the oldest must pair first.
            yield from identity.match_text(groups, copies[text_id])

    def _resolve_texts(self, pairings: list[Pairing]) -> None:
        rows = self._waiting(f"number {IN_LIST}", [as_list([p.incoming_number for p in pairings])])
        numbers = [pairing.stored_number for pairing in pairings if pairing.stored_number]
        olds = {old.number: old for old in documents.with_numbers(self._sql, numbers)}
        origins_of = origins.of_documents(self._sql, numbers)
        matches = []
        for incoming, stored_number, label, sources in pairings:
            new, old = rows.get(incoming or 0), olds.get(stored_number or 0)
            if new and old and label is None:
                matches.append(identity.kept(new, old, origins_of[old.number]))
            elif new and old:
                matches.append(identity.overwritten(new, old))
            elif new:
                matches.append(identity.added(new, label))
            elif old and label is not None:
                changed = [origins_of[old.number][s]._replace(label=label) for s in sources]
                matches.append(Match(old, old.labelled(label), changed, is_seen=False))
        self._apply(matches, origins_of)

    def _resolve_identical(self) -> None:
        """Most rows of a source that is read again need no rule, so SQL alone settles them."""
        self._sql.run(_FIND_IDENTICAL, [self._first_number])
        self.outcomes["unchanged"] += self._sql.value("SELECT count(*) FROM identical")
        self._sql.run("INSERT INTO seen SELECT document, source FROM identical")
        for table in "pending", "files":
            self._sql.run(f"DELETE FROM {table} WHERE number IN (SELECT number FROM identical)")

    def resolve(self) -> None:
        """Match every waiting row: by id, then by file, then by text."""
        self._resolve_identical()
        with_ids = f"id IS NOT NULL AND number > ? ORDER BY number LIMIT {ROWS_PER_BATCH}"
        last = 0
        while rows := self._waiting(with_ids, [last]):
            self._resolve_ids(list(rows.values()))
            last = max(rows)
        self._sql.run("DELETE FROM pending WHERE id IS NOT NULL")

        by_resemblance = map(self._pairs_by_resemblance, sorted(self._files.sources))
        for found in (*self._files.rounds(self._first_number), *by_resemblance):
            for pairs in documents.in_batches(found):
                self._resolve_files(pairs)

        next_texts = "SELECT text_id FROM pending WHERE text_id > ? ORDER BY text_id LIMIT ?"
        batch_end = f"SELECT max(text_id) FROM ({next_texts})"
        last = 0
        while end := self._sql.value(batch_end, [last, ROWS_PER_BATCH]):
            for pairings in documents.in_batches(self._pairings(last, end)):
                self._resolve_texts(pairings)
            last = end

    def gone(self, unread: Mapping[int, Collection[str]], sync: bool) -> tuple[int, int]:
        """How many documents have left their sources, and how many of those `sync` has removed.

        `unread` has an entry for each source that was read: the paths in it that could not be.
        """
        removed = 0
        for source, paths in unread.items():
            for numbers in origins.documents_of(self._sql, source, self._first_number, UNSEEN):
                olds = documents.with_numbers(self._sql, numbers)
                left = [
                    (old, old_origins)
                    for old, old_origins in origins.with_origins(self._sql, olds)
                    if not (paths and _may_be_unread(old, old_origins, source, paths))
                ]
                self._sql.insert("gone", [(old.number,) for old, _ in left], on_conflict="IGNORE")
                if sync:
                    origins.delete(self._sql, [old.number for old, _ in left], source)
                    orphans = [old for old, old_origins in left if len(old_origins) == 1]
                    self._writer.delete(orphans)
                    removed += len(orphans)
        return self._sql.value("SELECT count(*) FROM gone"), removed

    def clear(self) -> None:
        self._files.clear()
        for table in "pending", "given_ids", "identical", "gone":
            self._sql.run(f"DELETE FROM temp.{table}")
