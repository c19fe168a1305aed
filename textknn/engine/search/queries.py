"""A batch of queries on its way to the search: first tokenised, and then weighted.

A query is a new text, or a stored one that is held out, so that the index answers as if it lacked
that text. Leave-one-out evaluation, calibration and the audit all use held-out queries.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from textknn.common.settings import QueryConfig
from textknn.engine.analysis import Analysis
from textknn.engine.analysis.bags import Bags
from textknn.engine.analysis.tokenizer import tokenize
from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.kernels.hashtable import factorize
from textknn.engine.kernels.rows import take_rows
from textknn.engine.records.vectors import VectorBatch, count_terms, encode, hashes_of
from textknn.engine.search.metric import Metric
from textknn.engine.search.searcher import QueryVectors, Searcher
from textknn.engine.search.weights import held_out_weights, look_up_weights

Embed = Callable[[list[str]], np.ndarray]  # From texts to their embeddings, as int8 rows.
_BLANK = hashes_of([b""])[0]


class TokenizedQueries(NamedTuple):
    """Queries as bags of words.

    Attributes:
        excluded: For each query, the columns are the hashes of the texts that are held out.
        withheld: For each entry of the bags, what the held-out texts add to its term's counts. A
            term that only the texts held out with the query have is an entry with a count of 0.
            It is None for new texts.
        embeddings: Gives the embeddings of some rows. It is called only for the queries that
            words do not settle, because running the model is slow.
        routes: As in `QueryVectors`.
    """

    hashes: np.ndarray
    bags: Bags
    excluded: Csr
    withheld: Csr | None
    embeddings: Callable[[np.ndarray], np.ndarray] | None
    routes: np.ndarray | None = None

    @property
    def is_blank(self) -> np.ndarray:
        return self.hashes == _BLANK

    def take(self, rows: np.ndarray) -> "TokenizedQueries":
        """These queries alone, without any routes."""
        counts, withheld, embed = self.bags.counts, self.withheld, self.embeddings
        if withheld is not None:
            entries = counts._replace(values=np.arange(len(counts.values))).take(rows).values
            withheld = withheld.take(entries)
        own = self.hashes[rows], self.bags.take(rows), self.excluded.take(rows), withheld
        return TokenizedQueries(*own, (lambda some: embed(rows[some])) if embed else None)


def _hash_lists(offsets: np.ndarray, hashes: np.ndarray) -> Csr:
    return Csr(offsets, hashes, hashes)


def as_queries(
    hashes: np.ndarray, bags: Bags, embeddings: np.ndarray | None = None
) -> TokenizedQueries:
    """Queries with nothing held out, so that a stored text finds itself."""
    excluded = _hash_lists(np.zeros(len(hashes) + 1, np.int64), np.empty(0, np.uint64))
    by_row = None if embeddings is None else embeddings.__getitem__
    return TokenizedQueries(hashes, bags, excluded, None, by_row)


def _is_missing(value: object) -> bool:
    """Whether this is how a data frame marks an empty cell: None, NaN or `pandas.NA`."""
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (np.isscalar(value) and value != value)
    )


def tokenize_queries(
    texts: Sequence[str], analysis: Analysis, embed: Embed | None = None
) -> TokenizedQueries:
    """A missing text is taken as an empty one, which gets an unsure answer."""
    if set(map(type, texts)) != {str}:
        texts = ["" if _is_missing(text) else text for text in texts]
    encoded = encode(texts)
    queries = as_queries(hashes_of(encoded), tokenize(encoded, analysis))
    if embed:
        return queries._replace(embeddings=lambda rows: embed([texts[row] for row in rows]))
    return queries


def held_out(stored: VectorBatch, groups: Csr, regression: bool) -> TokenizedQueries:
    """Stored texts as queries, each held out with a group of others.

    Each row of `groups` lists rows of `stored`: the query, and then any held out with it.
    """
    members = stored.bags.counts.take(groups.columns)
    member_of_entry = members.entry_rows
    query_of_entry = groups.entry_rows[member_of_entry].astype(np.uint64)
    # Each (query, term) pair becomes one entry of the queries' bags.
    pairs, entries = factorize(query_of_entry << np.uint64(32) | members.columns)
    by_pair = Bags(pairs, members._replace(columns=entries))
    withheld = count_terms(by_pair, stored.targets.take(groups.columns), regression)

    is_own = member_of_entry == groups.offsets[query_of_entry]
    counts = np.zeros(len(pairs), np.uint32)
    counts[entries[is_own]] = members.values[is_own]
    lengths = np.bincount((pairs >> np.uint64(32)).view(np.int64), minlength=groups.n_rows)
    terms, columns = factorize(stored.bags.terms[pairs.astype(np.uint32)])
    bags = Bags(terms, Csr(offsets_of(lengths), columns, counts))
    excluded = _hash_lists(groups.offsets, stored.hashes[groups.columns])
    own = groups.columns[groups.offsets[:-1]]
    return TokenizedQueries(
        stored.hashes[own], bags, excluded, withheld, lambda rows: stored.embeddings[own[rows]]
    )


class WeightedQueries(NamedTuple):
    """Queries with weighted terms. All of its matrices have the same entries."""

    hashes: np.ndarray
    counts: Csr
    weights: Csr
    queries: QueryVectors
    is_held_out: bool
    frequencies: Csr | None = None  # For held-out texts, each term's df without them.

    def take(self, rows: np.ndarray | slice) -> "WeightedQueries":
        hashes, counts, weights = (take_rows(field, rows) for field in self[:3])
        df = self.frequencies and take_rows(self.frequencies, rows)
        queries = self.queries.take(rows)
        return WeightedQueries(hashes, counts, weights, queries, self.is_held_out, df)


def weight_queries(
    searcher: Searcher, tokenized: TokenizedQueries, config: QueryConfig
) -> WeightedQueries:
    (terms, counts), withheld = tokenized.bags, tokenized.withheld
    frequencies = None
    if withheld is None:
        weights, known = look_up_weights(searcher, terms, config.weighting)
        weights, known = weights.take(counts.columns), known.take(counts.columns)
    else:
        weights, df = held_out_weights(searcher, tokenized.bags, withheld, config.weighting)
        known, frequencies = df > 0, counts._replace(values=df)
    metric = Metric.of(config)
    vectors = metric.vectors(counts, weights)
    if not metric.unit_sized or withheld is not None:
        # Under a distance, some text is nearest even to a query that shares no term with any.
        # Such a query must get no neighbours, so its vector is cleared.
        shares_a_term = counts.row_sums(known * counts.values) > 0
        vectors.values[~shares_a_term[counts.entry_rows]] = 0
    queries = QueryVectors(terms, vectors, tokenized.excluded, routes=tokenized.routes)
    by_entry = counts._replace(values=weights)
    return WeightedQueries(
        tokenized.hashes, counts, by_entry, queries, withheld is not None, frequencies
    )
