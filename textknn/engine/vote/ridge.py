"""The ridge vote: a query's vote weights `a` solve `(G + 0.3 I) a = g`.

`G` is the Gram matrix of the neighbours, their weighted cosines with each other, and `g` holds
their cosines with the query. These are not the search's scores: the search weights only the query's
terms, by `w`, whereas here both sides are weighted by `sqrt(w)`. With embeddings, the cosines are
mixed with the embeddings' similarities, and 0.3 becomes 0.2.
"""

import math
from typing import NamedTuple

import numpy as np

from textknn.common.limits import DOCUMENT_TERMS, RIDGE_NEIGHBORS
from textknn.engine.kernels import simd
from textknn.engine.kernels.arrays import aligned_zeros, fill
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.processes import trial_call_of
from textknn.engine.kernels.simd import DOUBLES, FLOATS
from textknn.engine.kernels.tf import sublinear_tf
from textknn.engine.search.algorithms.topk import round_score
from textknn.engine.search.embeddings import Embeddings, four_cosines
from textknn.engine.search.neighborhoods import Neighborhood
from textknn.engine.vote.cholesky import BLOCK, solve
from textknn.engine.vote.gram import Panel, gram

RIDGE = 0.3
MIXED_RIDGE = 0.2
SHARPNESS = 2.0  # The similarity of two embeddings is `exp(SHARPNESS * (cosine - 1))`.


class Mix(NamedTuple):
    """The embeddings that a vote mixes with the words, and the words' share of the similarity."""

    word_share: float
    texts: Embeddings
    queries: Embeddings


_NO_EMBEDDINGS = Embeddings(np.empty(0, np.int16), 0, np.empty(0))
WORDS_ONLY = Mix(1.0, _NO_EMBEDDINGS, _NO_EMBEDDINGS)


class NeighborVectors(NamedTuple):
    """A neighbourhood's texts, as the vote compares them."""

    vectors: Csr  # An entry is `(1 + ln(tf)) * sqrt(w)`, as a float32.
    term_weights: np.ndarray  # Each term's `w`, and a last 1 for terms that none of them holds.
    omitted: np.ndarray  # What the terms that were too many to fetch add to their dot products.


@kernel
def _weight_entries(counts: Csr, scales: np.ndarray, values: np.ndarray) -> None:
    for entry, column in enumerate(counts.columns):
        values[entry] = np.float32(sublinear_tf(counts.values[entry])) * scales[column]


def weight_in_place(counts: Csr, term_weights: np.ndarray) -> Csr:
    """Overwrite counts with weighted float32 entries. A copy would take too much memory."""
    values = np.require(counts.values, requirements="W").view(np.float32)
    _weight_entries(counts, np.sqrt(term_weights).astype(np.float32), values)
    return counts._replace(values=values)


