"""One run of `index`. New texts stream into segments, and returning rows wait for the run's end."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from textknn.analysis.tokenizer import tokenize
from textknn.indexer.batcher import Batch, require_new_ids
from textknn.indexer.identity import is_outdated
from textknn.indexer.upsert import Upserts
from textknn.indexer.writer import Writer
from textknn.kernels.csr import Csr
from textknn.kernels.hashtable import factorize, positions_in
from textknn.model.document import Stamp
from textknn.model.labels import StoredLabel, sqlite_safe
from textknn.model.results import Changes
from textknn.model.vectors import VectorBatch, hashes_of, no_embeddings
from textknn.segments.inverted import SMALL_ENTRIES
from textknn.segments.segment import NumberedBatch
from textknn.segments.targets import as_targets, target_of
from textknn.storage import docstore, documents, origins
from textknn.storage.origins import NO_SOURCE, PIPE, Origin

if TYPE_CHECKING:
    from textknn.embeddings import Embedder


class NewTexts(NamedTuple):
    """Distinct texts on their way into a segment."""

    text_ids: np.ndarray
    hashes: np.ndarray
    targets: Csr
    texts: list[bytes]
    embeddings: np.ndarray


def write_texts(writer: Writer, batches: Iterable[NewTexts], to_docstore: bool) -> None:
    """Tokenise texts on the threads, and add them to the segments."""

    def analyze(new: NewTexts) -> tuple[NumberedBatch, list[docstore.Block]]:
        bags = tokenize(new.texts, writer.settings.analysis)
        texts = VectorBatch(new.hashes, new.targets, bags, new.embeddings)
        blocks = docstore.pack(int(new.text_ids[0]), new.texts) if to_docstore else []
        return NumberedBatch(new.text_ids, texts), blocks

    def analyzed() -> Iterator[NumberedBatch]:
        huge = 2 * writer.budget.batch_bytes + 2**22
        for batch, blocks in writer.workers.map(
            analyze,
            (new for new in batches if new.texts),
            ahead=2 * writer.workers.threads + 1,  # One thread is often building a segment.
            # The calling thread takes a small batch, which is not worth handing over, and also a
            # huge text, since several of those at once would not fit in memory.
            is_small=lambda new: not SMALL_ENTRIES <= sum(map(len, new.texts)) <= huge,
        ):
            writer.connection.insert("texts", blocks)
            yield batch

    writer.inverted.add(analyzed())


def _where(chosen: np.ndarray, cells: list[Any]) -> list[Any]:
    return cells if chosen.all() else list(compress(cells, chosen.tolist()))


class Ingest:
    """Adds batches of documents in one transaction. Call `add`, and then `finish`.

    Without `replace`, every row is a new document.
    """

    def __init__(self, writer: Writer, replace: bool) -> None:
        self._writer, self._sql, self._replace = writer, writer.connection, replace
        self._first_text_id = writer.manifest.next_text_id
        self._first_number = writer.next_document_number()
        self._next_number = self._first_number
        self._last_old_source = self._sql.value("SELECT max(number) FROM sources") or 0
        self._sources: dict[str | None, int] = {None: NO_SOURCE}
        self._upserts = Upserts(writer, self._first_number)
        self._texts_before = writer.manifest.texts
        self._labels_before = set(writer.label_dictionary.entries)
        # The hashes of the newest text ids, which are not in a written segment yet.
        self._unwritten = np.empty(0, np.uint64)

    def _source(self, path: str | None) -> int:
        if path not in self._sources:
            self._sources[path] = origins.add_source(self._sql, path)
        return self._sources[path]

    def is_unchanged(self, source: str, stamp: Stamp) -> bool:
        """Whether a file need not be read again. If so, its document is counted as unchanged."""
        existing = origins.with_stamp(self._sql, source, stamp) if self._replace else ()
        return any(
            self._upserts.leave_unchanged(n, self._source(sqlite_safe(source))) for n in existing
        )

    def _check_ids(self, batch: Batch) -> dict[str | None, documents.Row]:
        """Refuse an id that is given twice. Returns the earlier documents that the ids replace."""
        ids = [name for name in batch.ids if name is not None]
        existing = documents.with_ids(self._sql, ids)
        used = {row.id for row in existing if row.number >= self._first_number}
        used.update(self._upserts.noted_ids(ids))
        require_new_ids(zip(batch.ids, batch.files, batch.rows, strict=True), used)
        if not self._replace:  # Both are kept, and the id goes to the newer.
            self._writer.update([(row, row._replace(id=None)) for row in existing])
            return {}
        return {row.id: row for row in existing}

    def _without_outdated(self, batch: Batch, by_id: dict[str | None, documents.Row]) -> Batch:
        """Leave out the rows that repeat a text which another source has replaced since."""
        hashes = batch.signed_hashes()
        differing = {
            position: (old.number, self._source(batch.sources[position]))
            for position, old in enumerate(map(by_id.get, batch.ids))
            if old and old.text_id and old.text_hash != hashes[position]
        }
        origins_of = self._upserts.reassign_and_get_origins(list(differing.values()))
        wanted = np.ones(len(hashes), np.bool_)
        for position, (document, source) in differing.items():
            origin = origins_of[document].get(source)
            if origin and is_outdated(origin, batch.labels[position], hashes[position]):
                if origin.text_hash != hashes[position]:  # Format 1 did not record it.
                    origins.write(self._sql, [origin._replace(text_hash=hashes[position])])
                self._upserts.leave_unchanged(document, source)
                wanted[position] = False
        self._upserts.note_ids(_where(~wanted, batch.ids))
        return Batch._make(_where(wanted, column) for column in batch)

    def _number_texts(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's text hash and text id, and whether it is the first to give a new text."""
        manifest, first_id = self._writer.manifest, self._writer.manifest.next_text_id
        hashes = hashes_of(batch.texts)
        distinct, positions = factorize(hashes)
        text_ids = self._writer.snapshot.text_ids(distinct)
        # The texts of earlier batches may have ids but no segment yet, so look among those too.
        unwritten = (first_id - self._first_text_id) - (manifest.texts - self._texts_before)
        self._unwritten = self._unwritten[len(self._unwritten) - unwritten :]
        recent = positions_in(self._unwritten, distinct).astype(np.int64)
        text_ids = np.where(recent < unwritten, first_id - unwritten + recent, text_ids)
        new = np.flatnonzero(text_ids == 0)
        text_ids[new] = first_id + np.arange(len(new))
        manifest.next_text_id += len(new)
        self._unwritten = np.concatenate((self._unwritten, distinct[new]))
        # `factorize` numbers values by first appearance, so a new maximum marks a first occurrence.
        is_first = np.diff(np.maximum.accumulate(positions), prepend=-1) > 0
        return hashes, text_ids[positions], is_first & (text_ids[positions] >= first_id)

    def _must_wait(self, batch: Batch, text_ids: np.ndarray, ids: Collection[Any]) -> np.ndarray:
        """For each row, whether it may be a document that the index has."""
        waits = text_ids < self._first_text_id
        if ids:
            waits |= np.array([name in ids for name in batch.ids], np.bool_)
        if any(batch.stamps):
            sources = np.array(list(map(self._source, batch.sources)))
            waits |= (sources <= self._last_old_source) & list(map(bool, batch.stamps))
        return waits & self._replace

    def _insert(self, columns: documents.RowColumns, batch: Batch) -> None:
        """Store new documents, with their origins."""
        documents.insert(self._sql, columns)
        self._writer.count_documents(batch.labels, 1)
        numbers = columns[0]
        self._upserts.outcomes["added"] += len(numbers)
        if any(batch.stamps):
            sources = map(self._source, batch.sources)
            stamps = map(origins.stamp_cells, batch.stamps)
            rows = zip(numbers, sources, batch.labels, stamps, strict=True)
            origins.write(self._sql, [Origin(n, s, label, None, *st) for n, s, label, st in rows])
            return
        end = 0
        for path, group in groupby(batch.sources):
            start, end = end, end + len(list(group))
            self._sql.run(
                "INSERT OR FAIL INTO origins (document, source, said) SELECT number, ?, "
                "ifnull(label, value) FROM documents WHERE number BETWEEN ? AND ?",
                [self._source(path), numbers[start], numbers[end - 1]],
            )

    def _store_or_defer(self, batch: Batch, embedder: "Embedder | None") -> NewTexts:
        """Store a batch's rows, or have them wait. Returns the texts that are new to the index."""
        by_id = self._check_ids(batch) if any(batch.ids) else {}
        if by_id:
            batch = self._without_outdated(batch, by_id)
        hashes, text_ids, is_new = self._number_texts(batch)
        waits = self._must_wait(batch, text_ids, by_id)
        signed = hashes.view(np.int64)
        numbers = list(range(self._next_number, self._next_number + len(hashes)))
        self._next_number += len(hashes)
        labels: list[list[Any]] = [batch.labels, [None] * len(hashes)]  # As `label` and `value`.
        if self._writer.settings.regression:
            labels.reverse()
        columns: list[list[Any]] = [numbers, batch.ids, *labels, batch.files, batch.rows]
        columns += text_ids.tolist(), signed.tolist(), batch.picked

        if not waits.all():
            direct = Batch._make(_where(~waits, column) for column in batch)
            self._insert([_where(~waits, column) for column in columns], direct)
            repeats = ~waits & ~is_new
            touched = zip(text_ids[repeats].tolist(), signed[repeats].tolist(), strict=True)
            self._writer.touch(touched)
        if waits.any():
            sources = list(map(self._source, _where(waits, batch.sources)))
            waiting = [_where(waits, column) for column in columns]
            self._upserts.add(waiting, sources, _where(waits, batch.stamps))

        texts = _where(is_new, batch.texts)
        targets = self._targets(_where(is_new, batch.labels))
        embeddings = no_embeddings(len(texts))
        if embedder and texts:
            embeddings = embedder.embed(texts, self._writer.workers)
        return NewTexts(text_ids[is_new], hashes[is_new], targets, texts, embeddings)

    def _targets(self, labels: list[StoredLabel]) -> Csr:
        positions = {label: position for position, label in enumerate(dict.fromkeys(labels))}
        dictionary = self._writer.label_dictionary
        distinct = as_targets([target_of({label: 1}, dictionary) for label in positions])
        return distinct.take(np.fromiter(map(positions.__getitem__, labels), np.int64, len(labels)))

    def add(self, batches: Iterable[Batch], embedder: "Embedder | None") -> None:
        """Take in all the rows of the run. An index with embeddings needs its `embedder`."""
        new = (self._store_or_defer(batch, embedder) for batch in batches)
        write_texts(self._writer, new, to_docstore=self._writer.settings.keep_text)

    def finish(
        self, sources: Iterable[str], sync: bool, unread: Mapping[str, Collection[str]]
    ) -> Changes:
        """Match the waiting rows, and find the documents that have left their sources.

        Args:
            sources: The sources that were read, including any that gave no rows.
            sync: Remove what has left them.
            unread: For each source, the paths in it that may exist but were not read.
        """
        self._upserts.resolve()
        # A document that was moved in from another shard has no text until a row gives it one.
        self._writer.delete(documents.select(self._sql, "text = 0"))
        missed = {sqlite_safe(path): set(map(sqlite_safe, paths)) for path, paths in unread.items()}
        # Nothing is gone from a pipe, since the next pipe has nothing to do with it.
        paths = {*map(sqlite_safe, sources), *self._sources} - {None, PIPE} if self._replace else ()
        numbers = {origins.source_number(self._sql, path): path for path in paths}
        unread_by_source = {
            number: missed.get(str(path), ()) for number, path in numbers.items() if number
        }
        gone, removed = self._upserts.gone(unread_by_source, sync)
        origins.drop_unused_sources(self._sql, self._sources.values())
        self._upserts.clear()
        labels = self._writer.label_dictionary
        new = (labels.entries[number] for number in labels.entries.keys() - self._labels_before)
        return Changes(
            **self._upserts.outcomes,
            gone=gone,
            removed=removed,
            spellings=labels.variants(),
            new_labels=sorted(entry.name for entry in new if entry.spellings.total()),
        )
