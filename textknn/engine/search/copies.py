"""Finding a stored text's near-copies: the texts that repeat it, quote it, or are quoted by it.

Replies, forwards and templates tell an index nothing about how it will do on a new text, so they
are held out together. They are looked for among a text's nearest neighbours, since a text that is
further away has no say in its vote. docs/method.md gives the rules.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr, offsets_of, row_entries, spans
from textknn.engine.kernels.hashtable import factorize
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.kernels.tf import sublinear_tf
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.search.fetching import hashes_with_any
from textknn.engine.search.neighborhoods import Neighborhood, neighborhoods
from textknn.engine.search.queries import as_queries, weight_queries
from textknn.engine.search.searcher import QueryVectors, Searcher
from textknn.engine.search.weights import look_up_weights

_COSINE = 0.8  # Two texts with this unweighted cosine are nearly the same.
# A text quotes a shorter one if it has all of its first few words, and this share of the others.
_FEW_WORDS, _QUOTED_SHARE = 12, 0.4
# The shared terms must carry this share of the shorter text's weight. A common signature or
# disclaimer says nothing about the label, so it weighs little, and makes no two texts copies.
_WEIGHT_SHARE = 0.5
# A copy that is cut or misspelt is told by how it stands out. What it shares must be this many
# times as rare as a whole quotation need be.
_ALTERED_RARITY = 1.5
_TERMS_PER_WORD = {"words": 1, "pairs": 2, "chars": 4}

# A text is compared with a few hits at first, and with more if so many of those are its copies.
_ENOUGH_COPIES = {6: 3, 64: 16, 512: 511}
_FIRST_K, _LAST_K = min(_ENOUGH_COPIES), max(_ENOUGH_COPIES)
_SEARCHED_WORDS = 12  # A long text's rarest words find its copies, and their lists are short.
_SHORT_TEXT_WORDS = 32  # So short a text may rank far below the best hits, in a long reply.
_SEARCH = QueryConfig(0, "majority", "class", "cosine", "l2")
_ENTRIES_PER_HIT = 8


class _Evidence(NamedTuple):
    """What tells copies from texts that are merely alike."""

    weights: np.ndarray  # Each term's weight in a query.
    rarities: np.ndarray  # `ln(N / df)`, for the terms of the texts whose copies are wanted.
    least_rarity: float  # Shared terms must be so rare that no other text has them all by chance.
    few_terms: int
    is_example: np.ndarray  # For each text, whether it is not a label's description.
    is_whole: bool  # False if the hits were too large to fetch, and have only the text's terms.


class _Overlap(NamedTuple):
    """Sums over some terms."""

    terms: int
    weight: float
    rarity: float
    product: float  # The dot product of two texts' `1 + ln(tf)`.


@inlined
def _mark(bags: Csr, row: int, marks: np.ndarray, is_set: bool) -> None:
    for entry in row_entries(bags, row):
        marks[bags.columns[entry]] = sublinear_tf(bags.values[entry]) * is_set


@inlined
def _overlap(bags: Csr, row: int, marks: np.ndarray, evidence: _Evidence) -> _Overlap:
    """What a text shares with the one whose terms are marked."""
    terms, weight, rarity, product = 0, 0.0, 0.0, 0.0
    for entry in row_entries(bags, row):
        term = bags.columns[entry]
        if marks[term]:
            terms += 1
            weight += evidence.weights[term]
            rarity += evidence.rarities[term]
            product += marks[term] * sublinear_tf(bags.values[entry])
    return _Overlap(terms, weight, rarity, product)


@inlined
def _whole(bags: Csr, row: int, evidence: _Evidence) -> _Overlap:
    """What a text shares with itself."""
    weight = product = 0.0
    for entry in row_entries(bags, row):
        weight += evidence.weights[bags.columns[entry]]
        product += sublinear_tf(bags.values[entry]) ** 2
    return _Overlap(bags.offsets[row + 1] - bags.offsets[row], weight, 0.0, product)


@inlined
def _is_quoted(text: _Overlap, shared: _Overlap, evidence: _Evidence) -> bool:
    spare = max(text.terms - evidence.few_terms, 0) * (1 - _QUOTED_SHARE)
    return shared.terms >= text.terms - spare and shared.weight >= _WEIGHT_SHARE * text.weight


@inlined
def _stands_out(share: float, rarity: float, next_rarity: float, evidence: _Evidence) -> bool:
    """Whether a hit has so much more of a text than the next has that it is an altered copy.

    Texts that say the same thing independently come in crowds, with no such gap after the first.
    """
    is_rare = rarity >= _ALTERED_RARITY * evidence.least_rarity
    return is_rare and share >= _WEIGHT_SHARE and share * rarity >= next_rarity


@kernel
def _compare(
    bags: Csr,
    own_rows: np.ndarray,
    rows: np.ndarray,
    found: np.ndarray,
    evidence: _Evidence,
    marks: np.ndarray,
    cosines: np.ndarray,
    is_copy: np.ndarray,
) -> None:
    for query, own_row in enumerate(own_rows):
        own, hits = _whole(bags, own_row, evidence), rows[query, : found[query]]
        source, source_terms = own_row, own.terms  # The shortest text that this one quotes.
        # Of the hits that are no plain copies, the one that shares the rarest terms, and the next.
        best, best_share, best_rarity, next_rarity = 0, 0.0, 0.0, 0.0
        _mark(bags, own_row, marks, True)
        for rank, row in enumerate(hits):
            other, shared = _whole(bags, row, evidence), _overlap(bags, row, marks, evidence)
            cosine = evidence.is_whole * shared.product / math.sqrt(own.product * other.product)
            share = shared.weight / min(own.weight, other.weight)
            is_rare = shared.rarity >= evidence.least_rarity
            quotes = evidence.is_whole and is_rare and _is_quoted(other, shared, evidence)
            is_quoted = is_rare and _is_quoted(own, shared, evidence)
            cosines[query, rank] = cosine
            is_copy[query, rank] = (
                (cosine >= _COSINE and share >= _WEIGHT_SHARE) or quotes or is_quoted
            )
            if quotes and other.terms < source_terms and evidence.is_example[row]:
                source, source_terms = row, other.terms
            if evidence.is_whole and evidence.is_example[row] and not is_copy[query, rank]:
                next_rarity = max(next_rarity, min(best_rarity, shared.rarity))
                if shared.rarity > best_rarity:
                    best, best_share, best_rarity = rank, share, shared.rarity
        if _stands_out(best_share, best_rarity, next_rarity, evidence):
            is_copy[query, best] = True
        _mark(bags, own_row, marks, False)
        if source != own_row:  # Two replies to one text need share nothing else.
            quoted = _whole(bags, source, evidence)
            _mark(bags, source, marks, True)
            for rank, row in enumerate(hits):
                shared = _overlap(bags, row, marks, evidence)
                is_copy[query, rank] |= _is_quoted(quoted, shared, evidence)
            _mark(bags, source, marks, False)


def _copies_among(
    searcher: Searcher, near: Neighborhood, descriptions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's cosine with its query, and whether it is a near-copy of it."""
    stats, (terms, bags) = searcher.stats, near.texts.bags
    own_terms = np.flatnonzero(np.bincount(bags.take(near.own_rows).columns))
    rarities = np.zeros(len(terms))
    rarities[own_terms] = look_up_weights(searcher, terms[own_terms], "idf")[0] - 1
    per_word = _TERMS_PER_WORD[stats.settings.analyzer]
    evidence = _Evidence(
        look_up_weights(searcher, terms, "class")[0],
        rarities,
        per_word * math.log(stats.texts + 1),
        _FEW_WORDS * per_word,
        ~np.isin(near.texts.hashes, descriptions),
        not near.omitted,
    )
    cosines, is_copy = np.zeros(near.rows.shape), np.zeros(near.rows.shape, np.bool_)
    hits = near.own_rows, near.rows, near.hits.found
    _compare(bags, *hits, evidence, np.zeros(len(terms)), cosines, is_copy)
    is_copy &= ~np.isin(near.hits.hashes, descriptions)
    return cosines, is_copy & (near.hits.hashes != near.weighted.hashes[:, None])


