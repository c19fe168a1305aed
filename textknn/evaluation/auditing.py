"""`audit`: the documents whose neighbours disagree with their labels, and near-duplicates."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Unpack

import numpy as np

from textknn.common.settings import QueryConfig, QueryOptions, Stage, check_options, whole_number
from textknn.engine.kernels.csr import Csr, stack
from textknn.engine.records.document import Document, Label
from textknn.engine.records.results import shown_id
from textknn.engine.records.tabular import Cells, Tabular, cells_of
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.search.copies import near_copies
from textknn.engine.search.fetching import hashes_with_any
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.explain import SNIPPET_CHARACTERS
from textknn.engine.vote.held_out import batch_size, held_out_batches
from textknn.engine.vote.predict import predict
from textknn.evaluation.batches import LabelEncoder, require_index, require_texts
from textknn.evaluation.groups import DuplicateGroups
from textknn.evaluation.label_rows import errors_by_row, f1_by_row, is_among
from textknn.index.base import BaseIndex

DUPLICATE_COSINE = 0.9  # This is strict, since listing one text too many wastes the reader's time.
_LISTED_COPIES = 10_000
_BYTES_PER_LISTED_TEXT = 4096


def _record(row: "Suspect | Duplicate") -> dict[str, Any]:
    """The fields as a dict for JSON, without the text hash."""
    return {name: value for name, value in row._asdict().items() if name != "text_hash"}


class Suspect(NamedTuple):
    """A document, with the label that the rest of the index would give it.

    Attributes:
        id: Its id, or the hash of its text. `relabel` and `forget` take either.
        score: The best other label's vote less its own label's; under regression, the error.
    """

    id: str
    label: Label
    suggested: Label
    score: float
    snippet: str
    place: str | None
    text_hash: int

    def record(self) -> dict[str, Any]:
        return _record(self)


class Duplicate(NamedTuple):
    """One of a group of documents that are the same, or nearly the same."""

    id: str
    label: Label | None
    snippet: str
    place: str | None
    text_hash: int

    def record(self) -> dict[str, Any]:
        return _record(self)


@dataclass(repr=False)
class Audit(Tabular):
    """What an audit found.

    Attributes:
        documents: How many documents were examined, which is all but the labels' descriptions.
        disputed: How many of them the rest of the index would label differently.
        suspects: The most strongly disputed documents, the worst first.
        groups: Groups of near-duplicates, the largest first.
        group_sizes: The documents in each group. A group too large for memory is listed in part.
    """

    documents: int
    disputed: int
    suspects: list[Suspect]
    groups: list[list[Duplicate]]
    group_sizes: list[int]

    def _cells(self) -> Cells:
        return cells_of(self.suspects, "id", "label", "suggested", "score", "snippet", "place")


def _margins_against(truth: Csr, votes: Csr) -> np.ndarray:
    """For each document, the best vote for a label that it lacks, less the least for its own."""
    is_own = is_among(votes, truth)
    best, least = np.zeros(truth.n_rows), np.full(truth.n_rows, np.inf)
    own, others = votes.keep(is_own), votes.keep(~is_own)
    np.maximum.at(best, others.entry_rows, others.values)
    np.minimum.at(least, own.entry_rows, own.values)
    return best - np.where(own.lengths < truth.lengths, np.minimum(least, 0), least)


class _Findings(NamedTuple):
    """What an audit finds in one batch of texts."""

    hashes: np.ndarray
    copies: np.ndarray  # How many documents have each text.
    disputed: int
    worst: list[Suspect]  # They do not have their ids, snippets and places yet.
    duplicates: Csr


class _Auditor:
    def __init__(self, searcher: Searcher, config: QueryConfig, top: int) -> None:
        self._searcher, self._config, self._top = searcher, config, top
        self._labels = LabelEncoder(searcher.stats)

    def batches(self) -> Iterator[VectorBatch]:
        """All stored texts but the labels' descriptions."""
        searcher = self._searcher
        size = batch_size(searcher, self._config.k)
        descriptions = hashes_with_any(searcher, ["description"])
        for texts in searcher.scan(searcher.budget.scanned_entries):
            rows = np.flatnonzero(~np.isin(texts.hashes, descriptions))
            yield from (texts.take(rows[at : at + size]) for at in range(0, len(rows), size))

    def _truth(self, texts: VectorBatch) -> tuple[Csr, np.ndarray]:
        """The labels of each document that has one of the texts, and the row of its text."""
        rows, stats = np.arange(len(texts.hashes)), self._searcher.stats
        if stats.documents == stats.texts:
            return texts.targets, rows
        described = self._searcher.describe(texts.hashes, 0, by_label=True)
        copies = list(map(described.__getitem__, texts.hashes.tolist()))
        truth = self._labels.encode([copy.label for copy in chain.from_iterable(copies)])
        return truth, np.repeat(rows, list(map(len, copies)))

    def examine(self, texts: VectorBatch) -> _Findings:
        searcher, labels = self._searcher, self._labels
        regression, (truth, text_rows) = labels.regression, self._truth(texts)
        near, _ = near_copies(searcher, texts)
        suggestions, votes = [], []
        for batch in held_out_batches(searcher, near):
            (found,) = predict(searcher, batch.queries, [self._config])
            tally = found.tally
            scaled = tally.votes.values * tally.scale[tally.votes.entry_rows]
            suggestions.append(found.labels)
            votes.append(tally.support if regression else tally.votes._replace(values=scaled))
        suggested, voted = (stack(parts).take(text_rows) for parts in (suggestions, votes))
        if regression:
            scores = errors_by_row(truth, voted)
            differs = errors_by_row(truth, suggested) > 0
        else:
            scores = _margins_against(truth, voted)
            differs = f1_by_row(truth, suggested) < 1
        disputed = np.flatnonzero(differs & (suggested.lengths > 0))
        hashes = texts.hashes[text_rows]
        worst = disputed[np.lexsort((hashes[disputed], -scores[disputed]))[: self._top]].tolist()
        suspects = []
        for row in worst:
            own, other = labels.decode(truth, row), labels.decode(suggested, row)
            suspects.append(Suspect("", own, other, float(scores[row]), "", None, int(hashes[row])))
        duplicates = near.keep(near.values >= DUPLICATE_COSINE)
        return _Findings(texts.hashes, np.bincount(text_rows), len(disputed), suspects, duplicates)


