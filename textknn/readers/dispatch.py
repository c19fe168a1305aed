"""Hands a file to the reader of its format. No format's reader may import this module."""

import functools
import os
import re
from codecs import BOM_UTF8
from contextlib import suppress
from pkgutil import resolve_name

from textknn.readers.content import Content, unix_line_ends
from textknn.readers.context import Batches, ReadContext, TextlessError, UnlabelledError
from textknn.readers.formats import BY_NAME, Format, recognise
from textknn.readers.layout import partition_label

_COMPRESSED_SUFFIX = re.compile(r"(?:\.(?:gz|bz2|xz))+\Z", re.IGNORECASE)
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_FASTTEXT = re.compile(rb"(?<!\S)__label__\S")
_SIDE_FILE_STARTS = (b"", b"\0\0", b"\x37\x7f", b"\xd9\xd5")  # of SQLite's WAL and journal
_MAYBE_TABLE = Format("table", "table", "tables.delimited:read_text_as_table")
_function = functools.cache(resolve_name)  # from a name such as "gzip:open"


def read_file(content: Content, context: ReadContext, known: Format | None = None) -> Batches:
    """Reads a file of any format. `known` is its format, if its folder or archive settles that."""
    with context.giving_up_on_error():
        found = recognise(context.file, content.head)
        while found.kind == "compression":
            content = content.decompressed(_function(found.reader))
            found = recognise(_COMPRESSED_SUFFIX.sub("", context.file), content.head)
        if found.kind in ("text", "document") and context.needs_labels:
            context = context._replace(label=partition_label(context))
        found = _choose(found, known, content.head, context)
        if found.kind == "unsupported":
            raise TextlessError(context.file, *found.refusal)
        if found.kind in ("text", "document") and context.needs_labels:
            raise UnlabelledError(context.file)
        context.report.formats |= {found.name, found.kind}
        read = _function(f"{__package__}.{found.reader}")
        if found.kind == "archive":
            yield from read(content, context, read_file)
        else:
            yield from read(content, context)


def is_open_database(path: str) -> bool:
    """Whether a file has a SQLite WAL or journal beside it, and so may be in use.

    Only SQLite may open such a file, since closing it here would drop this process's locks on it.
    """
    for suffix in ("-wal", "-journal"):
        side_file = os.path.realpath(path) + suffix
        if os.path.isfile(side_file):
            with suppress(OSError), open(side_file, "rb") as stream:
                if stream.read(2) in _SIDE_FILE_STARTS:
                    return True
    return False


def read_open_database(path: str, context: ReadContext) -> Batches:
    from textknn.readers.tables.sqlite import read_database

    context.report.formats |= {"sqlite", "table"}
    with context.giving_up_on_error():
        yield from read_database(os.path.realpath(path), context)


def _choose(found: Format, known: Format | None, head: bytes, context: ReadContext) -> Format:
    """Weighs what a file looks like against what the caller asked for."""
    asked = BY_NAME.get(context.options.format or "", known)
    if found.name in ("zip", "doc"):
        if known and known.zip_member:
            return known
        return asked if asked and asked.name == "xlsx" else found
    if found.kind not in ("text", "table") or found.name == "sqlite":
        return found
    if asked:
        return asked
    if found.name == "text" and (context.needs_labels or not context.in_folder):
        return _text_or_rows(unix_line_ends(head.removeprefix(BOM_UTF8)), context)
    return BY_NAME["text"] if found.kind == "text" and context.options.lines else found


def _text_or_rows(head: bytes, context: ReadContext) -> Format:
    """The format of a file that looks like text, but might be meant as many documents."""
    options = context.options
    is_plain = options.lines or (context.file.lower().endswith(".txt") and not context.needs_labels)
    if _JSON.match(head) and not is_plain:
        return BY_NAME["json"]
    lines = head.strip().split(b"\n", 20)[:20]
    if 2 * sum(bool(_FASTTEXT.search(line)) for line in lines) > sum(map(bool, lines)):
        return BY_NAME["fasttext"]
    if options.text_columns or options.label_column or options.id_column:
        return BY_NAME["csv"]
    if context.needs_labels and not context.in_folder:
        return _MAYBE_TABLE
    if len(lines) > 2 and not options.lines and all(b"\t" in line.strip() for line in lines[:-1]):
        context.note("this looks like a table; `format='tsv'` reads it as one")
    return BY_NAME["text"]
