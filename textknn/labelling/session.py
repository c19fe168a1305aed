"""`Session`: the labelling loop one text at a time, as the page of `textknn label` runs it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self, Unpack

import numpy as np

from textknn.errors import UsageError
from textknn.evaluation.auditing import audit
from textknn.evaluation.threshold import estimate
from textknn.index.base import BaseIndex
from textknn.labelling.discovery import discover
from textknn.labelling.pool import is_reserved, read_pool, stats_of
from textknn.labelling.queue import PickQueue
from textknn.model.document import Document, Label
from textknn.model.stats import MIN_RANDOM_PICKS
from textknn.model.vectors import encode, hashes_of
from textknn.settings import QueryOptions, check_options

_SUGGESTIONS = 9  # One for each number key.
_POINT_EVERY = 10  # The curve gains a point after this many changes.
_LIST_EVERY = 50  # Suspects and groups are looked for again after this many.


class Item(NamedTuple):
    """A text to label.

    Attributes:
        key: Names the text in `Session.answer` and `Session.skip`.
        picked: `hard` or `random`.
        suggestions: The likeliest labels, each with its probability.
    """

    key: str
    text: str
    id: str | None
    place: str | None
    picked: str
    suggestions: list[tuple[str, float]]


class Suspect(NamedTuple):
    """A stored document whose `labels` the rest of the index disputes. It has no probabilities."""

    key: str
    text: str
    id: str
    place: str | None
    labels: list[str]
    suggestions: Sequence[tuple[str, None]]


class Group(NamedTuple):
    """Similar texts of the pool that fit no label well. Each example is a key and a text."""

    key: str
    size: int
    keywords: list[str]
    examples: list[tuple[str, str]]


class Point(NamedTuple):
    """The estimates when the index held `labelled` documents. `low` and `high` bound accuracy."""

    labelled: int
    accuracy: float
    low: float
    high: float
    coverage: float


class Progress(NamedTuple):
    """How far the labelling has come.

    Attributes:
        labelled: The documents in the index.
        answered: The texts that were labelled in this session.
        remaining: The texts that are still to be labelled, of the `pool` that the session holds.
        curve: It starts once `random_labelled` has reached `random_needed`.
        precision: A point's coverage is the share of texts that are answered at this precision.
    """

    labelled: int
    answered: int
    remaining: int
    pool: int
    curve: list[Point]
    random_labelled: int
    random_needed: int
    precision: float


class _Step(NamedTuple):
    """Something that the user did to a `text`, a `suspect` or a `group`, and how to undo it."""

    kind: str
    key: str
    revert: Callable[[], object]


def _text_key(text_hash: int) -> str:
    return f"{text_hash:016x}"


def _names(label: Label) -> list[str]:
    return list(label) if isinstance(label, tuple) else [str(label)]


class Session:
    """Hands out the texts of a pool one at a time, and stores each answer at once.

    Each answer to a hard pick informs the next one. Texts that the index holds are passed over, so
    a new session resumes where the last one stopped. Call it from one thread at a time.

    Args:
        index: It may have no file yet. The first answer then creates it.
        pool: Texts or documents, which are read at once. Of more than 100,000 new texts, a
            uniform sample of that size is kept.
        precision: The precision at which the curve shows coverage.
        progress: Called with the number of documents as they are read.
        **options: See `QueryOptions`.

    Example:
        >>> from textknn import Index
        >>> with Index() as index, Session(index, ["where is my card"]) as session:
        ...     session.answer(session.next().key, ["cards"])
        ...     index.classify("card").label
        'cards'
    """

    def __init__(
        self,
        index: BaseIndex,
        pool: Iterable[Document | str] = (),
        *,
        precision: float = 0.95,
        progress: Callable[[int], object] | None = None,
        **options: Unpack[QueryOptions],
    ) -> None:
        check_options(options)
        candidates = read_pool(index, pool, progress)
        stats = stats_of(index)
        self._is_regression = bool(stats and stats.settings.regression)
        if self._is_regression and next(candidates, None):
            raise UsageError("a regression index has no labels to choose from: use `textknn pick`")
        self._index, self._options, self._precision = index, options, precision
        self._queue = PickQueue(index, candidates, options)
        self._current: tuple[int, str] | None = None
        self._steps: list[_Step] = []
        self._handled: set[str] = set()  # The keys of the suspects and groups that are dealt with.
        self._suspects: dict[str, Suspect] = {}
        self._groups: dict[str, Group] = {}
        self._listed_at: dict[str, int] = {}  # For each list, `_changes` when it was made.
        self._curve: list[Point] = []
        self._answered = self._changes = 0

    def close(self) -> None:
        """Let go of the pool. The index stays open."""
        self._queue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _is_stored(self, text_hash: int) -> bool:
        if not stats_of(self._index):
            return False
        with self._index.snapshot() as searcher:
            return bool(searcher.representatives(np.array([text_hash], np.uint64), 0))

    def next(self) -> Item | None:
        """The text to label, which stays the same until it is answered or skipped."""
        while current := self._current or self._queue.choose():
            if not self._is_stored(current[0]):
                break
            self._queue.remove(current[0])  # It was labelled elsewhere in the meantime.
            self._current = None
        else:
            return None
        text_hash, picked = self._current = current
        document = self._queue.texts[text_hash].document
        likeliest = []
        if stats_of(self._index):
            answer = self._index.classify(document.text, **self._options)
            likeliest = list(answer.probabilities.items())[:_SUGGESTIONS]
        key = _text_key(text_hash)
        return Item(key, document.text, document.id, document.place, picked, likeliest)

    def _with_free_ids(self, documents: list[Document]) -> Iterator[Document]:
        """Drop each id that another text has, since adding it would replace that document."""
        is_empty = not stats_of(self._index)
        seen = set()
        for document in documents:
            is_taken = document.id is not None and (
                document.id in seen
                or (not is_empty and self._index.forget(ids=[document.id], dry_run=True))
            )
            seen.add(document.id)
            yield document._replace(id=None) if is_taken else document

    def _store(self, picks: dict[int, str], labels: Sequence[str]) -> Callable[[], None]:
        """Add texts of the pool to the index. Returns a function that takes them out again."""
        documents = [
            self._queue.texts[text_hash].document._replace(
                label=labels if isinstance(labels, str) else tuple(labels),
                provenance=picked,
                source=None,
                stamp=None,
            )
            for text_hash, picked in picks.items()
        ]
        self._index.add_documents(list(self._with_free_ids(documents)))

        def update(queue_change: Callable[[int], None], sign: int) -> None:
            for text_hash in picks:
                queue_change(text_hash)
            self._queue.refresh(next(iter(picks)))
            self._answered += sign * len(picks)
            self._changes += len(picks)

        def revert() -> None:
            self._index.forget([document.text for document in documents])
            update(self._queue.restore, -1)

        update(self._queue.remove, 1)
        return revert

    def _finish_text(self, key: str, labels: Sequence[str] | None) -> None:
        """Label the current text, or with no labels, skip it."""
        current = self._current
        if current is None or key != _text_key(current[0]):
            raise UsageError("that text is no longer the one to label: ask for the next one")
        put_back: Callable[[], None] = functools.partial(self._queue.restore, current[0])
        if labels is None:
            self._queue.remove(current[0])
        else:
            put_back = self._store(dict([current]), labels)
        self._current = None

        def revert() -> None:
            put_back()
            self._current = current

        self._steps.append(_Step("text", key, revert))

    def _handle(self, kind: str, key: str, revert: Callable[[], object] = lambda: None) -> None:
        self._handled.add(key)
        self._steps.append(_Step(kind, key, revert))

    def answer(self, key: str, labels: str | Sequence[str]) -> None:
        """Label the current text, or correct or confirm a suspect."""
        if key not in self._suspects or key in self._handled:
            self._finish_text(key, labels)
            return
        suspect = self._suspects[key]
        if {*([labels] if isinstance(labels, str) else labels)} == set(suspect.labels):
            self._handle("suspect", key)
            return
        self._index.relabel(ids=[suspect.id], to=labels)
        self._changes += 1
        self._handle(
            "suspect", key, lambda: self._index.relabel(ids=[suspect.id], to=suspect.labels)
        )

    def skip(self, key: str) -> None:
        """Pass over the current text, a suspect or a group for the rest of this session."""
        if key not in self._handled and (key in self._suspects or key in self._groups):
            self._handle("suspect" if key in self._suspects else "group", key)
        else:
            self._finish_text(key, None)

    @property
    def can_undo(self) -> bool:
        return bool(self._steps)

    def undo(self) -> str | None:
        """Take back the last step. Returns its kind, `text`, `suspect` or `group`, or None."""
        if not self._steps:
            return None
        self._steps[-1].revert()
        step = self._steps.pop()
        self._handled.discard(step.key)
        return step.kind

    def _is_stale(self, name: str, changes: int) -> bool:
        """Whether a result must be worked out again, because the index has changed this much."""
        if name in self._listed_at and self._changes - self._listed_at[name] < changes:
            return False
        self._listed_at[name] = self._changes
        return True

    def progress(self) -> Progress:
        """The counts, and the curve of this session's estimates."""
        stats = stats_of(self._index)
        labelled = stats.documents if stats else 0
        self._curve = [point for point in self._curve if point.labelled <= labelled]
        if stats and self._is_stale("curve", _POINT_EVERY if self._curve else 1):
            found = estimate(self._index, self._precision, **self._options)
            if found.accuracy is not None and found.accuracy_interval is not None:
                point = Point(labelled, found.accuracy, *found.accuracy_interval, found.coverage)
                self._curve = [*(p for p in self._curve if p.labelled < labelled), point]
        counts = labelled, self._answered, len(self._queue), len(self._queue.texts)
        random = stats.provenances.get("random", 0) if stats else 0
        return Progress(*counts, self._curve, random, MIN_RANDOM_PICKS, self._precision)

    def _needs_listing(self, name: str, listed: Iterable[str]) -> bool:
        """Whether to make a list again: after many changes, or after any if it is used up."""
        stats = stats_of(self._index)
        if not stats or stats.texts < 2 or self._is_regression:
            return False
        return self._is_stale(name, _LIST_EVERY if set(listed) - self._handled else 1)

    def _find_suspects(self, count: int) -> Iterator[Suspect]:
        found = audit(self._index, count, **self._options).suspects
        with self._index.snapshot() as searcher:
            # Reviewing only those random picks that the index gets wrong would raise its estimates.
            random = set(searcher.hashes_with("random").tolist())
            for each in (each for each in found if each.text_hash not in random):
                hashes = np.array([each.text_hash], np.uint64)
                copies = searcher.describe(hashes, None).get(each.text_hash, [])
                # A hash names all the copies that lack an id. If their labels differ, a correction
                # would overwrite them all, and undo could not bring them back.
                labels = {copy.label for copy in copies if copy.id is None}
                if copies and not (each.id == _text_key(each.text_hash) and len(labels) > 1):
                    suggestions = [(name, None) for name in _names(each.suggested)]
                    named = f"suspect-{each.id}", copies[0].text, each.id, each.place
                    yield Suspect(*named, _names(each.label), suggestions)

    def suspects(self, count: int = 20) -> list[Suspect]:
        """The documents that `audit` finds likeliest to be mislabelled, less those dealt with.

        Random picks are not offered, nor are copies without ids whose labels differ.
        """
        if self._needs_listing("suspects", self._suspects):
            self._suspects = {key: s for key, s in self._suspects.items() if key in self._handled}
            for suspect in self._find_suspects(2 * count + len(self._handled)):
                self._suspects.setdefault(suspect.key, suspect)
        return [s for key, s in self._suspects.items() if key not in self._handled][:count]

    def groups(self, count: int = 10) -> list[Group]:
        """The groups that `discover` finds in the rest of the pool, less those dealt with."""
        if self._needs_listing("groups", self._groups):
            rest = (candidate.document for candidate in self._queue.remaining())
            found = discover(self._index, rest, count + len(self._handled), **self._options)
            self._groups = {key: g for key, g in self._groups.items() if key in self._handled}
            for each in found.groups:
                texts = [document.text for document in each.examples]
                hashes = hashes_of(encode(texts)).tolist()
                # A named example is a hard pick, so it must not come from the random reserve.
                pairs = zip(hashes, texts, strict=True)
                if examples := [(_text_key(h), text) for h, text in pairs if not is_reserved(h)]:
                    key = f"group-{examples[0][0]}"
                    self._groups.setdefault(key, Group(key, each.size, each.keywords, examples))
        return [g for key, g in self._groups.items() if key not in self._handled][:count]

    def name_group(self, key: str, labels: str | Sequence[str], examples: Iterable[str]) -> int:
        """Label those of a group's examples that have these keys. Returns how many that was.

        The other members stay unlabelled, because a group is seldom all of one kind.
        """
        if key not in self._groups or key in self._handled:
            raise UsageError("that group is no longer listed: ask for the groups again")
        chosen = set(examples)
        if not chosen or chosen - dict(self._groups[key].examples).keys():
            raise UsageError("choose one or more of the group's own examples")
        hashes = sorted(h for each in chosen if (h := int(each, 16)) in self._queue)
        hashes = [text_hash for text_hash in hashes if not self._is_stored(text_hash)]
        if not hashes:
            self._handle("group", key)
            return 0
        self._handle("group", key, self._store(dict.fromkeys(hashes, "hard"), labels))
        return len(hashes)
