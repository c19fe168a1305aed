"""One run of `index`. New documents stream into segments; those that come back wait for the end."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np

from textknn.analysis.tokenizer import tokenize
from textknn.indexer.batcher import Batch, DocumentBatcher, require_new_ids
from textknn.indexer.identity import UNNAMED
from textknn.indexer.upsert import Upserts
from textknn.indexer.writer import Writer
from textknn.kernels.csr import Csr
from textknn.kernels.hashtable import factorize, positions_in
from textknn.model.labels import StoredLabel, clean
from textknn.model.results import Changes
from textknn.model.vectors import VectorBatch, hashes_of
from textknn.segments.inverted import SMALL_ENTRIES
from textknn.segments.segment import NumberedBatch
from textknn.segments.targets import as_targets, target_of
from textknn.storage import docstore, documents


class _NewTexts(NamedTuple):
    text_ids: np.ndarray
    hashes: np.ndarray
    targets: Csr
    texts: list[bytes]


def _where(chosen: np.ndarray, cells: Sequence[Any]) -> list[Any]:
    return list(cells if chosen.all() else compress(cells, chosen.tolist()))


class Ingest:
    def __init__(self, writer: Writer, replace: bool) -> None:
        self._writer, self._sql, self._replace = writer, writer.connection, replace
        self._first_text_id = writer.manifest.next_text_id
        self._first_number = (self._sql.value("SELECT max(number) FROM documents") or 0) + 1
        self._next_number = self._first_number
        self._sources: dict[str | None, int] = {None: UNNAMED}
        self._claims = Upserts(writer, self._first_number)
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
        hashes = hashes_of(batch.texts)
        distinct, positions = factorize(hashes)
        text_ids = self._writer.snapshot.text_ids(distinct)
        unwritten = (
            self._texts_before + manifest.next_text_id - self._first_text_id - manifest.texts
        )
        self._unwritten = self._unwritten[len(self._unwritten) - unwritten :]
        recent = positions_in(self._unwritten, distinct).astype(np.int64)
        text_ids = np.where(
            recent < unwritten, manifest.next_text_id - unwritten + recent, text_ids
        )
        new = np.flatnonzero(text_ids == 0)
        text_ids[new] = manifest.next_text_id + np.arange(len(new))
        manifest.next_text_id += len(new)
        self._unwritten = np.concatenate((self._unwritten, distinct[new]))
        is_first = np.diff(np.maximum.accumulate(positions), prepend=-1) > 0
        text_ids = text_ids[positions]
        return hashes, text_ids, is_first & (text_ids >= manifest.next_text_id - len(new))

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
        hashes, text_ids, brings = self._number_texts(batch)
        returning = self._returning_ids(batch)
        waits = (text_ids < self._first_text_id) & self._replace
        if returning:
            waits |= [name in returning for name in batch.ids]
        numbers = range(self._next_number, self._next_number + len(hashes))
        self._next_number = numbers.stop
        nothing = [None] * len(hashes)
        labels = (
            (nothing, batch.labels) if self._writer.settings.regression else (batch.labels, nothing)
        )
        signed = hashes.view(np.int64)
        columns: list[list[Any]] = [list(numbers), batch.ids, *labels, batch.files, batch.rows]
        columns += text_ids.tolist(), signed.tolist()

        direct = ~waits
        documents.insert(self._sql, [_where(direct, column) for column in columns])
        self._writer.count_documents(_where(direct, batch.labels), 1)
        self._added += int(direct.sum())
        self._note_origins(batch.sources, numbers.start)
        repeats = direct & ~brings
        self._writer.touch(zip(text_ids[repeats].tolist(), signed[repeats].tolist(), strict=True))
        if waits.any():
            sources = list(map(self._source, _where(waits, batch.sources)))
            self._claims.add(sources, [_where(waits, column) for column in columns])

        targets = self._targets(_where(brings, batch.labels))
        return _NewTexts(text_ids[brings], hashes[brings], targets, _where(brings, batch.texts))

    def _note_origins(self, sources: Sequence[str | None], number: int) -> None:
        for path, group in groupby(sources):
            start, number = number, number + len(list(group))
            self._sql.run(
                "INSERT OR FAIL INTO origins SELECT number, ?, ifnull(label, value) FROM documents "
                "WHERE number >= ? AND number < ?",
                [self._source(path), start, number],
            )

    def _targets(self, labels: list[StoredLabel]) -> Csr:
        positions = {label: position for position, label in enumerate(dict.fromkeys(labels))}
        distinct = as_targets(
            [target_of({label: 1}, self._writer.label_dictionary) for label in positions]
        )
        return distinct.take(np.fromiter(map(positions.__getitem__, labels), np.int64, len(labels)))

    def _analyze(self, new: _NewTexts) -> tuple[NumberedBatch, list[docstore.Block]]:
        settings = self._writer.settings
        texts = VectorBatch(new.hashes, new.targets, tokenize(new.texts, settings.analysis))
        packed = docstore.pack(int(new.text_ids[0]), new.texts) if settings.keep_text else []
        return NumberedBatch(new.text_ids, texts), packed

    def _pieces(self, batches: Iterable[Batch]) -> Iterator[NumberedBatch]:
        for batch, packed in self._writer.workers.map(
            self._analyze,
            (new for new in map(self._register, batches) if new.texts),
            ahead=2 * self._writer.workers.threads + 1,  # one thread is often drafting a segment
            is_small=lambda new: sum(map(len, new.texts)) < SMALL_ENTRIES,
        ):
            self._sql.insert("texts", packed)
            yield batch

    def add(self, intake: DocumentBatcher, sources: Iterable[str], sync: bool) -> Changes:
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
