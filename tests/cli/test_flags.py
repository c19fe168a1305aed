import pytest

from textknn.cli.flags import with_flags


@pytest.mark.parametrize(
    ("library", "command_line"),
    [
        ("name one with `label_column=`", "name one with --label-column"),
        ("use `regression=True`, or lower `k=`", "use --regression, or lower -k"),
        ("built with `keep_text=False`", "built with --no-text"),
        ("use `vote='weighted'`", "use --vote weighted"),
        ("give `label_separator='#'`", "give --label-separator '#'"),
        ("run `textknn check`", "run `textknn check`"),
    ],
)
def test_a_message_names_flags_that_can_be_pasted_into_a_shell(library, command_line):
    assert with_flags(library) == command_line
