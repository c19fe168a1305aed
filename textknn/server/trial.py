"""The operations behind the page's view for trying one text. They are no part of the published API.

`textknn.labelling` is imported on first use, because it needs SciPy and most servers never do.
"""

import secrets
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from starlette.requests import Request

from textknn.common.errors import UsageError
from textknn.engine.vote.passages import show_passages
from textknn.index.base import BaseIndex
from textknn.server.access import Level
from textknn.server.labelling import page_operation
from textknn.server.limits import run_on_thread
from textknn.server.operations import Operation, check_index_exists, log_write
from textknn.server.schemas import Body, Label

if TYPE_CHECKING:
    from textknn.labelling.changes import LabelChange

_SUGGESTIONS = 9
_UNDOABLE_SAVES = 1_000


class Trial(Body):
    """A text to classify."""

    text: str


class Lesson(Trial):
    """A text to learn or correct."""

    label: Label


class Receipt(Body):
    """Names one save, so that each client can undo its own."""

    receipt: str


class TrialService:
    """Explains answers, stores corrections, and takes them back."""

    def __init__(self, index: BaseIndex, writer: Executor) -> None:
        self._index, self._writer = index, writer
        self._saves: dict[str, LabelChange] = {}

    def operations(self) -> list[Operation]:
        async def classify(request: Request, trial: Trial) -> dict[str, Any]:
            return await run_on_thread(request, lambda: self._classify(trial.text))

        return [
            Operation("/labelling/classify", Level.DOCUMENTS, classify, Trial),
            page_operation("store", self._writer, self._store, Lesson),
            page_operation("unstore", self._writer, self._unstore, Receipt),
        ]

    def _classify(self, text: str) -> dict[str, Any]:
        """The explained answer, each label's final vote, and what the text is stored as."""
        from textknn.labelling.changes import can_restore, hash_of, stored_as

        answer = self._index.classify(text, explain=True)
        with self._index._runtime.snapshot() as searcher:
            show_passages(searcher, answer.neighbors or [])
        stored = stored_as(self._index, [hash_of(text)])
        return answer.record(_SUGGESTIONS) | {
            "scores": list(answer.scores.items()),
            "is_stored_answer": answer.stored,
            "stored": list(dict.fromkeys(each.label for each in stored)),
            "copies": stored.total(),
            "can_undo": can_restore(stored),
        }

    def _store(self, request: Request, lesson: Lesson) -> dict[str, str | None]:
        from textknn.labelling.changes import can_restore, store

        check_index_exists(self._index)
        change = store(self._index, lesson.text, lesson.label)
        log_write(request, labelled=change.after.total())
        if not can_restore(change.before):
            return {"receipt": None}
        if len(self._saves) == _UNDOABLE_SAVES:
            del self._saves[next(iter(self._saves))]
        receipt = secrets.token_hex(8)
        self._saves[receipt] = change
        return {"receipt": receipt}

    def _unstore(self, request: Request, given: Receipt) -> dict[str, int]:
        if given.receipt not in self._saves:
            raise UsageError("the server no longer remembers that save, so it cannot be undone")
        self._saves[given.receipt].undo()
        del self._saves[given.receipt]
        log_write(request, undone=1)
        return {"undone": 1}
