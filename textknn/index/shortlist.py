"""Choosing a few documents from a stream of any length, in bounded memory."""

import heapq
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import tee
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from textknn.common.iterables import batched
from textknn.engine.records.document import Document
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.searcher import Searcher

# A document with the table row that it was made of, if that row is to be written back.
SourceRow = tuple[Document, dict[str, Any] | None]

_BATCH_TEXTS = 2048
_BATCH_CHARACTERS = 2**20


class Candidate(NamedTuple):
    """A document whose text the index does not hold."""

    text_hash: int
    document: Document
    record: dict[str, Any] | None


class Shortlist:
    """The candidates with the lowest scores among those offered, one for each key.

    The key is the text hash unless another is given. Ties go to the lower key, so the result does
    not depend on the order of the offers. The candidates wait in an unnamed temporary file, because
    their texts may be long. Once all are offered, several threads may read them.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._heap: list[tuple[float, int]] = []  # Negated, so that the worst entry is on top.
        self._offsets: dict[int, int] = {}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._reading = threading.Lock()

    def offer(self, score: float, candidate: Candidate, key: int | None = None) -> None:
        key = candidate.text_hash if key is None else key
        entry, is_full = (-score, -key), len(self._heap) == self.size
        if (is_full and entry < self._heap[0]) or key in self._offsets:
            return
        if is_full:
            del self._offsets[-heapq.heappop(self._heap)[1]]
        heapq.heappush(self._heap, entry)
        self._offsets[key] = self._file.seek(0, os.SEEK_END)
        pickle.dump(candidate, self._file)

    def ranked_keys(self) -> list[int]:
        """The keys, from the lowest score up."""
        return [-negated for _, negated in sorted(self._heap, reverse=True)]

    def __getitem__(self, key: int) -> Candidate:
        with self._reading:
            self._file.seek(self._offsets[key])
            return pickle.load(self._file)

    def __contains__(self, key: int) -> bool:
        return key in self._offsets

    def __iter__(self) -> Iterator[Candidate]:
        return map(self.__getitem__, self.ranked_keys())

    def __len__(self) -> int:
        return len(self._heap)

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def new_candidates(
    rows: Iterable[SourceRow],
    snapshot: Callable[[], AbstractContextManager[Searcher]] | None,
    progress: Callable[[int], object] | None = None,
) -> Iterator[Candidate]:
    """The rows whose text is neither blank nor in the index. With no `snapshot`, none is in it."""
    kept, sent = tee(rows)
    for texts in batched((row[0].text for row in sent), _BATCH_TEXTS, _BATCH_CHARACTERS):
        encoded = encode(texts)
        hashes = hashes_of(encoded)
        stored: set[int] = set()
        if snapshot:
            with snapshot() as searcher:
                stored.update(fetch_all(searcher, np.unique(hashes)).hashes.tolist())
        if progress:
            progress(len(texts))
        for text, text_hash, row in zip(encoded, hashes.tolist(), kept, strict=False):
            if text and text_hash not in stored:
                yield Candidate(text_hash, *row)


class _HasMargin(Protocol):
    @property
    def margin(self) -> float: ...


def smallest_margins(
    candidates: Iterable[Candidate],
    classify_many: Callable[[Iterator[str]], Iterable[_HasMargin]],
    shortlist: Shortlist,
) -> None:
    """Fill the shortlist with the candidates whose two best labels are closest."""
    kept, sent = tee(candidates)
    answers = classify_many(candidate.document.text for candidate in sent)
    # No answer is kept, because each one holds the arrays of its whole batch.
    for candidate, answer in zip(kept, answers, strict=True):
        shortlist.offer(answer.margin, candidate)
