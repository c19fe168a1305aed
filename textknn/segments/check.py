"""Verifying a whole index: every checksum, and that its parts agree with each other."""

from collections import Counter

import numpy as np

from textknn.kernels.csr import Csr
from textknn.model.labels import names_in
from textknn.model.vectors import count_terms, hashes_of
from textknn.segments import term_counts
from textknn.segments.segment import NumberedBatch, SegmentReader, build_segment
from textknn.segments.snapshot import Snapshot
from textknn.segments.targets import target_at, target_of
from textknn.settings import Budget
from textknn.storage import docstore, documents
from textknn.storage.chunks import CHUNK_BYTES

_STEP = 64 * CHUNK_BYTES
_WRAP = 2**64


def _require(snapshot: Snapshot, holds: object, fault: str) -> None:
    if not holds:
        raise snapshot.connection.damaged(fault)


def _fingerprint(terms: np.ndarray, rows: Csr) -> int:
    """A sum over entries, so that it is the same however they are split up."""
    positions = (terms[rows.entry_rows] ^ rows.columns) * np.uint64(0x9E3779B97F4A7C15)
    positions ^= positions >> np.uint64(29)
    return int((positions * rows.values.astype(np.uint64)).sum())


def _check_storage(snapshot: Snapshot) -> None:
    connection, columns = snapshot.connection, snapshot.manifest.all_arrays
    verdict = connection.value("PRAGMA main.integrity_check(1)")
    _require(snapshot, verdict == "ok", ascii(verdict)[1:-1][:100])
    for column in columns:
        for start in range(0, column.size, _STEP):
            snapshot.columns.read(column, np.uint8, start, min(start + _STEP, column.size))
    stored = connection.value("SELECT count(*) FROM chunks")
    _require(snapshot, stored == sum(column.chunks for column in columns), "it has stray chunks")


def _check_documents(snapshot: Snapshot) -> None:
    labels: Counter[str] = Counter()
    total = 0
    for rows in documents.batches(snapshot.connection):
        text_ids = snapshot.text_ids(np.array([row.text_hash for row in rows]).view(np.uint64))
        _require(snapshot, text_ids.tolist() == [row.text_id for row in rows], "a text is missing")
        labels.update(name for row in rows for name in names_in(row.stored))
        total += len(rows)
    spellings = sum(
        (entry.spellings for entry in snapshot.label_dictionary.entries.values()), Counter[str]()
    )
    _require(snapshot, total == snapshot.stats.documents, "its documents are miscounted")
    _require(snapshot, labels == spellings, "its labels are miscounted")
    strays = "SELECT 1 FROM origins WHERE document NOT IN (SELECT number FROM documents) LIMIT 1"
    _require(snapshot, not snapshot.connection.value(strays), "a source holds a missing document")


def _check_texts(snapshot: Snapshot, batch: NumberedBatch) -> None:
    """The labels in a segment are the documents', and its keys are the texts'."""
    hashes, targets, _ = batch.texts
    text_ids, settings = batch.text_ids.tolist(), snapshot.stats.settings
    copies = documents.counted_copies_of(snapshot.connection, text_ids)
    for row, text_id in enumerate(text_ids):
        target = target_of([copy.stored for copy in copies[text_id]], snapshot.label_dictionary)
        _require(snapshot, target_at(targets, row) == target, "a text has the wrong label")
    if settings.keep_text:
        texts = [text.encode() for _, text in docstore.read_texts(snapshot.connection, text_ids)]
        _require(
            snapshot, np.array_equal(hashes_of(texts), hashes), "a text is not the one indexed"
        )


def _check_postings(snapshot: Snapshot, reader: SegmentReader, max_entries: int) -> None:
    """The posting lists and norms are what the vectors give."""
    segment = reader.segment
    rebuilt = build_segment(
        list(reader.read(np.arange(segment.num_docs), max_entries)), False, False
    )
    stored = segment.postings.hashes, segment.postings.offsets, segment.postings.payload
    norms = segment.l1, segment.l2, segment.peak
    for column, array in zip(
        (*stored, *norms), (*rebuilt.postings, *rebuilt.arrays[2:5]), strict=True
    ):
        found = snapshot.columns.read(column, array.dtype.type)
        # Another machine's logarithm may differ in its last bit.
        same = np.allclose if array.dtype == np.float64 else np.array_equal
        matching = found.shape == array.shape and same(found, array)
        _require(snapshot, matching, "its posting lists do not match its texts")


def check(snapshot: Snapshot, budget: Budget) -> None:
    """Raise `DamagedIndexError` for the first fault."""
    _check_storage(snapshot)
    _check_documents(snapshot)
    stats, most = snapshot.stats, budget.batch_entries // 8
    balance, sizes = 0, np.zeros(len(stats.sizes))
    for reader in snapshot.segments:
        _check_postings(snapshot, reader, most)
        held = np.flatnonzero(~reader.is_deleted())
        _require(
            snapshot, len(held) + reader.segment.num_deleted == reader.segment.num_docs, "bad mask"
        )
        for batch in reader.read(held[np.argsort(reader.text_ids(held))], most):
            _check_texts(snapshot, batch)
            _, targets, bags = batch.texts
            balance += _fingerprint(
                bags.terms, count_terms(bags, targets, stats.settings.regression)
            )
            sizes += np.bincount(targets.columns, minlength=len(sizes))
    if count_deltas := snapshot.manifest.count_deltas:
        for parts in term_counts.read_ranges(snapshot.columns, count_deltas, most):
            balance -= sum(_fingerprint(*part) for part in parts)
    _require(snapshot, balance % _WRAP == 0, "its term counts do not match its texts")
    _require(snapshot, np.array_equal(sizes[1:], stats.sizes[1:]), "its labels are miscounted")
