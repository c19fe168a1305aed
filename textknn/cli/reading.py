"""The options that say how to read sources."""

import click

from textknn.cli.options import count_option, option_group, single
from textknn.readers import FORMATS

with_reading = option_group(
    "reading",
    dict,
    format=click.option(
        "--format",
        type=click.Choice(FORMATS),
        metavar="NAME",
        help=f"Read files as this, whatever their names say: {', '.join(FORMATS)}.",
    ),
    encoding=click.option("--encoding", metavar="NAME", help="[default: detected]"),
    text_columns=click.option(
        "--text-column",
        "text_columns",
        metavar="NAME",
        multiple=True,
        help="A column of text, by name or number. Repeatable.",
    ),
    label_column=single(
        "--label-column",
        metavar="NAME",
        help="The column of labels, or several 0/1 columns as A,B,C.",
    ),
    label_separator=single(
        "--label-separator",
        metavar="TEXT",
        help="What stands between several labels in a cell; none keeps cells whole.",
    ),
    id_column=single("--id-column", metavar="NAME", help="The column of ids."),
    lines=click.option("--lines", is_flag=True, help="Each line of plain text is a document."),
    table=single("--table", metavar="NAME", help="The table to read from a SQLite database."),
    sql=single("--sql", metavar="QUERY", help="A query to read from a SQLite database."),
    attachments=click.option(
        "--attachments/--no-attachments",
        default=None,
        help="Also read the documents attached to mail. The index remembers this.",
    ),
    ocr=click.option(
        "--ocr/--no-ocr", default=None, help="Read scans with tesseract. The index remembers this."
    ),
    label_depth=count_option(
        "--label-depth",
        help="Take N levels of folders as the label, as in Personal/Car.  [default: 1]",
    ),
)
