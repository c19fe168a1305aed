"""Neighbours as people see them: as documents, with the words that they share with the query."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, repeat

import numpy as np

from textknn.analysis.tokenizer import locate
from textknn.kernels.csr import Csr, offsets_of
from textknn.kernels.hashtable import factorize, positions_in
from textknn.model.document import Document
from textknn.model.results import Neighbor, Neighbors, shown_id
from textknn.search.metric import Metric
from textknn.search.neighborhoods import Neighborhood, neighborhoods
from textknn.search.queries import WeightedQueries
from textknn.search.searcher import Hits, Searcher
from textknn.settings import QueryConfig
from textknn.vote.predict import Predictions

SNIPPET_CHARACTERS = 240


def representative(copies: Sequence[Document]) -> Document:
    """The document that stands for a text: one with its commonest label, whatever their order."""
    if len(copies) == 1:
        return copies[0]
    sizes = Counter(copy.label for copy in copies)
    return min(
        copies,
        key=lambda c: (-sizes[c.label], str(c.label), c.id is None, c.id or "", c.place or ""),
    )


def describe_hits(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    similarities: np.ndarray,
    config: QueryConfig,
) -> list[Neighbors]:
    """Each query's hits as `Neighbors`."""
    is_filled = hits.is_filled
    hashes, positions = factorize(hits.hashes[is_filled])
    described = searcher.describe(hashes, SNIPPET_CHARACTERS)
    copies = [described[text_hash] for text_hash in hashes.tolist()]
    shown = list(map(representative, copies))
    ids = list(map(shown_id, (document.id for document in shown), hashes.tolist()))
    distances: Iterator[float | None] = repeat(None)
    if config.metric != "cosine":
        found = Metric.of(config).distances(weighted.queries.vectors, hits.scores)
        distances = iter(found[is_filled].tolist())
    is_identical = (hits.hashes == weighted.hashes[:, None])[is_filled]
    neighbors = [
        Neighbor(
            ids[at], d.label, similarity, distance, d.text, d.file, d.row, len(copies[at]), same
        )
        for at, similarity, distance, same in zip(
            positions.tolist(),
            similarities[is_filled].tolist(),
            distances,
            is_identical.tolist(),
            strict=False,
        )
        for d in [shown[at]]
    ]
    lists = [Neighbors(count, searcher.stats.texts) for count in hits.candidates.tolist()]
    for listed, (start, end) in zip(lists, pairwise(offsets_of(hits.found).tolist()), strict=True):
        listed += neighbors[start:end]
    return lists


def _shared_terms(near: Neighborhood, query: int, metric: Metric) -> tuple[np.ndarray, Csr]:
    """A query's terms, and for each neighbour the shares that they have in its similarity."""
    terms, vectors, _ = near.weighted.queries
    columns, weights = vectors.row(query)
    bags = near.texts.bags.counts.take(near.rows[query, : near.hits.found[query]])
    positions = positions_in(terms[columns], near.texts.bags.terms[bags.columns])
    values, shared = metric.vectors(bags, np.ones(len(positions))).values, positions < len(columns)
    rows, positions = bags.entry_rows[shared], positions[shared]
    parts = (np.minimum if metric.manhattan else np.multiply)(weights[positions], values[shared])
    parts = (parts / np.bincount(rows, parts)[rows]).round(6)
    order = np.lexsort((positions, -parts, rows))
    offsets = offsets_of(np.bincount(rows, minlength=bags.n_rows))
    return terms[columns], Csr(offsets, positions[order], parts[order])


def explain(
    searcher: Searcher,
    texts: Sequence[str],
    predictions: Predictions,
    config: QueryConfig,
    max_entries: int,
) -> list[Neighbors]:
    """Each query's neighbours, with their votes and the words that they share with it."""
    weighted, voters = predictions.weighted, predictions.voters
    lists = describe_hits(searcher, weighted, voters.hits, voters.similarities, config)
    analyzer, metric, first = searcher.stats.settings.analyzer, Metric.of(config), 0
    for near in neighborhoods(searcher, weighted, voters.hits, max_entries):
        for query in np.flatnonzero(near.hits.found).tolist():
            row = first + query
            text = texts[row]
            terms, shared = _shared_terms(near, query, metric)
            spelled = {
                term: text[start:end] for term, start, end in reversed(locate(text, analyzer))
            }
            words = [
                *zip(
                    map(spelled.get, terms[shared.columns].tolist()),
                    shared.values.tolist(),
                    strict=True,
                )
            ]
            votes = voters.weights[row].round(9).tolist()
            spans = pairwise(shared.offsets.tolist())
            for neighbor, vote, (start, end) in zip(lists[row], votes, spans, strict=False):
                neighbor.vote = float(neighbor.identical) if voters.is_stored[row] else vote
                neighbor.words = words[start:end]
        first += len(near.rows)
    return lists
