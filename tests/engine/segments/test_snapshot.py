"""Reading a snapshot, and the stored form of its manifest."""

import json
import sqlite3

import pytest

from textknn import Index
from textknn.common.errors import DamagedIndexError
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.segments.snapshot import representative
from textknn.engine.storage.connection import checksum


def test_a_representative_is_chosen_as_if_from_all_the_copies():
    with Index() as index:
        index.add(["same"] * 6 + ["other"], list("abbcabc"), ids=list("7654321"))
        hashes = hashes_of(encode(["same", "absent", "other"]))
        with index._runtime.snapshot() as searcher:
            copies = searcher.describe(hashes, 3)
            found = searcher.representatives(hashes, 3)
    assert found == {h: (representative(each), len(each)) for h, each in copies.items()}
    assert sorted((d.text, d.label, d.id, count) for d, count in found.values()) == [
        ("oth", "c", "1", 1),
        ("sam", "b", "2", 6),
    ]


@pytest.mark.parametrize("path", ["postings.offsets", "forward.fences", "l2", "embeddings"])
def test_arrays_that_differ_in_length_are_refused(tmp_path, path):
    with Index(tmp_path / "i.db") as index:
        index.add(["one", "two"], ["a", "b"])
    connection = sqlite3.connect(tmp_path / "i.db", isolation_level=None)
    state = json.loads(connection.execute("SELECT state FROM manifest").fetchone()[0])
    array = state["segments"][0]
    for name in path.split("."):
        array = array[name]
    array["size"] += 8
    forged = json.dumps(state)
    connection.execute(
        "UPDATE manifest SET checksum = ?, state = ?", [checksum(forged.encode()), forged]
    )
    connection.close()
    with Index(tmp_path / "i.db") as index, pytest.raises(DamagedIndexError, match="settings"):
        index.classify("one")
