"""Writes answers where they are safe: beside the user's rows, in cells, and on terminals."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from textknn.errors import StorageError, UsageError
from textknn.model.document import Document

if TYPE_CHECKING:
    from textknn.readers import Reader

Annotate: TypeAlias = Callable[[Iterator[Document]], Iterable[Sequence[Any] | None]]
_Answered: TypeAlias = tuple[dict[str, Any], Sequence[Any]]


_SEPARATORS = {".csv": ",", ".tsv": "\t", ".jsonl": None, ".ndjson": None}
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[-+=@＝＋－＠]")


def cell(value: object) -> str:
    """`value` for a CSV file. What a spreadsheet would run as a formula gets an apostrophe."""
    if value is None or value != value:
        return ""
    if isinstance(value, tuple):
        text = ", ".join(map(str, value))
    elif isinstance(value, list | dict | bool):
        text = _json(value).decode()
    else:
        text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text.strip(" ")) else text


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[IO[str]]:
    """A draft that takes the place of `path` if the block ends well.

    It has no name until then, since the block may be reading the folder that it is in.
    """
    import tempfile

    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise UsageError(f"{path} is not a regular file: give another name")
    folder = os.path.dirname(target)
    try:
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=folder) as draft:
            yield draft
            draft.seek(0)
            with tempfile.TemporaryDirectory(prefix=".textknn-", dir=folder) as aside:
                with open(os.path.join(aside, "draft"), "w", encoding=encoding, newline="") as copy:
                    copy.writelines(draft)
                    copy.flush()
                    os.fsync(copy.fileno())
                if os.path.exists(target):
                    os.chmod(copy.name, os.stat(target).st_mode)
                os.replace(copy.name, target)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}; give another place") from error


def write_labelled(
    reader: "Reader", path: str | os.PathLike[str], annotate: Annotate, columns: Sequence[str]
) -> list[str]:
    """Writes the reader's rows with new columns. The file appears whole or not at all.

    Args:
        reader: From `read(..., labelled=False)`. A document that is no table's row gets an `id`.
        path: Its extension chooses between CSV, TSV and JSON Lines.
        annotate: Gives one tuple of values for each document, in order, or None to leave its row
            out. It may read ahead.
        columns: The names of those values.

    Returns:
        The names that the new columns got, which differ where the user's columns had them.
    """
    import tempfile

    path = os.fspath(path)
    extension = os.path.splitext(path)[1].lower()
    if extension not in _SEPARATORS:
        raise UsageError(f"cannot tell how to write {path}: end its name in .csv, .tsv or .jsonl")
    if reader.uses(path):
        raise UsageError(f"{path} is an input or the index: give --output another name")
    separator = _SEPARATORS[extension]
    folder = os.path.dirname(os.path.realpath(path))
    # The last row may bring a new column, so rows wait on disk until the header is known.
    with replacing(path) as file, tempfile.TemporaryFile(dir=folder) as spool:
        theirs, count = _spool(_answered(reader, annotate), spool)
        ours = _free_names(columns, theirs)
        if separator == "," and reader.report.separator == ";":  # as that user's Excel expects
            separator = ";"
        # Excel needs a byte-order mark to read UTF-8, and many programs trip over one.
        if separator and reader.report.from_spreadsheet:
            file.write("\ufeff")
        _write(file, _unspool(spool, count), theirs, ours, separator)
    return ours


def _answered(reader: "Reader", annotate: Annotate) -> Iterator[_Answered]:
    waiting: deque[dict[str, Any]] = deque()

    def documents() -> Iterator[Document]:
        for document, record in reader.with_records():
            waiting.append({"id": document.id or document.place} if record is None else record)
            yield document

    for values in annotate(documents()):
        record = waiting.popleft()
        if values is not None:
            yield record, values


def _spool(rows: Iterable[_Answered], spool: IO[bytes]) -> tuple[list[str], int]:
    import pickle

    names: dict[str, Any] = {}
    count = 0
    for row in rows:
        names.update(row[0])
        pickle.dump(row, spool)
        count += 1
    return list(names), count


def _unspool(spool: IO[bytes], count: int) -> Iterator[_Answered]:
    import pickle

    spool.seek(0)
    return (pickle.load(spool) for _ in range(count))


def _free_names(wanted: Sequence[str], theirs: list[str]) -> list[str]:
    taken = {name.strip().casefold() for name in theirs}
    names = []
    for name in wanted:
        free, attempt = name, 0
        while free.casefold() in taken:
            attempt += 1
            free = f"predicted_{name}" + (f"_{attempt}" if attempt > 1 else "")
        taken.add(free.casefold())
        names.append(free)
    return names


def _write(
    file: IO[str],
    rows: Iterable[_Answered],
    theirs: list[str],
    ours: list[str],
    separator: str | None,
) -> None:
    import csv

    if separator is None:
        for record, values in rows:
            file.write(_json(record | dict(zip(ours, values, strict=True))).decode() + "\n")
        return
    writer = csv.writer(file, delimiter=separator)
    writer.writerow(map(cell, theirs + ours))
    for record, values in rows:
        writer.writerow(map(cell, [*map(record.get, theirs), *values]))


def _json(value: object) -> bytes:
    import orjson

    try:
        return orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # An integer of over 64 bits, or very deep nesting.
        import json

        return json.dumps(value, default=str).encode()
