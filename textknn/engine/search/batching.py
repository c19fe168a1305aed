"""Dividing a caller's texts into batches, and answering those on the threads."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import length_hint
from typing import TypeVar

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


def quick_size(stats: IndexStats, is_fast: bool) -> int:
    """The size of the texts that one thread classifies by words in a few milliseconds.

    Two threads would take longer over those, since each waits for the GIL after every short kernel.
    """
    size = _QUICK_SIZE * (_FAST_GAIN if is_fast else 1) / (1 + stats.texts / _SMALL_INDEX)
    return 0 if stats.settings.embedding_model else int(size)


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
    quick: int = 0,
) -> Iterator[Result]:
    """The results of `work` for all the texts, lazily and in order.

    Args:
        quick: A batch that is smaller than this is not divided among the threads.
    """
    size = max(1, min(_BATCH_TEXTS, max_texts))
    batches = batched(require_iterable("texts", texts), size, max_characters)
    balanced = _balanced(batches, workers.threads, size, quick)
    done = workers.map(work, balanced, is_small=lambda batch: len(batch) < _FEW_TEXTS)
    return chain.from_iterable(done)
