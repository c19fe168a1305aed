"""The operations behind the page's labelling views. They are no part of the published API."""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field
from starlette.requests import Request

from textknn.errors import TextKNNError, UsageError
from textknn.index.base import BaseIndex
from textknn.server.access import Level
from textknn.server.operations import Operation, check_index_exists, log_write
from textknn.server.schemas import Body

if TYPE_CHECKING:
    from textknn.labelling.session import Group, Item, Session, Suspect

_SHOWN_CHARACTERS = 20_000
_EXAMPLE_CHARACTERS = 160
_MAX_SUSPECTS = 100
_MAX_GROUPS = 20


class View(Body):
    """Which kind of item the page is showing."""

    kind: Literal["text", "suspect", "group"]


class Skip(View):
    """The item is named by its key, so that a stale tab cannot act on another one."""

    key: str


class Undo(View):
    """`step` is the one that the tab last saw, so that a stale tab cannot undo a later one."""

    step: str


class Choice(Skip):
    """The labels for an item. For a group, they apply to the `examples` with these keys."""

    labels: list[str] = Field(min_length=1)
    examples: list[str] = Field(default_factory=list)


def _shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else text[:characters] + "…"


def _text_item(item: "Item | Suspect") -> dict[str, Any]:
    notes = [item.place or item.id]
    if getattr(item, "picked", None) == "random":
        notes.append("drawn at random, to measure accuracy")
    return {
        "key": item.key,
        "text": _shortened(item.text, _SHOWN_CHARACTERS),
        "notes": list(filter(None, notes)),
        "suggestions": item.suggestions,
        "labels": getattr(item, "labels", []),
    }


def _group_item(group: "Group") -> dict[str, Any]:
    return {
        "key": group.key,
        "text": ", ".join(group.keywords),
        "notes": [f"{group.size:,} similar texts", "only the ticked examples get the label"],
        "examples": [(key, _shortened(text, _EXAMPLE_CHARACTERS)) for key, text in group.examples],
    }


class LabellingService:
    """Presents a `Session` to the page. Each reply carries the next item, to save a round trip.

    Args:
        session: Without one, there is no pool to label, and only suspects are offered.
        writer: The service's one thread for changes, on which all of the session's work runs.
    """

    def __init__(self, index: BaseIndex, session: "Session | None", writer: Executor) -> None:
        self._index, self._pool_session, self._writer = index, session, writer
        self._step = ""  # A random name that changes with each answer, skip and undo.
        self.resources = contextlib.ExitStack()  # To be closed once the writer has stopped.

    @functools.cached_property
    def _session(self) -> "Session":
        """Made on first use, because it imports SciPy, which most servers never need."""
        from textknn.labelling import Session

        return self._pool_session or self.resources.enter_context(Session(self._index))

    def operations(self) -> list[Operation]:
        def operation(
            name: str, work: Callable[[Request, Any], Any], body: Any = None
        ) -> Operation:
            async def run(request: Request, given: Any) -> Any:
                return await asyncio.wrap_future(self._writer.submit(work, request, given))

            return Operation(f"/labelling/{name}", Level.DOCUMENTS, run, body)

        return [
            Operation("/labelling/views", Level.DOCUMENTS, self._views),
            operation("next", lambda request, view: self._state(view.kind), View),
            operation("answer", self._answer, Choice),
            operation("skip", self._skip, Skip),
            operation("undo", self._undo, Undo),
            operation("progress", self._progress),
        ]

    async def _views(self, request: Request, _: None) -> dict[str, list[str]]:
        """The views that apply to this index, the one to open first."""
        settings = await asyncio.to_thread(lambda: self._index.stats.settings)
        suspects = ["suspect"] if settings.keep_text and not settings.regression else []
        if self._pool_session:
            return {"views": ["text", *suspects, "group", "try"]}
        return {"views": ["try", *suspects]}

    def _reply(self, kind: str, **fields: Any) -> dict[str, Any]:
        return {"kind": kind, "step": self._step, "can_undo": self._session.can_undo, **fields}

    def _state(self, kind: str) -> dict[str, Any]:
        """A reply with the item to show, and a phrase that says how many there are."""
        if kind == "text":
            text = self._session.next()
            return self._reply(kind, item=_text_item(text) if text else None, amount="")
        if kind == "group":
            items = list(map(_group_item, self._session.groups(_MAX_GROUPS)))
        else:
            items = list(map(_text_item, self._session.suspects(_MAX_SUSPECTS)))
        return self._reply(kind, item=items[0] if items else None, amount=f"{len(items)} listed")

    def _state_after_step(self, kind: str) -> dict[str, Any]:
        """The step is done, so failing to find the next item must not make the request fail."""
        self._step = secrets.token_hex(8)
        try:
            return self._state(kind)
        except TextKNNError as error:
            return self._reply(kind, item=None, problem=str(error))

    def _answer(self, request: Request, choice: Choice) -> dict[str, Any]:
        check_index_exists(self._index)
        if choice.kind == "group":
            count = self._session.name_group(choice.key, choice.labels, choice.examples)
        else:
            self._session.answer(choice.key, choice.labels)
            count = 1
        log_write(request, labelled=count)
        return self._state_after_step(choice.kind) | {"saved": count}

    def _skip(self, request: Request, skip: Skip) -> dict[str, Any]:
        self._session.skip(skip.key)
        return self._state_after_step(skip.kind)

    def _undo(self, request: Request, undo: Undo) -> dict[str, Any]:
        if undo.step != self._step:
            raise UsageError("this tab had fallen behind: look again before you undo")
        kind = self._session.undo()
        log_write(request, undone=int(kind is not None))
        return self._state_after_step(kind) if kind else self._state(undo.kind)

    def _progress(self, request: Request, _: None) -> dict[str, Any]:
        progress = self._session.progress()
        return progress._asdict() | {"curve": [point._asdict() for point in progress.curve]}
