"""One run of `index`. New documents stream in, and rows that may be known wait for its end."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from textknn.common.errors import InputError
from textknn.common.iterables import batched
from textknn.engine.analysis.tokenizer import tokenize
from textknn.engine.indexing import identity
from textknn.engine.indexing.batcher import Batch, DocumentBatcher
from textknn.engine.indexing.matching import Match, Matcher
from textknn.engine.indexing.texts import NewTexts
from textknn.engine.indexing.writer import Writer
from textknn.engine.kernels.hashtable import factorize
from textknn.engine.records.document import Stamp, place_of
from textknn.engine.records.labels import sqlite_safe
from textknn.engine.records.results import Changes
from textknn.engine.records.source import Source, SourceReport
from textknn.engine.records.vectors import hashes_of
from textknn.engine.storage import documents, origins
from textknn.engine.storage.connection import IN_LIST, as_list
from textknn.engine.storage.documents import Row
from textknn.engine.storage.origins import NO_SOURCE, PIPE, Origin

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder

_CACHED_TERMS = 256


def _where(chosen: np.ndarray, batch: Batch) -> Batch:
    if chosen.all():
        return batch
    flags = chosen.tolist()
    return {name: list(compress(cells, flags)) for name, cells in batch.items()}


def _confirmed(batch: Batch) -> Batch:
    given = batch["provenance"]
    return batch | {"provenance": ["confirmation" if each == "answer" else each for each in given]}


def _may_be_unread(path: str | None, unread: Collection[str]) -> bool:
    """Whether a path in a source is one that could not be read, or lies in one."""
    if not unread or path is None:
        return bool(unread)
    parts = path.split("/")
    return any("/".join(parts[:end]) in unread for end in range(len(parts) + 1))


class Ingest:
    """Adds documents in one transaction. Without `replace`, every row is a new document."""

    def __init__(self, writer: Writer, replace: bool, sync: bool) -> None:
        self._writer, self._sql = writer, writer.connection
        self._replace, self._sync = replace, sync
        self._first_text_id = writer.manifest.next_text_id
        self._first_number = self._next_number = writer.next_document_number()
        self._labels_before = set(writer.label_dictionary.entries)
        self._last_old_source = self._sql.value("SELECT max(number) FROM sources") or 0
        self._sources: dict[str | None, int] = {}  # The number of each source of this run.
        self._matcher = Matcher(self._sql, self._first_number)
        self._counts: Counter[str] = Counter()
        self._left_behind: dict[str, int] = {}
        # A waiting row's text is stored in the index only if a document comes to have it.
        self._sql.run("CREATE TEMP TABLE IF NOT EXISTS unstored (hash INTEGER PRIMARY KEY, text)")

    def _source(self, path: str | None) -> int:
        if path not in self._sources:
            self._sources[path] = origins.source_number(self._sql, path)
        return self._sources[path]

    def _missing(self, paths: Iterable[str | None]) -> dict[int, str | None]:
        """The earlier sources that may have moved to these paths, with the inodes that they had.

        Such a source is no longer at its own path, although something else may be.
        """
        here = {origins.inode_of(path) for path in paths if path and path != PIPE} - {None}
        query = "SELECT number, path, inode FROM sources WHERE path != ? AND number <= ?"
        known = self._sql.run(query, [PIPE, self._last_old_source]) if here else []
        now = ((number, inode, origins.inode_of(path)) for number, path, inode in known)
        return {n: then for n, then, at in now if at is None or (then in here and at != then)}

    def is_unchanged(self, source: str, stamp: Stamp) -> bool:
        """Whether a file need not be read again. If so, its document is counted as unchanged."""
        cells = origins.stamp_cells(stamp)
        return self._replace and self._matcher.match_unread(self._source(source), *cells)

    def holds(self, stamp: Stamp) -> bool:
        """Whether any document was read from a file with these bytes."""
        content = origins.stamp_cells(stamp)[1]
        return bool(self._sql.run("SELECT 1 FROM origins WHERE content = ? LIMIT 1", [content]))

    def _as_rows(self, batch: Batch) -> Batch:
        """The batch, with the further columns of `Row` and `Origin`. A new text's id is 0."""
        count, hashes = len(batch["text"]), hashes_of(batch["text"])
        self._next_number += count
        numbers = list(range(self._next_number - count, self._next_number))
        source_of = {path: self._source(path) for path in dict.fromkeys(batch["source"])}
        rows: Batch = batch | {
            "number": numbers,
            "value": [None] * count,
            "text_id": self._writer.texts.text_ids(hashes).tolist(),
            "text_hash": hashes.view(np.int64).tolist(),
            "source": list(map(source_of.__getitem__, batch["source"])),
            "said_label": batch["label"],
        }
        if self._writer.settings.regression:
            rows["label"], rows["value"] = rows["value"], rows["label"]
        if any(batch["id"]):
            pairs = zip(batch["id"], rows["text_hash"], strict=True)
            rows["said_text"] = [name and text_hash for name, text_hash in pairs]
        if any(batch["stamp"]):
            cells = list(map(origins.stamp_cells, batch["stamp"]))
            rows |= documents.as_columns(cells, Stamp._fields)
        return rows

    def _known_ids(self, rows: Batch) -> set[str | None]:
        """Refuse an id that is given twice. Returns those that earlier documents keep."""
        ids = list(filter(None, rows["id"]))
        existing = documents.with_ids(self._sql, ids)
        used = {row.id for row in existing if row.number >= self._first_number}
        used.update(self._matcher.waiting_ids(ids))
        for name, file, row in zip(rows["id"], rows["file"], rows["row"], strict=True):
            if name is not None and name in used:
                place = place_of(file, row)
                raise InputError(
                    f"{place + ': ' if place else ''}the id {name!r} is given twice: "
                    "each document needs its own"
                )
            used.add(name)
        if self._replace:
            return {row.id for row in existing}
        learned = set(compress(rows["id"], (each != "answer" for each in rows["provenance"])))
        self._writer.update([(row, row._replace(id=None)) for row in existing if row.id in learned])
        return set()  # Both documents are kept, and the id goes to the newer.

    def _is_stored(self, rows: Batch) -> np.ndarray:
        """For each row, whether the index had its text before this run."""
        text_ids = np.array(rows["text_id"])
        return (text_ids > 0) & (text_ids < self._first_text_id)

    def _must_wait(self, rows: Batch) -> np.ndarray:
        """For each row, whether it may be a document that the index has."""
        waits = self._is_stored(rows)
        if any(rows["id"]) and (known := self._known_ids(rows)):
            waits |= [name in known for name in rows["id"]]
        if "content" in rows and self._last_old_source:  # A file may be an edit of a known one.
            waits |= [content is not None for content in rows["content"]]
        waits &= self._replace
        if "answer" in rows["provenance"]:  # An answer is only ever matched, and is never added.
            waits |= [provenance == "answer" for provenance in rows["provenance"]]
        return waits

    def _number_texts(self, rows: Batch) -> NewTexts:
        """Give ids to the rows' new texts, in place. Returns those texts."""
        text_ids, hashes = np.array(rows["text_id"]), np.array(rows["text_hash"]).view(np.uint64)
        lacking = np.flatnonzero(text_ids == 0)
        distinct, positions = factorize(hashes[lacking])
        numbered = self._writer.texts.number(distinct)
        text_ids[lacking] = numbered[positions]
        rows["text_id"] = text_ids.tolist()
        # `factorize` numbers values by first appearance, so a new maximum marks a first occurrence.
        is_first = np.zeros(len(hashes), np.bool_)
        is_first[lacking] = np.diff(np.maximum.accumulate(positions), prepend=-1) > 0
        copies = text_ids[~is_first].tolist(), hashes[~is_first].view(np.int64).tolist()
        self._writer.touch(zip(*copies, strict=True))
        first = _where(is_first, {name: rows[name] for name in ("said_label", "text")})
        return NewTexts(numbered, distinct, first["said_label"], first["text"])

    def _insert(self, rows: Batch) -> NewTexts:
        """Store rows that are certainly new documents. Returns the texts that are new too."""
        new = self._number_texts(rows)
        documents.insert(self._sql, rows)
        said = {name: rows[name] for name in Origin._fields if name in rows}
        self._sql.insert_columns("origins", said | {"document": rows["number"]})
        self._writer.count_documents(rows["said_label"], 1)
        self._counts["added"] += len(rows["number"])
        return new

    def _read(self, batches: Iterable[Batch], report: SourceReport) -> Iterator[NewTexts]:
        for batch in batches:
            for source in set(batch["source"]) if self._sync else ():
                report.require_unread_known(source, any(batch["stamp"]))
            rows = self._as_rows(batch)
            waits = self._must_wait(rows)
            if waits.any():
                waiting = _where(waits, rows)
                self._matcher.add(waiting)
                texts = zip(waiting["text_hash"], waiting["text"], strict=True)
                unstored = list(compress(texts, (~self._is_stored(waiting)).tolist()))
                self._sql.insert("unstored", unstored, on_conflict="IGNORE")
            if not waits.all():
                yield self._insert(_where(~waits, rows))

    def _unstored(self, text_hash: int) -> bytes | None:
        return self._sql.value("SELECT text FROM unstored WHERE hash = ?", [text_hash])

    def _resemblance(self) -> Callable[[int, int], float]:
        @functools.lru_cache(_CACHED_TERMS)
        def terms(text_hash: int) -> np.ndarray:
            if (text := self._unstored(text_hash)) is not None:
                return tokenize([text], self._writer.settings.analysis).terms
            return self._writer.texts.terms(text_hash)

        return lambda old, new: identity.resemblance(terms(old), terms(new))

    def _with_texts(self, rows: list[Row]) -> Iterator[NewTexts]:
        """Store the texts that these rows lack, and give the rows their text ids, in place."""
        lacking = [at for at, row in enumerate(rows) if not row.text_id]
        texts = (self._unstored(rows[at].text_hash) or b"" for at in lacking)
        for some in batched(
            texts, documents.ROWS_PER_BATCH, self._writer.own_texts.budget.batch_bytes
        ):
            positions, lacking = lacking[: len(some)], lacking[len(some) :]
            hashes = np.array([rows[at].text_hash for at in positions])
            batch: Batch = {
                "text": some,
                "text_hash": hashes.tolist(),
                "text_id": self._writer.texts.text_ids(hashes.view(np.uint64)).tolist(),
                "said_label": [rows[at].stored_label for at in positions],
            }
            yield self._number_texts(batch)
            for at, text_id in zip(positions, batch["text_id"], strict=True):
                rows[at] = rows[at]._replace(text_id=text_id)

    def _apply(self, matches: list[Match]) -> Iterator[NewTexts]:
        numbers = [match.document for match in matches if match.document]
        before = {old.number: old for old in documents.with_numbers(self._sql, numbers)}
        origins_of = origins.of_documents(self._sql, numbers)
        after: dict[int, Row] = {}  # Two sources may give one document, so changes add up here.
        said, withdrawn, news = [], [], []
        for row, origin, number, is_repeat in matches:
            old, own = after.get(number or 0) or before.get(number or 0), origins_of[number or 0]
            last, new = own.get(origin.source), row
            is_vouched_for = last and old and (old.provenance or old.checked)
            if row.provenance == "answer" and is_vouched_for and origin.content is not None:
                row = new = row._replace(provenance=None)  # It follows its file like any other.
            elif row.provenance == "answer":
                is_other = old and not identity.agree(old.stored_label, row.stored_label)
                if is_vouched_for and is_other and identity.is_news(row, last):
                    self._matcher.unmatch(row.number)  # The person's label has left its cell.
                    is_vouched_for = False
                self._counts["unchanged" if is_vouched_for else "unconfirmed"] += 1
                if last and not is_vouched_for and origin.content is not None:
                    withdrawn.append(last)  # It was learned before it was known to be an answer.
                    self._counts["removed"] += len(own) == 1
                continue
            if old:
                new = identity.updated(old, row, origin.source, own)
                if row.id is None and identity.is_news(row, last):
                    news.append(new.text_id)
                # A document that other sources give keeps its text for them, unless it has an id.
                is_shared = not own.keys() <= {origin.source, NO_SOURCE} and row.id is None
                if is_repeat or (is_shared and new.text_hash != old.text_hash):
                    new = new._replace(number=row.number, id=None, file=row.file, row=row.row)
                    withdrawn += [last] if last and not is_repeat else []
            self._counts[identity.outcome(old, new) if old and not is_repeat else "added"] += 1
            after[new.number] = new
            if last and origin.source == NO_SOURCE:  # This keeps a path that `withdraw` has left.
                origin = origin._replace(path=last.path)
            if (current := Origin(new.number, *origin[1:])) != last:
                said.append(current)
        rows = list(after.values())
        yield from self._with_texts(rows)
        self._writer.update([(before[row.number], row) for row in rows if row.number in before])
        self._writer.insert([row for row in rows if row.number not in before])
        origins.write(self._sql, said)
        for source in {origin.source for origin in withdrawn}:
            self._withdraw(source, [o.document for o in withdrawn if o.source == source])
        self._matcher.note_news(news)

    def _relabel_other_copies(self) -> None:
        """A text's new label is also that of its copies, which would otherwise outvote it."""
        for some in self._matcher.other_copies():
            olds = {o.number: o for o in documents.with_numbers(self._sql, [s[0] for s in some])}
            changes = [
                (olds[number], olds[number].labelled(label))
                for number, _, label in some
                if not identity.agree(olds[number].stored_label, label)
            ]
            self._writer.update(changes)
            self._counts["relabelled"] += len(changes)
            for number, source, label in some:
                query = "UPDATE origins SET said_label = ? WHERE document = ? AND source = ?"
                self._sql.run(query, [label, number, source])

    def _match(self, report: SourceReport) -> Iterator[NewTexts]:
        paths = dict.fromkeys([*map(sqlite_safe, report.sources or ()), *self._sources])
        missing, inodes = self._missing(paths), {}
        for path in paths:
            if path not in (None, PIPE) and (inode := origins.inode_of(str(path))):
                inodes[self._source(path)] = inode
                query = "UPDATE sources SET inode = ?1 WHERE number = ?2 AND inode IS NOT ?1"
                self._sql.run(query, [inode, self._source(path)])
        missing = {number: inode for number, inode in missing.items() if number not in inodes}
        self._left_behind = self._matcher.match(
            inodes.keys(), missing.keys(), missing | inodes, self._resemblance()
        )
        self._counts["unchanged"] += self._matcher.unchanged
        for matches in self._matcher.matches():
            yield from self._apply(matches)
        self._relabel_other_copies()

    def _withdraw(self, source: int, numbers: list[int]) -> int:
        """Record that a source no longer gives these documents. Returns how many that removes."""
        origins.withdraw(self._sql, source, numbers)
        orphans = f"number {IN_LIST} AND NOT EXISTS (SELECT 1 FROM origins WHERE document = number)"
        rows = documents.select(self._sql, orphans, [as_list(numbers)])
        self._writer.delete(rows)
        return len(rows)

    def _count_gone(self, report: SourceReport) -> None:
        unread = {sqlite_safe(s): set(map(sqlite_safe, p)) for s, p in report.unread.items()}
        for path, source in self._sources.items():
            # Nothing is gone from a pipe, since the next pipe has nothing to do with it.
            for some in self._matcher.gone(source) if path not in (None, PIPE) else ():
                missed = unread.get(str(path), ())
                gone = [number for number, inside in some if not _may_be_unread(inside, missed)]
                self._counts["gone"] += len(gone)
                self._counts["removed"] += self._withdraw(source, gone) if self._sync else 0

    def run(
        self, batches: DocumentBatcher, source: Source, embedder: "Embedder | None", confirm: bool
    ) -> Changes:
        """Take in all the rows of the run, which come from `source`."""

        def new_texts() -> Iterator[NewTexts]:
            yield from self._read(map(_confirmed, batches) if confirm else batches, source.report)
            yield from self._match(source.report)

        self._writer.texts.add(new_texts(), embedder)
        if self._replace:
            self._count_gone(source.report)
        origins.drop_unused_sources(self._sql, self._sources.values())
        self._matcher.clear()
        self._sql.run("DELETE FROM unstored")
        self._counts["skipped"] += batches.blank + source.report.skipped
        self._counts["unconfirmed"] += source.report.unconfirmed
        labels = self._writer.label_dictionary
        new = (labels.entries[number] for number in labels.entries.keys() - self._labels_before)
        return Changes(
            **self._counts,
            spellings=labels.variants(),
            new_labels=sorted(entry.name for entry in new if entry.spellings.total()),
            left_behind=self._left_behind,
        )