class _Buffers(NamedTuple):
    system: np.ndarray  # `G`, with `g` as one more row.
    keys: np.ndarray  # What the neighbours are ordered by.
    norms: np.ndarray
    solver_rows: np.ndarray
    solution: np.ndarray
    ranks: np.ndarray  # For each row of the system, its neighbour's rank among the hits.
    rows: np.ndarray  # For each row of the system, its neighbour's row among the vectors.

    @classmethod
    def sized(cls, k: int) -> "_Buffers":
        # A row has an odd number of vectors, as rows a power of two apart would share cache sets.
        width = (-(-k // DOUBLES) | 1) * DOUBLES
        return cls(
            aligned_zeros((k + BLOCK) * width, np.float64),
            np.empty(k + -k % FLOATS, np.uint32),
            np.empty(width),
            np.empty((2, width)),
            aligned_zeros(width, np.float64),
            *np.empty((2, width), np.uint32),
        )


@inlined
def _longest_first(vectors: Csr, rows: np.ndarray, buffers: _Buffers) -> None:
    """Order the neighbours. The last are multiplied most often, so they should be short."""
    keys = buffers.keys
    fill(keys, 0, len(keys), 0)
    for rank, row in enumerate(rows):
        simd.prefetch(vectors.columns, vectors.offsets[row])
        simd.prefetch(vectors.values, vectors.offsets[row])
        length = vectors.offsets[row + 1] - vectors.offsets[row]
        # The rank makes the keys distinct. The two limits keep them from 1 to under 2^32.
        keys[rank] = (min(length, DOCUMENT_TERMS) + 1) * RIDGE_NEIGHBORS - rank
    for rank, row in enumerate(rows):
        position = 0
        for first in range(0, len(rows), FLOATS):
            position += simd.count_bits(simd.within_64(keys, first, keys[rank] + 1, 2**32))
        buffers.ranks[position], buffers.rows[position] = rank, row


@inlined
def _in_blocks(size: int) -> int:
    return (size + BLOCK - 1) // BLOCK * BLOCK


@inlined
def _mix_row(
    mix: Mix, left: Embeddings, row: int, norm: float, products: np.ndarray, buffers: _Buffers
) -> None:
    """Mix the embeddings' similarities into one row of dot products, whose own norm is `norm`."""
    rows, last = buffers.rows, len(products) - 1
    for first in range(0, last + 1, 4):
        columns = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        others = rows[columns[0]], rows[columns[1]], rows[columns[2]], rows[columns[3]]
        cosines = four_cosines(left, row, mix.texts, others)
        for column in range(first, columns[3] + 1):
            similarity = math.exp(SHARPNESS * (cosines[column - first] - 1))
            products[column] *= mix.word_share
            products[column] += (1 - mix.word_share) * similarity * norm * buffers.norms[column]


@kernel
def _ridge(
    compared: NeighborVectors,
    rows: np.ndarray,
    found: np.ndarray,
    queries: Csr,
    query_counts: np.ndarray,
    query_weights: np.ndarray,
    mix: Mix,
    panel: Panel,
    buffers: _Buffers,
    weights: np.ndarray,
    similarities: np.ndarray,
) -> None:
    (vectors, term_weights, omitted), width, system = compared, len(buffers.norms), buffers.system
    ridge = MIXED_RIDGE if mix.word_share < 1 else RIDGE
    for query, size in enumerate(found):
        start, end = queries.offsets[query], queries.offsets[query + 1]
        query_size = 0.0
        # A held-out query's terms have weights of their own, since its counts are taken out.
        for entry in range(start, end):
            term = queries.columns[entry]
            panel.terms[term].factor = query_weights[entry] / term_weights[term]
            query_size += sublinear_tf(query_counts[entry]) ** 2 * query_weights[entry]
        _longest_first(vectors, rows[query, :size], buffers)
        gram(vectors, buffers.rows[:size], queries, query, panel, system, width, _in_blocks(size))
        # `omitted` is empty unless the neighbours were too large to fetch whole.
        for position, row in enumerate(buffers.rows[: size if len(omitted) else 0]):
            for other, other_row in enumerate(buffers.rows[: position + 1]):
                system[position * width + other] += omitted[row, other_row]
        for entry in range(start, end):
            panel.terms[queries.columns[entry]].factor = 1

        # The system holds dot products, not cosines. With the norms as a diagonal matrix N, it is
        # N G N, and solving (N G N + 0.3 N N) x = N g gives a = N x. That saves scaling it.
        # A text without terms has no dot products, and takes a norm of 1.
        norms, query_norm = buffers.norms, math.sqrt(query_size) or 1.0
        for position in range(size):
            square = system[position * width + position] or 1.0
            norms[position] = math.sqrt(square)
            system[position * width + position] = square * (1 + ridge)
        if mix.word_share < 1:
            for position, row in enumerate(buffers.rows[:size]):
                products = system[position * width : position * width + position]
                _mix_row(mix, mix.texts, np.int64(row), norms[position], products, buffers)
            products = system[_in_blocks(size) * width :][:size]
            _mix_row(mix, mix.queries, query, query_norm, products, buffers)
            for position, rank in enumerate(buffers.ranks[:size]):
                similarities[query, rank] = round_score(
                    products[position] / norms[position] / query_norm
                )
        for padding in range(size, _in_blocks(size)):
            fill(system, padding * width, (padding + 1) * width, 0.0)
            system[padding * width + padding] = 1
        solve(system, width, _in_blocks(size), buffers.solver_rows, buffers.solution)
        for position in range(size):
            weight = buffers.solution[position] * norms[position] / query_norm
            weights[query, buffers.ranks[position]] = weight


def ridge_weights(
    near: Neighborhood,
    found: np.ndarray,
    compared: NeighborVectors,
    mix: Mix,
    weights: np.ndarray,
    similarities: np.ndarray,
) -> None:
    """Fill in the vote weights of each query's first `found` neighbours.

    With embeddings, it also overwrites `similarities` with the mixed ones.
    """
    counts, k = near.weighted.counts, near.rows.shape[1]
    copied = Csr(counts.offsets, near.query_terms(), counts.values.copy())
    queries = weight_in_place(copied, compared.term_weights)
    panel = Panel.sized(compared.vectors, len(compared.term_weights) - 1)
    inputs = compared, near.rows, found, queries, counts.values, near.weighted.weights.values, mix
    _ridge(*inputs, panel, _Buffers.sized(k), weights, similarities)


@trial_call_of(_ridge)
def _vote_for_no_query() -> None:
    vectors, by_entry, by_hit = Csr.empty(0, np.float32), np.empty(0), np.empty((0, 1))
    hits = NeighborVectors(vectors, by_entry, by_hit), by_hit.astype(np.uint32), vectors.offsets[:0]
    queries = vectors, vectors.columns, by_entry
    _ridge(*hits, *queries, WORDS_ONLY, Panel.sized(vectors, 0), _Buffers.sized(1), by_hit, by_hit)
