"""The options that start an index before there are examples: the labels' names, and adapting."""

from typing import TYPE_CHECKING, Any

import click

import textknn
from textknn.cli.console import Console, plural

if TYPE_CHECKING:
    from textknn.index.base import BaseIndex
    from textknn.model.results import Changes

with_describe = click.option(
    "--describe",
    metavar="FILE",
    help="The labels: a name on each line, or a table with the columns label and description.",
)
with_embeddings = click.option(
    "--embeddings",
    is_flag=True,
    help="Have a new index compare texts by meaning too, so that it needs fewer examples. This "
    "downloads a language model once.",
)
with_pool_adapting = click.option(
    "--no-adapt", is_flag=True, help="Do not fit the language model to these texts first."
)


def unlabelled(reading: dict[str, Any]) -> dict[str, Any]:
    """The reading options for the texts to adapt to, which need have no labels and no ids."""
    unused = "label_column", "label_separator", "label_depth", "id_column"
    return reading | dict.fromkeys(unused) | {"labelled": False}


def describe_labels(
    index: "BaseIndex", labels: list[tuple[str, str]], console: Console, dry_run: bool = False
) -> "Changes":
    """Describe the labels that `read_descriptions` gave, and say what that changed."""
    changes = index.describe(labels, dry_run=dry_run)
    counts = ", ".join(f"{n:,} {what}" for what, n in changes.counts().items() if n)
    console.note(f"{plural(len(labels), 'description')}: {counts}")
    return changes


def start_labelling(index: "BaseIndex", describe: str | None, console: Console) -> None:
    """Apply the --describe of `pick` and `label`, if it is given."""
    if describe is not None:
        describe_labels(index, textknn.read_descriptions(describe), console)
        if not index.stats.examples and (hint := index.stats.embeddings_hint()):
            console.note(hint)
