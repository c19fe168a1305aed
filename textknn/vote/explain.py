"""Neighbours as people see them: documents, and the words that they share with a query."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from textknn.analysis.tokenizer import locate
from textknn.kernels.hashtable import positions_in
from textknn.model.document import Document
from textknn.model.results import Neighbor, Neighbors, shown_id
from textknn.search.metric import Metric
from textknn.search.neighborhoods import Neighborhood
from textknn.search.searcher import Searcher
from textknn.settings import QueryConfig
from textknn.vote.tally import Poll

SNIPPET_CHARACTERS = 240


def representative(copies: Sequence[Document]) -> Document:
    """The copy that stands for a text: one with its commonest label, in whatever order."""
    sizes = Counter(copy.label for copy in copies)
    return min(
        copies,
        key=lambda c: (-sizes[c.label], str(c.label), c.id is None, c.id or "", c.place or ""),
    )


def _shared_words(
    near: Neighborhood, question: int, text: str, analyzer: str, metric: Metric
) -> Iterator[list[tuple[str, float]]]:
    """For each neighbour, the query's words that it holds, with their shares of the overlap."""
    spelled = {term: text[start:end] for term, start, end in reversed(locate(text, analyzer))}
    terms, vectors = near.tokenized.queries[:2]
    columns, weights = vectors.row(question)
    words = [spelled[term] for term in terms[columns].tolist()]
    held = near.texts.bags.counts.take(near.rows[question, : near.hits.found[question]])
    positions = positions_in(terms[columns], near.texts.bags.terms[held.columns])
    values, shared = metric.vectors(held, np.ones(len(positions))).values, positions < len(columns)
    rows, positions = held.entry_rows[shared], positions[shared]
    parts = (np.minimum if metric.manhattan else np.multiply)(weights[positions], values[shared])
    parts = (parts / np.bincount(rows, parts)[rows]).round(6)
    order = np.lexsort((positions, -parts, rows))
    ranked = zip(
        map(words.__getitem__, positions[order].tolist()), parts[order].tolist(), strict=True
    )
    for count in np.bincount(rows, minlength=held.n_rows).tolist():
        yield list(islice(ranked, count))


def describe(
    searcher: Searcher,
    near: Neighborhood,
    config: QueryConfig,
    texts: Sequence[str] = (),
    cast: Poll | None = None,
) -> list[Neighbors]:
    """Each question's neighbours. Given the texts and their poll, with votes and shared words."""
    metric, hits = Metric.of(config), near.hits
    copies = searcher.describe(near.texts.hashes, SNIPPET_CHARACTERS)
    chosen = {text_hash: representative(documents) for text_hash, documents in copies.items()}
    is_cosine = config.metric == "cosine"
    distances = metric.distances(near.tokenized.queries.vectors, hits.scores)
    described = []
    for question, found in enumerate(hits.found.tolist()):
        neighbors = Neighbors(int(hits.candidates[question]), searcher.stats.texts)
        own_key = int(near.tokenized.hashes[question])
        for text_hash, similarity, distance in zip(
            hits.hashes[question, :found].tolist(),
            near.similarities[question].tolist(),
            distances[question].tolist(),
            strict=False,
        ):
            document = chosen[text_hash]
            neighbors.append(
                Neighbor(
                    shown_id(document.id, text_hash),
                    document.label,
                    similarity,
                    None if is_cosine else distance,
                    document.text,
                    document.file,
                    document.row,
                    len(copies[text_hash]),
                    text_hash == own_key,
                )
            )
        if cast is not None:
            analyzer = searcher.stats.settings.analyzer
            words = _shared_words(near, question, texts[question], analyzer, metric)
            for neighbor, ballot in zip(neighbors, cast.ballots[question].tolist(), strict=False):
                stored = cast.is_stored[question]
                neighbor.vote = float(neighbor.identical) if stored else round(ballot, 9)
                neighbor.words = next(words)
        described.append(neighbors)
    return described
