"""The bytes of a posting list, as 16-bit words.

A sparse list is the number of texts that hold the term once, then those texts. A dense list is
`DENSE_MARK`, then a byte for every text of the segment. In both, (text, count) pairs follow for
the counts not yet given; those over 16 bits come last, each as three pairs: low word, high word, 0.
"""

import numpy as np

from textknn.kernels import arrays
from textknn.kernels.arrays import fill
from textknn.kernels.csr import Csr
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.simd import FLOATS
from textknn.kernels.tf import SUBLINEAR_TF
from textknn.storage.sstable import Entries

# A dense posting list has one byte a text: its damped count in steps of 1/48, rounded up. That is
# at once a bound to add with SIMD and, up to a count of 48, a code for the count itself.
DENSE_STEPS = 48
DENSE_CODES = np.ceil(SUBLINEAR_TF[: DENSE_STEPS + 1] * DENSE_STEPS).astype(np.uint8)
DENSE_VALUES = np.zeros(256)
DENSE_VALUES[DENSE_CODES] = SUBLINEAR_TF[: DENSE_STEPS + 1]
DENSE_MARK = 0xFFFF


_DENSE_SHARE = 20  # a term in over one text of this many is dense
TILE = 4 * FLOATS  # the texts that a sweep takes at a time; the file format pads to this


def padded(texts: int) -> int:
    """The length of arrays with an item for each text, in whole tiles."""
    return -(-texts // TILE) * TILE


@inlined
def _put_pair(words: np.ndarray, at: int, text: int, count: int) -> int:
    words[np.uint64(at)], words[np.uint64(at + 1)] = text, count
    return at + 2


@kernel
def _encode(
    postings: Csr, order: np.ndarray, width: int, words: np.ndarray, entries: Entries
) -> None:
    at = 0
    for position, term in enumerate(order):
        start, end = postings.offsets[term], postings.offsets[term + 1]
        texts, counts = postings.columns[start:end], postings.values[start:end]
        head, at = at, at + 1
        if len(texts) * _DENSE_SHARE > width:
            words[head], inline = DENSE_MARK, DENSE_STEPS
            codes = entries.payload[2 * at : 2 * at + width]
            fill(codes, 0, width, 0)
            for entry, count in enumerate(counts):
                codes[texts[entry]] = DENSE_CODES[count] if count <= DENSE_STEPS else 0
            at += width // 2
        else:
            for entry, count in enumerate(counts):
                words[np.uint64(at)] = texts[entry]
                at += count == 1
            words[head], inline = at - head - 1, 1
        largest = 0
        for entry, count in enumerate(counts):
            after, largest = _put_pair(words, at, texts[entry], count), max(largest, count)
            at = after if inline < count <= 0xFFFF else at
        for entry in range(len(counts) if largest > 0xFFFF else 0):
            if counts[entry] > 0xFFFF:
                for shift in 0, 16, 32:
                    at = _put_pair(words, at, texts[entry], np.int64(counts[entry]) >> shift)
        entries.offsets[position + 1] = 2 * at


def encode_postings(terms: np.ndarray, postings: Csr, order: np.ndarray, texts: int) -> Entries:
    """The lists in the given order, which is that of the terms' hashes."""
    most = len(terms) + (_DENSE_SHARE // 2 + 6) * len(postings.columns) + 2
    words = arrays.empty(most, np.uint16)
    entries = Entries(terms[order], np.zeros(len(terms) + 1, np.int64), words.view(np.uint8))
    _encode(postings, order, padded(texts), words, entries)
    return entries._replace(payload=arrays.first(entries.payload, entries.offsets[-1]))


def decode_posting_list(data: np.ndarray, texts: int) -> dict[int, int]:
    """One list as text to count, to show to people."""
    if len(data) < 2:
        return {}
    words = data[: len(data) & ~1].view(np.uint16)
    if words[0] == DENSE_MARK:
        rest = 1 + padded(texts) // 2
        values = DENSE_VALUES[data[2 : 2 * rest]]
        found = {int(text): round(np.exp(values[text] - 1)) for text in np.flatnonzero(values)}
    else:
        rest = 1 + int(words[0])
        found = dict.fromkeys(words[1:rest].tolist(), 1)
    texts_left, counts = words[rest::2].tolist(), words[rest + 1 :: 2].tolist()
    while len(counts) > 2 and not counts[-1]:
        *counts, low, high, _ = counts
        found[texts_left[len(counts)]] = low | high << 16
    return found | dict(zip(texts_left, counts, strict=False))
