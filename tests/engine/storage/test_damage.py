"""A damaged or foreign file gives an error: never a crash, and never another answer."""

import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import numpy as np
import pytest
from helpers import made_up, outcome

from textknn import DamagedIndexError, Index, StorageError, TextKNNError
from textknn.engine.storage.connection import Connection, checksum
from textknn.engine.storage.schema import FORMAT_VERSION, PAGE_BYTES

QUERIES = made_up(9, 12, words=800)[0]
USES = [
    lambda index: (outcome(index, QUERIES), [a.confidence for a in index.classify_many(QUERIES)]),
    lambda index: outcome(index, QUERIES[:2], metric="manhattan", norm="max"),
    lambda index: [n.snippet for n in index.neighbors(QUERIES[0])],
    lambda index: (list(index.postings("w3")), index.info().labels, index.info().settings),
    lambda index: list(index.export()),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("original") / "index.db") as index:
        texts, labels = made_up(1, 1500, words=800, longest=20)
        index.add(texts[:1400], labels[:1400], range(1400))
        index.add(texts[1400:], labels[1400:])
        index.forget(texts[:50])
    return index.path


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copy(original, tmp_path / "index.db")


def damage(data, rng):
    used = [at for at in rng.sample(range(len(data)), 50) if any(data[at : at + 8])]
    header = rng.randrange(0, len(data), PAGE_BYTES) + rng.randrange(120)
    at, kind = rng.choice([used[0], used[0], header]), rng.randrange(6)
    if kind < 2:
        data[at] ^= 1 << rng.randrange(8)
    elif kind < 4:
        size = min(rng.choice([1, 4, 64, 4096]), len(data) - at)
        data[at : at + size] = rng.randbytes(size) if kind == 2 else bytes(size)
    elif kind == 4:
        one, other = (rng.randrange(0, len(data), PAGE_BYTES) for _ in range(2))
        data[one : one + PAGE_BYTES] = data[other : other + PAGE_BYTES]
    else:
        del data[at:]


def test_random_corruptions(original, copy, trials):
    with Index(original) as index:
        expected = [use(index) for use in USES]
    outcomes = Counter()
    for seed in range(trials(60, 1000)):
        data = bytearray(original.read_bytes())
        damage(data, random.Random(seed))
        copy.write_bytes(data)
        with Index(copy) as index:
            refused = False
            for use, right in zip(USES, expected, strict=True):
                try:
                    assert use(index) == right, seed
                except TextKNNError:
                    refused = True
            if refused:
                with pytest.raises(StorageError):
                    index.check()
            outcomes[refused] += 1
            with suppress(TextKNNError):
                index.add([QUERIES[0], "new words"], ["a", "d"], [7, 9000])
                index.forget(label="b")
    # Any other damage fell on bytes that no answer reads, and so changed none.
    assert outcomes[True] >= 0.7 * outcomes.total()


def edit(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def test_forged_chunks_with_good_checksums_cannot_crash_a_kernel(original, copy, trials):
    with Index(original) as index, index._runtime.snapshot() as snapshot:
        columns = [c for c in snapshot.manifest.all_arrays if c.size]
    caught = Counter()
    for seed in range(trials(60, 600)):
        rng = random.Random(seed)
        shutil.copy(original, copy)
        column = rng.choice(columns)
        ((data,),) = edit(copy, "SELECT data FROM chunks WHERE number = ?", column.first_row)
        data = bytearray(data)
        for _ in range(rng.choice([1, 30, len(data)])):
            data[rng.randrange(len(data))] = rng.choice([0, 255, 128, rng.randrange(256)])
        forged = bytes(data), checksum(data, column.seed), column.first_row
        edit(copy, "UPDATE chunks SET data = ?, checksum = ? WHERE number = ?", *forged)
        with Index(copy) as index, np.errstate(all="ignore"):
            for use in USES[:4]:
                with suppress(DamagedIndexError):
                    use(index)
            try:
                index.check()
            except DamagedIndexError:
                caught[True] += 1
            else:
                caught[False] += 1
    # The rest fall on deleted texts, or change a norm's last digits.
    assert caught[True] >= 0.85 * caught.total()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE labels SET name = 'z' WHERE name = 'a'",
        "UPDATE documents SET label = 'b' WHERE label = 'a'",
        "UPDATE manifest SET state = replace(state, 'words', 'pairs')",
        "DELETE FROM documents WHERE number > 100",
        "DELETE FROM chunks WHERE number % 3 = 0",
        "DELETE FROM documents WHERE rowid NOT IN "
        "(SELECT min(rowid) FROM documents GROUP BY text_id)",
        "DELETE FROM texts",
        "DROP TABLE chunks",
    ],
)
def test_edits_by_other_programs_are_noticed(copy, statement):
    edit(copy, statement)
    with Index(copy) as index:
        for use in USES[0], Index.check:
            with pytest.raises(DamagedIndexError):
                use(index)


@pytest.mark.parametrize("kind", ["text", "database", "newer"])
def test_a_foreign_file_is_refused_and_left_alone(copy, kind):
    if kind == "newer":
        edit(copy, f"PRAGMA user_version={FORMAT_VERSION + 1}")
    else:
        copy.write_text("my notes\n" * 500 if kind == "text" else "")
    if kind == "database":
        edit(copy, "CREATE TABLE mine (x)")
    before = copy.read_bytes()
    message = f"format version {FORMAT_VERSION + 1}" if kind == "newer" else "not a textknn index"
    with Index(copy) as index:
        for use in lambda: index.classify("x"), lambda: index.add(["x"], ["a"]):
            with pytest.raises(StorageError, match=message):
                use()
    assert copy.read_bytes() == before


@pytest.mark.parametrize("code", ["PERM", "PROTOCOL", "NOLFS", "FULL", "BUSY", "CORRUPT"])
def test_a_failure_of_the_system_is_not_called_damage(tmp_path, code):
    error = sqlite3.OperationalError()
    error.sqlite_errorcode = getattr(sqlite3, f"SQLITE_{code}")
    (tmp_path / "a.db").touch()
    connection = Connection(tmp_path / "a.db", "a.db")
    with closing(connection), pytest.raises(TextKNNError) as raised, connection.translated():
        raise error
    assert isinstance(raised.value, DamagedIndexError) == (code == "CORRUPT")
