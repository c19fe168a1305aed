"""The commands that serve other programs."""

import click

COMMANDS: tuple[click.Command, ...] = ()
