"""The operations behind the page's views. They are no part of the published API."""

import asyncio
import contextlib
import functools
import secrets
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal

from pydantic import Field
from starlette.requests import Request

from textknn.common.errors import TextKNNError, UsageError
from textknn.index.base import BaseIndex
from textknn.server.access import Level
from textknn.server.limits import spool
from textknn.server.operations import Operation, check_index_exists, log_write
from textknn.server.schemas import Body

if TYPE_CHECKING:
    from textknn.labelling.checking import SuspectItem
    from textknn.labelling.session import Item, PoolGroup, Session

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

    labels: list[str]
    examples: list[str] = Field(default_factory=list)


class Renaming(Body):
    """A label's new name. If another label has that name, the two are merged."""

    label: str
    to: str


def _excerpt(key: str, text: str, characters: int) -> dict[str, Any]:
    """The start of a text. The page can ask for the rest by its key."""
    return {"key": key, "text": text[:characters], "is_cut": len(text) > characters}


def _text_item(item: "Item | SuspectItem") -> dict[str, Any]:
    notes = [item.place or item.id]
    if getattr(item, "picked", None) == "random":
        notes.append("drawn at random, to measure accuracy")
    if getattr(item, "has_twins", False):
        notes.append("its copies have other labels: your answer goes to all, and cannot be undone")
    return _excerpt(item.key, item.text, _SHOWN_CHARACTERS) | {
        "notes": list(filter(None, notes)),
        "suggestions": item.suggestions,
        "labels": getattr(item, "labels", None),
    }


def _group_item(group: "PoolGroup") -> dict[str, Any]:
    return {
        "key": group.key,
        "text": ", ".join(group.keywords),
        "notes": [f"{group.size:,} similar texts", "only the ticked examples get the label"],
        "examples": [_excerpt(key, text, _EXAMPLE_CHARACTERS) for key, text in group.examples],
    }


def page_operation(
    name: str, writer: Executor, work: Callable[[Request, Any], Any], body: Any = None
) -> Operation:
    """An operation that needs the token, and runs on the service's one thread for changes."""

    async def run(request: Request, given: Any) -> Any:
        return await asyncio.wrap_future(writer.submit(work, request, given))

    return Operation(f"/labelling/{name}", Level.DOCUMENTS, run, body)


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
        table: list[tuple[str, Callable[[Request, Any], Any], Any]] = [
            ("next", lambda request, view: self._state(view.kind), View),
            ("text", lambda request, item: {"text": self._session.text(item.key)}, Skip),
            ("answer", self._answer, Choice),
            ("revise", self._revise, Choice),
            ("skip", self._skip, Skip),
            ("undo", self._undo, Undo),
            ("descriptions", self._descriptions, None),
            ("rename", self._rename, Renaming),
            ("progress", self._progress, None),
        ]
        download = page_operation("table", self._writer, self._table)
        return [
            Operation("/labelling/views", Level.DOCUMENTS, self._views),
            download._replace(media_type="application/octet-stream"),
            *(page_operation(name, self._writer, work, body) for name, work, body in table),
        ]

    async def _views(self, request: Request, _: None) -> dict[str, Any]:
        """The views that apply, the one to open first, and the name of any table to download."""
        settings = await asyncio.to_thread(lambda: self._index._runtime.stats.settings)
        labels = [] if settings.regression else ["labels"]
        suspects = ["suspect"] if settings.keep_text and labels else []
        if self._pool_session:
            views = ["text", *suspects, "group", *labels, "try"]
            return {"views": views, "table": self._pool_session.table_name}
        return {"views": ["try", *suspects, *labels]}

    def _reply(self, kind: str, **fields: Any) -> dict[str, Any]:
        return {"kind": kind, "step": self._step, "can_undo": self._session.can_undo, **fields}

    def _state(self, kind: str) -> dict[str, Any]:
        """A reply with the item to show. Suspects and groups come with counts of them."""
        session = self._session
        if kind == "text":
            text = session.next()
            recent = [
                _excerpt(key, whole, _EXAMPLE_CHARACTERS) | {"labels": labels}
                for key, whole, labels in session.recent()
            ]
            return self._reply(kind, item=text and _text_item(text), recent=recent)
        if kind == "group":
            items = list(map(_group_item, session.groups(_MAX_GROUPS)))
        else:
            items = list(map(_text_item, session.suspects(_MAX_SUSPECTS)))
        counts = {"done": session.handled(kind), "left": len(items), "withheld": session.withheld}
        return self._reply(kind, item=items[0] if items else None, **counts)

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

    def _revise(self, request: Request, choice: Choice) -> dict[str, Any]:
        self._session.revise(choice.key, choice.labels)
        log_write(request, relabelled=1)
        return self._state_after_step(choice.kind)

    def _skip(self, request: Request, skip: Skip) -> dict[str, Any]:
        self._session.skip(skip.key)
        return self._state_after_step(skip.kind)

    def _undo(self, request: Request, undo: Undo) -> dict[str, Any]:
        if undo.step != self._step:
            raise UsageError("this tab had fallen behind: look again before you undo")
        kind = self._session.undo()
        log_write(request, undone=int(kind is not None))
        return self._state_after_step(kind) if kind else self._state(undo.kind)

    def _descriptions(self, request: Request, _: None) -> dict[str, Any]:
        found = self._index.descriptions()
        return {"descriptions": [(d.label, d.text[:_EXAMPLE_CHARACTERS]) for d in found]}

    def _rename(self, request: Request, renaming: Renaming) -> dict[str, int]:
        count = self._session.rename(renaming.label, renaming.to)
        log_write(request, relabelled=count)
        return {"relabelled": count}

    def _table(self, request: Request, _: None) -> IO[bytes]:
        reply = spool()
        with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
            path = Path(folder, self._session.table_name or "")
            self._session.write_table(path)
            with path.open("rb") as written:
                shutil.copyfileobj(written, reply)
        return reply

    def _progress(self, request: Request, _: None) -> dict[str, Any]:
        progress = self._session.progress()
        curve = [point._asdict() for point in progress.curve]
        advice = {"advice": progress.advice._asdict(), "words": progress.advice.in_words()}
        return progress._asdict() | {"curve": curve} | advice
