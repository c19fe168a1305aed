"""`audit`: the documents whose neighbours disagree with their labels, and near-duplicates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from textknn.classifier import Classifier
from textknn.compiled.sparse import Sparse, stack
from textknn.document import Document, Label
from textknn.evaluation.cases import Cases, Labels, all_cases, require_index, require_texts
from textknn.evaluation.duplicates import LISTED_TOGETHER, held_out_together, near_duplicates
from textknn.evaluation.guesses import Guesses, chosen_labels, rounded
from textknn.evaluation.rows import as_values, is_among, only
from textknn.evaluation.scores import errors, overlaps
from textknn.results import shown_id
from textknn.search.corpus import Corpus
from textknn.search.neighborhoods import neighborhoods
from textknn.settings import Budget, Choices, Method, whole_number
from textknn.vote.explain import SNIPPET_CHARACTERS
from textknn.vote.tally import count_votes, estimate_values, poll


def _less_key(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != "key"}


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
    key: int

    def record(self) -> dict[str, Any]:
        """As JSON takes it."""
        return _less_key(self._asdict())


class Duplicate(NamedTuple):
    """One of a group of documents that are the same, or nearly."""

    id: str
    label: Label | None
    snippet: str
    place: str | None
    key: int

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
    """

    documents: int
    disputed: int
    suspects: list[Suspect]
    groups: list[list[Duplicate]]


class _Doubt(NamedTuple):
    score: float
    key: int
    label: Label | None
    suggested: Label | None


class _Findings(NamedTuple):
    documents: int
    disputed: int
    doubts: list[_Doubt]
    groups: list[tuple[int, list[int]]]  # each with its size, and its keys


def _leads(truth: Sparse, votes: Sparse) -> np.ndarray:
    """For each document, the best vote for a label that it lacks, less the least for its own."""
    is_own = is_among(votes, truth)
    best, least = np.zeros(truth.height), np.full(truth.height, np.inf)
    own, others = only(votes, is_own), only(votes, ~is_own)
    np.maximum.at(best, others.entry_rows, others.values)
    np.minimum.at(least, own.entry_rows, own.values)
    return best - np.where(own.lengths < truth.lengths, np.minimum(least, 0), least)


class _Auditor(NamedTuple):
    corpus: Corpus
    method: Method
    labels: Labels
    budget: Budget
    top: int

    def _second_opinions(self, cases: Cases, groups: Sparse) -> Iterator[tuple[Sparse, Sparse]]:
        """The labels and the votes that texts get without their groups, a piece at a time."""
        corpus, method, facts = self.corpus, self.method, self.corpus.facts
        for questions in held_out_together(corpus, cases.texts, groups, self.budget):
            for near in neighborhoods(corpus, questions, method, self.budget.batch_entries):
                cast = poll(near, method.vote, method.k)
                if facts.profile.regression:
                    estimates = Guesses.certain(as_values(estimate_values(near, cast, facts)))
                    yield rounded(estimates, corpus).labels, estimates.labels
                else:
                    tally = count_votes(near, cast, facts)
                    scaled = tally.votes.values * tally.scale[tally.votes.entry_rows]
                    yield chosen_labels(tally, facts), tally.votes._replace(values=scaled)

    def _groups(self, cases: Cases, near: Sparse) -> list[tuple[int, list[int]]]:
        """Each group is reported by its text with the lowest key."""
        close = only(near, near.values >= LISTED_TOGETHER)
        sizes = close.lengths + np.bincount(cases.owners) - 1
        leads = np.minimum.reduceat(close.columns, close.offsets[:-1]) == cases.texts.keys
        rows = np.flatnonzero(leads & (sizes > 1)).tolist()
        return [(int(sizes[row]), sorted(close.row(row)[0].tolist())) for row in rows]

    def examine(self, cases: Cases) -> _Findings:
        near, truth = near_duplicates(self.corpus, cases.texts), cases.truth
        opinions = zip(*self._second_opinions(cases, near), strict=True)
        suggested, votes = (stack(parts).take(cases.owners) for parts in opinions)
        if self.labels.regression:
            scores, differs = errors(truth, votes, 0.0), errors(truth, suggested, 0.0) > 0
        else:
            scores, differs = _leads(truth, votes), overlaps(truth, suggested) < 1
        disputed = np.flatnonzero(differs & (suggested.lengths > 0))
        keys, shown = cases.texts.keys[cases.owners], self.labels.shown
        worst = disputed[np.lexsort((keys[disputed], -scores[disputed]))[: self.top]].tolist()
        doubts = [
            _Doubt(float(scores[row]), int(keys[row]), shown(truth, row), shown(suggested, row))
            for row in worst
        ]
        return _Findings(truth.height, len(disputed), doubts, self._groups(cases, near))


def _copies(corpus: Corpus, keys: list[int]) -> dict[int, list[Document]]:
    found = corpus.describe(np.unique(np.array(keys, np.uint64)), SNIPPET_CHARACTERS)
    return {
        key: sorted(copies, key=lambda copy: (copy.id or "", copy.place or ""))
        for key, copies in found.items()
    }


def _suspects(corpus: Corpus, doubts: list[_Doubt]) -> Iterator[Suspect]:
    unlisted: dict[tuple[int, Label | None], list[Document]] = {}
    for key, copies in _copies(corpus, [doubt.key for doubt in doubts]).items():
        for copy in reversed(copies):
            unlisted.setdefault((key, copy.label), []).append(copy)
    for score, key, label, suggested in doubts:
        copy = unlisted[key, label].pop()
        yield Suspect(shown_id(copy.id, key), label, suggested, score, copy.text, copy.place, key)


def _members(corpus: Corpus, groups: list[list[int]]) -> Iterator[list[Duplicate]]:
    copies = _copies(corpus, [key for keys in groups for key in keys])
    for keys in groups:
        yield [
            Duplicate(shown_id(copy.id, key), copy.label, copy.text, copy.place, key)
            for key in keys
            for copy in copies[key]
        ]


def audit(
    index: Classifier,
    top: int = 20,
    *,
    progress: Callable[[int], object] | None = None,
    **choices: Unpack[Choices],
) -> Audit:
    """Find the documents most likely to be mislabelled, and groups of near-duplicates.

    Each text is classified without itself and its near-duplicates, so that a repeated mistake
    cannot vouch for itself.

    Args:
        index: It is only read.
        top: The most suspects, and the most groups, to list.
        progress: Called with the size of each batch of documents as it is examined.
        **choices: `k`, `vote`, `weighting`, `metric` and `norm`; see `Choices`.
    """
    require_index(index)
    top, budget = whole_number("top", top), index.budget
    with index.snapshot() as corpus:
        facts = corpus.facts
        require_texts(facts, 2, "an audit")
        auditor = _Auditor(corpus, facts.method(choices), Labels(facts), budget, top)
        batches = all_cases(corpus, auditor.labels, budget, auditor.method.k)
        disputed = 0
        doubts: list[_Doubt] = []
        groups: list[tuple[int, list[int]]] = []
        for found in index.workers.map(auditor.examine, batches):
            disputed += found.disputed
            doubts = sorted(doubts + found.doubts, key=lambda d: (-d.score, d.key))[:top]
            groups = sorted(groups + found.groups, key=lambda group: (-group[0], group[1]))[:top]
            if progress:
                progress(found.documents)
        members = _members(corpus, [keys for _, keys in groups])
        return Audit(facts.documents, disputed, list(_suspects(corpus, doubts)), list(members))
