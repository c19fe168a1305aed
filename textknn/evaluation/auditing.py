"""`audit`: the documents whose neighbours disagree with their labels, and near-duplicates."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from textknn.evaluation.cases import Cases, Labels, all_cases, require_index, require_texts
from textknn.evaluation.duplicates import LISTED_TOGETHER, held_out_together, near_duplicates
from textknn.evaluation.groups import DuplicateGroups
from textknn.evaluation.guesses import Guesses, chosen_labels, rounded
from textknn.evaluation.rows import as_values, is_among, only
from textknn.evaluation.scores import errors, overlaps
from textknn.index.base import BaseIndex
from textknn.kernels.csr import Csr, stack
from textknn.model.document import Document, Label
from textknn.model.results import shown_id
from textknn.search.neighborhoods import neighborhoods
from textknn.search.searcher import Searcher
from textknn.settings import Budget, QueryConfig, QueryOptions, whole_number
from textknn.vote.explain import SNIPPET_CHARACTERS
from textknn.vote.tally import count_votes, estimate_values, poll

_BYTES_PER_LISTED_TEXT = 4096


def _less_key(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != "text_hash"}


class Suspect(NamedTuple):
    """A document, with the label that the rest of the index would give it.

    Attributes:
        id: Its id, or the hash of its text. `relabel` and `forget` take either.
        score: The best other label's vote less its own; under regression, the error.
        key: The hash of its text.
    """

    id: str
    label: Label | None
    suggested: Label | None
    score: float
    snippet: str
    place: str | None
    text_hash: int

    def record(self) -> dict[str, Any]:
        """As JSON takes it."""
        return _less_key(self._asdict())


class Duplicate(NamedTuple):
    """One of a group of documents that are the same, or nearly."""

    id: str
    label: Label | None
    snippet: str
    place: str | None
    text_hash: int

    def record(self) -> dict[str, Any]:
        """As JSON takes it."""
        return _less_key(self._asdict())


@dataclass
class Audit:
    """What an audit found.

    Attributes:
        documents: How many were examined: all.
        disputed: How many of them the rest of the index would label otherwise.
        suspects: The most doubtful of those, the worst first.
        groups: Groups of near-duplicates, the largest first.
        group_sizes: The documents in each group. A group too large for memory is listed in part.
    """

    documents: int
    disputed: int
    suspects: list[Suspect]
    groups: list[list[Duplicate]]
    group_sizes: list[int]


class _Doubt(NamedTuple):
    score: float
    text_hash: int
    label: Label | None
    suggested: Label | None


class _Findings(NamedTuple):
    cases: Cases
    disputed: int
    doubts: list[_Doubt]
    links: Csr


def _leads(truth: Csr, votes: Csr) -> np.ndarray:
    """For each document, the best vote for a label that it lacks, less the least for its own."""
    is_own = is_among(votes, truth)
    best, least = np.zeros(truth.n_rows), np.full(truth.n_rows, np.inf)
    own, others = only(votes, is_own), only(votes, ~is_own)
    np.maximum.at(best, others.entry_rows, others.values)
    np.minimum.at(least, own.entry_rows, own.values)
    return best - np.where(own.lengths < truth.lengths, np.minimum(least, 0), least)


class _Auditor(NamedTuple):
    searcher: Searcher
    config: QueryConfig
    labels: Labels
    budget: Budget
    top: int

    def _second_opinions(self, cases: Cases, groups: Csr) -> Iterator[tuple[Csr, Csr]]:
        """The labels and the votes that texts get without their groups, a piece at a time."""
        searcher, config, stats = self.searcher, self.config, self.searcher.stats
        for tokenized in held_out_together(searcher, cases.texts, groups, self.budget):
            for near in neighborhoods(searcher, tokenized, config, self.budget.batch_entries):
                cast = poll(near, config.vote, config.k)
                if stats.settings.regression:
                    estimates = Guesses.certain(as_values(estimate_values(near, cast, stats)))
                    yield rounded(estimates, searcher).labels, estimates.labels
                else:
                    tally = count_votes(near, cast, stats)
                    scaled = tally.votes.values * tally.scale[tally.votes.entry_rows]
                    yield chosen_labels(tally, stats), tally.votes._replace(values=scaled)

    def examine(self, cases: Cases) -> _Findings:
        near, truth = near_duplicates(self.searcher, cases.texts), cases.truth
        opinions = zip(*self._second_opinions(cases, near), strict=True)
        suggested, votes = (stack(parts).take(cases.owners) for parts in opinions)
        if self.labels.regression:
            scores, differs = errors(truth, votes, 0.0), errors(truth, suggested, 0.0) > 0
        else:
            scores, differs = _leads(truth, votes), overlaps(truth, suggested) < 1
        disputed = np.flatnonzero(differs & (suggested.lengths > 0))
        hashes, shown = cases.texts.hashes[cases.owners], self.labels.shown
        worst = disputed[np.lexsort((hashes[disputed], -scores[disputed]))[: self.top]].tolist()
        doubts = [
            _Doubt(float(scores[row]), int(hashes[row]), shown(truth, row), shown(suggested, row))
            for row in worst
        ]
        return _Findings(cases, len(disputed), doubts, only(near, near.values >= LISTED_TOGETHER))


def _copies(searcher: Searcher, hashes: list[int]) -> dict[int, list[Document]]:
    found = searcher.describe(np.unique(np.array(hashes, np.uint64)), SNIPPET_CHARACTERS)
    return {
        text_hash: sorted(copies, key=lambda copy: (copy.id or "", copy.place or ""))
        for text_hash, copies in found.items()
    }


def _suspects(searcher: Searcher, doubts: list[_Doubt]) -> Iterator[Suspect]:
    unlisted: dict[tuple[int, Label | None], list[Document]] = {}
    for text_hash, copies in _copies(searcher, [doubt.text_hash for doubt in doubts]).items():
        for copy in reversed(copies):
            unlisted.setdefault((text_hash, copy.label), []).append(copy)
    for score, text_hash, label, suggested in doubts:
        copy = unlisted[text_hash, label].pop()
        yield Suspect(
            shown_id(copy.id, text_hash), label, suggested, score, copy.text, copy.place, text_hash
        )


def _members(searcher: Searcher, groups: list[list[int]]) -> Iterator[list[Duplicate]]:
    copies = _copies(searcher, [text_hash for hashes in groups for text_hash in hashes])
    for hashes in groups:
        yield [
            Duplicate(shown_id(copy.id, text_hash), copy.label, copy.text, copy.place, text_hash)
            for text_hash in hashes
            for copy in copies[text_hash]
        ]


def audit(
    index: BaseIndex,
    top: int = 20,
    *,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Audit:
    """Find the documents most likely to be mislabelled, and groups of near-duplicates.

    Each text is classified without itself and its near-duplicates, so that a repeated mistake
    cannot vouch for itself.

    Args:
        index: It is only read.
        top: The most suspects, and the most groups, to list.
        progress: Called with the size of each batch of documents as it is examined.
        **choices: `k`, `vote`, `weighting`, `metric` and `norm`; see `QueryOptions`.
    """
    require_index(index)
    top, budget = whole_number("top", top), index.budget
    with index.snapshot() as searcher, contextlib.closing(DuplicateGroups()) as groups:
        stats = searcher.stats
        require_texts(stats, 2, "an audit")
        auditor = _Auditor(searcher, stats.config(options), Labels(stats), budget, top)
        batches = all_cases(searcher, auditor.labels, budget, auditor.config.k)
        disputed = 0
        doubts: list[_Doubt] = []
        for found in index.workers.map(auditor.examine, batches):
            disputed += found.disputed
            doubts = sorted(doubts + found.doubts, key=lambda d: (-d.score, d.text_hash))[:top]
            groups.add(found.cases.texts.hashes, np.bincount(found.cases.owners), found.links)
            if progress:
                progress(found.cases.truth.n_rows)
        largest = groups.largest(top, budget.spare // _BYTES_PER_LISTED_TEXT)
        members = list(_members(searcher, [hashes for _, hashes in largest]))
        suspects = list(_suspects(searcher, doubts))
        return Audit(stats.documents, disputed, suspects, members, [size for size, _ in largest])
