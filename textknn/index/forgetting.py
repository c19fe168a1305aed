"""Turning the arguments of `forget` and `relabel` into a selection of documents."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from textknn.common.errors import UsageError
from textknn.common.iterables import require_iterable
from textknn.engine.indexing.edits import Selection
from textknn.engine.storage.origins import PIPE
from textknn.readers import Reader, read
from textknn.readers.reader import as_paths

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def check_selection(**arguments: Any) -> Selection:
    """The selection by the one argument that is not None."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if len(given) != 1:
        names = ", ".join(f"`{name}=`" for name in arguments)
        raise UsageError(f"name the documents by one of {names}")
    for name in given.keys() & {"texts", "ids"}:
        require_iterable(name, given[name])
    return Selection(**given)


def selection_at(
    paths: Paths, reading: Mapping[str, Any], prepare: Callable[[Reader], object]
) -> Selection:
    """What was indexed from these paths, and the texts or ids that they hold now."""
    paths = as_paths(paths)
    if "" in paths:  # An unset variable in a script must not stand for the working folder.
        raise UsageError("a path is empty: name the file or folder to forget")
    there = [path for path in paths if path == PIPE or os.path.exists(path)]
    reader = read(*there, **{**reading, "labelled": False})
    prepare(reader)
    if reading.get("id_column"):
        ids = (each.id for each in reader if each.id is not None)
        return Selection(ids=ids, paths=paths)
    return Selection(texts=reader.possible_texts(), paths=paths)
