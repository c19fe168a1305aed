"""The notes that `index` prints about what it has built."""

import pytest
from helpers import invoke


@pytest.mark.parametrize(
    ("picks", "counted"),
    [
        ({"hard": 40}, 0),
        ({"hard": 40, "random": 29}, 29),
        ({"hard": 40, "random": 30}, None),
        ({"hard": 2, "": 40}, None),  # So few hard picks leave the rest a fair sample.
        ({"random": 5, "": 5}, None),
    ],
)
def test_too_few_random_picks_are_noted(tmp_path, picks, counted):
    kinds = [kind for kind, count in picks.items() for _ in range(count)]
    rows = [f"topic{n % 2} word{n},label{n % 2},{kind}\n" for n, kind in enumerate(kinds)]
    (tmp_path / "round.csv").write_text("text,label,picked\n" + "".join(rows))
    result = invoke("index", tmp_path / "round.csv", "--db", tmp_path / "new.db")
    assert result.exit_code == 0
    if counted is None:
        assert "random picks" not in result.stderr
    else:
        assert f"rests on {counted} of the 30 random picks" in result.stderr
