"""Neighbours as people see them: documents, and the words that they share with a query."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from textknn.analysis.tokenizer import locate
from textknn.compiled.sparse import places_in
from textknn.document import Document
from textknn.results import Neighbor, Neighbors, shown_id
from textknn.search.corpus import Corpus
from textknn.search.measure import Measure
from textknn.search.neighborhoods import Neighborhood
from textknn.settings import Method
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
    near: Neighborhood, question: int, text: str, analyzer: str, measure: Measure
) -> Iterator[list[tuple[str, float]]]:
    """For each neighbour, the query's words that it holds, with their shares of the overlap."""
    spelled = {term: text[start:end] for term, start, end in reversed(locate(text, analyzer))}
    terms, vectors = near.questions.queries[:2]
    columns, weights = vectors.row(question)
    words = [spelled[term] for term in terms[columns].tolist()]
    held = near.texts.bags.counts.take(near.rows[question, : near.hits.found[question]])
    places = places_in(terms[columns], near.texts.bags.terms[held.columns])
    values, shared = measure.vectors(held, np.ones(len(places))).values, places < len(columns)
    rows, places = held.entry_rows[shared], places[shared]
    parts = (np.minimum if measure.manhattan else np.multiply)(weights[places], values[shared])
    parts = (parts / np.bincount(rows, parts)[rows]).round(6)
    order = np.lexsort((places, -parts, rows))
    ranked = zip(map(words.__getitem__, places[order].tolist()), parts[order].tolist(), strict=True)
    for count in np.bincount(rows, minlength=held.height).tolist():
        yield list(islice(ranked, count))


def describe(
    corpus: Corpus,
    near: Neighborhood,
    method: Method,
    texts: Sequence[str] = (),
    cast: Poll | None = None,
) -> list[Neighbors]:
    """Each question's neighbours. Given the texts and their poll, with votes and shared words."""
    measure, hits = Measure.of(method), near.hits
    copies = corpus.describe(near.texts.keys, SNIPPET_CHARACTERS)
    chosen = {key: representative(documents) for key, documents in copies.items()}
    is_cosine = method.metric == "cosine"
    distances = measure.distances(near.questions.queries.vectors, hits.scores)
    described = []
    for question, found in enumerate(hits.found.tolist()):
        neighbors = Neighbors(int(hits.candidates[question]), corpus.facts.texts)
        own_key = int(near.questions.keys[question])
        for key, similarity, distance in zip(
            hits.keys[question, :found].tolist(),
            near.similarities[question].tolist(),
            distances[question].tolist(),
            strict=False,
        ):
            document = chosen[key]
            neighbors.append(
                Neighbor(
                    shown_id(document.id, key),
                    document.label,
                    similarity,
                    None if is_cosine else distance,
                    document.text,
                    document.file,
                    document.row,
                    len(copies[key]),
                    key == own_key,
                )
            )
        if cast is not None:
            analyzer = corpus.facts.profile.analyzer
            words = _shared_words(near, question, texts[question], analyzer, measure)
            for neighbor, ballot in zip(neighbors, cast.ballots[question].tolist(), strict=False):
                stored = cast.is_stored[question]
                neighbor.vote = float(neighbor.identical) if stored else round(ballot, 9)
                neighbor.words = next(words)
        described.append(neighbors)
    return described
