"""The posting list codec. No other module knows how a list's bytes are laid out.

A list is a sequence of uint16 values, in one of two forms:

    sparse:  n        doc id * n          (doc id, tf)...    These n docs have a tf of 1.
    dense:   0xFFFF   a byte for each doc  (doc id, tf)...   The byte is 0 for a doc in a pair.

The pairs give the docs whose term frequency (tf) the first part cannot. A tf that needs more than
16 bits comes last, as three pairs that hold its low half, its high half, and 0.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.engine.kernels import arrays
from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.tf import SUBLINEAR_TF
from textknn.engine.storage.sstable import MemTable

# A dense list's byte is `1 + ln(tf)` in steps of 1/48, rounded up. So it is an upper bound that
# SIMD can add as it is. Up to a tf of 48, each tf has its own byte, so it is an exact code too.
DENSE_STEPS = 48
_DENSE_CODES = np.ceil(SUBLINEAR_TF[: DENSE_STEPS + 1] * DENSE_STEPS).astype(np.uint8)
DENSE_VALUES = np.zeros(256)  # The exact `1 + ln(tf)` of each byte.
DENSE_VALUES[_DENSE_CODES] = SUBLINEAR_TF[: DENSE_STEPS + 1]
DENSE_PADDING = 256  # The file format pads a dense list to a multiple of this many docs.
_DENSE_MARK = 0xFFFF
_DENSE_RATIO = 20  # A term's list is dense if more than one doc in this many holds the term.


def padded(num_docs: int) -> int:
    """The number of bytes in a dense list, which is also the width of a search's arrays."""
    return -(-num_docs // DENSE_PADDING) * DENSE_PADDING


class PostingList(NamedTuple):
    """Where the parts of one list lie in a segment's postings, as offsets into a uint16 array."""

    start: int  # The docs with a tf of 1 start here. A dense list has none, and its bytes end here.
    pairs_start: int
    end: int


@inlined
def parse(u16: np.ndarray, first_byte: int, end_byte: int, width: int) -> tuple[bool, PostingList]:
    """Whether a list is dense, and its parts. They stay in bounds even if the list is damaged."""
    head, end = first_byte >> 1, end_byte >> 1
    if u16[head] == _DENSE_MARK and head + 1 + width // 2 <= end:
        return True, PostingList(head + 1 + width // 2, head + 1 + width // 2, end)
    return False, PostingList(head + 1, min(head + 1 + int64(u16[head]), end), end)


@inlined
def dense_start(postings: PostingList, width: int) -> int:
    """The byte offset of a dense list's byte for doc 0."""
    return 2 * postings.start - width


@inlined
def singles(postings: PostingList) -> slice:
    """Where the doc ids that have a tf of 1 lie."""
    return slice(postings.start, postings.pairs_start)


@inlined
def num_pairs(postings: PostingList) -> int:
    return (postings.end - postings.pairs_start) >> 1


@inlined
def pair(u16: np.ndarray, postings: PostingList, number: int) -> tuple[int, int]:
    """A doc id and its tf. Call `pop_large_tf` first, if the tf matters."""
    at = np.uint64(postings.pairs_start + 2 * number)
    return u16[at], u16[at + np.uint64(1)]


@inlined
def has_large_tf(u16: np.ndarray, postings: PostingList) -> bool:
    return postings.end - 6 >= postings.pairs_start and not u16[postings.end - 1]


@inlined
def pop_large_tf(u16: np.ndarray, postings: PostingList) -> tuple[int, int, PostingList]:
    """The last doc id whose tf needs more than 16 bits, that tf, and the list without it."""
    end = postings.end - 6
    tf = int64(u16[end + 1]) | int64(u16[end + 3]) << 16
    return u16[end], tf, PostingList(postings.start, postings.pairs_start, end)


@inlined
def _put_pair(u16: np.ndarray, at: int, doc_id: int, tf: int) -> int:
    u16[np.uint64(at)], u16[np.uint64(at + 1)] = doc_id, tf
    return at + 2


@kernel
def _encode(postings: Csr, order: np.ndarray, width: int, u16: np.ndarray, table: MemTable) -> None:
    # To avoid branches, each doc is written first, and kept by moving `at` past it.
    at = 0
    for position, term in enumerate(order):
        start, end = postings.offsets[term], postings.offsets[term + 1]
        doc_ids, tfs = postings.columns[start:end], postings.values[start:end]
        head, at = at, at + 1
        if len(doc_ids) * _DENSE_RATIO > width:
            u16[head], max_inline_tf = _DENSE_MARK, DENSE_STEPS
            codes = table.payload[2 * at : 2 * at + width]
            fill(codes, 0, width, 0)
            for entry, tf in enumerate(tfs):
                codes[doc_ids[entry]] = _DENSE_CODES[tf] if tf <= DENSE_STEPS else 0
            at += width // 2
        else:
            for entry, tf in enumerate(tfs):
                u16[np.uint64(at)] = doc_ids[entry]
                at += tf == 1
            u16[head], max_inline_tf = at - head - 1, 1
        largest = 0
        for entry, tf in enumerate(tfs):
            after, largest = _put_pair(u16, at, doc_ids[entry], tf), max(largest, tf)
            at = after if max_inline_tf < tf <= 0xFFFF else at
        for entry in range(len(tfs) if largest > 0xFFFF else 0):
            if tfs[entry] > 0xFFFF:
                for shift in 0, 16, 32:
                    at = _put_pair(u16, at, doc_ids[entry], np.int64(tfs[entry]) >> shift)
        table.offsets[position + 1] = 2 * at


def encode_postings(terms: np.ndarray, postings: Csr, order: np.ndarray, num_docs: int) -> MemTable:
    """Encode a row of (doc id, tf) for each term. `order` sorts the terms by hash."""
    u16 = arrays.empty(len(terms) + (_DENSE_RATIO // 2 + 6) * len(postings.columns) + 2, np.uint16)
    table = MemTable(terms[order], np.zeros(len(terms) + 1, np.int64), u16.view(np.uint8))
    _encode(postings, order, padded(num_docs), u16, table)
    return table._replace(payload=arrays.first(table.payload, table.offsets[-1]))


def as_u16(payload: np.ndarray) -> np.ndarray:
    return payload[: len(payload) & ~1].view(np.uint16)


@kernel
def _decode(data: np.ndarray, u16: np.ndarray, width: int, tfs: np.ndarray) -> None:
    is_dense, postings = parse(u16, 0, len(data), width)
    for doc_id in range(width if is_dense else 0):
        value = DENSE_VALUES[data[dense_start(postings, width) + doc_id]]
        tfs[doc_id] = round(np.exp(value - 1)) if value else 0
    while has_large_tf(u16, postings):
        large_id, large_tf, postings = pop_large_tf(u16, postings)
        tfs[large_id] = large_tf
    for single in u16[singles(postings)]:
        tfs[single] = 1
    for number in range(num_pairs(postings)):
        paired_id, tf = pair(u16, postings, number)
        tfs[paired_id] = tf


def decode_posting_list(data: np.ndarray, num_docs: int) -> dict[int, int]:
    """One list, as a map from doc id to tf."""
    tfs = np.zeros(2**16, np.int64)
    if len(data) >= 2:
        _decode(data, as_u16(data), padded(num_docs), tfs)
    return {int(doc_id): int(tfs[doc_id]) for doc_id in np.flatnonzero(tfs)}
