"""The one loop over held-out texts. Calibration, evaluation, tuning and discovery all use it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from textknn.engine.kernels.csr import Csr, spans
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.records.document import Document
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.search.fetching import fetch_all, fetch_within
from textknn.engine.search.queries import TokenizedQueries, held_out
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.predict import max_queries
from textknn.engine.vote.sample import Map, even_spans

Result = TypeVar("Result")

_BATCH_TEXTS = 512


class LabelledBatch(NamedTuple):
    """Texts to classify, with their true labels."""

    queries: TokenizedQueries
    truth: Csr  # Each label has the share of the text's copies that carry it.
    documents: Sequence[Document] = ()  # The documents, if they are test data.

    def share_right(self, winners: np.ndarray) -> np.ndarray:
        """For each text, the share of its copies that carry the winning label."""
        truth = self.truth
        return truth.row_sums(truth.values * (truth.columns == winners[truth.entry_rows]))


def majority_labels(targets: Csr, stats: IndexStats) -> Csr:
    """The commonest label among each text's copies, and any other that most of them carry."""
    if stats.settings.regression:
        return targets
    order = np.lexsort((stats.name_ranks[targets.columns], -targets.values, targets.entry_rows))
    kept = (targets.values > 0.5) & stats.multi_label
    kept[order[targets.offsets[:-1][targets.lengths > 0]]] = True
    return targets.keep(kept)


def batch_size(searcher: Searcher, k: int) -> int:
    """How many labelled texts to classify at a time, with `k` neighbours each."""
    stats, entries = searcher.stats, searcher.budget.batch_entries
    # Each batch reads a count for every label, so batches grow with the number of labels.
    return min(max(_BATCH_TEXTS, len(stats.labels) // 16), max_queries(stats, k, entries))


def _with_members(
    searcher: Searcher, groups: Csr, max_cost: int
) -> Iterator[tuple[Csr, VectorBatch]]:
    """As many groups at a time as fit in memory, with the texts that they list."""
    hashes = np.unique(groups.columns)
    if groups.n_rows == 1:
        yield groups, fetch_all(searcher, hashes, with_bags=True, embeddings=True)
    elif members := fetch_within(searcher, hashes, True, max_cost):
        yield groups, members
    else:
        for half in np.array_split(np.arange(groups.n_rows), 2):
            yield from _with_members(searcher, groups.take(half), max_cost)


def held_out_batches(searcher: Searcher, groups: Csr) -> Iterator[LabelledBatch]:
    """The first text of each group, in order, as a query from which its whole group is hidden."""
    stats = searcher.stats
    for some, members in _with_members(searcher, groups, searcher.budget.fetched_entries):
        rows = some._replace(columns=positions_in(members.hashes, some.columns))
        # Holding a text out takes a count for each pair of one of its terms and labels.
        entries = members.bags.counts.lengths * members.targets.lengths + 1
        sizes = rows.row_sums(entries[rows.columns]).astype(np.int64)
        for start, end in spans(sizes, searcher.budget.held_out_entries):
            part = rows.slice_rows(start, end)
            truth = majority_labels(members.targets.take(part.columns[part.offsets[:-1]]), stats)
            yield LabelledBatch(held_out(members, part, stats.settings.regression), truth)


def _work_on(
    searcher: Searcher, work: Callable[[LabelledBatch], Result], groups: Csr
) -> list[Result]:
    return list(map(work, held_out_batches(searcher, groups)))


def map_held_out(
    searcher: Searcher,
    groups: Csr,
    work: Callable[[LabelledBatch], Result],
    k: int,
    map_work: Map = map,
) -> Iterator[Result]:
    """The results of `work` for each batch of held-out texts, lazily and in order.

    Args:
        groups: Those of a `Sample`.
        k: The most neighbours that `work` holds for each text. It sets the size of a batch.
    """
    size = batch_size(searcher, k)
    parts = (groups.slice_rows(*span) for span in even_spans(groups.n_rows, size))
    return chain.from_iterable(map_work(functools.partial(_work_on, searcher, work), parts))
