"""The commands of docs/labelling.md, with the labeller played from the true topics."""

import csv
import re
import shlex
from pathlib import Path

from helpers import ROOT, invoke
from tickets import TOPICS, tickets

from textknn.cli import main

PAGE = (ROOT / "docs" / "labelling.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def save(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def test_from_no_labels_to_routing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    known = list(TOPICS)[:4]
    pool, new = tickets(0, 1500, known), tickets(1, 300, known) | tickets(2, 30, ["parking"])
    for name, texts in ("tickets.csv", pool), ("new.csv", new):
        save(name, [{"ticket": f"{name[0]}{n}", "text": text} for n, text in enumerate(texts)])
    shown = {}
    for _, name, *arguments in map(shlex.split, "".join(blocks("sh")).splitlines()):
        if name == "label":  # It runs until it is stopped. The browser tests use it.
            assert main.commands[name].make_context(name, arguments).params["sources"]
            continue
        result = invoke(name, *arguments)
        assert result.exit_code == 0, result.stderr
        shown[name] = result.stdout
        if name == "pick":
            rows = rows_of(arguments[-1])
            assert not any(row["label"] for row in rows)
            save(arguments[-1], [row | {"label": pool[row["text"]]} for row in rows])

    assert "accuracy" in shown["evaluate"] and "password" in shown["keywords"]
    routed = [row for row in rows_of("routed.csv") if new[row["text"]] in known and row["label"]]
    assert len(routed) > 250
    assert sum(row["label"] == new[row["text"]] for row in routed) >= 0.95 * len(routed)
    assert set(re.findall(r"\w+", shown["discover"].splitlines()[0])) & {*TOPICS["parking"].split()}
    exec(*blocks("python"), {})
    assert "words=[" in capsys.readouterr().out
