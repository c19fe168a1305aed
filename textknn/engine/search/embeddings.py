"""Cosines of 8-bit embeddings, and the exact search for the nearest ones.

Dot products are summed as integers, so a cosine does not depend on the batch or the CPU.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from textknn.engine.kernels import simd
from textknn.engine.kernels.arrays import aligned_zeros
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.simd import SHORTS
from textknn.engine.search.algorithms.topk import merge_into
from textknn.engine.search.searcher import Hits
from textknn.engine.segments.segment import SegmentReader

_BLOCK_BYTES = 2**19  # How much of a segment's embeddings is read at a time.
_QUERIES_AT_A_TIME = 256
_ROWS_IN_CACHE = 24  # Each query goes through this many rows, which stay in the first-level cache.


class Embeddings(NamedTuple):
    """Embeddings prepared for SIMD: as int16, in rows that are padded to whole vectors."""

    values: np.ndarray
    width: int
    inverse_norms: np.ndarray  # 0 for a row of zeros, so that its cosines are 0.

    @classmethod
    def of(cls, rows: np.ndarray) -> "Embeddings":
        width = -(-rows.shape[1] // SHORTS) * SHORTS
        values = aligned_zeros(len(rows) * width, np.int16)
        values.reshape(len(rows), width)[:, : rows.shape[1]] = rows
        prepared = cls(values, width, np.empty(len(rows)))
        _set_inverse_norms(prepared)
        return prepared


@inlined
def four_cosines(
    left: Embeddings, row: int, right: Embeddings, others: tuple[int, int, int, int]
) -> tuple[float, float, float, float]:
    """The cosines of one row with four others. Taking four at once saves loading it again."""
    (a, b, c, d), width = others, left.width
    sum_a = sum_b = sum_c = sum_d = simd.no_integers()
    for at in range(0, width, SHORTS):
        own = simd.load_shorts(left.values, row * width + at)
        sum_a = simd.add_products(own, simd.load_shorts(right.values, a * width + at), sum_a)
        sum_b = simd.add_products(own, simd.load_shorts(right.values, b * width + at), sum_b)
        sum_c = simd.add_products(own, simd.load_shorts(right.values, c * width + at), sum_c)
        sum_d = simd.add_products(own, simd.load_shorts(right.values, d * width + at), sum_d)
    scale, scales = left.inverse_norms[row], right.inverse_norms
    return (
        simd.total(sum_a) * scale * scales[a],
        simd.total(sum_b) * scale * scales[b],
        simd.total(sum_c) * scale * scales[c],
        simd.total(sum_d) * scale * scales[d],
    )


@kernel
def _set_inverse_norms(rows: Embeddings) -> None:
    for row in range(len(rows.inverse_norms)):
        squares = simd.no_integers()
        for at in range(row * rows.width, (row + 1) * rows.width, SHORTS):
            values = simd.load_shorts(rows.values, at)
            squares = simd.add_products(values, values, squares)
        total = simd.total(squares)
        rows.inverse_norms[row] = 1 / np.sqrt(total) if total > 0 else 0.0


@kernel
def _cosines(queries: Embeddings, stored: Embeddings, result: np.ndarray) -> None:
    last = result.shape[1] - 1
    for start in range(0, last + 1, _ROWS_IN_CACHE):
        for query in range(len(result)):
            for row in range(start, min(start + _ROWS_IN_CACHE, last + 1), 4):
                rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
                for at, cosine in enumerate(four_cosines(queries, query, stored, rows)):
                    result[query, rows[at]] = cosine


def cosines(rows: Embeddings, columns: Embeddings) -> np.ndarray:
    """A matrix of the cosine of each embedding with each of some others."""
    result = np.empty((len(rows.inverse_norms), len(columns.inverse_norms)))
    _cosines(rows, columns, result)
    return result


def nearest_embeddings(
    segments: Iterable[SegmentReader], queries: np.ndarray, excluded: Csr, k: int
) -> Hits:
    """Each query's top k by cosine, from one pass over the segments' embeddings."""
    hits, step = Hits.none(len(queries), k), max(_BLOCK_BYTES // queries.shape[1], 1)
    spans = [
        slice(at, at + _QUERIES_AT_A_TIME) for at in range(0, len(queries), _QUERIES_AT_A_TIME)
    ]
    prepared = [Embeddings.of(queries[span]) for span in spans]
    hidden = excluded.columns[excluded.offsets[len(queries)] :]
    for reader in segments:
        all_hashes, is_deleted = reader.hashes(), reader.is_deleted()
        is_deleted = is_deleted | np.isin(all_hashes, hidden)
        for start in range(0, len(all_hashes), step):
            stored = Embeddings.of(reader.embeddings(start, start + step))
            hashes = all_hashes[start : start + step]
            for span, some in zip(spans, prepared, strict=True):
                scores = cosines(some, stored)
                scores[:, is_deleted[start : start + step]] = -np.inf
                held_out = excluded.slice_rows(span.start, min(span.stop, len(queries)))
                if len(held_out.columns):
                    columns = positions_in(hashes, held_out.columns)
                    is_here = columns < len(hashes)
                    scores[held_out.entry_rows[is_here], columns[is_here]] = -np.inf
                counts = np.where(some.inverse_norms > 0, len(hashes), 0)
                block = Hits(scores, np.broadcast_to(hashes, scores.shape), counts, counts * 0)
                merge_into(Hits(*(field[span] for field in hits)), block)
    return hits
