"""The commands that judge an index and its labels."""

import click

COMMANDS: tuple[click.Command, ...] = ()
