"""Reading a list of labels: a name on each line, or a table of names and descriptions."""

import os
import re
from itertools import islice

from textknn.common import limits
from textknn.common.errors import InputError, LimitError
from textknn.engine.records.labels import as_text
from textknn.readers.formats import by_extension
from textknn.readers.reader import read


def _from_table(path: str, format: str | None) -> list[tuple[str, str]]:
    reader = read(path, labelled=False, format=format, text_columns="label")
    found = []
    for document, record in islice(reader.with_records(), limits.LABELS + 1):
        cells = {name.strip().casefold(): cell for name, cell in (record or {}).items()}
        if "description" not in cells and len(cells) > 1:
            raise InputError(
                f"{document.file} has no column named description: a table of labels has the "
                "columns label and description. Labelled texts are given as a source"
            )
        description = as_text(cells.get("description")).strip()
        if description and not document.text.strip():
            raise InputError(f"{document.place} has a description but no label: give it one")
        found.append((document.text, description))
    return found


def read_descriptions(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """The labels in a file, each with its description or "", as `Index.describe` takes them.

    The file is plain text with a name on each line, or a table in any format with the columns
    `label` and `description`.
    """
    path = os.fspath(path)
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder: give a file that lists the labels")
    named = by_extension(path)
    if named and named.name != "csv":
        found = _from_table(path, None)
    else:
        lines = islice(read(path, labelled=False, format="text", lines=True), limits.LABELS + 1)
        found = [(line.text, "") for line in lines if line.text.strip()]
        # A name may hold a comma, unless the file's own name or its header says that it is a table.
        table = r"[,;|\t]" if named else r"(?i)\S\t+\S|^\W*label\W+description\W*$"
        if any(re.search(table, line) for line, _ in found):
            if not os.path.isfile(path):
                raise InputError("a table of labels cannot come from a pipe: save it to a file")
            found = _from_table(path, "csv")
        elif found and found[0][0].strip(' "').casefold() in ("label", "labels"):
            del found[0]
    if len(found) > limits.LABELS:
        raise LimitError(f"{path} lists more labels than the limit of {limits.LABELS:,}")
    if not (found := [(name.strip(), text) for name, text in found if name.strip()]):
        raise InputError(f"there are no labels in {path}: write a name on each line")
    return found
