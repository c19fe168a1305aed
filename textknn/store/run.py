"""One run of `index`. New documents stream into segments; those that come back wait for the end."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np

from textknn.analysis.tokenizer import tokenize
from textknn.compiled.sparse import Sparse, intern, places_in
from textknn.results import Changes
from textknn.store import blocks, documents
from textknn.store.claims import Claims
from textknn.store.intake import Batch, Intake, require_new_ids
from textknn.store.inverted import SMALL_ENTRIES
from textknn.store.labels import Stored, clean
from textknn.store.matching import UNNAMED
from textknn.store.segments import Numbered
from textknn.store.targets import as_targets, target_of
from textknn.store.writer import Writer
from textknn.texts import Texts, keys_of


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
        self._claims = Claims(writer, self._first_number)
        self._added = 0
        # The keys of the newest serial numbers, which are not in a written segment yet.
        self._unwritten = np.empty(0, np.uint64)
        self._texts_before = writer.manifest.texts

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
        used = {row.id for row in held if row.number >= self._first_number}
        used.update(self._claims.claimed(ids))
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
        self._added += int(direct.sum())
        self._note_origins(batch.sources, numbers.start)
        repeats = direct & ~brings
        self._writer.touch(zip(serials[repeats].tolist(), signed[repeats].tolist(), strict=True))
        if waits.any():
            sources = list(map(self._source, _where(waits, batch.sources)))
            self._claims.add(sources, [_where(waits, column) for column in columns])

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
            ahead=2 * self._writer.workers.threads + 1,  # one thread is often drafting a segment
            is_small=lambda new: sum(map(len, new.texts)) < SMALL_ENTRIES,
        ):
            self._sql.insert("texts", packed)
            yield piece

    def add(self, intake: Intake, sources: Iterable[str], sync: bool) -> Changes:
        writer = self._writer
        for path in sources:
            self._source(clean(path))
        writer.inverted.add(self._pieces(intake))
        self._claims.resolve()
        # Standard input is a new source every time, unless it is said to be the same.
        skipped = {None} if sync else {None, "-"}
        known = [number for path, number in self._sources.items() if path not in skipped]
        gone, removed = self._claims.gone(known, sync) if self._replace else (0, 0)
        writer.drop_unused_sources(list(self._sources.values()))
        self._claims.clear()
        outcomes = self._claims.outcomes + Counter(added=self._added)
        return Changes(**outcomes, spellings={}, skipped=intake.blank, gone=gone, removed=removed)
