"""What all commands have in common: help in sections, and no option that is silently ignored."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from textknn.common.errors import UsageError

# The sections of a command's help, in order. A command's own options come first.
OWN = "Options"
READING = "Reading options (usually detected)"
SEARCH = "Search options (the defaults suit most uses)"
SERVER = "Server options (by default, only this computer can connect)"
INDEX = "Index options"
OUTPUT = "Output options"
_SECTIONS = OWN, READING, SEARCH, SERVER, INDEX, OUTPUT
# Click ends a help text with the range of a number, as in [x>=1], which few people can read.
_RANGE = re.compile(r"  \[[\d.<=]*x[<>]=?[\d.]+\]|; [\d.<=]*x[<>]=?[\d.]+")


class SharedOption(click.Option):
    """An option of many commands, which their help lists under a heading apart from their own."""

    def __init__(self, *arguments: Any, section: str, **details: Any) -> None:
        super().__init__(*arguments, **details)
        self.section = section


def shared_option(section: str, *names: str, **details: Any) -> Callable[[Any], Any]:
    """As `click.option`, for an option in a shared section."""
    return click.option(*names, cls=SharedOption, section=section, **details)


def _section(option: click.Parameter) -> str:
    return OUTPUT if "--help" in option.opts else getattr(option, "section", OWN)


def _flags(option: click.Parameter) -> str:
    return " or ".join([option.opts[-1], *option.secondary_opts])


def sections(context: click.Context) -> dict[str, list[tuple[str, str]]]:
    """The flags and the help text of each of a command's options, by section."""
    rows = defaultdict(list)
    for option in context.command.get_params(context):
        if isinstance(option, click.Option) and (row := option.get_help_record(context)):
            flags, meaning = row
            rows[_section(option)].append((flags, _RANGE.sub("", meaning)))
    return {section: rows[section] for section in _SECTIONS if section in rows}


class Subcommand(click.Command):
    """One of textknn's commands."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a second value for an option that takes one. Click would keep only the last."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            # A flag that has no opposite means the same however often it is given.
            is_plain_flag = getattr(option, "is_flag", False) and not option.secondary_opts
            if times > 1 and not (option.multiple or is_plain_flag):
                raise click.UsageError(f"{_flags(option)} can be given only once", ctx)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section, rows in sections(ctx).items():
            with formatter.section(section):
                formatter.write_dl(rows, col_max=24)


command = functools.partial(click.command, cls=Subcommand)


def refuse_unused(when: str, *unused: str) -> None:
    """Fail if the user typed one of these options, which the running command would not use.

    Args:
        when: What makes them useless, such as `with --undo`.
        unused: Flags, such as `--copy`, or whole sections, such as `READING`.
    """
    context = click.get_current_context()
    for option in context.command.params:
        is_typed = context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
        if is_typed and {_section(option), *option.opts}.intersection(unused):
            raise UsageError(f"{_flags(option)} has no effect {when}: leave it out")
