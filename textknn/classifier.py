"""Everything that only reads an index, written against the `Corpus` seam."""

import abc
import functools
import heapq
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import tee
from operator import attrgetter
from typing import Any, Self, TypeVar, Unpack

from textknn.analysis.tokenizer import locate
from textknn.batching import in_batches, several
from textknn.document import Document
from textknn.errors import StorageError, UsageError
from textknn.facts import Facts
from textknn.results import Info, Neighbors, Posting, shown_id
from textknn.search.corpus import Corpus
from textknn.settings import Budget, Choices, whole_number
from textknn.vote.answers import Answer
from textknn.vote.explain import representative
from textknn.vote.requests import ForAnswers, ForNeighbors, Request
from textknn.workers import Workers

Result = TypeVar("Result")

_DESCRIBED_HITS = 8192  # a batch's neighbours, where each becomes an object
_USUAL_NEIGHBORS = 10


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
        return self._ask(ForAnswers(choices, min_confidence, explain), [text])[0]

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
        request = ForAnswers(choices, min_confidence, explain)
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
        return self._ask(ForNeighbors(self._without_vote(k, choices)), [text])[0]

    def neighbors_many(
        self, texts: Iterable[str], k: int | None = None, **choices: Any
    ) -> Iterator[Neighbors]:
        """`neighbors` of each text, lazily and in order."""
        chosen = self._without_vote(k, choices)
        most_texts = _DESCRIBED_HITS // self.facts.method(chosen).k
        return self._ask_many(ForNeighbors(chosen), texts, most_texts)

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
