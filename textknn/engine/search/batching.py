"""Dividing a caller's texts into batches, and answering those on the threads."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from operator import length_hint
from typing import TypeVar

import numpy as np

from textknn.common.iterables import batched, require_iterable
from textknn.common.threads import ThreadPool
from textknn.engine.kernels.csr import spans

Result = TypeVar("Result")

_BATCH_TEXTS = 2048
_TEXT_COST = 200  # The fixed cost of a text, however short, counted in characters.
_FEW_TEXTS = 8  # Fewer than this are not worth handing to a thread.


def _balanced(batches: Iterable[list[str]], threads: int, max_texts: int) -> Iterator[list[str]]:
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
    if parts < 2:
        yield from last
        return
    sizes = np.fromiter(map(length_hint, texts), np.int64, len(texts)) + _TEXT_COST
    for start, end in spans(sizes, int(sizes.sum()) // parts + int(sizes.max())):
        for first in range(start, end, max_texts):
            yield texts[first : min(first + max_texts, end)]


def in_batches(
    work: Callable[[list[str]], Iterable[Result]],
    texts: Iterable[str],
    max_texts: int,
    max_characters: int,
    workers: ThreadPool,
) -> Iterator[Result]:
    """The results of `work` for all the texts, lazily and in order."""
    size = max(1, min(_BATCH_TEXTS, max_texts))
    batches = batched(require_iterable("texts", texts), size, max_characters)
    balanced = _balanced(batches, workers.threads, size)
    done = workers.map(work, balanced, is_small=lambda batch: len(batch) < _FEW_TEXTS)
    return chain.from_iterable(done)
