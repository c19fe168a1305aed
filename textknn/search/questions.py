"""A batch of texts to find neighbours for: new ones, or stored ones held out of the index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textknn.analysis.bags import Bags
from textknn.analysis.tokenizer import tokenize
from textknn.compiled.sparse import Sparse, intern, offsets_of, places_in
from textknn.search.corpus import Corpus, Queries
from textknn.search.measure import Measure
from textknn.search.weights import Counts, look_up_weights, term_weights
from textknn.settings import Method
from textknn.texts import Texts, count_terms, encode, keys_of


class Questions(NamedTuple):
    keys: np.ndarray
    bags: Bags
    # For held-out texts: the keys that each must not see, and for each entry of the bags what
    # those texts added to its term's counts. A term that only they hold has an entry of 0.
    excluded_offsets: np.ndarray
    excluded_keys: np.ndarray
    withheld: Sparse | None


def as_questions(keys: np.ndarray, bags: Bags) -> Questions:
    """With nothing held out, so that a stored text finds itself."""
    return Questions(keys, bags, np.zeros(len(keys) + 1, np.int64), np.empty(0, np.uint64), None)


def asked(texts: Sequence[str], analyzer: str) -> Questions:
    encoded = encode(texts)
    return as_questions(keys_of(encoded), tokenize(encoded, analyzer))


def held_out(stored: Texts, groups: Sparse, regression: bool) -> Questions:
    """Ask about stored texts as if the index lacked them.

    Each row of `groups` lists rows of `stored`: the text to ask about, then any held out with it.
    """
    members = stored.bags.counts.take(groups.columns)
    member_of_entry = members.entry_rows
    question_of_entry = groups.entry_rows[member_of_entry].astype(np.uint64)
    pairs, entries = intern(question_of_entry << np.uint64(32) | members.columns)
    by_pair = Bags(pairs, members._replace(columns=entries))
    withheld = count_terms(by_pair, stored.targets.take(groups.columns), regression)

    own = member_of_entry == groups.offsets[question_of_entry]
    counts = np.zeros(len(pairs), np.uint32)
    counts[entries[own]] = members.values[own]
    lengths = np.bincount((pairs >> np.uint64(32)).view(np.int64), minlength=groups.height)
    terms, columns = intern(stored.bags.terms[pairs.astype(np.uint32)])
    bags = Bags(terms, Sparse(offsets_of(lengths), columns, counts))
    keys = stored.keys[groups.columns]
    return Questions(keys[groups.offsets[:-1]], bags, groups.offsets, keys, withheld)


def each_held_out(stored: Texts, regression: bool) -> Questions:
    rows = np.arange(len(stored.keys), dtype=np.uint32)
    return held_out(stored, Sparse(np.arange(len(rows) + 1), rows, rows), regression)


class Weighted(NamedTuple):
    """Questions with the weight of each entry's term, and as vectors to search with."""

    keys: np.ndarray
    counts: Sparse
    weights: np.ndarray
    queries: Queries
    is_held_out: bool

    def between(self, start: int, end: int) -> "Weighted":
        if end - start == len(self.keys):
            return self
        terms, vectors, excluded_offsets, excluded_keys = self.queries
        queries = Queries(
            terms, vectors.between(start, end), excluded_offsets[start : end + 1], excluded_keys
        )
        weights = self.weights[vectors.offsets[start] : vectors.offsets[end]]
        counts = self.counts.between(start, end)
        return Weighted(self.keys[start:end], counts, weights, queries, self.is_held_out)

    def places_among(self, terms: np.ndarray) -> Sparse:
        """The counts, with columns that are places among other terms, or one past them."""
        places = places_in(terms, self.queries.terms)
        return self.counts._replace(columns=places[self.counts.columns])


def weigh(corpus: Corpus, questions: Questions, method: Method) -> Weighted:
    terms, counts = questions.bags
    if questions.withheld is None:
        weights, known = look_up_weights(corpus, terms, method.weighting)
        weights, known = weights.take(counts.columns), known.take(counts.columns)
    else:
        term_counts = Counts(corpus.counts(terms), counts.columns, questions.withheld)
        weights, known = term_weights(term_counts, corpus.facts, method.weighting)
    measure = Measure.of(method)
    vectors = measure.vectors(counts, weights)
    if not measure.unit_sized or questions.withheld is not None:
        # Some text is nearest even to one that shares no term with any. It gets no neighbours.
        sharing = counts.row_sums(known * counts.values) > 0
        vectors.values[~sharing[counts.entry_rows]] = 0
    queries = Queries(terms, vectors, questions.excluded_offsets, questions.excluded_keys)
    return Weighted(questions.keys, counts, weights, queries, questions.withheld is not None)
