"""An index of each released format opens whole. fixtures/make.py writes the fixtures, once."""

import contextlib
import itertools
import json
import lzma
import os
import runpy
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from helpers import ROOT, invoke, made_up, outcome

import textknn
from textknn import Changes, Index, StorageError
from textknn.engine.storage.connection import checksum, file_uri
from textknn.engine.storage.schema import FORMAT_VERSION

FIXTURES = ROOT / "tests" / "fixtures"
VERSIONS = range(1, FORMAT_VERSION)  # A format gets its fixture when it is released.
KINDS = ["plain.db", "chars.db", "multi.db", "regression.db", "shards"]
EVERY_INDEX = [*itertools.product(VERSIONS, KINDS), (2, "embeddings.db"), (2, "embeddings-shards")]
opened = runpy.run_path(str(FIXTURES / "make.py"))["open_index"]


def unpack(version, folder):
    with tarfile.open(FIXTURES / f"v{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with contextlib.closing(sqlite3.connect(folder / "sources.db")) as db, db:
        db.execute("UPDATE sources SET path = replace(path, '/sources', ?)", [str(folder)])
    return json.loads((folder / "answers.json").read_text())


def assert_recorded_answers(index, recorded):
    queries = recorded["queries"]
    by_words = index.neighbors_many(queries, 3, word_share=1)  # That is what was recorded.
    found = zip(index.classify_many(queries), by_words, strict=True)
    for (answer, near), expected in zip(found, recorded[index.path.name], strict=True):
        numbers = [answer.value or 0, answer.confidence or 0, *(n.similarity for n in near)]
        assert json.loads(json.dumps(answer.label)) == expected["label"]
        assert [neighbor.id for neighbor in near] == expected["neighbors"]
        assert numbers == pytest.approx(expected["numbers"], rel=1e-4, abs=1e-4)
        assert answer.scores == pytest.approx(expected["scores"], abs=1e-4)


def layout(path):
    """The columns of each table and index."""
    fields = {"table": "name, type, pk", "index": "seqno, name"}
    with contextlib.closing(sqlite3.connect(path)) as db:
        return {
            name: sorted(db.execute(f"SELECT {fields[kind]} FROM pragma_{kind}_info(?)", [name]))
            for kind, name in db.execute("SELECT type, name FROM sqlite_schema")
        } | {"version": db.execute("PRAGMA user_version").fetchone()}


@pytest.mark.parametrize(("version", "kind"), EVERY_INDEX)
def test_it_gives_the_recorded_answers_and_takes_a_change(version, kind, tmp_path):
    recorded = unpack(version, tmp_path)
    with opened(tmp_path / kind) as index:
        index.check()
        assert_recorded_answers(index, recorded)
        index.add(["zebra crossing"], [7], ["new"])
        assert index.neighbors("zebra")[0].id == "new"
        assert index.forget(ids=["new"]) == 1
        index.compact()
        index.check()
        assert_recorded_answers(index, recorded)


@pytest.mark.parametrize("version", VERSIONS)
def test_it_answers_from_a_read_only_folder(version, tmp_path, monkeypatch):
    recorded = unpack(version, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    if os.geteuid() == 0:  # Root may write anywhere, so it is told that it may not.
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    try:
        for kind in KINDS:
            with opened(tmp_path / kind) as index:
                assert_recorded_answers(index, recorded)
                index.check()
                assert before.keys() == set(filter(os.path.isfile, tmp_path.rglob("*")))
        with Index(tmp_path / "plain.db") as index, pytest.raises(StorageError, match="read-only"):
            assert len(list(index.export())) == len(index)
            index.add(["x"], ["a"])
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
    assert all(path.read_bytes() == data for path, data in before.items())


def test_the_migration_gives_the_tables_of_a_new_index_or_nothing(tmp_path):
    unpack(1, tmp_path)
    before = layout(tmp_path / "plain.db")
    with Index(tmp_path / "plain.db") as old, Index(tmp_path / "new.db") as new:
        assert old.forget(ids=[1], dry_run=True) == 1
        assert layout(old.path) == before
        assert len(list(old.export())) == len(old)
        for index in old, new:
            index.add(["x"], ["a"])
    assert layout(old.path) == layout(new.path) != before


@pytest.fixture
def sources(tmp_path, monkeypatch):
    unpack(1, tmp_path)
    monkeypatch.chdir(tmp_path)
    with Index("sources.db") as index:
        yield index
        index.check()


@pytest.mark.parametrize("typed", ["mail", "./mail/", "absolute"])
def test_format_1_files_that_are_read_better_keep_their_corrections(sources, tmp_path, typed):
    count, folder = len(sources), tmp_path / "mail" if typed == "absolute" else typed
    assert sources.add_documents(textknn.read(folder, attachments=True)) == Changes(replaced=6)
    assert sources.add_documents(textknn.read("junk.mbox", label="spam")) == Changes(replaced=3)
    assert len(sources) == count
    labels = {
        word: sources.neighbors(f"attached{word}")[0].label
        for word in ("spam0", "spam1", "ham0", "ham1", "spam7", "spam8")
    }
    assert [word for word in labels if labels[word] == "corrected"] == ["spam0", "ham1", "spam8"]
    assert sources.add_documents(textknn.read(folder), sync=True) == Changes(unchanged=6)


def test_a_format_1_folder_that_has_moved_gains_no_duplicates(sources, tmp_path):
    moved = (tmp_path / "mail").rename(tmp_path / "post")
    (moved / "ham" / "2.eml").unlink()
    changes = sources.add_documents(textknn.read(moved, attachments=True), sync=True)
    assert changes == Changes(replaced=5, gone=1, removed=1)
    assert sources.info().labels["corrected"] == 3


@pytest.mark.parametrize("name", ["sources.db", "sources-shards"])
def test_format_2_keeps_its_corrections_picks_and_sources(tmp_path, monkeypatch, name):
    unpack(2, tmp_path)  # The shards' sources seem to have moved here, and the file's have not.
    monkeypatch.chdir(tmp_path)
    with opened(tmp_path / name) as index:
        before = sorted(index.documents(), key=repr)
        assert {d.text: d.picked for d in before if d.picked} == {
            "lunch today": "random",
            "win big": "hard",
        }
        index.compact()
        after = sorted(index.documents(), key=repr)
        assert [d._replace(checked=None) for d in after] == before
        assert [d.label for d in after if d.checked] == ["corrected"] * 3
        assert index._runtime.stats.provenances == {"random": 1, "hard": 1}
        read = textknn.read
        for reader in read("mail", "tables", "picks.csv"), read("junk.mbox", label="spam"):
            changes = index.add_documents(reader, sync=True)
            assert (changes.added, changes.relabelled, changes.gone) == (0, 0, 0)
        assert index.add_documents(read("jan.csv", id_column="id")) == Changes(unchanged=2)
        assert (index.info().labels["corrected"], len(index)) == (3, len(before))
        shutil.rmtree("tables")
        assert index.forget(paths="tables/east.csv") == 1
        index.check()


KILLED = """
import os, sys
from textknn import Index
from textknn.cluster import ShardedIndex
from textknn.engine.storage.connection import Connection

path, left, run = sys.argv[1], int(sys.argv[2]), Connection.run

def dying(*arguments):
    global left
    if (left := left - 1) == 0:
        os.kill(os.getpid(), 9)
    return run(*arguments)

Connection.run = dying
index = ShardedIndex(path, client=False) if os.path.isdir(path) else Index(path)
index.add(["zebra crossing"], ["new"])
print(-left)
"""


@pytest.mark.parametrize("kind", ["plain.db", "shards"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_kill_during_the_migration_loses_nothing(version, kind, tmp_path, trials):
    def add(folder, statements):
        recorded = unpack(version, folder)
        command = [sys.executable, "-c", KILLED, folder / kind, str(statements)]
        variables = os.environ | {"TMPDIR": str(tmp_path)}
        return recorded, subprocess.run(command, capture_output=True, env=variables)

    total, kills = int(add(tmp_path / "whole", 0)[1].stdout), trials(2, 30)
    for statements in range(total // (kills + 1), total - 20, total // (kills + 1)):
        recorded, run = add(folder := tmp_path / str(statements), statements)
        assert run.returncode == -signal.SIGKILL
        with opened(folder / kind) as index:
            index.check()
            assert_recorded_answers(index, recorded)
            assert index.add(["zebra crossing"], ["new"]).added == 1
            index.check()


def test_a_format_1_file_is_not_taken_for_one_whose_path_ends_alike(sources, tmp_path):
    (tmp_path / "mail/spam/0.eml").unlink()
    (tmp_path / "mail/0.eml").write_text("Subject: loans\n\ncheap loans at once\n")
    changes = sources.add_documents(textknn.read("mail", label="spam"))
    assert (changes.added, changes.replaced, changes.gone) == (1, 0, 1)


def test_a_format_1_mailbox_that_was_refilled_replaces_nothing(sources, tmp_path):
    envelope = "From someone@example.org Mon Jan  1 00:00:00 2024\n"
    (tmp_path / "junk.mbox").write_text(f"{envelope}Subject: loans\n\ncheap loans at once\n\n" * 2)
    assert sources.add_documents(textknn.read("junk.mbox", label="spam")) == Changes(
        added=2, gone=3
    )


def test_a_format_1_table_does_not_restore_a_replaced_text(sources, tmp_path):
    assert sources.add_documents(textknn.read("jan.csv", id_column="id")) == Changes(unchanged=2)
    assert sources.neighbors("fire")[0].id == "1"
    for table, word in ("feb.csv", "smoking"), ("jan.csv", "jammed"):
        (tmp_path / table).write_text(f"id,text,label\n1,printer is {word},hardware\n")
        assert sources.add_documents(textknn.read(table, id_column="id")).replaced == 1
        assert sources.neighbors(word)[0].id == "1"


def test_what_a_pipe_gave_to_format_1_is_never_gone(sources):
    changes = sources.add_documents([textknn.Document("more", "ham", source="-")], sync=True)
    assert changes == Changes(added=1)
    assert sources.classify("piped").label == "ham"


def test_a_threshold_from_format_2_is_called_unchecked_until_it_is_removed(tmp_path):
    unpack(2, tmp_path)
    db = "--db", tmp_path / "plain.db"
    with contextlib.closing(sqlite3.connect(db[1])) as old, old:
        state = json.loads(old.execute("SELECT state FROM manifest").fetchone()[0])
        state["settings"]["query_options"]["min_confidence"] = 0.7
        text = json.dumps(state)
        old.execute("UPDATE manifest SET state = ?, checksum = ?", [text, checksum(text.encode())])

    def is_warned():
        result = invoke("classify", "--text", "zebra", *db)
        assert result.exit_code == 0
        return "from an earlier version" in result.stderr

    assert is_warned()
    with Index(db[1]) as index:
        index.add(*made_up(0, 300))
    assert is_warned()
    invoke("tune", "--min-confidence", 0, *db)
    assert not is_warned()


def test_rebuilding_brings_format_1_up_to_date(tmp_path):
    queries = unpack(1, tmp_path)["queries"]
    with Index(tmp_path / "plain.db") as old, Index() as fresh:
        fresh.add_documents(old.documents())
        assert outcome(old, queries) != outcome(fresh, queries)
        old.rebuild()
        assert outcome(old, queries) == outcome(fresh, queries)
        old.check()


@pytest.mark.parametrize("version", VERSIONS)
def test_one_shard_is_refused_and_its_folder_named(version, tmp_path):
    unpack(version, tmp_path)
    shard = next((tmp_path / "shards").glob("*.db"))
    (tmp_path / "link.db").symlink_to(shard)
    for path in shard, tmp_path / "link.db":
        with pytest.raises(StorageError, match=f"one shard.*{shard.parent}$"):
            Index(path)


def test_a_format_1_export_is_as_it_was(tmp_path):
    (tmp_path / "old.db").write_bytes(lzma.decompress((FIXTURES / "v1.db.xz").read_bytes()))
    rows = list(map(json.loads, (FIXTURES / "v1.jsonl").read_text().splitlines()))
    with Index(tmp_path / "old.db") as old:
        assert json.loads(json.dumps(list(old.export()))) == rows


def test_only_a_migration_imports_sqlite_utils():
    program = (
        "import sys, textknn; index = textknn.Index(); index.add(['a b'], ['x']); "
        "index.classify('a'); print({'sqlite_utils', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (PureWindowsPath(r"\\server\share\a b.db"), "file:////server/share/a%20b.db"),
        (PureWindowsPath(r"C:\data\a.db"), "file:///C:/data/a.db"),
        (PurePosixPath("/data/a#b?.db"), "file:///data/a%23b%3F.db"),
    ],
)
def test_a_path_as_a_uri_has_no_host(path, uri):
    assert file_uri(path) == uri


def test_sqlite_accepts_the_form_of_a_network_path(tmp_path):
    with Index(tmp_path / "a #b?.db") as index:
        index.add(["x"], ["a"])
    uri = file_uri(PurePosixPath(f"/{index.path}"))
    assert uri.startswith("file:////")
    with contextlib.closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as db:
        assert db.execute("SELECT count(*) FROM documents").fetchone() == (1,)
