"""Every failure that textknn expects.

Each message is one line that gives the cause and then what to do. It names an argument as `name=`
or `name=value`, in backticks, which the command line shows as the matching flag.
"""


class TextKNNError(Exception):
    """The base of all of textknn's errors."""


class UsageError(TextKNNError, ValueError, TypeError):
    """An argument has a wrong type or value."""


class InputError(TextKNNError):
    """A source or a document cannot be read or learned."""


class LimitError(InputError):
    """An input is past one of the limits in `textknn.common.limits`."""


class StorageError(TextKNNError):
    """The index cannot be found, opened or written."""


class MissingIndexError(StorageError):
    """There is no index at the path yet."""


class DamagedIndexError(StorageError):
    """The index file does not hold what was written to it."""


class ModelError(TextKNNError):
    """An embedding model is missing, broken, or not the one that the index was built with."""


class MissingExtraError(TextKNNError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)

    def __str__(self) -> str:
        feature, extra = self.args
        return f'{feature} needs an extra: run pip install ".[{extra}]" in a clone of textknn'


def damaged(name: str, detail: str) -> DamagedIndexError:
    return DamagedIndexError(
        f"{name} is damaged ({detail}): restore a backup, or index the sources anew"
    )
