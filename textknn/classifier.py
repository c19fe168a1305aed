"""Everything that only reads an index, written against the `Corpus` seam."""

import abc
import functools
import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, tee
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar, Unpack

import numpy as np

from textknn.analysis.tokenizer import locate
from textknn.compiled.sparse import spans
from textknn.document import Document
from textknn.errors import StorageError, UsageError
from textknn.facts import Facts
from textknn.results import Info, Neighbors, Posting, shown_id
from textknn.search.corpus import Corpus
from textknn.search.neighborhoods import Neighborhood, neighborhoods
from textknn.search.questions import asked
from textknn.settings import Budget, Choices, whole_number
from textknn.texts import batched
from textknn.vote.answers import Answer, Verdicts
from textknn.vote.confidence import check_min_confidence
from textknn.vote.explain import describe, representative
from textknn.vote.tally import poll
from textknn.workers import Workers

Result = TypeVar("Result")

_BATCH_TEXTS = 2048
_DESCRIBED_HITS = 8192  # a batch's neighbours, where each becomes an object
_FEW_TEXTS = 8  # fewer are not worth handing to a thread
_USUAL_NEIGHBORS = 10


def several(name: str, values: Any) -> Iterable[Any]:
    """Refuse what would be iterated by character, or by key."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        kind = type(values).__name__
        raise UsageError(f"{name} must be a list or other iterable of them, not one {kind}")
    if getattr(values, "ndim", 1) > 1 and hasattr(values, "columns"):
        raise UsageError(f"{name} must be one column of a table, not the whole table")
    return values


def _evened(batches: Iterable[list[str]], threads: int) -> Iterator[list[str]]:
    """Cut the last batches anew, so that all threads finish together."""
    last: deque[list[str]] = deque()
    parts = threads
    for batch in batches:
        last.append(batch)
        if len(last) > threads:
            parts = 2 * threads  # some threads may be a batch ahead
            yield last.popleft()
    texts = list(chain.from_iterable(last))
    parts = min(len(texts) // _FEW_TEXTS, parts) if threads > 1 else 1
    if parts < 2:
        yield from last
        return
    sizes = np.array([len(text) + 200 if isinstance(text, str) else 1 for text in texts])
    for start, end in spans(sizes, int(sizes.sum()) // parts + int(sizes.max())):
        yield texts[start:end]


def in_batches(
    work: Callable[[list[str]], list[Result]],
    texts: Iterable[str],
    most_texts: int,
    most_characters: int,
    workers: Workers,
) -> Iterator[Result]:
    size = max(1, min(_BATCH_TEXTS, most_texts))
    evened = _evened(batched(several("texts", texts), size, most_characters), workers.threads)
    done = workers.map(work, evened, is_small=lambda batch: len(batch) < _FEW_TEXTS)
    return chain.from_iterable(done)


@dataclass(frozen=True)
class Request(abc.ABC, Generic[Result]):
    """What is asked of each text, in a form that another process can answer."""

    choices: Choices

    @property
    @abc.abstractmethod
    def counts_candidates(self) -> bool: ...

    @abc.abstractmethod
    def answer(self, corpus: Corpus, texts: list[str], most_entries: int) -> list[Result]:
        """A result for each text, from a single search."""

    def _neighborhoods(
        self, corpus: Corpus, texts: list[str], most_entries: int, vectors: bool
    ) -> Iterator[Neighborhood]:
        questions = asked(texts, corpus.facts.profile.analyzer)
        method, count = corpus.facts.method(self.choices), self.counts_candidates
        return neighborhoods(
            corpus, questions, method, most_entries, vectors=vectors, count_candidates=count
        )


@dataclass(frozen=True)
class _ForAnswers(Request[Answer]):
    min_confidence: float
    explain: bool

    @property
    def counts_candidates(self) -> bool:
        return self.explain

    def answer(self, corpus: Corpus, texts: list[str], most_entries: int) -> list[Answer]:
        method = corpus.facts.method(self.choices)
        check_min_confidence(self.min_confidence, corpus.facts)
        answers: list[Answer] = []
        for near in self._neighborhoods(corpus, texts, most_entries, self.explain):
            cast = poll(near, method.vote, method.k)
            verdicts = Verdicts(corpus, near, cast, self.min_confidence)
            if self.explain:
                verdicts.explanations = describe(corpus, near, method, texts[len(answers) :], cast)
            answers += verdicts.answers()
        return answers


class _ForNeighbors(Request[Neighbors]):
    counts_candidates = True

    def answer(self, corpus: Corpus, texts: list[str], most_entries: int) -> list[Neighbors]:
        method = corpus.facts.method(self.choices)
        found = self._neighborhoods(corpus, texts, most_entries, vectors=False)
        return [neighbors for near in found for neighbors in describe(corpus, near, method)]


class Classifier(abc.ABC):
    """What an `Index` and a sharded index have in common."""

    def __init__(self, memory: int | str | None, threads: int | None) -> None:
        self.budget = Budget.of(memory, threads)
        self.memory = self.budget.memory  # as given; a subclass may set some of its budget aside
        self.workers = Workers(self.budget.threads)

    @abc.abstractmethod
    def snapshot(self) -> AbstractContextManager[Corpus]:
        """The index as it is now, unaffected by later changes. Hold it briefly."""

    @abc.abstractmethod
    def _bytes_on_disk(self) -> int: ...

    def close(self) -> None:
        """Let go of files, threads and caches."""
        self.workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def facts(self) -> Facts:
        with self.snapshot() as corpus:
            return corpus.facts

    def _ask(self, request: Request[Result], texts: list[str]) -> list[Result]:
        with self.snapshot() as corpus:
            return request.answer(corpus, texts, self.budget.batch_entries)

    def _ask_many(
        self, request: Request[Result], texts: Iterable[str], most_texts: int
    ) -> Iterator[Result]:
        work = functools.partial(self._ask, request)
        return in_batches(work, texts, most_texts, self.budget.batch_bytes, self.workers)

    def classify(
        self,
        text: str,
        *,
        min_confidence: float = 0.0,
        explain: bool = False,
        **choices: Unpack[Choices],
    ) -> Answer:
        """Label one text. The options are those of `classify_many`."""
        return self._ask(_ForAnswers(choices, min_confidence, explain), [text])[0]

    def classify_many(
        self,
        texts: Iterable[str],
        *,
        min_confidence: float = 0.0,
        explain: bool = False,
        **choices: Unpack[Choices],
    ) -> Iterator[Answer]:
        """Label texts lazily and in order, reading a few batches ahead.

        Args:
            texts: Any iterable of strings.
            min_confidence: Below this, an answer's label is None.
            explain: Give each answer its `neighbors`, with their votes and shared words.
            **choices: `k`, `vote`, `weighting`, `metric` and `norm`; see `Choices`.
        """
        hits = _DESCRIBED_HITS if explain else self.budget.batch_entries // 8
        request = _ForAnswers(choices, min_confidence, explain)
        return self._ask_many(request, texts, hits // self.facts.method(choices).k)

    def classify_documents(
        self, documents: Iterable[Document], **options: Any
    ) -> Iterator[tuple[Document, Answer]]:
        """Each document, such as those of `textknn.read`, with its answer from `classify_many`."""
        kept, sent = tee(several("documents", documents))
        return zip(kept, self.classify_many(map(attrgetter("text"), sent), **options), strict=True)

    def least_sure(
        self, documents: Iterable[Document], count: int, **options: Any
    ) -> list[tuple[Document, Answer]]:
        """The documents most worth labelling next: those whose top two votes are closest.

        Blank texts, repeats and texts that the index holds are passed over.
        """
        count = whole_number("count", count)
        if self.facts.profile.regression:
            raise UsageError("regression has no margin between labels to be least sure of")
        kept: dict[str, tuple[Document, Answer]] = {}

        def closest() -> list[tuple[Document, Answer]]:
            return heapq.nsmallest(count, kept.values(), key=lambda pair: pair[1].margin)

        for document, answer in self.classify_documents(documents, **options):
            if document.text.strip() and not answer.stored:
                kept.setdefault(document.text, (document, answer))
            if len(kept) > 2 * count:
                kept = {pair[0].text: pair for pair in closest()}
        return closest()

    @staticmethod
    def _without_vote(k: int | None, choices: Any) -> Choices:
        return choices | {"k": _USUAL_NEIGHBORS if k is None else k, "vote": "majority"}

    def neighbors(self, text: str, k: int | None = None, **choices: Any) -> Neighbors:
        """The k stored texts nearest to one text; 10 unless k is given.

        `weighting`, `metric` and `norm` are as in `Choices`.
        """
        return self._ask(_ForNeighbors(self._without_vote(k, choices)), [text])[0]

    def neighbors_many(
        self, texts: Iterable[str], k: int | None = None, **choices: Any
    ) -> Iterator[Neighbors]:
        """`neighbors` of each text, lazily and in order."""
        chosen = self._without_vote(k, choices)
        most_texts = _DESCRIBED_HITS // self.facts.method(chosen).k
        return self._ask_many(_ForNeighbors(chosen), texts, most_texts)

    def info(self) -> Info:
        """What the index holds, and its settings."""
        facts = self.facts
        labels = sorted(facts.labels.values(), key=lambda label: (-label.documents, label.name))
        return Info(
            facts.documents,
            facts.texts,
            {label.name: label.documents for label in labels},
            facts.multi_label,
            facts.profile.regression,
            facts.profile.analyzer,
            facts.profile.keep_text,
            facts.method({})._asdict(),
            self._bytes_on_disk(),
        )

    def __len__(self) -> int:
        return self.facts.documents

    def __bool__(self) -> bool:
        return True  # an empty index is still an index

    def postings(self, word: str) -> Iterator[Posting]:
        """The posting list of one term: every stored text that holds it."""
        with self.snapshot() as corpus:
            found = locate(word, corpus.facts.profile.analyzer)
            start = min((occurrence.start for occurrence in found), default=0)
            end = max((occurrence.end for occurrence in found), default=0)
            whole = [occurrence.term for occurrence in found if occurrence[1:] == (start, end)]
            if not whole:
                raise UsageError(f"{word!r} is not one term in this index: give a single word")
            for keys, counts in corpus.postings(whole[0]):
                for first in range(0, len(keys), _DESCRIBED_HITS):
                    some = keys[first : first + _DESCRIBED_HITS]
                    copies = corpus.describe(some, 0)
                    for key, count in zip(some.tolist(), counts[first:], strict=False):
                        shown = representative(copies[key])
                        name = shown_id(shown.id, key)
                        yield Posting(name, shown.label, count, len(copies[key]), shown.place)

    def documents(self) -> Iterator[Document]:
        """Every document, with its label as it stands now."""
        with self.snapshot() as corpus:
            if not corpus.facts.profile.keep_text:
                raise StorageError(
                    "this index was built with --no-text, so it has no texts to give back: "
                    "index the sources again without that option"
                )
            yield from corpus.documents()

    def export(self) -> Iterator[dict[str, Any]]:
        """A row for each document, for JSON Lines. The first also has the index's settings."""
        settings = {"textknn": self.facts.profile.exported()}
        for document in self.documents():
            named = {} if document.id is None else {"id": document.id}
            yield {"text": document.text, "label": document.label, **named, **settings}
            settings = {}
