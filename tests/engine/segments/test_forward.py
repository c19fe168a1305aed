"""The codecs of the forward index and of count deltas, and building a segment."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textknn.engine.analysis.bags import Bags
from textknn.engine.kernels.csr import Csr, offsets_of, transpose
from textknn.engine.records.vectors import VectorBatch, no_embeddings
from textknn.engine.segments import term_counts
from textknn.engine.segments.builder import build_segment
from textknn.engine.segments.forward import decode_records, decode_terms, encode_records
from textknn.engine.segments.segment import MAX_SEGMENT_DOCS, NumberedBatch
from textknn.engine.storage.sstable import ByteRanges


def as_csr(rows, dtype):
    entries = [entry for row in rows for entry in sorted(row.items())]
    return Csr(
        offsets_of(np.array(list(map(len, rows)), np.int64)),
        np.array([column for column, _ in entries], np.uint32),
        np.array([value for _, value in entries], dtype),
    )


def as_dicts(matrix, names=None):
    rows = map(matrix.row, range(matrix.n_rows))
    return [
        dict(zip((c if names is None else names[c]).tolist(), v.tolist(), strict=True))
        for c, v in rows
    ]


def ranges_of(table):
    return ByteRanges(table.payload, table.offsets[:-1].copy(), table.offsets[1:].copy())


def encoded(targets, bags):
    hashes = np.arange(len(bags), dtype=np.uint64)
    return encode_records(hashes, as_csr(targets, np.float64), as_csr(bags, np.uint32))


_TARGETS = st.dictionaries(st.integers(0, 100_000), st.floats(allow_nan=False), max_size=3)
_BAGS = st.dictionaries(st.integers(0, 70_000), st.just(1) | st.integers(1, 2**26), max_size=9)


@given(st.lists(st.tuples(_TARGETS, _BAGS), min_size=1, max_size=5))
def test_records_read_back(records):
    targets, bags = map(list, zip(*records, strict=True))
    decoded = decode_records(ranges_of(encoded(targets, bags)))
    ranks, counts = decode_terms(decoded, 70_001)
    assert as_dicts(decoded.targets) == targets and as_dicts(counts, ranks) == bags
    assert len(set(ranks.tolist())) == len(ranks)


def test_a_record_has_the_documented_bytes():
    table = encoded([{3: 1.0}], [{2: 1, 5: 4, 205: 1}])
    assert table.payload.tolist() == [1, 3, 3, 0, 4, 7, 4, 0x90, 3]


def test_a_rank_outside_the_segment_is_refused():
    assert decode_terms(decode_records(ranges_of(encoded([{1: 1.0}], [{9: 1}]))), 9) is None


@given(st.binary(max_size=40))
def test_arbitrary_bytes_decode_within_bounds(data):
    payload = np.frombuffer(data, np.uint8).copy()
    records = decode_records(ByteRanges(payload, np.array([0]), np.array([len(data)])))
    assert max(len(records.targets.columns), records.lengths[0]) <= len(data)
    if decoded := decode_terms(records, 50):
        assert all(0 <= rank < 50 for rank in decoded[0][decoded[1].columns])


@pytest.mark.parametrize("sign", [1, -1])
def test_count_deltas_come_in_bounded_parts_that_add_up(sign):
    rng = np.random.default_rng(0)
    bags = [dict.fromkeys(rng.integers(50, size=8).tolist(), 2) for _ in range(30)]
    labels = [dict.fromkeys(rng.integers(1, 40, size=20).tolist(), 1.0) for _ in bags]
    expected = Counter(
        (term, column)
        for bag, own in zip(bags, labels, strict=True)
        for term in bag
        for column in (0, *own)
    )
    postings, targets = transpose(as_csr(bags, np.uint32), 50), as_csr(labels, np.float64)
    terms, found = np.arange(50, dtype=np.uint64), Counter()
    for delta in term_counts.deltas_of(terms, postings, targets, False, 100, sign):
        counts = term_counts._decoded(ranges_of(delta))
        assert len(counts.columns) <= 100
        for term, row in zip(delta.hashes.tolist(), as_dicts(counts), strict=True):
            found.update({(term, column): sign * amount for column, amount in row.items()})
    assert found == expected


def test_a_full_segment_ranks_terms_by_frequency_and_then_by_first_text():
    count = MAX_SEGMENT_DOCS
    # Term 0 is in every text and term 1 in every other. Each text also has a term of its own.
    bags = [{0: 1, 2 + doc: 1} | ({1: 1} if doc % 2 else {}) for doc in range(count)]
    terms = np.random.default_rng(0).integers(2**64, size=count + 2, dtype=np.uint64)
    texts = VectorBatch(
        np.arange(count, dtype=np.uint64),
        as_csr([{1: 1.0}] * count, np.float64),
        Bags(terms, as_csr(bags, np.uint32)),
        no_embeddings(count),
    )
    built = build_segment([NumberedBatch(np.arange(count), texts)])
    assert np.array_equal(built.arrays["ranked_terms"], terms)