def _documents_of(searcher: Searcher, hashes: list[int]) -> dict[int, list[Document]]:
    """Each text's documents. Of a text with very many, one stands for all that have its label."""
    distinct = np.unique(np.array(hashes, np.uint64))
    found = searcher.describe(distinct, SNIPPET_CHARACTERS, by_label=True)
    few = [text_hash for text_hash, copies in found.items() if len(copies) <= _LISTED_COPIES]
    found |= searcher.describe(np.array(few, np.uint64), SNIPPET_CHARACTERS)
    return {
        text_hash: sorted(copies, key=lambda copy: (copy.id or "", copy.place or ""))
        for text_hash, copies in found.items()
    }


def _describe_suspects(searcher: Searcher, suspects: list[Suspect]) -> Iterator[Suspect]:
    """Match each suspect with a different document that has its text and label."""
    unmatched = _documents_of(searcher, [suspect.text_hash for suspect in suspects])
    for suspect in suspects:
        copies = unmatched[suspect.text_hash]
        copy = copies.pop(next(at for at, c in enumerate(copies) if c.label == suspect.label))
        name = shown_id(copy.id, suspect.text_hash)
        yield suspect._replace(id=name, snippet=copy.text, place=copy.place)


def _describe_groups(searcher: Searcher, groups: list[list[int]]) -> Iterator[list[Duplicate]]:
    copies = _documents_of(searcher, [text_hash for hashes in groups for text_hash in hashes])
    for hashes in groups:
        # One object may stand for many copies (see `_documents_of`), and is listed only once.
        yield [
            Duplicate(shown_id(copy.id, text_hash), copy.label, copy.text, copy.place, text_hash)
            for text_hash in hashes
            for copy in {id(copy): copy for copy in copies[text_hash]}.values()
        ]


def audit(
    index: BaseIndex,
    top: int = 20,
    *,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Audit:
    """Find the documents most likely to be mislabelled, and groups of near-duplicates.

    Each text is classified without itself and its near-duplicates, so that copies of one mistake
    cannot confirm each other.

    Args:
        index: The index, which is only read.
        top: The most suspects, and the most groups, to list.
        progress: Called with the size of each batch of documents as it is examined.
        **options: See `QueryOptions`.
    """
    require_index(index)
    check_options(options, Stage.WINNER)
    top = whole_number("top", top)
    # A stored weight says what a mistake costs, and not which label is right.
    options["label_weights"] = options.get("label_weights") or {}
    with index._runtime.snapshot() as searcher, contextlib.closing(DuplicateGroups()) as groups:
        require_texts(searcher.stats, 2, "an audit")
        auditor = _Auditor(searcher, searcher.stats.config(options), top)
        documents = disputed = 0
        suspects: list[Suspect] = []
        for found in index._runtime.workers.map(auditor.examine, auditor.batches()):
            documents, disputed = documents + int(found.copies.sum()), disputed + found.disputed
            suspects = sorted(suspects + found.worst, key=lambda s: (-s.score, s.text_hash))[:top]
            groups.add(found.hashes, found.copies, found.duplicates)
            if progress:
                progress(int(found.copies.sum()))
        largest = groups.largest(top, index._runtime.budget.spare // _BYTES_PER_LISTED_TEXT)
        return Audit(
            documents,
            disputed,
            list(_describe_suspects(searcher, suspects)),
            list(_describe_groups(searcher, [hashes for _, hashes in largest])),
            [size for size, _ in largest],
        )
