"""Guesses which columns hold the text and the labels: by their names, else by their cells."""

from textknn.readers.tables.marks import heading_key
from textknn.readers.tables.sniffing.profile import (
    BODIES,
    SAMPLE_ROWS,
    TITLES,
    ColumnProfile,
    LabelRank,
)

_ROWS_TO_JUDGE_REPEATS = 10
_CAPTION_WORDS = 8  # Texts that are shorter on average may only describe the figures beside them.


def guess_texts(columns: list[ColumnProfile], has_label: bool) -> list[str]:
    """The columns whose cells, joined, are the text. `has_label` says that none is the label."""
    usable = [c for c in columns if c.is_text and c.label_rank is None and not c.is_bookkeeping]
    # A title is recognised by its name alone, so a row's text does not depend on the other rows.
    bodies = [c for c in usable if c.words in (["description"], ["body"]) and not c.repeats]
    titles = [c for c in usable if c.words[-1] in TITLES or (bodies and c.words == ["summary"])]
    chosen = [c for c in columns if heading_key(c.name) == "text" and not c.is_nested]
    if not chosen:
        if titles and bodies:  # These are tickets or posts, on which others wrote the comments.
            usable = [c for c in usable if c.words[-1] not in ("comment", "comments")]
        # A column called "email" can hold addresses, and one called "content" a category.
        usable = [c for c in usable if not c.is_address] or usable
        named = [c for c in usable if c.words[-1] in BODIES]
        chosen = [c for c in named if c.is_prose and not c.repeats]
        if not chosen:
            prose = [c for c in usable if c.is_prose]
            varied = [c for c in prose if not c.repeats]
            # Single words that repeat are labels, even in a table that has lost its text.
            words = [c for c in usable if not c.repeats or c.mean_words > 1 or len(columns) == 1]
            likeliest = varied or [c for c in prose if c in named] or prose or named or words
            chosen = [c for c in varied if not c.is_sparse]
            chosen += sorted(likeliest, key=lambda column: column.length)[-1:]
        chosen += bodies if titles else []
    others = [c for c in columns if c not in chosen + titles]
    needed_as_label = not has_label and not guess_labels(others)
    chosen += [c for c in titles if not (needed_as_label and c.repeats)]
    # Titles lead, so that a file with its columns in another order gives the same text.
    ordered = sorted((c for c in columns if c in chosen), key=lambda c: c not in titles)
    return [column.name for column in ordered]


def guess_labels(columns: list[ColumnProfile]) -> list[str]:
    """The columns that are equally likely to hold the labels."""
    ranks = {c.name: c.label_rank for c in columns if c.label_rank is not None}
    best = min(ranks.values(), default=LabelRank(0, False))
    named = [name for name, rank in ranks.items() if rank == best]
    # "Category" and "Gold label" settle it. "Status Category" cannot overrule the other columns.
    if named and (best.group == 0 or not best.has_other_words):
        return named
    columns = [c for c in columns if c.cells and not (c.is_bookkeeping or c.is_nested)]
    possible = [c for c in columns if c.repeats or _could_be_labels(c)]
    likely = [
        c
        for c in possible
        if not c.is_sparse and (c.repeats or len(c.cells) >= _ROWS_TO_JUDGE_REPEATS)
    ]
    if named:
        return list(dict.fromkeys(named + [c.name for c in likely if c.repeats]))
    if all(column.is_flag for column in likely):  # A rare label's column may be mostly empty.
        likely = [column for column in columns if column.is_flag]
    return [column.name for column in likely or possible]


def _could_be_labels(column: ColumnProfile) -> bool:
    """Labels seldom repeat in a short table, among very many classes, or if they are measured."""
    cells = column.cells
    if column.is_numeric and len(cells) > 2 and all(map(str.isdecimal, cells)):
        numbers = [float(cell) for cell in cells]
        if numbers == [numbers[0] + step for step in range(len(cells))]:
            return False
    return (
        len(cells) < _ROWS_TO_JUDGE_REPEATS
        or (column.distinct < min(len(cells), 0.9 * SAMPLE_ROWS) and not column.is_prose)
        or (column.is_numeric and any("." in cell for cell in cells))
    )


def is_text_table(texts: list[ColumnProfile], others: list[ColumnProfile]) -> bool:
    """Whether each row is a text, and not a line of a budget or an invoice."""
    if any(heading_key(column.name) == "text" for column in texts):
        return True
    figures = [c for c in others if c.is_numeric and not (c.is_flag or c.is_bookkeeping)]
    names = {column.words[-1] for column in texts} & (BODIES | TITLES)
    # A review may come with a rating. An invoice or a bank statement has a "description" too.
    figures_allowed = 1 if names - {"description"} else 0
    if len(figures) > figures_allowed and sum(c.mean_words for c in texts) < _CAPTION_WORDS:
        return False
    return bool(names) or any(column.is_prose for column in texts)
