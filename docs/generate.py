"""Write commands.md from the commands' own --help."""

import copy
import textwrap
from collections import Counter
from pathlib import Path

import click

from textknn.cli import main

PAGE = Path(__file__).with_name("commands.md")
SHARED_BY = 3  # an option of this many commands is described once
INTRODUCTION = """\
# Commands

Results go to standard output: a table on a terminal, tab-separated in a pipe, and JSON Lines with
`--json`. Notes and progress go to standard error. The exit status is 0 when done, also for an
unsure answer; 1 on failure; 2 on wrong usage; and 130 after Ctrl-C. `filter` has [its
own](mail.md).

`classify` writes the label, the confidence and, unless it was given a single document, that
document's id or place. An unsure answer is `unsure` in text and `null` in JSON.

`make docs` writes this page from `--help`, which every command takes.
"""


def _help(command: click.Command, program: click.Context, options: list[click.Parameter]) -> str:
    shown = copy.copy(command)
    shown.params, shown.add_help_option = options, False
    return f"```text\n{shown.get_help(click.Context(shown, program, command.name))}\n```\n"


def reference() -> str:
    program = click.Context(main, info_name="textknn", **main.context_settings, terminal_width=96)
    options = [option for command in main.commands.values() for option in command.params]
    uses = Counter(
        option.get_help_record(program) for option in options if isinstance(option, click.Option)
    )
    shared = [record for record, count in uses.items() if record and count >= SHARED_BY]
    table = program.make_formatter()
    table.write_dl(shared)
    sections = [INTRODUCTION, f"## Shared options\n\n```text\n{table.getvalue()}```\n"]
    for name, command in main.commands.items():
        own = [option for option in command.params if option.get_help_record(program) not in shared]
        others = ", ".join(f"`{option.opts[-1]}`" for option in command.params if option not in own)
        sections += [f"## {name}\n", _help(command, program, own)]
        sections.append(textwrap.fill(f"Also {others}.", 100, break_on_hyphens=False) + "\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference())
