"""Neighbours as people see them: documents, and the words that they share with a query."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from textknn.analysis.tokenizer import locate
from textknn.document import Document
from textknn.results import Neighbor, Neighbors, shown_id
from textknn.search.corpus import Corpus
from textknn.search.measure import Measure
from textknn.search.neighborhoods import Neighborhood
from textknn.search.questions import damp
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
    near: Neighborhood, question: int, text: str, analyzer: str, manhattan: bool
) -> Iterator[list[tuple[str, float]]]:
    """For each neighbour, the query's words that it holds, with their shares of the overlap."""
    spelled = {term: text[start:end] for term, start, end in reversed(locate(text, analyzer))}
    terms, vectors = near.questions.queries[:2]
    columns, weights = vectors.row(question)
    for row in near.rows[question, : near.hits.found[question]]:
        places, counts = near.texts.bags.counts.row(row)
        shared, ours, theirs = np.intersect1d(
            terms[columns], near.texts.bags.terms[places], assume_unique=True, return_indices=True
        )
        values = damp(counts)
        if manhattan:
            parts = np.minimum(weights[ours], values[theirs] / values.sum())
        else:
            parts = weights[ours] * values[theirs]
        shares: Counter[str] = Counter()
        for term, part in zip(shared.tolist(), (parts / parts.sum()).tolist(), strict=True):
            shares[spelled[term]] += part
        yield [(word, round(share, 6)) for word, share in shares.most_common()]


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
            words = _shared_words(near, question, texts[question], analyzer, measure.manhattan)
            for neighbor, ballot in zip(neighbors, cast.ballots[question].tolist(), strict=False):
                stored = cast.is_stored[question]
                neighbor.vote = float(neighbor.identical) if stored else round(ballot, 9)
                neighbor.words = next(words)
        described.append(neighbors)
    return described
