"""Writes results to standard output, and notes and progress to standard error."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest
from typing import Any

import click

from textknn.cli.flags import with_flags
from textknn.common.display import printable
from textknn.writers.jsonl import json_line

_ALIGNED_ROWS = 200  # The widths of a table's columns are taken from this many first rows.
_MAX_PADDING = 48  # A longer cell overflows its column, and does not widen it.
_PROGRESS_DELAY = 0.5  # Seconds. Quicker work shows no bar, and does not import tqdm.
_BAR_STYLE = {"unit": " documents", "leave": False, "delay": 0.1, "miniters": 0, "nrows": 24}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MB"


def one_line(text: str, width: int = 70) -> str:
    """The start of a text, with each run of white space as one space."""
    return " ".join(text.split(maxsplit=width)[:width])[:width]


def counting(items: Iterable[Any], advance: Callable[[int], None]) -> Iterator[Any]:
    """Yield the items, and advance a progress bar for each."""
    for item in items:
        advance(1)
        yield item


def print_error(message: str) -> None:
    click.echo(f"textknn: {printable(with_flags(message))}", err=True)


class _NoteHandler(logging.Handler):
    """Shows the library's log messages as notes."""

    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__()
        self._note = note

    def emit(self, record: logging.LogRecord) -> None:
        self._note(record.getMessage())


class Console:
    """A command's output. Users' text is cleaned so that a terminal cannot act on it."""

    def __init__(self, as_json: bool = False, quiet: bool = False) -> None:
        self.as_json = as_json
        self.quiet = quiet
        self.is_terminal = sys.stdout.isatty()
        self._bar: Any = None
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        logger = logging.getLogger("textknn")
        logger.setLevel(logging.INFO)
        logger.handlers = [_NoteHandler(self.note)]

    def note(self, *lines: str) -> None:
        """Write remarks on standard error, unless the user asked for quiet."""
        if self._bar is not None:
            self._bar.clear()
        if not self.quiet:
            for line in lines:
                click.echo(printable(with_flags(line)), err=True)

    def results(
        self, records: Iterable[Any], rows: Iterable[Sequence[str]] = (), header: Sequence[str] = ()
    ) -> None:
        """Write the records under --json, and otherwise the rows. Only one of them is iterated."""
        if self.as_json:
            self.records(records)
        else:
            self.table(rows, header)

    def records(self, records: Iterable[Any]) -> None:
        """Write results as JSON Lines."""
        sys.stdout.flush()
        sys.stdout.buffer.writelines(map(json_line, records))
        sys.stdout.buffer.flush()

    def table(self, rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> None:
        """Write aligned columns under a header on a terminal, and plain TSV rows elsewhere."""
        self.table_in_parts([rows], header)

    def table_in_parts(
        self, parts: Iterable[Iterable[Sequence[str]]], header: Sequence[str] = ()
    ) -> None:
        """Write one table, and flush each part of it before the next part is asked for."""
        widths: list[int] = []
        for part in parts:
            rows = (row if "".join(row).isprintable() else [*map(printable, row)] for row in part)
            if self.is_terminal:
                first = list(islice(rows, _ALIGNED_ROWS))
                if header and first and not widths:
                    first.insert(0, header)
                needed = (min(max(map(len, c)), _MAX_PADDING) for c in zip(*first, strict=False))
                widths = [max(pair) for pair in zip_longest(widths, needed, fillvalue=0)]
                padded = (map(str.ljust, r, chain(widths, repeat(0))) for r in chain(first, rows))
                sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in padded)
            else:
                sys.stdout.writelines("\t".join(row) + "\n" for row in rows)
            sys.stdout.flush()

    @contextlib.contextmanager
    def progress(
        self, activity: str, total: int | None = None, *, beside_results: bool = False
    ) -> Iterator[Callable[[int], None]]:
        """Show a progress bar on a terminal if the work takes long.

        Yields a function to call with the number of documents in each step. Work that prints as
        it goes passes `beside_results`, and gets no bar when both would share the terminal.
        """
        done = 0
        finished = threading.Event()

        def advance(count: int) -> None:
            nonlocal done
            done += count

        def draw() -> None:  # On its own thread, so that the clock runs during a long step.
            if finished.wait(_PROGRESS_DELAY):
                return
            from tqdm import tqdm

            tqdm.set_lock(threading.RLock())  # Its default lock may start a helper process.
            # tqdm would draw nothing on a terminal that reports no size, as some containers' do.
            width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
            self._bar = bar = tqdm(desc=activity, total=total, ncols=width, **_BAR_STYLE)
            with bar:
                while not finished.wait(0.1):
                    bar.bar_format = None if done else "{desc}: {elapsed}"
                    bar.update(done - bar.n)

        if self.quiet or not sys.stderr.isatty() or (beside_results and self.is_terminal):
            yield advance
            return
        drawing = threading.Thread(target=draw, daemon=True)
        drawing.start()
        try:
            yield advance
        finally:
            finished.set()
            drawing.join()
