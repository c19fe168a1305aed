"""The rows of a run whose id or text the index already has. They are matched when it ends."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from textknn.indexer.identity import Match, PendingRow, Said, match_ids, match_text
from textknn.indexer.writer import Writer
from textknn.model.labels import StoredLabel
from textknn.storage import documents
from textknn.storage.connection import IN_LIST, as_list
from textknn.storage.documents import ROWS_PER_BATCH, Row

_TEMPORARY_TABLES = {
    "claims": "(source, number, id, label, value, file, row, text, key, "
    "PRIMARY KEY (text, number)) WITHOUT ROWID",
    "claimed_ids": "(id TEXT PRIMARY KEY) WITHOUT ROWID",
    "seen": "(document INTEGER, source INTEGER, PRIMARY KEY (document, source)) WITHOUT ROWID",
}


class Upserts:
    """Documents numbered below `first_number` are from before the run."""

    def __init__(self, writer: Writer, first_number: int) -> None:
        self._writer, self._sql, self._first_number = writer, writer.connection, first_number
        self._are_waiting = False
        self._is_there = functools.lru_cache(ROWS_PER_BATCH)(self._look_for)
        self.outcomes: Counter[str] = Counter()
        for name, shape in _TEMPORARY_TABLES.items():
            self._sql.run(f"CREATE TEMP TABLE IF NOT EXISTS {name} {shape}")

    def add(self, sources: Sequence[int], columns: documents.RowColumns) -> None:
        self._sql.insert("claims", list(zip(sources, *columns, strict=True)))
        ids = columns[Row._fields.index("id")]
        self._sql.insert("claimed_ids", [(name,) for name in ids if name is not None])
        self._are_waiting = True

    def claimed(self, ids: Sequence[str]) -> set[str]:
        rows = self._sql.run(f"SELECT id FROM claimed_ids WHERE id {IN_LIST}", [as_list(ids)])
        return {name for (name,) in rows}

    def _batches(self, condition: str) -> Iterator[list[PendingRow]]:
        """The waiting rows in batches, with those of one text together."""
        query = f"SELECT * FROM claims WHERE {condition} AND text > ? AND text <= ?"
        last = 0
        while end := self._sql.value(
            "SELECT max(text) FROM (SELECT text FROM claims WHERE text > ? ORDER BY text LIMIT ?)",
            [last, ROWS_PER_BATCH],
        ):
            yield [
                PendingRow(row[0], Row._make(row[1:])) for row in self._sql.run(query, [last, end])
            ]
            last = end

    def _said(self, rows: Iterable[Row]) -> dict[int, dict[int, StoredLabel]]:
        said: dict[int, dict[int, StoredLabel]] = defaultdict(dict)
        query = f"SELECT * FROM origins WHERE document {IN_LIST}"
        for document, source, label in self._sql.run(query, [documents.numbers_of(rows)]):
            said[document][source] = label
        return said

    def _look_for(self, source: int) -> bool | None:
        """Whether a source's path still leads somewhere. None if it has no path."""
        path = self._sql.value("SELECT path FROM sources WHERE number = ?", [source])
        return None if path in (None, "-") else os.path.lexists(path)

    def _follow_moves(
        self, found: Iterable[tuple[PendingRow, Row]], said: dict[int, dict[int, StoredLabel]]
    ) -> None:
        """A source takes the place of one that has vanished, for the documents that both hold."""
        moves = []
        for (source, _), row in found:
            holders = said[row.number]
            if source not in holders and self._is_there(source):
                for former in [one for one in holders if self._is_there(one) is False][:1]:
                    holders[source] = holders.pop(former)
                    moves.append((source, row.number, former))
        for move in moves:
            self._sql.run("UPDATE origins SET source = ? WHERE document = ? AND source = ?", move)
        if moves:
            self._writer.drop_unused_sources(list({former for _, _, former in moves}))

    def _apply(self, matches: list[Match], said: Said) -> None:
        self.outcomes.update(match.outcome for match in matches)
        # A document that two sources hold is matched by both.
        self._writer.update(list({m.old: m.new for m in matches if m.old}.items()))
        self._writer.insert([match.new for match in matches if not match.old])
        origins = [(m.new.number, m.claim.source, m.claim.row.stored) for m in matches if m.claim]
        news = [origin for origin in origins if said[origin[0]].get(origin[1]) != origin[2]]
        news += [(m.new.number, source, m.new.stored) for m in matches for source in m.for_sources]
        self._sql.insert("origins", news, on_conflict="REPLACE")
        self._sql.insert("seen", [origin[:2] for origin in origins], on_conflict="IGNORE")

    def _resolve_ids(self, claims: list[PendingRow]) -> None:
        ids = [claim.row.id for claim in claims]
        held = {row.id: row for row in documents.with_ids(self._sql, ids)}
        texts = as_list([claim.row.text_id for claim in claims if claim.row.id not in held])
        nameless = documents.select(self._sql, f"text {IN_LIST} AND +id IS NULL", [texts])
        nameless = [row for row in nameless if row.number < self._first_number]
        said = self._said([*held.values(), *nameless])
        self._follow_moves(
            ((claim, held[claim.row.id]) for claim in claims if claim.row.id in held), said
        )
        self._apply(match_ids(claims, held, nameless, said), said)

    def _resolve_texts(self, claims: list[PendingRow]) -> None:
        earlier = documents.select(
            self._sql,
            f"text {IN_LIST} AND +number < ? AND (id IS NULL OR id NOT IN claimed_ids)",
            [as_list([claim.row.text_id for claim in claims]), self._first_number],
        )
        said, copies, matches = self._said(earlier), defaultdict(list), []
        for row in earlier:
            copies[row.text_id].append(row)
        speakers = {(claim.source, claim.row.text_id): claim for claim in claims}.values()
        self._follow_moves(((c, row) for c in speakers for row in copies[c.row.text_id]), said)
        for text, group in groupby(claims, lambda claim: claim.row.text_id):
            matches += match_text(list(group), copies[text], said)
        self._apply(matches, said)

    def resolve(self) -> None:
        if self._are_waiting:
            for claims in self._batches("id IS NOT NULL"):
                self._resolve_ids(claims)
            for claims in self._batches("id IS NULL"):
                self._resolve_texts(claims)

    def gone(self, sources: Sequence[int], sync: bool) -> tuple[int, int]:
        """How many documents have left these sources, and how many of them `sync` removed."""
        left = (
            f"FROM origins WHERE source {IN_LIST} AND document < ? AND NOT EXISTS "
            "(SELECT 1 FROM seen WHERE seen.document = origins.document "
            "AND seen.source = origins.source)"
        )
        parameters: list[Any] = [as_list(sources), self._first_number]
        gone = self._sql.value(f"SELECT count(DISTINCT document) {left}", parameters)
        removed = 0
        while sync and (
            pairs := self._sql.run(f"SELECT document, source {left} LIMIT {2**16}", parameters)
        ):
            self._sql.run(
                "DELETE FROM origins WHERE (document, source) IN (SELECT "
                "json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?))",
                [as_list(pairs)],
            )
            rows = documents.select(
                self._sql, f"number {IN_LIST}", [as_list([p[0] for p in pairs])]
            )
            said = self._said(rows)
            orphans = [row for row in rows if not said[row.number]]
            self._writer.delete(orphans)
            removed += len(orphans)
        return gone, removed

    def clear(self) -> None:
        for name in _TEMPORARY_TABLES:
            self._sql.run(f"DELETE FROM temp.{name}")
