"""Write commands.md from the commands' own --help."""

from pathlib import Path

import click

from textknn.cli import main

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """\
# Commands

Results go to standard output: a table on a terminal, tab-separated in a pipe, and JSON Lines with
`--json`. Notes and progress go to standard error. The exit status is 0 when done, also for an
unsure answer; 1 on failure; 2 on wrong usage; and 130 after Ctrl-C. `filter` has [its
own](mail.md).

`classify` writes the label, the confidence and, unless it was given a single document, that
document's id or place. An unsure answer is `unsure` in text and `null` in JSON.

`make docs` writes this page from `--help`.
"""


def reference() -> str:
    program = click.Context(main, info_name="textknn", **main.context_settings, terminal_width=96)
    sections = [INTRODUCTION]
    for name, command in main.commands.items():
        usage = command.get_help(click.Context(command, program, name))
        sections.append(f"## {name}\n\n```text\n{usage}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference())