def _by_rarest_terms(searcher: Searcher, queries: QueryVectors) -> QueryVectors:
    """Each query with only its rarest terms, of those that some other text has too."""
    vectors, stats = queries.vectors, searcher.stats
    most = _SEARCHED_WORDS * _TERMS_PER_WORD[stats.settings.analyzer]
    if vectors.lengths.max() <= most:
        return queries
    idf = look_up_weights(searcher, queries.terms, "idf")[0]
    idf[idf > 1 + math.log((1 + stats.texts) / 2.5)] = 0  # These have a `df` of 1.
    ranks = np.empty(len(idf), np.int64)
    ranks[np.lexsort((queries.terms, -idf))] = np.arange(len(idf))
    order = np.argsort(vectors.entry_rows * len(idf) + ranks[vectors.columns])
    is_kept = np.zeros(len(order), np.bool_)
    is_kept[order] = np.arange(len(order)) - vectors.offsets[vectors.entry_rows] < most
    kept = vectors.keep(is_kept)
    terms, columns = factorize(queries.terms[kept.columns])
    return queries._replace(terms=terms, vectors=kept._replace(columns=columns))


def _among_nearest(searcher: Searcher, texts: VectorBatch, k: int) -> Csr:
    """For each text, the hashes of its near-copies among its k hits, with their cosines."""
    lengths, hashes, cosines = [], [], []
    # A text that names its label does not quote it: any new text may do the same.
    descriptions = hashes_with_any(searcher, ["description"])
    config = _SEARCH._replace(k=k)
    sizes = np.full(len(texts.hashes), k * _ENTRIES_PER_HIT)
    for start, end in spans(sizes, searcher.budget.batch_entries):
        rows = np.arange(start, end)
        queries = as_queries(texts.hashes[rows], texts.bags.take(rows))
        weighted = weight_queries(searcher, queries, config)
        hits = searcher.search(_by_rarest_terms(searcher, weighted.queries), config)
        for near in neighborhoods(searcher, weighted, hits, searcher.budget.voting_bags):
            found, is_copy = _copies_among(searcher, near, descriptions)
            lengths.append(is_copy.sum(axis=1))
            hashes.append(near.hits.hashes[is_copy])
            cosines.append(found[is_copy])
    return Csr(offsets_of(np.concatenate(lengths)), *map(np.concatenate, (hashes, cosines)))


