"""The mail filter and the commands that start the HTTP service."""

import contextlib
import functools
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click
from click.core import ParameterSource

import textknn
from textknn import mail
from textknn.cli.command import SERVER, Subcommand, command, shared_option
from textknn.cli.console import Console, print_error
from textknn.cli.options import (
    IndexOptions,
    count_option,
    min_confidence_option,
    option_group,
    with_index,
    with_query_options,
    with_required_sources,
)
from textknn.cli.reading import with_reading
from textknn.cli.start import start_labelling, with_describe, with_embeddings, with_pool_adapting
from textknn.common.errors import MissingIndexError, TextKNNError
from textknn.server import defaults

_TRY_AGAIN_LATER = 75  # EX_TEMPFAIL
_CHECK_STATUS = {True: 0, False: 1, None: 2}  # The same statuses as bogofilter's.
_CHECK_FAILED = 3


class _Delivery:
    """A message on its way from standard input to standard output."""

    def __init__(self, is_check: bool) -> None:
        self._is_check = is_check
        self._message: bytes | None = None
        self._is_sent = False

    def receive(self) -> bytes:
        if self._message is None:
            self._message = sys.stdin.buffer.read()
        return self._message

    def send(self, message: bytes) -> None:
        self._is_sent = True
        unsent = memoryview(message)
        try:
            while unsent:  # An unbuffered stream may take only a part.
                unsent = unsent[sys.stdout.buffer.write(unsent) :]
            sys.stdout.buffer.flush()
        except OSError:
            # Python would flush again on leaving, and exit with a status of its own.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise

    @contextlib.contextmanager
    def safeguarded(self) -> Iterator[None]:
        """After any failure, pass the message on, and exit with a status that is no verdict."""
        try:
            yield
        except click.exceptions.Exit:
            raise
        except (Exception, KeyboardInterrupt) as error:
            with contextlib.suppress(Exception):
                if not (self._is_sent or (self._message is None and sys.stdin.isatty())):
                    message = self.receive()  # Read it all, or the sender's pipe breaks.
                    self.send(b"" if self._is_check else message)
            with contextlib.suppress(OSError):
                print_error(_cause(error))
            sys.exit(_CHECK_FAILED if self._is_check else _TRY_AGAIN_LATER)


