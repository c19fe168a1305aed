"""One run of `index`. New documents stream into segments; those that come back wait for the end."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np

from textknn.analysis.tokenizer import tokenize
from textknn.compiled.sparse import Sparse, intern, places_in
from textknn.results import Changes
from textknn.store import blocks, documents
from textknn.store.connection import IN_LIST, as_list
from textknn.store.documents import ROWS_PER_BATCH, Row
from textknn.store.intake import Batch, Intake, require_new_ids
from textknn.store.inverted import SMALL_ENTRIES
from textknn.store.labels import Stored, clean
from textknn.store.matching import UNNAMED, Claim, Match, Said, match_ids, match_text
from textknn.store.segments import Numbered
from textknn.store.targets import as_targets, target_of
from textknn.store.writer import Writer
from textknn.texts import Texts, keys_of

_TEMPORARY_TABLES = {
    "claims": "(source, number, id, label, value, file, row, text, key, "
    "PRIMARY KEY (text, number)) WITHOUT ROWID",
    "claimed_ids": "(id TEXT PRIMARY KEY) WITHOUT ROWID",
    "seen": "(document INTEGER, source INTEGER, PRIMARY KEY (document, source)) WITHOUT ROWID",
}


class _NewTexts(NamedTuple):
    serials: np.ndarray
    keys: np.ndarray
    targets: Sparse
    texts: list[bytes]


def _where(chosen: np.ndarray, cells: Sequence[Any]) -> list[Any]:
    return list(cells if chosen.all() else compress(cells, chosen.tolist()))


class Run:
    def __init__(self, writer: Writer, replace: bool) -> None:
        self._writer, self._sql, self._replace = writer, writer.connection, replace
        self._first_serial = writer.manifest.next_serial
        self._first_number = (self._sql.value("SELECT max(number) FROM documents") or 0) + 1
        self._next_number = self._first_number
        self._sources: dict[str | None, int] = {None: UNNAMED}
        self._outcomes: Counter[str] = Counter()
        self._has_claims = False
        # The keys of the newest serial numbers, which are not in a written segment yet.
        self._unwritten = np.empty(0, np.uint64)
        self._texts_before = writer.manifest.texts
        for name, shape in _TEMPORARY_TABLES.items():
            self._sql.run(f"CREATE TEMP TABLE IF NOT EXISTS {name} {shape}")

    def _source(self, path: str | None) -> int:
        if path is not None and path not in self._sources:
            self._sources[path] = self._writer.source_number(path)
        return self._sources[path]

    def _number_texts(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's key and serial number, and whether it brings a new text."""
        manifest = self._writer.manifest
        keys = keys_of(batch.texts)
        distinct, places = intern(keys)
        serials = self._writer.serials(distinct)
        unwritten = self._texts_before + manifest.next_serial - self._first_serial - manifest.texts
        self._unwritten = self._unwritten[len(self._unwritten) - unwritten :]
        recent = places_in(self._unwritten, distinct).astype(np.int64)
        serials = np.where(recent < unwritten, manifest.next_serial - unwritten + recent, serials)
        new = np.flatnonzero(serials == 0)
        serials[new] = manifest.next_serial + np.arange(len(new))
        manifest.next_serial += len(new)
        self._unwritten = np.concatenate((self._unwritten, distinct[new]))
        is_first = np.diff(np.maximum.accumulate(places), prepend=-1) > 0
        serials = serials[places]
        return keys, serials, is_first & (serials >= manifest.next_serial - len(new))

    def _returning_ids(self, batch: Batch) -> set[str]:
        """The batch's ids that an earlier run gave."""
        ids = [name for name in batch.ids if name is not None]
        if not ids:
            return set()
        held = documents.with_ids(self._sql, ids)
        claimed = self._sql.run(f"SELECT id FROM claimed_ids WHERE id {IN_LIST}", [as_list(ids)])
        used = {row.id for row in held if row.number >= self._first_number}
        used.update(name for (name,) in claimed)
        require_new_ids(zip(batch.ids, batch.files, batch.rows, strict=True), used)
        if not self._replace:  # both are kept, and the id goes to the newer
            self._writer.update([(row, row._replace(id=None)) for row in held])
            return set()
        return {row.id for row in held if row.id is not None}

    def _register(self, batch: Batch) -> _NewTexts:
        keys, serials, brings = self._number_texts(batch)
        returning = self._returning_ids(batch)
        waits = (serials < self._first_serial) & self._replace
        if returning:
            waits |= [name in returning for name in batch.ids]
        numbers = range(self._next_number, self._next_number + len(keys))
        self._next_number = numbers.stop
        nothing = [None] * len(keys)
        labels = (
            (nothing, batch.labels) if self._writer.profile.regression else (batch.labels, nothing)
        )
        signed = keys.view(np.int64)
        columns: list[list[Any]] = [list(numbers), batch.ids, *labels, batch.files, batch.rows]
        columns += serials.tolist(), signed.tolist()

        direct = ~waits
        documents.insert(self._sql, [_where(direct, column) for column in columns])
        self._writer.count_documents(_where(direct, batch.labels), 1)
        self._outcomes["added"] += int(direct.sum())
        self._note_origins(batch.sources, numbers.start)
        repeats = direct & ~brings
        self._writer.touch(zip(serials[repeats].tolist(), signed[repeats].tolist(), strict=True))
        if waits.any():
            sources = list(map(self._source, _where(waits, batch.sources)))
            claims = zip(sources, *(_where(waits, column) for column in columns), strict=True)
            self._sql.insert("claims", list(claims))
            ids = [(name,) for name in _where(waits, batch.ids) if name is not None]
            self._sql.insert("claimed_ids", ids)
            self._has_claims = True

        targets = self._targets(_where(brings, batch.labels))
        return _NewTexts(serials[brings], keys[brings], targets, _where(brings, batch.texts))

    def _note_origins(self, sources: Sequence[str | None], number: int) -> None:
        for path, group in groupby(sources):
            start, number = number, number + len(list(group))
            self._sql.run(
                "INSERT OR FAIL INTO origins SELECT number, ?, ifnull(label, value) FROM documents "
                "WHERE number >= ? AND number < ?",
                [self._source(path), start, number],
            )

    def _targets(self, labels: list[Stored]) -> Sparse:
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        distinct = as_targets([target_of([label], self._writer.book) for label in places])
        return distinct.take(np.fromiter(map(places.__getitem__, labels), np.int64, len(labels)))

    def _analyze(self, new: _NewTexts) -> tuple[Numbered, list[blocks.Block]]:
        profile = self._writer.profile
        texts = Texts(new.keys, new.targets, tokenize(new.texts, profile.analyzer))
        packed = blocks.pack(int(new.serials[0]), new.texts) if profile.keep_text else []
        return Numbered(new.serials, texts), packed

    def _pieces(self, batches: Iterable[Batch]) -> Iterator[Numbered]:
        for piece, packed in self._writer.workers.map(
            self._analyze,
            (new for new in map(self._register, batches) if new.texts),
            is_small=lambda new: sum(map(len, new.texts)) < SMALL_ENTRIES,
        ):
            self._sql.insert("texts", packed)
            yield piece

    def _claims(self, condition: str) -> Iterator[list[Claim]]:
        """The waiting rows in batches, with those of one text together."""
        query = f"SELECT * FROM claims WHERE {condition} AND text > ? AND text <= ?"
        last = 0
        while end := self._sql.value(
            "SELECT max(text) FROM (SELECT text FROM claims WHERE text > ? ORDER BY text LIMIT ?)",
            [last, ROWS_PER_BATCH],
        ):
            yield [Claim(row[0], Row._make(row[1:])) for row in self._sql.run(query, [last, end])]
            last = end

    def _said(self, rows: Iterable[Row]) -> Said:
        said: dict[int, dict[int, Stored]] = defaultdict(dict)
        query = f"SELECT * FROM origins WHERE document {IN_LIST}"
        for document, source, label in self._sql.run(query, [documents.numbers_of(rows)]):
            said[document][source] = label
        return said

    def _apply(self, matches: list[Match], said: Said) -> None:
        self._outcomes.update(match.outcome for match in matches)
        # A document that two sources hold is matched by both.
        self._writer.update(list({m.old: m.new for m in matches if m.old}.items()))
        self._writer.insert([match.new for match in matches if not match.old])
        origins = [(m.new.number, m.claim.source, m.claim.row.stored) for m in matches if m.claim]
        news = [origin for origin in origins if said[origin[0]].get(origin[1]) != origin[2]]
        news += [(m.new.number, source, m.new.stored) for m in matches for source in m.for_sources]
        self._sql.insert("origins", news, on_conflict="REPLACE")
        self._sql.insert("seen", [origin[:2] for origin in origins], on_conflict="IGNORE")

    def _resolve_ids(self, claims: list[Claim]) -> None:
        ids = [claim.row.id for claim in claims]
        held = {row.id: row for row in documents.with_ids(self._sql, ids)}
        texts = as_list([claim.row.text for claim in claims if claim.row.id not in held])
        nameless = documents.select(self._sql, f"text {IN_LIST} AND +id IS NULL", [texts])
        nameless = [row for row in nameless if row.number < self._first_number]
        said = self._said([*held.values(), *nameless])
        self._apply(match_ids(claims, held, nameless, said), said)

    def _resolve_texts(self, claims: list[Claim]) -> None:
        earlier = documents.select(
            self._sql,
            f"text {IN_LIST} AND +number < ? AND (id IS NULL OR id NOT IN claimed_ids)",
            [as_list([claim.row.text for claim in claims]), self._first_number],
        )
        said, copies, matches = self._said(earlier), defaultdict(list), []
        for row in earlier:
            copies[row.text].append(row)
        for text, group in groupby(claims, lambda claim: claim.row.text):
            matches += match_text(list(group), copies[text], said)
        self._apply(matches, said)

    def _gone(self, sync: bool) -> tuple[int, int]:
        """How many documents have left the run's sources, and how many of them were removed."""
        # Standard input is a new source every time, unless it is said to be the same.
        skipped = {None} if sync else {None, "-"}
        sources = as_list([number for path, number in self._sources.items() if path not in skipped])
        left = (
            f"FROM origins WHERE source {IN_LIST} AND document < ? AND NOT EXISTS "
            "(SELECT 1 FROM seen WHERE seen.document = origins.document "
            "AND seen.source = origins.source)"
        )
        parameters: list[Any] = [sources, self._first_number]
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

    def add(self, intake: Intake, sources: Iterable[str], sync: bool) -> Changes:
        writer = self._writer
        for path in sources:
            self._source(clean(path))
        writer.inverted.add(self._pieces(intake))
        if self._has_claims:
            for claims in self._claims("id IS NOT NULL"):
                self._resolve_ids(claims)
            for claims in self._claims("id IS NULL"):
                self._resolve_texts(claims)
        gone, removed = self._gone(sync) if self._replace else (0, 0)
        writer.drop_unused_sources(list(self._sources.values()))
        for name in _TEMPORARY_TABLES:
            self._sql.run(f"DELETE FROM temp.{name}")
        return Changes(
            **self._outcomes, spellings={}, skipped=intake.blank, gone=gone, removed=removed
        )
