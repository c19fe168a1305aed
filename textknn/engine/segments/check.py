"""Verifying a whole index: every checksum, and that its parts agree with each other."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from textknn.common.budget import Budget
from textknn.engine.kernels.csr import Csr, transpose
from textknn.engine.records.labels import names_in
from textknn.engine.records.vectors import count_postings, hashes_of
from textknn.engine.segments import term_counts
from textknn.engine.segments.builder import build_segment
from textknn.engine.segments.segment import NumberedBatch, SegmentReader
from textknn.engine.segments.snapshot import Snapshot
from textknn.engine.segments.targets import target_at, target_of
from textknn.engine.storage import docstore, documents, sstable
from textknn.engine.storage.chunks import CHUNK_BYTES

_READ_BYTES = 64 * CHUNK_BYTES


def _require(snapshot: Snapshot, holds: object, fault: str) -> None:
    if not holds:
        raise snapshot.connection.damaged(fault)


def _digest(terms: np.ndarray, counts: Csr) -> int:
    """A hash of term counts that is additive, so it is the same however they are split up."""
    mixed = (terms[counts.entry_rows] ^ counts.columns) * np.uint64(0x9E3779B97F4A7C15)
    return int(((mixed ^ mixed >> np.uint64(29)) * counts.values.astype(np.uint64)).sum())


def check_storage(snapshot: Snapshot) -> None:
    connection, arrays = snapshot.connection, snapshot.manifest.all_arrays
    verdict = connection.value("PRAGMA main.integrity_check(1)")
    _require(snapshot, verdict == "ok", ascii(verdict)[1:-1][:100])
    for array in arrays:
        for start in range(0, array.size, _READ_BYTES):
            snapshot.chunks.read(array, np.uint8, start, min(start + _READ_BYTES, array.size))
    for table in snapshot.manifest.all_tables:
        _require(snapshot, sstable.is_ordered(snapshot.chunks, table), "an SSTable is out of order")
    stored = connection.value("SELECT count(*) FROM chunks")
    _require(snapshot, stored == sum(array.chunks for array in arrays), "it has stray chunks")


def check_documents(snapshot: Snapshot, text_ids_of: Callable[[np.ndarray], np.ndarray]) -> None:
    """Check the documents that a file lists. `text_ids_of` finds their texts, given the hashes."""
    labels: Counter[str] = Counter()
    for rows in snapshot.rows():
        text_ids = text_ids_of(np.array([row.text_hash for row in rows]).view(np.uint64))
        _require(snapshot, text_ids.tolist() == [row.text_id for row in rows], "a text is missing")
        labels.update(name for row in rows for name in names_in(row.stored_label))
    for entry in snapshot.label_dictionary.entries.values():
        labels.subtract(entry.spellings)
    _require(snapshot, not any(labels.values()), "its labels are miscounted")
    strays = "SELECT 1 FROM origins WHERE document NOT IN (SELECT number FROM documents) LIMIT 1"
    _require(snapshot, not snapshot.connection.value(strays), "a source holds a missing document")


def _check_texts(snapshot: Snapshot, batch: NumberedBatch) -> None:
    """A segment's targets agree with the documents, and its hashes with the docstore."""
    text_ids, texts = batch.text_ids.tolist(), batch.texts
    labels = documents.label_counts(snapshot.catalogue, text_ids)
    documents.check_counts(snapshot.catalogue, {t: each.total() for t, each in labels.items()})
    for row, text_id in enumerate(text_ids):
        target = target_of(labels[text_id], snapshot.label_dictionary)
        _require(snapshot, target_at(texts.targets, row) == target, "a text has the wrong label")
    peaks = np.abs(texts.embeddings).max(axis=1, initial=0)
    _require(snapshot, np.isin(peaks, (0, 127)).all(), "an embedding is not scaled as it should be")
    if snapshot.stats.settings.keep_text:
        stored = [text.encode() for _, text in docstore.read_texts(snapshot.connection, text_ids)]
        _require(snapshot, np.array_equal(hashes_of(stored), texts.hashes), "a text has changed")


def _check_postings(snapshot: Snapshot, reader: SegmentReader, max_entries: int) -> None:
    """The posting lists and the norms are those that the forward index gives."""
    segment, all_docs = reader.segment, np.arange(reader.segment.num_docs)
    rebuilt = build_segment(list(reader.read(all_docs, max_entries)))
    pairs = [(getattr(segment.postings, n), a) for n, a in rebuilt.postings._asdict().items()]
    pairs += [(getattr(segment, norm), rebuilt.arrays[norm]) for norm in ("l1", "l2", "peak")]
    if segment.labels.size:  # Older formats lack these.
        pairs += [(getattr(segment, n), rebuilt.arrays[n]) for n in ("labels", "label_set")]
    for stored, expected in pairs:
        found = snapshot.chunks.read(stored, expected.dtype.type)
        # Another machine's logarithm may differ in its last bit.
        same = np.allclose if expected.dtype == np.float64 else np.array_equal
        matching = found.shape == expected.shape and same(found, expected)
        _require(snapshot, matching, "its posting lists do not match its texts")


def check(snapshot: Snapshot, budget: Budget) -> None:
    """Raise `DamagedIndexError` for the first fault."""
    check_storage(snapshot)
    check_documents(snapshot, snapshot.text_ids)
    stats, most = snapshot.stats, budget.scanned_entries
    balance, sizes = 0, np.zeros(len(stats.sizes))
    for reader in snapshot.segments:
        _check_postings(snapshot, reader, most)
        live, segment = np.flatnonzero(~reader.is_deleted()), reader.segment
        _require(snapshot, len(live) + segment.num_deleted == segment.num_docs, "bad tombstones")
        for batch in reader.read(live[np.argsort(reader.text_ids(live))], most):
            _check_texts(snapshot, batch)
            targets, (terms, counts) = batch.texts.targets, batch.texts.bags
            postings = transpose(counts, len(terms))
            for span, part in count_postings(postings, targets, stats.settings.regression, most):
                balance += _digest(terms[span], part)
            sizes += np.bincount(targets.columns, minlength=len(sizes))
    for parts in term_counts.read_ranges(snapshot.chunks, snapshot.manifest.count_deltas, most):
        balance -= sum(_digest(*part) for part in parts)
    _require(snapshot, balance % 2**64 == 0, "its term counts do not match its texts")
    _require(snapshot, np.array_equal(sizes[1:], stats.sizes[1:]), "its labels are miscounted")
