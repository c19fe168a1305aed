"""A reader that is narrowed with `filter` is written like the reader itself."""

import csv

import pytest

import textknn


@pytest.fixture
def narrowed(tmp_path):
    (tmp_path / "new.csv").write_text("city;text\nRome;red apple\nOslo;green pear\nBern;red car\n")
    reader = textknn.read(tmp_path / "new.csv", labelled=False, text_columns="text")
    with textknn.Index() as index:
        index.add(["apple", "car"], ["fruit", "vehicle"])
        yield index, reader.filter(lambda document: "red" in document.text)


def cities(path):
    with open(path, newline="") as file:
        return {row["city"]: row["label"] for row in csv.DictReader(file, delimiter=";")}


def test_its_rows_keep_their_columns(tmp_path, narrowed):
    textknn.classify_table(*narrowed, tmp_path / "answers.csv")
    assert cities(tmp_path / "answers.csv") == {"Rome": "fruit", "Bern": "vehicle"}
    textknn.pick(*narrowed, 5, output=tmp_path / "picks.csv")
    assert cities(tmp_path / "picks.csv") == {"Rome": "", "Bern": ""}


def test_its_file_is_not_overwritten(tmp_path, narrowed):
    with pytest.raises(textknn.UsageError, match="is an input"):
        textknn.classify_table(*narrowed, tmp_path / "new.csv")
