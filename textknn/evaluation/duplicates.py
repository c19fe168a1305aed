"""Finding the stored texts that are nearly the same as some others."""

from collections.abc import Iterator

import numpy as np

from textknn.compiled.sparse import Sparse, intern, offsets_of, places_in, spans
from textknn.evaluation.cases import fetch_held
from textknn.search.corpus import Corpus
from textknn.search.questions import Questions, as_questions, held_out, weigh
from textknn.settings import Budget, Method
from textknn.texts import Texts

# Plain cosines of two bags of words. Holding out a text too many costs little; listing one does.
HELD_TOGETHER = 0.8
LISTED_TOGETHER = 0.9
_WIDTHS = (8, 64, 512)  # the searches, each for the texts that filled the one before


def near_duplicates(corpus: Corpus, texts: Texts) -> Sparse:
    """A row for each text: its own key and those of its near-duplicates, with their cosines."""
    rows = np.arange(len(texts.keys))
    owners, keys, cosines = [rows], [texts.keys], [np.ones(len(rows))]
    for k in _WIDTHS:
        method = Method(k, "majority", "none", "cosine", "l2")
        questions = as_questions(texts.keys[rows], texts.bags.take(rows))
        hits = corpus.search(weigh(corpus, questions, method).queries, method)
        close = (hits.scores >= HELD_TOGETHER) & (np.arange(k) < hits.found[:, None])
        is_full = close[:, -1] & (k < _WIDTHS[-1])
        close &= ~is_full[:, None] & (hits.keys != questions.keys[:, None])
        owners.append(rows[np.nonzero(close)[0]])
        keys.append(hits.keys[close])
        cosines.append(hits.scores[close])
        if not len(rows := rows[is_full]):
            break
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    offsets = offsets_of(np.bincount(owner))
    return Sparse(offsets, np.concatenate(keys)[order], np.concatenate(cosines)[order])


def held_out_together(
    corpus: Corpus, texts: Texts, groups: Sparse, budget: Budget
) -> Iterator[Questions]:
    """Ask about each text, in order, as if the index lacked its whole group."""
    facts = corpus.facts
    sizes = groups.lengths * (texts.bags.counts.lengths + 1)  # near-duplicates are of like length
    for start, end in spans(sizes, budget.asked_entries):
        some = groups.between(start, end)
        members = fetch_held(corpus, intern(some.columns)[0], vectors=True)
        rows = some._replace(columns=places_in(members.keys, some.columns))
        yield held_out(members, rows, facts.profile.regression)
