"""An open index, such as a server's, follows a link that is pointed at another."""

import os

import pytest

from textknn import Index
from textknn.cluster import ShardedIndex


@pytest.mark.parametrize("shards", [False, True])
@pytest.mark.parametrize(("path", "target"), [("current", "{}/a.db"), ("current/a.db", "{}")])
def test_a_repointed_link_is_followed(tmp_path, path, target, shards):
    def open_index(path):
        return ShardedIndex(path, shards=2, client=False) if shards else Index(path)

    for name in "old", "new":
        (tmp_path / name).mkdir()
        with open_index(tmp_path / name / "a.db") as index:
            index.add(["some words"], [name])
    os.symlink(target.format("old"), tmp_path / "current")
    with open_index(tmp_path / path) as index:
        assert index.classify("words").label == "old"
        os.symlink(target.format("new"), tmp_path / "next")
        os.replace(tmp_path / "next", tmp_path / "current")
        assert index.classify("words").label == "new"
        index.add(["more words"], ["new"])
    with open_index(tmp_path / "old/a.db") as old, open_index(tmp_path / "new/a.db") as new:
        assert (len(old), len(new)) == (1, 2)
