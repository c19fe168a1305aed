"""Stratified folds and hold-outs, and the index that is left when one is taken out."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from textknn.compiled.sparse import places_in
from textknn.evaluation.cases import fetch_held
from textknn.facts import Facts
from textknn.search.corpus import Corpus
from textknn.search.local import LocalCorpus
from textknn.settings import Budget
from textknn.store.copying import copy_texts
from textknn.store.file import IndexFile
from textknn.texts import Texts
from textknn.vote.calibration import calibrate
from textknn.workers import Workers

Part = Callable[[np.ndarray], np.ndarray]  # tells which of some keys are held out

_KEYS_AT_A_TIME = 2**14


def _strata(texts: Texts, facts: Facts) -> np.ndarray:
    """Each text's value, or its rarest label, as a number that no history changes."""
    targets = texts.targets
    if facts.profile.regression:
        return targets.values
    rarity = facts.sizes * len(facts.names) + facts.name_ranks
    return np.minimum.reduceat(rarity[targets.columns], targets.offsets[:-1])


class Deck:
    """An index's texts, ordered by label and then by hash, to be dealt out in turn.

    Texts beyond those that the budget has room to order take their turn from their hash alone.
    """

    def __init__(self, corpus: Corpus, budget: Budget) -> None:
        keys = corpus.lowest_keys(budget.batch_entries // 4)
        strata = np.zeros(len(keys))
        for start in range(0, len(keys), _KEYS_AT_A_TIME):
            texts = fetch_held(corpus, keys[start : start + _KEYS_AT_A_TIME])
            strata[np.searchsorted(keys, texts.keys)] = _strata(texts, corpus.facts)
        self._ordered = keys[np.argsort(strata, kind="stable")]

    def _turns(self, keys: np.ndarray) -> np.ndarray:
        turns = places_in(self._ordered, keys)
        return np.where(turns < len(self._ordered), turns, keys.astype(np.uint32)).astype(np.int64)

    def folds(self, count: int) -> list[Part]:
        def fold(number: int) -> Part:
            return lambda keys: self._turns(keys) % count == number

        return list(map(fold, range(count)))

    def holdout(self, share: float) -> Part:
        def is_held(keys: np.ndarray) -> np.ndarray:
            turns = self._turns(keys)
            return np.floor((turns + 1) * share + 0.5) > np.floor(turns * share + 0.5)

        return is_held


def texts_of(corpus: Corpus, part: Part, budget: Budget, inside: bool = True) -> Iterator[Texts]:
    for texts in corpus.scan(budget.batch_entries // 8):
        yield texts.take(np.flatnonzero(part(texts.keys) == inside))


@contextlib.contextmanager
def without(corpus: Corpus, part: Part, budget: Budget, workers: Workers) -> Iterator[Corpus]:
    """A temporary index of all the other texts, with a confidence fitted to them alone."""
    halved = replace(budget, memory=budget.memory - budget.spare // 2)  # two indexes are open
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        file = IndexFile(Path(folder, "fold.db"), halved, workers)
        with contextlib.closing(file):
            copy_texts(file, corpus.facts, texts_of(corpus, part, budget, inside=False))
            with file.reading(LocalCorpus) as rest:
                if not rest.facts.profile.regression:
                    calibrate(rest, rest.facts.profile, halved, workers)
                yield rest
