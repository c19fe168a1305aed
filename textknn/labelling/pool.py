"""The pool of unlabelled texts, and the rule that keeps the random picks a uniform sample.

If random picks were drawn from whatever the hard picks had left, they would be easier than a
typical text, and more so with every round. So one text in five, chosen by its hash, is reserved for
the random picks, and those are taken in a fixed order. After any number of rounds they are a
uniform sample of the whole pool, and nothing has to be remembered between rounds.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat

from textknn.common.errors import MissingIndexError
from textknn.engine.records.document import Document
from textknn.engine.records.source import Source
from textknn.engine.records.stats import IndexStats
from textknn.engine.vote.adaptation import SAMPLE_TEXTS
from textknn.engine.vote.sample import draw_order
from textknn.evaluation.batches import require_index
from textknn.index.adapting import FEWEST_TEXTS, as_document
from textknn.index.base import BaseIndex
from textknn.index.shortlist import Candidate, Shortlist, new_candidates

RANDOM_ONE_IN = 5


def is_reserved(text_hash: int) -> bool:
    """Whether this text may be picked only at random."""
    return text_hash % RANDOM_ONE_IN == 0


def stats_of(index: BaseIndex) -> IndexStats | None:
    """The index's stats, or None if it has no documents or no file yet."""
    try:
        stats = index._runtime.stats
    except MissingIndexError:
        return None
    return stats if stats.texts else None


def random_due(stats: IndexStats | None, count: int) -> int:
    """How many of the next picks must be random, for one in five of all picks to be so."""
    picked = stats.provenances if stats else {}
    wanted = (picked.get("random", 0) + picked.get("hard", 0) + count) // RANDOM_ONE_IN
    return min(max(wanted - picked.get("random", 0), 0), math.ceil(count / 2))


def reserve_order(index: BaseIndex) -> Callable[[int], float]:
    """Gives each reserved text its turn, starting after the last random pick that was labelled.

    A row that was left empty therefore comes last, instead of first in every later round.
    """
    start = 0.0
    if stats_of(index):
        with index._runtime.snapshot() as searcher:
            start = max(map(draw_order, searcher.hashes_with("random").tolist()), default=0.0)
    return lambda text_hash: (draw_order(text_hash) - start) % 1


def _adapting(index: BaseIndex, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """Pass the candidates on, and after the last adapt the index to them, if they are enough."""
    with Shortlist(SAMPLE_TEXTS) as sample:
        for candidate in candidates:
            sample.offer(0, candidate._replace(record=None))
            yield candidate
        if len(sample) >= FEWEST_TEXTS:
            size = index.adapt(candidate.document for candidate in sample)
            logging.getLogger("textknn").info("adapted the embeddings to %s texts", f"{size:,}")


def _is_new(index: BaseIndex) -> bool:
    """Whether the index has no example and no adaptation yet."""
    try:
        return not (index._runtime.stats.examples or index._runtime.stats.settings.adaptation)
    except MissingIndexError:
        return True


def read_pool(
    index: BaseIndex,
    pool: Iterable[Document | str],
    progress: Callable[[int], object] | None,
    *,
    records: bool = False,
    adapt: bool = False,
) -> Iterator[Candidate]:
    """The pool's documents whose text is neither blank nor in the index.

    Args:
        records: Keep each document's table row, so that it can be written back.
        adapt: If the index is new and has embeddings, adapt it to the pool when that ends.
    """
    require_index(index)
    source = index._runtime.prepare_reader(Source.of(pool, "pool"))
    given = source.with_records() if records else zip(source, repeat(None))
    rows = ((as_document(each, number), row) for number, (each, row) in enumerate(given, 1))
    snapshot = index._runtime.snapshot if stats_of(index) else None
    candidates = new_candidates(rows, snapshot, progress)
    is_due = adapt and _is_new(index) and index._runtime.embedder
    return _adapting(index, candidates) if is_due else candidates


def name_of(document: Document) -> str:
    """What to call a document of the pool: its id, else where it came from."""
    return document.id or document.place or str(document.row or "")
