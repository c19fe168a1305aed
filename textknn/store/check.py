"""Verifying a whole index: every checksum, and that its parts agree with each other."""

from collections import Counter

import numpy as np

from textknn.compiled.sparse import Sparse
from textknn.settings import Budget
from textknn.store import blocks, counts, documents
from textknn.store.columns import CHUNK_BYTES
from textknn.store.labels import names_in
from textknn.store.segments import Numbered, SegmentReader, draft
from textknn.store.snapshot import Snapshot
from textknn.store.targets import target_at, target_of
from textknn.texts import count_terms, keys_of

_STEP = 64 * CHUNK_BYTES
_WRAP = 2**64


def _require(snapshot: Snapshot, holds: object, fault: str) -> None:
    if not holds:
        raise snapshot.connection.damaged(fault)


def _fingerprint(terms: np.ndarray, rows: Sparse) -> int:
    """A sum over entries, so that it is the same however they are split up."""
    places = (terms[rows.entry_rows] ^ rows.columns) * np.uint64(0x9E3779B97F4A7C15)
    places ^= places >> np.uint64(29)
    return int((places * rows.values.astype(np.uint64)).sum())


def _check_storage(snapshot: Snapshot) -> None:
    connection, columns = snapshot.connection, snapshot.manifest.all_columns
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
        serials = snapshot.serials(np.array([row.key for row in rows]).view(np.uint64))
        _require(snapshot, serials.tolist() == [row.text for row in rows], "a text is missing")
        labels.update(name for row in rows for name in names_in(row.stored))
        total += len(rows)
    spellings = sum((entry.spellings for entry in snapshot.book.entries.values()), Counter[str]())
    _require(snapshot, total == snapshot.facts.documents, "its documents are miscounted")
    _require(snapshot, labels == spellings, "its labels are miscounted")
    strays = "SELECT 1 FROM origins WHERE document NOT IN (SELECT number FROM documents) LIMIT 1"
    _require(snapshot, not snapshot.connection.value(strays), "a source holds a missing document")


def _check_texts(snapshot: Snapshot, piece: Numbered) -> None:
    """The labels in a segment are the documents', and its keys are the texts'."""
    keys, targets, _ = piece.texts
    serials, profile = piece.serials.tolist(), snapshot.facts.profile
    copies = documents.counted_copies_of(snapshot.connection, serials)
    for row, serial in enumerate(serials):
        target = target_of([copy.stored for copy in copies[serial]], snapshot.book)
        _require(snapshot, target_at(targets, row) == target, "a text has the wrong label")
    if profile.keep_text:
        texts = [text.encode() for _, text in blocks.read_texts(snapshot.connection, serials)]
        _require(snapshot, np.array_equal(keys_of(texts), keys), "a text is not the one indexed")


def _check_postings(snapshot: Snapshot, reader: SegmentReader, most_entries: int) -> None:
    """The posting lists and norms are what the vectors give."""
    segment = reader.segment
    rebuilt = draft(list(reader.read(np.arange(segment.texts), most_entries)), False, False)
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
    facts, most = snapshot.facts, budget.batch_entries // 8
    balance, sizes = 0, np.zeros(len(facts.sizes))
    for reader in snapshot.segments:
        _check_postings(snapshot, reader, most)
        held = np.flatnonzero(~reader.forgotten())
        _require(snapshot, len(held) + reader.segment.forgotten == reader.segment.texts, "bad mask")
        for piece in reader.read(held[np.argsort(reader.serials(held))], most):
            _check_texts(snapshot, piece)
            _, targets, bags = piece.texts
            balance += _fingerprint(
                bags.terms, count_terms(bags, targets, facts.profile.regression)
            )
            sizes += np.bincount(targets.columns, minlength=len(sizes))
    if layers := snapshot.manifest.layers:
        for parts in counts.read_ranges(snapshot.columns, layers, most):
            balance -= sum(_fingerprint(*part) for part in parts)
    _require(snapshot, balance % _WRAP == 0, "its term counts do not match its texts")
    _require(snapshot, np.array_equal(sizes[1:], facts.sizes[1:]), "its labels are miscounted")
