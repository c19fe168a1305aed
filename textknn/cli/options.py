"""Options that several commands share. Each group reaches a command as one argument."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from textknn.cli.command import INDEX, OUTPUT, SEARCH, shared_option
from textknn.cli.console import Console
from textknn.common import settings
from textknn.common.budget import DEFAULT_MEMORY
from textknn.readers import Reader, read

if TYPE_CHECKING:
    from textknn.index.base import BaseIndex

Command = Callable[..., Any]


@dataclass
class IndexOptions:
    """The options that say which index to open, and with what resources."""

    db: str
    memory: str | None
    threads: int | None
    scheduler: str | None = None
    embedding_model: str | None = None

    def open(self, shards: int | None = None, **requested: Any) -> "BaseIndex":
        """The index, which is closed when the command ends."""
        options: dict[str, Any] = {"memory": self.memory, "threads": self.threads, **requested}
        if self.embedding_model:
            options = {"embeddings": self.embedding_model} | options
        index: BaseIndex
        if shards or self.scheduler or self._holds_shards():
            from textknn.cluster import ShardedIndex

            # Dask would log a traceback for a failure that the command reports in one line.
            logging.getLogger("distributed.client").disabled = True
            index = ShardedIndex(self.db, shards=shards, client=self.scheduler, **options)
        else:
            from textknn.index.single import Index

            if self.db.endswith(("/", os.sep)):
                raise click.UsageError(f"{self.db} is not a folder of shards: give --db a file")
            index = Index(self.db, **options)
        click.get_current_context().with_resource(index)
        if self.embedding_model and "embeddings" not in requested:
            index._runtime.require_requested()
        return index

    def open_for_labelling(self, embeddings: bool) -> "BaseIndex":
        """The index. `embeddings` gives a new one a model, and demands one of an existing index."""
        index = self.open(**{"embeddings": True} if embeddings and not self.embedding_model else {})
        if embeddings and not index._runtime.embedder:
            raise click.UsageError(
                "the index has no embeddings: run `textknn rebuild --embeddings`"
            )
        return index

    def _holds_shards(self) -> bool:
        if not os.path.isdir(self.db):
            return False
        from textknn.cluster.folder import is_sharded

        return is_sharded(self.db)

    def read(self, sources: Sequence[str], **options: Any) -> Reader:
        """A reader of the sources, which skips the index itself."""
        return read(*sources, exclude=[self.db], **options)


def option_group(
    name: str, build: Callable[..., Any], **options: Command
) -> Callable[[Command], Command]:
    """A decorator that adds the options, and passes `build(**their values)` as argument `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def bundled(**given: Any) -> Any:
            group = build(**{option: given.pop(option) for option in options})
            return command(**given, **{name: group})

        for option in reversed(options.values()):
            bundled = option(bundled)
        return bundled

    return decorate


# Each of these takes the remaining arguments of `click.option`, such as the help text.
count_option = functools.partial(
    click.option, type=click.IntRange(1), metavar="N", show_default=True
)
min_confidence_option = functools.partial(
    click.option, "--min-confidence", type=click.FloatRange(0, 1), metavar="P"
)
output_option = functools.partial(click.option, "-o", "--output", metavar="FILE")


_index_option = functools.partial(shared_option, INDEX)
with_index = option_group(
    "index_options",
    IndexOptions,
    db=_index_option(
        "--db",
        metavar="PATH",
        envvar="TEXTKNN_DB",
        default="textknn.db",
        help="The index: the file that keeps what textknn has learned, or a folder of shards.  "
        "[default: $TEXTKNN_DB, else textknn.db]",
    ),
    memory=_index_option(
        "--memory",
        metavar="SIZE",
        help=f"How much memory to use at most.  [default: {DEFAULT_MEMORY}]",
    ),
    threads=_index_option(
        "--threads",
        type=click.IntRange(1),
        metavar="N",
        help="How many processor cores to use.  [default: all, as far as --memory allows]",
    ),
    embedding_model=_index_option(
        "--embedding-model",
        metavar="NAME",
        help="The model that compares texts by meaning: a Hugging Face name, a folder, or "
        "package.module:function.  [default: the index's own]",
    ),
    scheduler=_index_option(
        "--scheduler",
        metavar="ADDRESS",
        help="Only for an index in shards: its Dask scheduler.  [default: a local cluster]",
    ),
)

with_console = option_group(
    "console",
    Console,
    as_json=shared_option(
        OUTPUT, "--json", "as_json", is_flag=True, help="Write JSON Lines, for programs to read."
    ),
    quiet=shared_option(OUTPUT, "-q", "--quiet", is_flag=True, help="No notes and no progress."),
)


def _label_weights(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, float] | str | None:
    if given == (settings.BALANCED,):
        return settings.BALANCED
    weights = dict(map(label_and_number, given))
    if len(weights) < len(given):
        raise click.BadParameter("give each label one weight")
    return weights or None


def label_and_number(given: str) -> tuple[str, float]:
    """Read `LABEL=NUMBER`. The label may have an equals sign of its own."""
    label, _, number = given.rpartition("=")
    with contextlib.suppress(ValueError):
        if label:
            return label, float(number)
    raise click.BadParameter(f"write a label and a number, as in spam=0.9, not {given!r}")


def _query_option(name: str, option: settings.Option) -> Command:
    """The command line's form of one of the library's `QueryOptions`."""
    forms: dict[Any, dict[str, Any]] = {
        "count": {"type": click.IntRange(1), "metavar": "N"},
        "share": {"type": click.FloatRange(0, 1), "metavar": "F"},
        "switch": {"default": None},
        "weights": {"metavar": "LABEL=W", "multiple": True, "callback": _label_weights},
    }
    form = forms.get(option.values) or {"type": click.Choice(option.values)}
    flag = option.flag or "--" + name.replace("_", "-")
    return shared_option(SEARCH, flag, name, help=option.meaning, **form)


def _with_options_until(stage: settings.Stage) -> Callable[[Command], Command]:
    options = settings.options_until(stage).items()
    return option_group("query_options", dict, **{n: _query_option(n, each) for n, each in options})


with_search = _with_options_until(settings.Stage.SEARCH)
# A command that has a threshold adds `min_confidence_option`, and says what it does with it.
with_query_options = _with_options_until(settings.Stage.WINNER)

with_sources = click.argument("sources", metavar="[SOURCE]...", nargs=-1)
with_required_sources = click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
with_dry_run = click.option("--dry-run", is_flag=True, help="Only count what would change.")
