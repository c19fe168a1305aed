"""`Session`: the labelling loop one text at a time, as the page of `textknn label` runs it."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self, Unpack

from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions, Stage, check_options
from textknn.engine.records.document import Document
from textknn.engine.records.source import Source
from textknn.engine.records.stats import MIN_RANDOM_PICKS
from textknn.engine.storage.origins import PIPE
from textknn.evaluation.threshold import Estimate, estimate
from textknn.index.base import BaseIndex
from textknn.labelling.changes import LabelChange, copies_of, hash_of, names_of, stored_among
from textknn.labelling.checking import SuspectItem, SuspectList, find_suspects, settle
from textknn.labelling.discovery import discover
from textknn.labelling.pool import is_reserved, read_pool, stats_of
from textknn.labelling.progress import Advice, Point, Progress, advise
from textknn.labelling.queue import PickQueue
from textknn.labelling.review import classify_table

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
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


class Answered(NamedTuple):
    """A text that was labelled in this session, with the labels that it has now."""

    key: str
    text: str
    labels: list[str]


class PoolGroup(NamedTuple):
    """Similar texts of the pool that fit no label well. Each example is a key and a text."""

    key: str
    size: int
    keywords: list[str]
    examples: list[tuple[str, str]]


class _Step(NamedTuple):
    """Something that the user did to a `text`, a `suspect` or a `group`, and how to undo it."""

    kind: str
    key: str
    revert: Callable[[], object]


def _text_key(text_hash: int) -> str:
    return f"{text_hash:016x}"


class Session:
    """Hands out the texts of a pool one at a time, and stores each answer at once.

    Each answer to a hard pick informs the next one. Texts that the index holds are passed over, so
    a new session resumes where the last one stopped. Call it from one thread at a time.

    Args:
        index: It may have no file yet. The first answer then creates it.
        pool: Texts or documents, which are read at once. Of more than 100,000 new texts, a
            uniform sample of that size is kept.
        precision: The precision at which the curve shows coverage.
        adapt: Whether a new index with embeddings is adapted to the pool.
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
        adapt: bool = True,
        progress: Callable[[int], object] | None = None,
        **options: Unpack[QueryOptions],
    ) -> None:
        check_options(options, Stage.WINNER)
        candidates = read_pool(index, pool, progress, adapt=adapt)
        stats = stats_of(index)
        self._is_regression = bool(stats and stats.settings.regression)
        if self._is_regression and next(candidates, None):
            raise UsageError("a regression index has no labels to choose from: use `textknn pick`")
        self._index, self._options, self._precision = index, options, precision
        source = Source.of(pool)
        # A pipe or an iterator cannot be read again, so there is no whole table to write.
        self._source = None if PIPE in (source.report.sources or [PIPE]) else source
        self._queue = PickQueue(index, candidates, options)
        self._current: tuple[int, str] | None = None
        self._steps: list[_Step] = []
        self._handled: set[str] = set()  # The keys of the suspects and groups that are dealt with.
        self._suspects = SuspectList({}, 0)
        self._groups: dict[str, PoolGroup] = {}
        self._listed_at: dict[str, int] = {}  # For each list, `_changes` when it was made.
        self._curve: list[Point] = []
        self._estimate = Estimate(0)
        self._advice = Advice("starting")
        self._answered: dict[int, None] = {}  # The hashes of the labelled texts, in order.
        self._elsewhere = 0  # The documents that this session did not add, when last counted.
        self._changes = 0

    def close(self) -> None:
        """Let go of the pool. The index stays open."""
        self._queue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _is_stored(self, text_hash: int) -> bool:
        return bool(stored_among(self._index, [text_hash]))

    def next(self) -> Item | None:
        """The text to label, which stays the same until it is answered or skipped."""
        is_measuring = self._advice.stage == "measuring"
        while current := self._current or self._queue.choose(only_random=is_measuring):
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
        with LabelChange(self._index, list(picks)) as change:
            self._index.add_documents(list(self._with_free_ids(documents)))

        def update(queue_change: Callable[[int], None]) -> None:
            for text_hash in picks:
                queue_change(text_hash)
            self._queue.refresh(next(iter(picks)))
            self._changes += len(picks)

        def revert() -> None:
            change.undo()
            for text_hash in picks:
                del self._answered[text_hash]
            update(self._queue.restore)

        self._answered |= dict.fromkeys(picks)
        update(self._queue.remove)
        return revert

    def _finish_text(self, key: str, labels: Sequence[str] | None) -> None:
        """Label the current text, or with no labels, skip it."""
        if self._current is None:
            self.next()  # A page that outlived a restart may still show the right text.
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
        if key not in self._suspects.by_key or key in self._handled:
            self._finish_text(key, labels)
            return
        try:
            change = settle(self._index, self._suspects.by_key[key], labels)
        except UsageError:
            self._listed_at.pop("suspects", None)
            raise
        self._changes += 1
        self._handle("suspect", key, change.undo)
        if self._suspects.by_key[key].has_twins:
            self._steps.clear()

    def recent(self, count: int = 10) -> list[Answered]:
        """The texts that were labelled last in this session, the latest first."""
        found = (
            Answered(key := _text_key(text_hash), self.text(key), names_of(copy.label))
            for text_hash in reversed(self._answered)
            for copy in copies_of(self._index, text_hash)[:1]
        )
        return list(islice(found, count))

    def revise(self, key: str, labels: str | Sequence[str]) -> None:
        """Change an earlier answer of this session. Those after it stay, and `undo` applies."""
        text_hash = self._pool_hash(key)
        with LabelChange(self._index, [text_hash]) as change:
            if text_hash not in self._answered or not change.before:
                raise UsageError("that answer is no longer stored")
            self._index.relabel(ids={each.id for each in change.before}, to=labels)
        self._queue.refresh(text_hash)
        self._changes += 1
        self._steps.append(_Step("text", key, change.undo))

    def _pool_hash(self, key: str) -> int:
        with contextlib.suppress(ValueError):
            if (text_hash := int(key, 16)) in self._queue.texts:
                return text_hash
        raise UsageError("the pool has no such text")

    def text(self, key: str) -> str:
        """The whole text of an item, an answer, a suspect or a group's example."""
        if key in self._suspects.by_key:
            return self._suspects.by_key[key].text
        return self._queue.texts[self._pool_hash(key)].document.text

    def rename(self, label: str, to: str) -> int:
        """Rename a label, or merge it into another. Returns how many documents had it.

        The steps before this can no longer be undone, since that could bring the old name back.
        """
        count = self._index.relabel(label=label, to=to)
        if not count:
            raise UsageError("that label no longer exists")
        self._steps.clear()
        self._listed_at.clear()
        return count

    def skip(self, key: str) -> None:
        """Pass over the current text, a suspect or a group for the rest of this session."""
        if key not in self._handled and (key in self._suspects.by_key or key in self._groups):
            self._handle("group" if key in self._groups else "suspect", key)
        else:
            self._finish_text(key, None)

    @property
    def can_undo(self) -> bool:
        return bool(self._steps)

    def undo(self) -> str | None:
        """Take back the last step. Returns its kind, `text`, `suspect` or `group`, or None.

        Raises:
            UsageError: Its text has been changed elsewhere since. That change stays.
        """
        if not self._steps:
            return None
        try:
            self._steps[-1].revert()
        except UsageError:  # It can never be undone now, and must not block the steps before it.
            self._steps.pop()
            raise
        step = self._steps.pop()
        self._handled.discard(step.key)
        return step.kind

    def _is_stale(self, name: str, changes: int) -> bool:
        """Whether a result must be worked out again, because the index has changed this much."""
        if name in self._listed_at and self._changes - self._listed_at[name] < changes:
            return False
        self._listed_at[name] = self._changes
        return True

    def _catch_up(self, labelled: int) -> None:
        """If documents were added elsewhere, take them out of the pool and estimate again."""
        elsewhere = labelled - len(self._answered)
        if elsewhere > self._elsewhere:
            for text_hash in stored_among(self._index, self._queue.texts.ranked_keys()):
                if text_hash in self._queue:
                    self._queue.remove(text_hash)
        self._changes += abs(elsewhere - self._elsewhere)
        self._elsewhere = elsewhere

    def progress(self) -> Progress:
        """The counts, the curve of this session's estimates, and whether it pays to go on."""
        stats = stats_of(self._index)
        labelled = stats.documents - stats.provenances.get("description", 0) if stats else 0
        self._catch_up(labelled)
        self._curve = [point for point in self._curve if point.labelled <= labelled]
        if stats and self._is_stale("curve", _POINT_EVERY if self._curve else 1):
            self._estimate = found = estimate(self._index, self._precision, **self._options)
            if found.accuracy is not None and found.accuracy_interval is not None:
                point = Point(labelled, found.accuracy, *found.accuracy_interval, found.coverage)
                self._curve = [*(p for p in self._curve if p.labelled < labelled), point]
        counts = labelled, len(self._answered), len(self._queue), len(self._queue.texts)
        random = stats.provenances.get("random", 0) if stats else 0
        self._advice = advise(labelled, self._estimate, self._queue.next_random() is not None)
        return Progress(
            *counts, self._curve, random, MIN_RANDOM_PICKS, self._precision, self._advice
        )

    @property
    def table_name(self) -> str | None:
        """A file name for `write_table`, or None if the pool cannot be read again, as a pipe's."""
        if not (self._source and self._source.paths):
            return None
        first = Path(self._source.paths[0]).resolve()
        suffix = first.suffix.lower()
        return f"{first.stem}-labelled{suffix if suffix in _TABLE_SUFFIXES else '.csv'}"

    def write_table(self, path: str | os.PathLike[str]) -> None:
        """Write every row of the pool with its label, as `classify_table` does."""
        if self._source is None:
            raise UsageError("only a pool that is read from files can be written back")
        classify_table(self._index, self._source, path, **self._options)

    def _needs_listing(self, name: str, listed: Iterable[str]) -> bool:
        """Whether to make a list again: after many changes, or after any if it is used up."""
        stats = stats_of(self._index)
        if not stats or stats.texts < 2 or self._is_regression:
            return False
        return self._is_stale(name, _LIST_EVERY if set(listed) - self._handled else 1)

    def suspects(self, count: int = 20) -> list[SuspectItem]:
        """The documents that `audit` finds likeliest to be mislabelled, less those dealt with.

        Confirmed documents are not offered again. See `withheld` for the others that are not.
        """
        listed = self._suspects.by_key
        if self._needs_listing("suspects", listed):
            found = find_suspects(self._index, count + len(self._handled), self._options)
            handled = {key: s for key, s in listed.items() if key in self._handled}
            self._suspects = found._replace(by_key=found.by_key | handled)
        return [s for key, s in self._suspects.by_key.items() if key not in self._handled][:count]

    @property
    def withheld(self) -> int:
        """How many suspects `suspects` last left out, because they are random picks."""
        return self._suspects.random

    def handled(self, kind: str) -> int:
        """How many items of this kind, `suspect` or `group`, were answered or skipped."""
        return sum(key.startswith(kind) for key in self._handled)

    def groups(self, count: int = 10) -> list[PoolGroup]:
        """The groups that `discover` finds in the rest of the pool, less those dealt with."""
        if self._needs_listing("groups", self._groups):
            rest = (candidate.document for candidate in self._queue.remaining())
            found = discover(self._index, rest, count + len(self._handled), **self._options)
            self._groups = {key: g for key, g in self._groups.items() if key in self._handled}
            for each in found.groups:
                texts = [document.text for document in each.examples]
                # A named example is a hard pick, so it must not come from the random reserve.
                pairs = zip(map(hash_of, texts), texts, strict=True)
                if examples := [(_text_key(h), text) for h, text in pairs if not is_reserved(h)]:
                    key = f"group-{examples[0][0]}"
                    self._groups.setdefault(key, PoolGroup(key, each.size, each.keywords, examples))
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
