"""Rewrites the library's messages for the command line.

A library message names an argument in backticks, with an equals sign: `label_column=`, or with its
value, `regression=True`. On the command line, the same message names the flag.
"""

import re
import shlex

_ARGUMENT = re.compile(r"`([a-z_]+)=([^`]*)`")
# The flags that are not simply the argument's name with hyphens.
_FLAGS = {
    "k": "-k",
    "path": "--db",
    "client": "--scheduler",
    "ids": "--id",
    "label_weights": "--label-weight",
    "text_columns": "--text-column",
    "keep_text=False": "--no-text",
    "replace=False": "--append",
    "embeddings=": "--embedding-model",
    "embeddings=False": "--no-embeddings",
}


def _flag(argument: re.Match[str]) -> str:
    name, value = argument.groups()
    if whole := _FLAGS.get(f"{name}={value}"):
        return whole
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    return flag if value in ("", "True") else flag + " " + shlex.quote(value.strip("'\""))


def with_flags(message: str) -> str:
    """The message, with each argument that it names replaced by the matching flag."""
    return _ARGUMENT.sub(_flag, message)
