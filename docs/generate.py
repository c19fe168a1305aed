"""Write commands.md from the commands' own --help."""

import inspect
import textwrap
from pathlib import Path

import click

from textknn.cli import main
from textknn.cli.command import OWN, sections

PAGE = Path(__file__).with_name("commands.md")
WIDTH = 100
INTRODUCTION = """\
# Commands

Results go to standard output: a table on a terminal, tab-separated in a pipe, and JSON Lines with
`--json`. Notes and progress go to standard error. The exit status is 0 when done, also for an
unsure answer; 1 on failure; 2 on wrong usage, such as an option that is repeated or would have no
effect; and 130 after Ctrl-C. `filter` has [its own](mail.md).

`classify` writes the label, the confidence and, unless it was given a single document, that
document's id or place. An unsure answer is `unsure` in text and `null` in JSON.

`make docs` writes this page from `--help`. The [shared options](#shared-options) come last.
"""


def _table(rows: list[tuple[str, str]]) -> str:
    table = click.HelpFormatter(width=WIDTH)
    table.write_dl(rows, col_max=32)
    return table.getvalue()


def _entry(context: click.Context, shared: dict[str, list]) -> str:
    """A command's part of the page. It only names the sections that it shares with others."""
    command, options = context.command, sections(context)
    own = options.pop(OWN, [])
    kinds = ", ".join(
        "some " * (rows != shared[section]) + section.split()[0].lower()
        for section, rows in options.items()
        if len(rows) > 1
    )
    about, _, examples = inspect.cleandoc(command.help).partition("\b\n")
    usage = " ".join([command.name, *command.collect_usage_pieces(context)[1:]])
    prose = " ".join(f"`{usage}`: {about} Shared options: {kinds}.".split())
    examples = textwrap.dedent(examples.partition("\n")[2]) + "\n"
    return (
        f"## {command.name}\n{textwrap.fill(prose, WIDTH, break_on_hyphens=False)}\n"
        f"```text\n{examples}{_table(own) if own else ''}```\n"
    )


def reference() -> str:
    program = click.Context(main, info_name="textknn", **main.context_settings)
    contexts = [click.Context(command, program, name) for name, command in main.commands.items()]
    shared = {}
    for context in contexts:
        for section, rows in sections(context).items():
            if section != OWN and len(rows) > len(shared.get(section, ())):
                shared[section] = rows
    tables = "\n".join(f"{section}:\n{_table(rows)}" for section, rows in shared.items())
    entries = [_entry(context, shared) for context in contexts]
    return "\n".join([INTRODUCTION, *entries, f"## Shared options\n```text\n{tables}```\n"])


if __name__ == "__main__":
    PAGE.write_text(reference())
