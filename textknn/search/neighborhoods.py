"""A batch's hits, with all that a vote needs to know of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from textknn.compiled.sparse import intern, places_in
from textknn.errors import DamagedIndexError
from textknn.search.corpus import Corpus, Hits
from textknn.search.measure import Measure
from textknn.search.questions import Questions, Weighted, weigh
from textknn.search.weights import look_up_weights
from textknn.settings import Method
from textknn.texts import Texts

_LONGER_THAN_USUAL = 1.5  # long texts share more terms, so they are hit more often


class Neighborhood(NamedTuple):
    questions: Weighted
    hits: Hits
    similarities: np.ndarray  # (questions, k)
    texts: Texts
    rows: np.ndarray  # (questions, k): each hit's row in `texts`
    own_rows: np.ndarray  # the row of each question's own text; past the end unless it is stored
    weights: np.ndarray  # of the terms of `texts`


def _gathered(
    corpus: Corpus, questions: Weighted, hits: Hits, method: Method, most_entries: int | None
) -> Iterator[Neighborhood]:
    count, vectors = len(questions.keys), most_entries is not None
    own_keys = questions.keys[: 0 if questions.is_held_out else count]
    keys, places = intern(np.concatenate((hits.keys.ravel(), own_keys)))
    texts = corpus.fetch(keys, vectors, most_entries if count > 1 else None)
    if texts is None:
        for span in (0, count // 2), (count // 2, count):
            yield from _gathered(
                corpus, questions.between(*span), hits.between(*span), method, most_entries
            )
        return
    rows = places_in(texts.keys, keys).take(places)
    own_rows = rows[hits.keys.size :] if len(own_keys) else np.full(count, len(texts.keys), "I")
    weights = np.empty(0)
    if vectors:
        weights, _ = look_up_weights(corpus, texts.bags.terms, method.weighting)
    similarities = Measure.of(method).similarities(questions.queries.vectors, hits.scores)
    rows = rows[: hits.keys.size].reshape(hits.keys.shape)
    if ((rows == len(texts.keys)) & (np.arange(method.k) < hits.found[:, None])).any():
        raise DamagedIndexError("the index is damaged (a hit has no text): run `textknn check`")
    yield Neighborhood(questions, hits, similarities, texts, rows, own_rows, weights)


def neighborhoods(
    corpus: Corpus,
    questions: Questions,
    method: Method,
    most_entries: int,
    *,
    vectors: bool = False,
    count_candidates: bool = False,
) -> Iterator[Neighborhood]:
    """Search once, then fetch the hits for as many questions at a time as fit `most_entries`.

    The hits' bags are fetched if the vote needs them, or `vectors` asks for them.
    """
    weighted, facts = weigh(corpus, questions, method), corpus.facts
    hits = corpus.search(weighted.queries, method, count_candidates)
    count, parts = len(questions.keys), 1
    vectors = vectors or method.vote == "ridge"
    if facts.profile.analyzer != "words":  # far more of their entries are distinct terms
        most_entries //= 2
    if vectors and facts.entries > most_entries:
        usual = facts.entries / max(facts.texts, 1)
        parts = min(count, int(count * method.k * usual * _LONGER_THAN_USUAL / most_entries) + 1)
    for part in range(parts):
        span = count * part // parts, count * (part + 1) // parts
        limit = most_entries if vectors else None
        yield from _gathered(corpus, weighted.between(*span), hits.between(*span), method, limit)
