"""No option is silently ignored, and help shows a command's own options first."""

import click
import pytest
from helpers import invoke

from textknn.cli import main

SINGLE_VALUED = [
    (name, option.opts[0], option.nargs * (not option.is_flag))
    for name, command in main.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not option.multiple
    if option.secondary_opts or not option.is_flag
]


def test_every_option_with_one_value_refuses_a_second():
    assert ("classify", "--db", 1) in SINGLE_VALUED
    for name, flag, values in SINGLE_VALUED:
        result = invoke(name, flag, *["1"] * values, flag, *["2"] * values, input="")
        assert result.exit_code and "can be given only once" in result.stderr, (name, flag)


def test_a_switch_cannot_be_both_on_and_off():
    result = invoke("classify", "--fast", "--exact")
    assert result.exit_code == 2 and "--fast or --exact can be given only once" in result.stderr


def test_a_filter_that_refuses_an_option_still_passes_the_message_on():
    result = invoke("filter", "--db", "a.db", "--db", "b.db", input="Subject: hello\n\ntext\n")
    assert (result.exit_code, result.stdout) == (75, "Subject: hello\n\ntext\n")


@pytest.mark.parametrize(
    ("used", "unused"),
    [
        ("forget --id 1", "--text-column body"),
        ("forget --label a", "--no-ocr"),
        ("classify --text hello", "--lines"),
        ("classify new.csv", "--random 3"),
        ("neighbors --text hello", "--encoding cp1252"),
        ("index --describe labels.txt", "--confirm"),
        ("index --describe labels.txt", "--format csv"),
        ("index --adapt pool.csv", "--label-column team"),
        ("classify new.csv", "--label-depth 2"),
        ("discover new.csv", "--label-separator ,"),
        ("rebuild", "--no-attachments"),
        ("evaluate --folds 3", "--label-column team"),
        ("tune", "--id-column id"),
        ("file --undo", "--min-confidence 0.5"),
        ("file --undo", "--vote majority"),
        ("file --undo", "--copy"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(tmp_path, monkeypatch, used, unused):
    monkeypatch.chdir(tmp_path)
    result = invoke(*used.split(), *unused.split())
    assert result.exit_code == 2
    assert "has no effect" in result.stderr and unused.split()[0] in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["pick", "label", "file"])
def test_help_puts_the_shared_options_under_their_own_headings(name):
    own, _, shared = invoke(name, "--help").stdout.partition("Reading options")
    assert 3 <= own.partition("Options:")[2].count("\n  -") <= 8
    assert shared.index("Search options") < shared.index("--metric") < shared.index("Index options")
    assert shared.index("Index options") < shared.index("--scheduler")
