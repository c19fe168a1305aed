"""Options that several commands share. Each group reaches a command as one argument."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from textknn import settings
from textknn.cli.console import Console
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
        return click.get_current_context().with_resource(index)

    def open_for_labelling(self, embeddings: bool) -> "BaseIndex":
        """The index. `embeddings` gives a new one a model, and demands one of an existing index."""
        index = self.open(**{"embeddings": True} if embeddings and not self.embedding_model else {})
        if embeddings and not index.embedder:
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


def single(*names: str, **details: Any) -> Command:
    """An option that is refused if given twice, where click would silently keep the last value."""

    def the_one(context: click.Context, option: click.Parameter, values: Sequence[str]) -> Any:
        if len(values) > 1:
            raise click.BadParameter("it can be given only once")
        return values[0] if values else None

    return click.option(*names, multiple=True, callback=the_one, **details)


# Each of these takes the remaining arguments of `click.option`, such as the help text.
count_option = functools.partial(
    click.option, type=click.IntRange(1), metavar="N", show_default=True
)
min_confidence_option = functools.partial(
    click.option, "--min-confidence", type=click.FloatRange(0, 1), metavar="P"
)
output_option = functools.partial(click.option, "-o", "--output", metavar="FILE")


def _choice(name: str, values: Sequence[str], meaning: str) -> Command:
    return click.option(name, type=click.Choice(values), help=meaning)


with_index = option_group(
    "index_options",
    IndexOptions,
    db=click.option(
        "--db",
        metavar="PATH",
        envvar="TEXTKNN_DB",
        default="textknn.db",
        help="The index: a file, or a folder of shards.  [default: $TEXTKNN_DB, else textknn.db]",
    ),
    memory=click.option(
        "--memory",
        metavar="SIZE",
        help=f"The memory that the whole process may use.  [default: {settings.DEFAULT_MEMORY}]",
    ),
    threads=count_option(
        "--threads", help="[default: one for each core, as far as --memory allows]"
    ),
    scheduler=click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="The Dask scheduler for a sharded index.  [default: a local cluster]",
    ),
    embedding_model=click.option(
        "--embedding-model",
        metavar="NAME",
        help="A sentence model, by Hugging Face name or folder, or a function, as "
        "package.module:function.  [default: the index's own]",
    ),
)

with_console = option_group(
    "console",
    Console,
    as_json=click.option("--json", "as_json", is_flag=True, help="Write JSON Lines."),
    quiet=click.option("-q", "--quiet", is_flag=True, help="No notes and no progress."),
)


_SEARCH = {
    "k": count_option("-k", help="How many neighbours."),
    "weighting": _choice("--weighting", settings.WEIGHTINGS, "How a query's terms are weighted."),
    "metric": _choice("--metric", settings.METRICS, "How nearness is measured."),
    "norm": _choice("--norm", settings.NORMS, "How a distance scales the vectors first."),
    "fast": click.option(
        "--fast/--exact",
        default=None,
        help="On a large index, read a fixed number of postings for each text.  [default: exact]",
    ),
}
_SEARCH["word_share"] = click.option(
    "--word-share",
    type=click.FloatRange(0, 1),
    metavar="F",
    help="How much words count beside embeddings. 1 uses words alone.",
)
with_search = option_group("query_options", dict, **_SEARCH)
with_query_options = option_group(
    "query_options",
    dict,
    vote=_choice("--vote", [*settings.VOTES], "How neighbours vote."),
    **_SEARCH,
)

with_sources = click.argument("sources", metavar="[SOURCE]...", nargs=-1)
with_required_sources = click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
with_dry_run = click.option("--dry-run", is_flag=True, help="Only count what would change.")