def near_copies(
    searcher: Searcher,
    texts: VectorBatch,
    is_wanted: Callable[[np.ndarray, Csr], np.ndarray] | None = None,
) -> tuple[Csr, np.ndarray]:
    """The near-copies of some stored texts.

    Args:
        is_wanted: From some texts' hashes and the copies found so far, tells which of those texts
            are still of interest. The search for the others ends there.

    Returns:
        A row for each text, with its own hash and then those of its near-copies. The values are
        their unweighted cosines with it. And for each text, whether the row is complete.
    """
    short = _SHORT_TEXT_WORDS * _TERMS_PER_WORD[searcher.stats.settings.analyzer]
    rows, is_complete = np.arange(len(texts.hashes)), np.zeros(len(texts.hashes), np.bool_)
    parts = [(rows, texts.hashes, np.ones(len(rows)))]
    for k, enough in _ENOUGH_COPIES.items():
        if not len(rows):
            break
        some = texts.take(rows)
        found = _among_nearest(searcher, some, k)
        goes_on = found.lengths >= enough
        goes_on |= (some.bags.counts.lengths <= short) & (k == _FIRST_K)
        wanted = is_wanted(some.hashes, found) if is_wanted else np.ones(len(rows), np.bool_)
        is_complete[rows] = wanted & ~goes_on
        goes_on &= wanted & (k < _LAST_K)
        done = found.keep(~goes_on[found.entry_rows])
        parts.append((rows[done.entry_rows], done.columns, done.values))
        rows = rows[goes_on]
    entry_rows, hashes, cosines = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(entry_rows, kind="stable")
    return Csr(offsets_of(np.bincount(entry_rows)), hashes[order], cosines[order]), is_complete
