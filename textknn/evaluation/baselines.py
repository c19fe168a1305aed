"""Simple learners to set beside an index's scores."""

import functools
from collections.abc import Callable

import numpy as np

from textknn.compiled.sparse import Sparse, places_in, stack
from textknn.evaluation.cases import Cases, fetch_held
from textknn.evaluation.guesses import Guesses
from textknn.evaluation.rows import as_labels, as_values, only
from textknn.facts import Facts
from textknn.search.corpus import Corpus
from textknn.settings import Budget

Baseline = Callable[[Cases], Guesses]


def _most_frequent(facts: Facts, cases: Cases) -> Guesses:
    count = len(cases.texts.keys)
    if facts.profile.regression:
        return Guesses.certain(as_values(np.full(count, facts.mean)))
    labels = facts.labels
    largest = min(labels, key=lambda number: (-labels[number].documents, labels[number].name))
    return Guesses.certain(as_labels(np.full(count, largest)))


def _random(facts: Facts, keys: np.ndarray) -> Sparse:
    """Seeded by the texts' hashes, with bits that play no part in choosing folds."""
    draws = (keys >> np.uint64(32)) / 2**32
    if facts.profile.regression:
        return as_values(np.interp(draws, (0, 1), facts.value_range))
    by_name = np.array(sorted(facts.labels, key=facts.labels.__getitem__))
    return as_labels(by_name[(draws * len(by_name)).astype(np.int64)])


def _commonest(targets: Sparse, facts: Facts) -> Sparse:
    """Of the labels of each text's copies, the one that most of them carry; or several such."""
    rows = targets.entry_rows
    order = np.lexsort((facts.name_ranks[targets.columns], -targets.values, rows))
    kept = (targets.values > 0.5) & facts.multi_label
    kept[order[targets.offsets[:-1]]] = True
    return only(targets, kept)


def _rote(corpus: Corpus, cases: Cases) -> Guesses:
    keys = cases.texts.keys
    stored = fetch_held(corpus, np.unique(keys))
    places = places_in(stored.keys, keys)
    known = len(stored.keys)
    answers = stack([_commonest(stored.targets, corpus.facts), _random(corpus.facts, keys)])
    rows = np.where(places < known, places, known + np.arange(len(keys)))
    return Guesses.certain(answers.take(rows))


def fit_baselines(corpus: Corpus, budget: Budget) -> dict[str, Baseline]:
    from textknn.evaluation.linear import LinearModel  # scipy is slow to import

    constant = "mean" if corpus.facts.profile.regression else "most frequent"
    return {
        constant: functools.partial(_most_frequent, corpus.facts),
        "rote": functools.partial(_rote, corpus),
        "linear": LinearModel(corpus, budget),
    }
