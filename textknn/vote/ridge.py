"""The ridge vote: each query's ballots `a` solve `(G + 0.3 I) a = g`.

`G` holds the neighbours' weighted cosines with each other, and `g` theirs with the query. Sixteen
neighbours at a time are laid out as a dense panel, which every later one is multiplied into.
"""

import math
from typing import NamedTuple

import numpy as np

from textknn.kernels import simd
from textknn.kernels.arrays import aligned_zeros, fill
from textknn.kernels.csr import Csr
from textknn.kernels.jit import inlined, kernel
from textknn.kernels.simd import DOUBLES
from textknn.kernels.tf import sublinear_tfs
from textknn.search.neighborhoods import Neighborhood
from textknn.vote.cholesky import BLOCK, solve

RIDGE = 0.3


class _Scratch(NamedTuple):
    sublinear_tf: np.ndarray  # by count; a table keeps the logarithm out of the inner loops
    weights: np.ndarray  # by term, and one more for terms that no neighbour holds
    replaced: np.ndarray  # the weights that the query's own stand in for
    slots: np.ndarray  # by term: its row of the panel, or 0, which is a row of zeros
    panel: np.ndarray
    system: np.ndarray  # a row for each neighbour and one for the query
    norms: np.ndarray
    halfway: np.ndarray
    solution: np.ndarray
    order: np.ndarray  # the neighbours' places among the hits, in the order of the system
    rows: np.ndarray  # and their rows


@inlined
def _longest_first(texts: Csr, rows: np.ndarray, scratch: _Scratch) -> None:
    """A text in the first panel is multiplied once, and one in the last for every panel."""
    lengths = scratch.norms
    for position, row in enumerate(rows):
        simd.prefetch(texts.columns, texts.offsets[row])
        simd.prefetch(texts.values, texts.offsets[row])
        lengths[position] = texts.offsets[row + 1] - texts.offsets[row] - position / len(rows)
    for position, row in enumerate(rows):
        rank = 0
        for other in range(len(rows)):
            rank += lengths[other] > lengths[position]
        scratch.order[rank], scratch.rows[rank] = position, row


@inlined
def _lay_out(texts: Csr, rows: np.ndarray, scratch: _Scratch) -> int:
    used = 0
    for lane, row in enumerate(rows):
        for entry in range(np.uint64(texts.offsets[row]), np.uint64(texts.offsets[row + 1])):
            term = texts.columns[entry]
            is_new = scratch.slots[term] == 0
            used += is_new
            slot = used if is_new else np.int64(scratch.slots[term])
            scratch.slots[term] = slot
            value = scratch.sublinear_tf[texts.values[entry]] * scratch.weights[term]
            scratch.panel[np.uint64(slot * DOUBLES + lane)] = value
    return used


@inlined
def _add_entry(texts: Csr, entry: int, scratch: _Scratch, total: float) -> float:
    at = np.uint64(entry)
    lanes = simd.load(scratch.panel, scratch.slots[texts.columns[at]] * DOUBLES)
    return simd.multiply_add(lanes, scratch.sublinear_tf[texts.values[at]], total)


@inlined
def _multiply(texts: Csr, row: int, scratch: _Scratch, at: int) -> None:
    """Store one text's products with the panel. Two sums keep the multiplier busy."""
    even = odd = simd.doubles(0.0)
    start, end = texts.offsets[row], texts.offsets[row + 1]
    for entry in range(start, end - 1, 2):
        even = _add_entry(texts, entry, scratch, even)
        odd = _add_entry(texts, entry + 1, scratch, odd)
    if (end - start) & 1:
        even = _add_entry(texts, end - 1, scratch, even)
    simd.store(scratch.system, at, simd.add(even, odd))


@inlined
def _in_blocks(size: int) -> int:
    return (size + BLOCK - 1) // BLOCK * BLOCK


@inlined
def _products(
    texts: Csr, rows: np.ndarray, queries: Csr, query: int, width: int, scratch: _Scratch
) -> None:
    """Fill the lower triangle of the system with weighted dot products."""
    for first in range(0, len(rows), DOUBLES):
        in_panel = rows[first : first + DOUBLES]
        used = _lay_out(texts, in_panel, scratch)
        for position in range(first, len(rows)):
            _multiply(texts, np.int64(rows[position]), scratch, position * width + first)
        _multiply(queries, query, scratch, _in_blocks(len(rows)) * width + first)
        fill(scratch.panel, DOUBLES, (used + 1) * DOUBLES, 0.0)
        for row in in_panel:
            for term in texts.columns[texts.offsets[row] : texts.offsets[row + 1]]:
                scratch.slots[term] = 0


@kernel
def _ballots(
    texts: Csr,
    rows: np.ndarray,
    found: np.ndarray,
    queries: Csr,
    query_weights: np.ndarray,
    scratch: _Scratch,
    ballots: np.ndarray,
) -> None:
    width, system = len(scratch.norms), scratch.system
    for query, size in enumerate(found):
        start, end = queries.offsets[query], queries.offsets[query + 1]
        query_size = 0.0
        # A held-out query has weights of its own for its terms.
        for entry in range(start, end):
            scratch.replaced[entry - start] = scratch.weights[queries.columns[entry]]
            scratch.weights[queries.columns[entry]] = query_weights[entry]
            query_size += scratch.sublinear_tf[queries.values[entry]] ** 2 * query_weights[entry]
        _longest_first(texts, rows[query, :size], scratch)
        _products(texts, scratch.rows[:size], queries, query, width, scratch)
        for entry in range(start, end):
            scratch.weights[queries.columns[entry]] = scratch.replaced[entry - start]
        # With N the norms, (N G N + 0.3 N N) x = N g gives a = N x, with no need to scale G.
        for position in range(size):
            scratch.norms[position] = math.sqrt(system[position * width + position] / query_size)
            system[position * width + position] *= 1 + RIDGE
        for spare in range(size, _in_blocks(size)):
            fill(system, spare * width, (spare + 1) * width, 0.0)
            system[spare * width + spare] = 1
        solve(system, width, _in_blocks(size), scratch.halfway, scratch.solution)
        for position in range(size):
            ballots[query, scratch.order[position]] = (
                scratch.solution[position] * scratch.norms[position]
            )


def ridge_weights(
    near: Neighborhood, found: np.ndarray, term_weights: np.ndarray, ballots: np.ndarray
) -> None:
    terms, texts = near.texts.bags
    queries, k = near.weighted.counts._replace(columns=near.query_terms()), near.rows.shape[1]
    width = (-(-k // DOUBLES) | 1) * DOUBLES  # rows a power of two apart would share cache sets
    in_panel = min(len(terms), DOUBLES * int(texts.lengths.max(initial=0)))
    most = max(int(bags.values.max(initial=0)) for bags in (texts, queries))
    scratch = _Scratch(
        sublinear_tfs(np.arange(most + 1, dtype=np.uint32)),
        np.append(term_weights, 0.0),
        np.empty(len(queries.columns)),
        np.zeros(len(terms) + 1, np.uint32),
        aligned_zeros((in_panel + 1) * DOUBLES, np.float64),
        aligned_zeros((k + BLOCK) * width, np.float64),
        np.empty(width),
        np.empty((2, width)),
        aligned_zeros(width, np.float64),
        *np.empty((2, width), np.uint32),
    )
    _ballots(texts, near.rows, found, queries, near.weighted.weights.values, scratch, ballots)
