"""The command line. Commands import the library when they run, so that `--help` is quick."""

import os
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any, NoReturn

import click

from textknn import __version__
from textknn.cli import evaluate, filing, inspect, labelling, query, services, write
from textknn.cli.console import print_error
from textknn.common.errors import TextKNNError, UsageError

_SECTIONS = {
    "Build and change an index": write.COMMANDS,
    "Classify": query.COMMANDS + filing.COMMANDS,
    "Decide what to label": labelling.COMMANDS,
    "Measure and tune": evaluate.COMMANDS,
    "Look inside an index": inspect.COMMANDS,
    "Use a browser, HTTP or mail": services.COMMANDS,
}


def _fail(message: str, status: int) -> NoReturn:
    print_error(message)
    sys.exit(status)


class _Program(click.Group):
    """The main command. It reports every failure as one line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{c.name:{width}}", c.get_short_help_str(99)) for c in commands]
                )

    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        # On Windows, click would expand wildcards and variables in every argument, even in --text.
        options |= {"standalone_mode": False, "windows_expand_args": False}
        try:
            sys.exit(super().main(args, *more, **options))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(2)
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else "textknn"
            if isinstance(error, click.NoSuchOption) and error.ctx and not error.ctx.parent:
                _fail(f"{error.option_name} must come after the command's name", 2)
            cause = error.format_message().rstrip(".")
            _fail(f"{cause}{' See' if cause.endswith('?') else '; see'} `{command} --help`", 2)
        except click.Abort:
            _fail("interrupted", 130)
        except TextKNNError as error:
            _fail(str(error), 2 if isinstance(error, UsageError) else 1)
        except OSError as error:
            _fail(f"{error.filename or 'the system says'}: {error.strerror or error}", 1)
        except MemoryError:
            _fail("out of memory: free some, or lower --memory", 1)
        except Exception as error:
            if os.environ.get("TEXTKNN_DEBUG"):
                raise
            _fail(f"unexpected {error!r}; TEXTKNN_DEBUG=1 shows where, for a bug report", 1)


@click.group("textknn", cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="textknn")
def main() -> None:
    """Label texts by their nearest neighbours, from an index in one SQLite file.

    \b
    Example:
      textknn index corpus/        # corpus/<label>/<file>
      textknn classify doc.txt
    """


for _command in chain.from_iterable(_SECTIONS.values()):
    main.add_command(_command)
