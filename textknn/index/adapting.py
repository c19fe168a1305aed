"""Sampling unlabelled texts, and fitting an adaptation to them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from textknn.common.errors import InputError, UsageError
from textknn.common.iterables import batched, require_iterable
from textknn.common.threads import ThreadPool
from textknn.engine.records.document import Document
from textknn.engine.vote.adaptation import SAMPLE_TEXTS, Adaptation
from textknn.index.shortlist import Shortlist, new_candidates

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder

FEWEST_TEXTS = 100
_SAMPLE_BYTES = 2**23  # A model of very many dimensions gets a smaller sample.
_BATCH_TEXTS = 256
_BATCH_CHARACTERS = 2**21


def as_document(given: Document | str, number: int) -> Document:
    """One of some unlabelled texts as a document. `number` is its place among them, from 1."""
    if isinstance(given, str):
        return Document(given, row=number)
    if not isinstance(given, Document):
        raise UsageError(f"the pool must hold texts or documents, not {given!r:.40}")
    return given


@contextlib.contextmanager
def sampled(pool: Iterable[Document | str]) -> Iterator[Iterator[str]]:
    """Read a pool, and give its texts with the lowest hashes, which no order of rows changes."""
    numbered = enumerate(require_iterable("pool", pool), 1)
    rows = ((as_document(given, number), None) for number, given in numbered)
    with Shortlist(SAMPLE_TEXTS) as sample:
        for candidate in new_candidates(rows, None):
            sample.offer(0, candidate)
        if len(sample) < FEWEST_TEXTS:
            raise InputError(
                f"adapting needs at least {FEWEST_TEXTS} different texts, and found {len(sample)}: "
                "give more, or `lines=True` if each line of a file is a text"
            )
        yield (candidate.document.text for candidate in sample)


def fit_adaptation(
    pool: Iterable[Document | str],
    embedder: "Embedder | None",
    workers: ThreadPool,
    progress: Callable[[int], object] | None,
) -> Adaptation:
    if embedder is None:
        raise UsageError(
            "the index has no embeddings to adapt: rebuild it with `embeddings=True` first"
        )
    embeddings = []
    with sampled(pool) as texts:
        taken = islice(texts, _SAMPLE_BYTES // embedder.dimensions)
        for batch in batched(taken, _BATCH_TEXTS, _BATCH_CHARACTERS):
            embeddings.append(embedder.embed(batch, workers))
            if progress:
                progress(len(batch))
    return Adaptation.fit(np.concatenate(embeddings))
