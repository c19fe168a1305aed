"""Results on standard output; notes and progress on standard error."""

import contextlib
import logging
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import click

from textknn.cli.flags import with_flags
from textknn.util.display import printable

_ALIGNED_ROWS = 200  # a table's columns are as wide as these first rows need
_WIDEST_PADDING = 48
_BAR = 24
_PROGRESS_DELAY = 0.5
# JSON allows these as they are, but a terminal would obey them.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def json_line(record: Any) -> bytes:
    import orjson

    line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    if line.isascii() and b"\x7f" not in line:
        return line
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()


class _NoteHandler(logging.Handler):
    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__()
        self._note = note

    def emit(self, record: logging.LogRecord) -> None:
        self._note(record.getMessage())


class Console:
    def __init__(self, as_json: bool, quiet: bool) -> None:
        self.as_json, self.quiet = as_json, quiet
        self.is_terminal = sys.stdout.isatty()
        self._bar_shown = False
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        logger = logging.getLogger("textknn")
        logger.setLevel(logging.INFO)
        logger.handlers = [_NoteHandler(self.note)]

    def _clear_bar(self) -> None:
        if self._bar_shown:
            self._bar_shown = False
            click.echo("\r\033[K", err=True, nl=False)

    def note(self, *lines: str) -> None:
        if not self.quiet:
            self._clear_bar()
            for line in lines:
                click.echo(printable(with_flags(line)), err=True)

    def records(self, records: Iterable[Any]) -> None:
        """JSON Lines."""
        sys.stdout.flush()
        sys.stdout.buffer.writelines(map(json_line, records))
        sys.stdout.buffer.flush()

    def table(self, rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> None:
        """Aligned, under its header, on a terminal; tab-separated and bare in a pipe."""
        cleaned = (row if "".join(row).isprintable() else list(map(printable, row)) for row in rows)
        if self.is_terminal:
            first = list(islice(cleaned, _ALIGNED_ROWS))
            first = [header, *first] if header and first else first
            widths = [min(max(map(len, c)), _WIDEST_PADDING) for c in zip(*first, strict=False)]
            padded = (
                map(str.ljust, row, chain(widths, [0] * len(row))) for row in chain(first, cleaned)
            )
            sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in padded)
        else:
            sys.stdout.writelines("\t".join(row) + "\n" for row in cleaned)
        sys.stdout.flush()

    def _draw(self, doing: str, done: int, total: int | None, seconds: float) -> None:
        if total:
            bar = "#" * (_BAR * min(done, total) // total)
        else:
            bar = " " * abs(int(seconds * 10) % (2 * _BAR - 8) - _BAR + 4) + "####"
        count = f"{plural(done, 'document')}, " if done else ""
        click.echo(f"\r{doing} [{bar:{_BAR}}] {count}{seconds:.0f} s\033[K", err=True, nl=False)
        self._bar_shown = True

    @contextlib.contextmanager
    def progress(
        self, doing: str, total: int | None = None, *, beside_results: bool = False
    ) -> Iterator[Callable[[int], None]]:
        """A bar, if the work is long and someone is watching. Call what it gives with each step."""
        done, started, finished = 0, time.monotonic(), threading.Event()

        def advance(count: int) -> None:
            nonlocal done
            done += count

        def animate() -> None:
            while not finished.wait(0.1):
                if (seconds := time.monotonic() - started) > _PROGRESS_DELAY:
                    self._draw(doing, done, total, seconds)

        if self.quiet or not sys.stderr.isatty() or (beside_results and self.is_terminal):
            yield advance
            return
        animation = threading.Thread(target=animate, daemon=True)
        animation.start()
        try:
            yield advance
        finally:
            finished.set()
            animation.join()
            self._clear_bar()

    def counted(
        self, doing: str, items: Iterable[Any], beside_results: bool = True
    ) -> Iterator[Any]:
        """The items, under a progress bar."""
        with self.progress(doing, beside_results=beside_results) as advance:
            for item in items:
                advance(1)
                yield item