def _cause(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return f"{error.format_message().rstrip('.')}; see `textknn filter --help`"
    return str(error) if isinstance(error, TextKNNError | OSError) else f"unexpected {error!r}"


class _FilterCommand(Subcommand):
    """Handles its own failures: the usual statuses, 1 and 2, would be taken for verdicts."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = _Delivery(any(word.partition("=")[0] == "--check" for word in args))
        with ctx.obj.safeguarded():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with ctx.obj.safeguarded():
            return super().invoke(ctx)


@click.command("filter", cls=_FilterCommand)
@click.option(
    "--check",
    metavar="LABEL",
    help="Print nothing, and exit 0 for this label, 1 for another, 2 if unsure, 3 on failure.",
)
@min_confidence_option(
    help="Answer unsure below this confidence.  "
    f"[default: {mail.MIN_CONFIDENCE}, or the stored one if that is higher]",
)
@count_option(
    "--min-messages",
    type=click.IntRange(0),
    default=mail.MIN_MESSAGES,
    help="Answer unsure until each label has this many.",
)
@with_query_options
@with_index
def filter_mail(
    check: str | None, query_options: dict[str, Any], index_options: IndexOptions, **minimums: Any
) -> None:
    """Copy a mail message from standard input to standard output, adding an X-TextKNN header.

    On any failure, the message is passed on unchanged and the exit status is 75.

    \b
    Examples:
      textknn filter --db mail.db < message.eml
      textknn filter --db mail.db --check spam < message.eml && echo junk
    """
    context = click.get_current_context()
    delivery: _Delivery = context.obj
    message = delivery.receive()
    index = index_options.open()
    verdict = mail.judge(index, message, **query_options, **minimums)
    if check is not None:
        context.exit(_CHECK_STATUS[mail.has_label(index, verdict, check)])
    delivery.send(mail.stamp(message, verdict))


_server_option = functools.partial(shared_option, SERVER)
_with_listening = option_group(
    "listening",
    dict,
    host=_server_option(
        "--host",
        metavar="ADDRESS",
        help=f"Where to listen. Any but loopback needs a token.  [default: {defaults.HOST}]",
    ),
    port=_server_option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help=f"0 takes any free port.  [default: {defaults.PORT}]",
    ),
    token=_server_option(
        "--token",
        envvar="TEXTKNN_TOKEN",
        metavar="SECRET",
        help="What a request must show to see stored texts or to write. Other users can see a "
        "command line, so set the variable instead.  [default: $TEXTKNN_TOKEN, else a new one]",
    ),
    private=_server_option(
        "--private", is_flag=True, help="Labels need the token too, even from this machine."
    ),
)


@command()
@_with_listening
@click.option(
    "--socket",
    metavar="PATH",
    help="Listen on a Unix socket that only you can use, and on no port unless one is given.",
)
@click.option("--socket-group", metavar="GROUP", help="Let this group use the socket too.")
@click.option(
    "--max-body",
    default=defaults.MAX_BODY,
    show_default=True,
    metavar="SIZE",
    help="The largest request.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=defaults.TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="How long a client may pause while it sends a request.",
)
@click.option("--create", is_flag=True, help="Start an empty index if there is none.")
@with_index
def serve(
    listening: dict[str, Any], create: bool, index_options: IndexOptions, **options: Any
) -> None:
    """Answer over HTTP, with a page for trying texts and correcting labels.

    \b
    Examples:
      textknn serve --db mail.db
      curl localhost:8000/classify -d '{"text": "claim your prize"}'
      textknn serve --db mail.db --socket mail.sock
    """
    from textknn.server import Server

    console = Console()
    index = index_options.open()
    with Server(index, **listening, **options) as server:
        if create:
            index.add([], [])  # Adding nothing creates the index.
        with contextlib.suppress(MissingIndexError):  # It may be created while it is served.
            console.note(*filter(None, [index._runtime.stats.confidence_hint()]))
        addresses = " and ".join(filter(None, [server.link, options["socket"]]))
        if server.new_token and not server.link:
            addresses += f" with the token {server.new_token}"
        server.run(lambda: console.note(f"serving {index_options.db} at {addresses}"))


def _as_given(names: Iterable[str]) -> Iterator[str]:
    """Those of this command's options that the user gave, as words for another command."""
    context, wanted = click.get_current_context(), set(names)
    for option in context.command.params:
        name = str(option.name)
        if name in wanted and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            value = context.params[name]
            if isinstance(value, bool):
                yield (option.opts if value else option.secondary_opts)[0]
                continue
            for each in value if isinstance(value, tuple) else [value]:
                yield from (option.opts[0], str(each))


@command()
@with_required_sources
@with_embeddings
@with_describe
@with_pool_adapting
@_with_listening
@with_query_options
@with_reading
@with_index
def label(
    sources: tuple[str, ...],
    embeddings: bool,
    describe: str | None,
    no_adapt: bool,
    listening: dict[str, Any],
    query_options: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
) -> None:
    """Label texts in the browser, the most useful ones first.

    SOURCE is a spreadsheet, a folder or a mailbox. Open the address that this prints. Each answer
    is saved at once. Stop with Ctrl+C; the same command resumes. Labels that the table already has
    are used, unless --label-column is ''. The server also answers as `serve` does.

    \b
    Example:
      textknn label tickets.csv
    """
    from textknn.labelling import learn_pool_labels
    from textknn.server import Server

    console = Console()
    index = index_options.open_for_labelling(embeddings)
    reader = index_options.read(sources, labelled=False, **reading)
    with Server(index, **listening) as server:
        start_labelling(index, describe, console)
        console.note(*learn_pool_labels(index, *sources, adapt=not no_adapt, **reading))
        with console.progress("reading") as advance:
            session = textknn.Session(
                index, reader, adapt=not no_adapt, progress=advance, **query_options
            )
        with session:
            console.note(*reader.summary())
            index.add([], [])  # Adding nothing creates the index.
            # A guess about the pool must not change how an index's own sources are read.
            if reading["text_columns"] or not len(index):
                index._runtime.remember_columns(reader)
            given = _as_given([*reading, *query_options, "db", "embedding_model"])
            words = ["textknn", "classify", *sources, *given, "-o", session.table_name or ""]
            ending = [f"to label the whole table: {shlex.join(words)}"] * bool(session.table_name)
            announcement = f"labelling into {index_options.db} at {server.link}"
            server.run(lambda: console.note(*ending, announcement), session)
            console.note(*ending)


COMMANDS = (filter_mail, serve, label)
