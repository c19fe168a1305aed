"""Texts as numbers: their hashes, targets and bags of words, and the term counts of those."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from textknn.common import limits
from textknn.common.errors import LimitError, UsageError
from textknn.common.unicode import without_surrogates
from textknn.engine.analysis.bags import Bags, join_bags
from textknn.engine.kernels import arrays
from textknn.engine.kernels.csr import Csr, spans, stack, sum_rows, transpose
from textknn.engine.records.document import normalize_text

# A term's counts are a sparse row. Column 0 counts the texts that have the term, and any other
# column those that also carry that label. Under regression, the others sum the texts' values.
TEXT_COUNT = 0
# That sum is kept as integer digits with these values, so that subtracting a text is exact.
DIGIT_VALUES = 2.0 ** (24 * np.arange(7) - 96)


def memory_cost(entries: int, terms: int, embedding_bytes: int = 0) -> int:
    """The memory that some texts take while they are worked on, counted in entries of 8 bytes.

    A distinct term has a hash, a slot in a hash table and a weight, so it counts as four entries.
    """
    return entries + 4 * terms + embedding_bytes // 8


class VectorBatch(NamedTuple):
    """A batch of distinct texts, without the text itself.

    A row of `targets` holds label numbers, each with the share of the text's documents that carry
    it. Under regression it has one entry, whose value is the mean over those documents.
    `embeddings` has an int8 row for each text; without a model, the rows have no columns.
    """

    hashes: np.ndarray
    targets: Csr
    bags: Bags
    embeddings: np.ndarray

    @classmethod
    def empty(cls) -> "VectorBatch":
        return cls(np.empty(0, np.uint64), Csr.empty(0, np.float64), Bags.empty(), no_embeddings(0))

    @property
    def cost(self) -> int:
        """Their `memory_cost`, in which a label counts as an entry."""
        entries = len(self.bags.counts.columns) + len(self.targets.columns)
        return memory_cost(entries, len(self.bags.terms), self.embeddings.size)

    def take(self, rows: np.ndarray) -> "VectorBatch":
        targets, bags = self.targets.take(rows), self.bags.take(rows)
        return VectorBatch(self.hashes[rows], targets, bags, self.embeddings[rows])


def quantize(vectors: np.ndarray) -> np.ndarray:
    """Rows as 8-bit integers, scaled so that each one's largest entry is 127."""
    peaks = np.abs(vectors).max(axis=1, keepdims=True)
    return np.rint(vectors / np.where(peaks > 0, peaks, 1) * 127).astype(np.int8)


def no_embeddings(count: int) -> np.ndarray:
    return np.empty((count, 0), np.int8)


def concat_batches(parts: Sequence[VectorBatch]) -> VectorBatch:
    parts = [part for part in parts if len(part.hashes)] or parts[:1]
    if len(parts) < 2:
        return parts[0] if parts else VectorBatch.empty()
    hashes, targets, bags, embeddings = zip(*parts, strict=True)
    joined = arrays.joined([each.reshape(-1) for each in embeddings])
    rows = joined.reshape(sum(map(len, hashes)), embeddings[0].shape[1])
    return VectorBatch(np.concatenate(hashes), stack(targets), join_bags(bags), rows)


def encode(texts: Sequence[str]) -> list[bytes]:
    """The texts as the index hashes and stores them: checked, tidied and in UTF-8."""
    if not all(issubclass(kind, str) for kind in set(map(type, texts))):
        odd = next(text for text in texts if not isinstance(text, str))
        raise UsageError(f"a text must be a str, not {type(odd).__name__}: {odd!r:.40}")
    try:
        encoded = list(map(str.encode, map(normalize_text, texts)))
    except UnicodeEncodeError:
        encoded = [without_surrogates(normalize_text(text)).encode() for text in texts]
    if encoded and max(map(len, encoded)) > limits.DOCUMENT_BYTES:
        start = max(encoded, key=len)[:30].decode(errors="ignore")
        limit = limits.DOCUMENT_BYTES >> 20
        raise LimitError(f"the text {start!r}... is over the limit of {limit} MB: split it")
    return encoded


def hashes_of(encoded: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(encoded))


def _increments(targets: Csr, regression: bool) -> Csr:
    """What each text adds to the counts of each of its terms, apart from column 0."""
    if not regression:
        return targets._replace(values=np.ones(len(targets.columns), np.int64))
    digits, rest = np.zeros((targets.n_rows, 1 + len(DIGIT_VALUES)), np.int64), targets.values
    for position in reversed(range(len(DIGIT_VALUES))):
        digits[:, 1 + position] = rest / DIGIT_VALUES[position]
        rest = rest - digits[:, 1 + position] * DIGIT_VALUES[position]
    result = Csr.with_lengths(np.count_nonzero(digits, axis=1), np.int64)
    result.columns[:], result.values[:] = np.nonzero(digits)[1], digits[digits != 0]
    return result


def count_postings(
    postings: Csr, targets: Csr, regression: bool, max_entries: int
) -> Iterator[tuple[slice, Csr]]:
    """Term counts, from a row for each term that lists the texts which have it.

    With many labels to a text they far outnumber the postings. So they come in parts, each with
    the terms that it is for, and with at most `max_entries` unless it is for a single term.
    """
    increments = _increments(targets, regression)
    width, longest = (int(a.max(initial=0)) for a in (increments.columns, increments.lengths))
    most = np.minimum(postings.lengths * longest, width) + 1
    for start, end in spans(most, max_entries) if len(most) else [(0, 0)]:
        rows, size = postings.slice_rows(start, end), int(most[start:end].sum())
        yield slice(start, end), sum_rows(increments, rows, size, counted=True)


def count_terms(bags: Bags, targets: Csr, regression: bool) -> Csr:
    """Term counts, with a row for each of the bags' terms."""
    postings = transpose(bags.counts, len(bags.terms))
    return next(count_postings(postings, targets, regression, 2**62))[1]
