"""Tells a column that names its documents' files from a column of texts."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from textknn.readers.context import STANDARD_INPUT, ReadContext, UnreadableError
from textknn.readers.layout import named_path
from textknn.readers.tables.marks import heading_key
from textknn.readers.tables.sniffing.profile import BODIES, ColumnProfile

_CELLS_TRIED = 20
_CAPTION_WORDS = 8  # A column of shorter phrases may only describe the files.
_DOCUMENT_NAME = re.compile(
    r"(?!.*://).{1,300}\.(?:pdf|docx?|pptx?|od[tp]|rtf|epub|txt|md|eml|msg|html?|xml|jpe?g|png|tiff?)",
    re.IGNORECASE,
)


def guess_file_column(columns: list[ColumnProfile], context: ReadContext) -> list[str]:
    """The column that names existing files, unless the table has the texts themselves too."""
    # A label may happen to be the name of a file, but labels repeat.
    found = next((c for c in columns if not c.repeats and _folder_with_files(c, context)), None)
    others = (column for column in columns if column is not found and not column.is_address)
    has_texts = any(c.words[-1] in BODIES or c.mean_words >= _CAPTION_WORDS for c in others)
    return [found.name] if found and not has_texts else []


def folder_of_files(name: str, values: Sequence[Any], context: ReadContext) -> str | None:
    """The folder from which a table's text column names files. None if it holds texts.

    Names of documents count even if the files are missing, as on a disk that is not mounted.
    Learning the names in their place would be a silent mistake.
    """
    if context.is_among_documents or heading_key(name) == "text":
        return None
    column = ColumnProfile(name, values[: 5 * _CELLS_TRIED])
    cells = column.cells[:_CELLS_TRIED]
    folder = _folder_with_files(column, context)
    if folder is None and _is_most(map(_DOCUMENT_NAME.fullmatch, cells)):
        folder = _folders(context)[0]
        context.note(f"to learn the names in {name!r} themselves, call that column 'text'")
    if folder is not None and context.in_folder:
        raise UnreadableError(context.file, "a table of files, which must be given by itself")
    return folder


def _is_most(tests: Iterable[object]) -> bool:
    passed = list(map(bool, tests))
    return 2 * sum(passed) > len(passed)


def _folders(context: ReadContext) -> list[str]:
    """Where a relative path may start: beside the table, or else in the working folder."""
    is_piped = context.source in (None, STANDARD_INPUT)
    return ["."] if is_piped else [os.path.dirname(context.file) or ".", "."]


def _folder_with_files(column: ColumnProfile, context: ReadContext) -> str | None:
    if context.is_among_documents or not column.is_text:
        return None
    cells = list(dict.fromkeys(column.cells))[:_CELLS_TRIED]
    for folder in _folders(context):
        exists = [os.path.isfile(named_path(folder, cell)) for cell in cells]
        if _is_most(exists) or (any(exists) and _is_most(map(_DOCUMENT_NAME.fullmatch, cells))):
            return folder
    return None
