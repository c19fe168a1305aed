"""Dividing a caller's texts into batches, and answering those on the threads."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import length_hint
from typing import NamedTuple, TypeVar

import numpy as np

from textknn.common.iterables import batched, require_iterable
from textknn.common.threads import ThreadPool
from textknn.engine.kernels.csr import spans
from textknn.engine.records.stats import IndexStats

Result = TypeVar("Result")

_BATCH_TEXTS = 2048
_TEXT_COST = 200  # The fixed cost of a text, however short, counted in characters.
_FEW_TEXTS = 8  # Fewer than this are not worth handing to a thread.
_QUICK_SIZE, _FAST_GAIN = 64_000, 6
_SMALL_INDEX = 30_000  # Each further this many stored texts add the cost of a query once more.
_LARGE_INDEX = 250_000


class Pace(NamedTuple):
    """How the cost of a job changes the usual batches.

    Attributes:
        quick: A batch that is smaller than this takes a few milliseconds. It is not divided, since
            threads would wait for the GIL after every short kernel, and so take longer than one.
        times: Batches are this many times as large.
    """

    quick: int = 0
    times: int = 1

    @classmethod
    def of_classifying(cls, stats: IndexStats, is_fast: bool) -> "Pace":
        if stats.settings.embedding_model:
            return cls()
        quick = _QUICK_SIZE * (_FAST_GAIN if is_fast else 1) / (1 + stats.texts / _SMALL_INDEX)
        # Each batch reads most of a large index, and `fast` searches for only a part of its texts.
        return cls(int(quick), 2 if is_fast and stats.texts >= _LARGE_INDEX else 1)


USUAL_PACE = Pace()


def _balanced(
    batches: Iterable[list[str]], threads: int, max_texts: int, quick: int
) -> Iterator[list[str]]:
    """Give a batch for each thread at a time, and divide what is left among them equally.

    All threads then finish at about the same time.
    """
    last: list[list[str]] = []
    for batch in batches:
        if len(last) == threads:
            yield from last
            last = []
        last.append(batch)
    texts = list(chain.from_iterable(last))
    parts = min(len(texts) // _FEW_TEXTS, threads)
    sizes = np.fromiter(map(length_hint, texts), np.int64, len(texts)) + _TEXT_COST
    if parts < 2 or sizes.sum() < quick:
        yield from last
        return
    for start, end in spans(sizes, int(sizes.sum()) // parts + int(sizes.max())):
        for first in range(start, end, max_texts):
            yield texts[first : min(first + max_texts, end)]


def in_batches(
    work: Callable[[list[str]], Iterable[Result]],
    texts: Iterable[str],
    max_texts: int,
    max_characters: int,
    workers: ThreadPool,
    pace: Pace = USUAL_PACE,
) -> Iterator[Result]:
    """The results of `work` for all the texts, lazily and in order."""
    size = max(1, min(_BATCH_TEXTS * pace.times, max_texts))
    batches = batched(require_iterable("texts", texts), size, max_characters * pace.times)
    balanced = _balanced(batches, workers.threads, size, pace.quick)
    done = workers.map(work, balanced, is_small=lambda batch: len(batch) < _FEW_TEXTS)
    return chain.from_iterable(done)
