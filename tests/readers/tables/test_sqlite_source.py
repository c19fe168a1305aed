import contextlib
import gzip
import os
import re
import shlex
import sqlite3
import subprocess
import sys

import pytest
from helpers import ROOT, invoke
from reading import pairs

from textknn import Index
from textknn.common import limits
from textknn.common.errors import InputError, LimitError
from textknn.readers import read

ROWS = [(f"ticket number {n}", "ab"[n % 2]) for n in range(2_500)]


def run(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "app #1?.data"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute('CREATE TABLE "open ""tickets" (id INTEGER PRIMARY KEY, body, label)')
        connection.executemany('INSERT INTO "open ""tickets" VALUES (NULL, ?, ?)', ROWS)
    return path


def test_a_table_a_view_or_a_query(database):
    assert pairs(read(database)) == ROWS
    run(
        database,
        """CREATE TABLE users (name); CREATE VIEW few AS SELECT * FROM "open ""tickets" LIMIT 3""",
    )
    with pytest.raises(InputError, match=r"'users', 'few'.*`table=`"):
        list(read(database))
    assert pairs(read(database, table='OPEN "tickets')) == ROWS
    assert [(d.id, d.row) for d in read(database, table="few", labelled=False)][2] == ("3", 3)
    query = "SELECT CAST(upper(body) AS BLOB) AS text, id % 2 AS label, id, id FROM few"
    assert pairs(read(database, sql=query))[0] == ("TICKET NUMBER 0", "1")
    assert list(read(database, sql="SELECT * FROM few WHERE 0")) == []


def test_a_compressed_database(database, tmp_path):
    (tmp_path / "app.gz").write_bytes(gzip.compress(database.read_bytes()))
    assert pairs(read(tmp_path / "app.gz")) == ROWS


@pytest.mark.parametrize(
    "sql",
    [
        'DELETE FROM "open ""tickets" RETURNING *',
        "CREATE TABLE more (x)",
        "VACUUM INTO 'copy.db'",
        "ATTACH 'file:copy.db?mode=rwc' AS other",
        "PRAGMA journal_mode=WAL",
        "SELECT 1; SELECT 2",
        "SELEKT",
    ],
)
def test_nothing_is_written_whatever_the_query(database, tmp_path, monkeypatch, sql):
    monkeypatch.chdir(tmp_path)
    before = database.read_bytes()
    with pytest.raises(InputError, match="`sql=`"):
        list(read(database, sql=sql))
    assert database.read_bytes() == before and os.listdir() == [database.name]


def test_rows_are_streamed(database):
    endless = (
        "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT 'a' text, i label FROM n"
    )
    assert next(iter(read(database, sql=endless)))[:2] == ("a", "1")


def test_a_live_database_is_read_as_it_stood_and_keeps_its_locks(database):
    with contextlib.closing(sqlite3.connect(database, isolation_level=None, timeout=0)) as app:
        app.execute("PRAGMA journal_mode=WAL")
        app.execute("""INSERT INTO "open ""tickets" VALUES (NULL, 'only in the WAL', 'a')""")
        documents = iter(read(database))
        first = next(documents)
        app.execute('DELETE FROM "open ""tickets"')
        assert pairs([first, *documents]) == [*ROWS, ("only in the WAL", "a")]
        # Another process deletes the WAL when it closes, unless this one still holds its lock.
        script = f"import sqlite3; sqlite3.connect({str(database)!r}).execute('PRAGMA table_list')"
        subprocess.run([sys.executable, "-c", script], check=True)
        assert os.path.exists(f"{database}-wal")


def test_an_idle_database_in_wal_mode_is_left_as_it_was(database, tmp_path):
    run(database, "PRAGMA journal_mode=WAL")
    before = database.read_bytes(), database.stat().st_mtime_ns
    assert pairs(read(database)) == ROWS
    assert (database.read_bytes(), database.stat().st_mtime_ns) == before
    assert os.listdir(tmp_path) == [database.name]


def test_a_damaged_database_or_a_huge_cell_is_one_clear_error(database, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 2**20)
    with pytest.raises(LimitError, match="cell over the limit"):
        list(read(database, sql="SELECT hex(zeroblob(1000000)) AS text"))
    database.write_bytes(database.read_bytes()[:20_000])
    with pytest.raises(InputError, match="malformed"):
        list(read(database))


def test_among_documents_a_database_is_skipped(database, tmp_path):
    found = read(tmp_path, labelled=False)
    assert list(found) == [] and found.skipped == 1


def test_each_table_is_a_source_of_its_own(database, tmp_path):
    run(database, "CREATE TABLE closed AS SELECT 'an old one' AS text, 'c' AS label")
    for table in 'open "tickets', "closed":
        assert (
            invoke("index", database, "--table", table, "--sync", "--db", tmp_path / "i").exit_code
            == 0
        )
    with Index(tmp_path / "i") as index:
        assert len(index) == len(ROWS) + 1


def test_the_commands_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(
        "app.db",
        """CREATE TABLE tickets (id INTEGER PRIMARY KEY, subject, body, queue);
        INSERT INTO tickets VALUES (1, 'Card', 'my card is lost', 'cards'),
            (2, 'Parcel', 'where is the parcel', 'delivery'), (3, 'Help', 'a lost card', NULL)""",
    )
    for line in re.findall(r"^textknn (.*)", (ROOT / "docs/tables.md").read_text(), re.MULTILINE):
        assert invoke(*shlex.split(line)).exit_code == 0
    checked = read("new.xlsx", label_column="label", id_column="id")
    assert [document[:3] for document in checked] == [("Help\na lost card", "cards", "3")]
