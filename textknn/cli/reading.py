"""The options that say how to read sources."""

import functools

import click

from textknn.cli.command import READING, shared_option
from textknn.cli.options import option_group
from textknn.readers import FORMATS

_option = functools.partial(shared_option, READING)
with_encoding = _option(
    "--encoding", metavar="NAME", help="How the letters are stored, such as cp1252."
)
with_ocr = _option(
    "--ocr/--no-ocr", default=None, help="Read scans with tesseract.  [default: as the index did]"
)
with_reading = option_group(
    "reading",
    dict,
    format=_option(
        "--format",
        type=click.Choice(FORMATS),
        metavar="NAME",
        help=f"Read files as this, whatever their names say: {', '.join(FORMATS)}.",
    ),
    encoding=with_encoding,
    text_columns=_option(
        "--text-column",
        "text_columns",
        metavar="NAME",
        multiple=True,
        help="A column of text, by name or number. Repeat it for several.",
    ),
    label_column=_option(
        "--label-column",
        metavar="NAME",
        help="The column of labels, or several 0/1 columns as A,B,C.",
    ),
    label_separator=_option(
        "--label-separator",
        metavar="TEXT",
        help="What stands between several labels in a cell; none keeps cells whole.",
    ),
    id_column=_option(
        "--id-column", metavar="NAME", help="The column that gives each row its own name or number."
    ),
    lines=_option("--lines", is_flag=True, help="Each line of plain text is a document."),
    table=_option("--table", metavar="NAME", help="The table to read from a SQLite database."),
    sql=_option("--sql", metavar="QUERY", help="A query to read from a SQLite database."),
    attachments=_option(
        "--attachments/--no-attachments",
        default=None,
        help="Also read the documents attached to mail.  [default: as the index did]",
    ),
    ocr=with_ocr,
    label_depth=_option(
        "--label-depth",
        type=click.IntRange(1),
        metavar="N",
        help="Take N levels of folders as the label, as in Personal/Car.  [default: 1]",
    ),
)
