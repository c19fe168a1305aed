"""The options that start an index: its embedding model, the labels' names, and adapting."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import textknn
from textknn.cli.console import Console, plural
from textknn.cli.options import option_group

if TYPE_CHECKING:
    from textknn.engine.records.results import Changes, Info
    from textknn.engine.records.stats import IndexStats
    from textknn.index.base import BaseIndex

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
with_model = option_group(
    "model",
    dict,
    embeddings=click.option(
        "--embeddings/--no-embeddings",
        default=None,
        help="Also store each text's sentence embedding. The model is downloaded once.",
    ),
    prompt=click.option(
        "--embedding-prompt",
        "prompt",
        metavar="TEXT",
        help="What --embedding-model wants before each text, such as 'query: '.",
    ),
    adapt=click.option(
        "--adapt",
        metavar="SOURCE",
        multiple=True,
        help="Adapt the embeddings to these unlabelled texts. It implies --embeddings.",
    ),
)


def model_choice(model: dict[str, Any], named: str | None) -> Any:
    """The `embeddings=` that the options ask for. `named` is that of --embedding-model."""
    is_implied = named is not None or bool(model["adapt"])
    if is_implied and model["embeddings"] is False:
        raise click.UsageError("--no-embeddings excludes --embedding-model and --adapt")
    if model["prompt"] is None:
        return named or is_implied or model["embeddings"]
    if named is None:
        raise click.UsageError("--embedding-prompt needs --embedding-model")
    from textknn.engine.embeddings import Prompted

    return Prompted(named, model["prompt"])


def adaptation_lines(info: "Info", stats: "IndexStats") -> Iterator[str]:
    from textknn.engine.vote.adaptation import FADED_AT

    if info.adapted_to:
        yield f"the embeddings are adapted to {plural(info.adapted_to, 'text')}"
    if info.adapted_to and stats.texts_per_label >= FADED_AT:
        yield f"that changes no answer while there are {FADED_AT} or more texts a label"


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
        if not index._runtime.stats.examples and (hint := index._runtime.stats.embeddings_hint()):
            console.note(hint)
