"""One index under many threads, processes and users."""

import contextlib
import logging
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ROOT, made_up

from textknn import Index, MissingIndexError, StorageError, UsageError
from textknn.engine.storage import locks

FORK = multiprocessing.get_context("fork")
NOBODY = 65534


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index.db") as made:
        made.add(*made_up(0, 300))
        yield made


def write(index, name, seconds):
    """Each transaction adds a pair, so a reader that sees an odd number has seen half of one."""
    end, rounds = time.monotonic() + seconds, 0
    while time.monotonic() < end or not rounds:
        index.add([f"{name}x{rounds} w1", f"{name}y{rounds} w2"], [name, name])
        rounds += 1
        if rounds % 20 == 0:
            index.add(["passing w3", "passing w4"], [f"{name}passing"] * 2, replace=False)
            assert index.forget(label=f"{name}passing") == 2
    return rounds


def read(index, name, seconds):
    """Returns how many states it saw. On a busy machine, it waits longer for a first change."""
    end, seen = time.monotonic() + seconds, {0}
    while time.monotonic() < end + 60 * (len(seen) == 1):
        held = index.info()
        assert held.documents % 2 == 0 and held.documents == sum(held.labels.values())
        if rounds := held.labels.get(name, 0) // 2:
            assert index.classify(f"{name}y{rounds - 1}").label == name
        assert index.neighbors("w1 w2")
        seen.add(rounds)
    return len(seen)


@pytest.mark.parametrize("kind", ["processes", "threads"])
def test_four_readers_and_two_writers(index, kind, trials):
    seconds = trials(1, 60)
    with ProcessPoolExecutor(6, FORK) if kind == "processes" else ThreadPoolExecutor(6) as pool:
        writers = {name: pool.submit(write, index, name, seconds) for name in "pq"}
        readers = [pool.submit(read, index, name, seconds) for name in "pqpq"]
    rounds, states = [w.result() for w in writers.values()], [r.result() for r in readers]
    assert [index.info().labels[name] for name in writers] == [2 * count for count in rounds]
    assert min(states) > 1
    index.check()


def test_readers_that_always_overlap_do_not_make_the_wal_grow(index, monkeypatch):
    monkeypatch.setattr("textknn.engine.storage.transactions._LONG_WAL_BYTES", 2**20)
    done, longest = threading.Event(), 0

    def overlap():
        """Takes each snapshot before it lets go of the last."""
        with contextlib.ExitStack() as last:
            while not done.wait(0.03):
                with last.pop_all():
                    last.enter_context(index._runtime.snapshot())

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(overlap)
        try:
            for number in range(60):
                index.add([f"change{number}"], ["a"])
                longest = max(longest, os.path.getsize(f"{index.path}-wal"))
        finally:
            done.set()
        reader.result()
    assert 0 < longest < 2**21


def test_a_reader_that_holds_on_delays_few_changes(index, monkeypatch):
    monkeypatch.setattr("textknn.engine.storage.transactions._LONG_WAL_BYTES", 2**20)
    waits = []
    monkeypatch.setattr(
        "textknn.engine.storage.transactions.checkpoint", lambda _, s: waits.append(s)
    )
    for number in range(40):
        index.add([f"change{number}"], ["a"])
    assert 0 < sum(map(bool, waits)) <= 5


def create(path, name):
    with Index(path) as index:
        index.add([name], [name])


def test_processes_that_create_one_index_at_once(tmp_path):
    with ProcessPoolExecutor(4, FORK) as pool:
        for attempt in range(5):
            list(pool.map(create, [tmp_path / f"{attempt}.db"] * 4, "abcd"))
            with Index(tmp_path / f"{attempt}.db") as index:
                assert len(index) == 4


def test_a_reader_answers_and_a_writer_waits_during_a_long_run(index, caplog, monkeypatch):
    monkeypatch.setattr("textknn.engine.storage.locks._LONG_WAIT_SECONDS", 0.05)
    caplog.set_level(logging.INFO, "textknn")
    second = threading.Thread(target=index.add, args=(["second"], ["late"]))

    def slowly():
        yield from (f"first{n % 50} w{n}" for n in range(9_000))
        second.start()
        while "waiting for another writer" not in caplog.text:
            time.sleep(0.01)
        assert (len(index), index.classify("first1").label) == (300, None)

    index.add(slowly(), ["early"] * 9_000)
    second.join()
    assert [a.label for a in index.classify_many(["first1", "second"])] == ["early", "late"]


@pytest.mark.parametrize("fails", [False, True])
def test_during_the_first_run_a_reader_is_told_and_a_writer_waits(
    fails, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("textknn.engine.storage.locks._LONG_WAIT_SECONDS", 0.05)
    caplog.set_level(logging.INFO, "textknn")
    path = tmp_path / "index.db"
    second = threading.Thread(target=create, args=(path, "late"))

    def slowly():
        yield from (f"first{n % 50} w{n}" for n in range(9_000))
        second.start()
        while "waiting for another writer" not in caplog.text:
            time.sleep(0.01)
        with Index(path) as reader, pytest.raises(MissingIndexError, match="still being built"):
            reader.classify("first1")
        if fails:
            raise ZeroDivisionError

    with Index(path) as index:
        with pytest.raises(ZeroDivisionError) if fails else contextlib.nullcontext():
            index.add(slowly(), ["early"] * 9_000)
        second.join()
        assert index.info().labels == ({} if fails else {"early": 9_000}) | {"late": 1}
    assert os.listdir(tmp_path) == ["index.db"]


def give_up(path):
    def texts():
        yield "never"
        raise ZeroDivisionError

    with Index(path) as index, pytest.raises(ZeroDivisionError):
        index.add(texts(), ["never"])


def watch(path):
    end = time.monotonic() + 0.05
    while time.monotonic() < end:
        with Index(path) as index, contextlib.suppress(MissingIndexError):
            len(index)


@pytest.mark.parametrize("kind", ["processes", "threads"])
def test_first_runs_that_fail_disturb_nobody_and_leave_nothing(kind, tmp_path, trials):
    with ProcessPoolExecutor(5, FORK) if kind == "processes" else ThreadPoolExecutor(5) as pool:
        for attempt in range(trials(20, 400)):
            path, succeeds = tmp_path / "index.db", attempt % 2
            jobs = [pool.submit(job, path) for job in (watch, give_up, give_up, give_up)]
            jobs += [pool.submit(create, path, "kept")] if succeeds else []
            for job in jobs:
                job.result()
            if succeeds:
                with Index(path) as index:
                    assert index.info().labels == {"kept": 1}
                path.unlink()
            assert not os.listdir(tmp_path)


def test_a_failed_first_run_leaves_an_empty_file_as_it_was(tmp_path):
    (path := tmp_path / "index.db").touch()
    give_up(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["index.db"], b"")


def test_a_new_index_ignores_the_wal_of_a_deleted_one(index, tmp_path):
    with index._runtime.snapshot():  # A reader keeps the change in the WAL.
        index.add(["old"], ["old"])
        shutil.copy(f"{index.path}-wal", tmp_path / "new.db-wal")
    create(tmp_path / "new.db", "new")
    with Index(tmp_path / "new.db") as new:
        assert new.info().labels == {"new": 1}
        new.check()


def test_a_change_inside_a_change_is_refused(index):
    def texts():
        yield "outer"
        index.add(["inner"], ["a"])

    with pytest.raises(UsageError, match="inside another change"):
        index.add(texts(), ["a"])
    assert len(index) == 300


def test_a_copy_without_wal_mode_is_waited_for_and_takes_a_change(index, tmp_path):
    path = tmp_path / "copy.db"
    with contextlib.closing(sqlite3.connect(index.path)) as original:
        original.execute("VACUUM INTO ?", [str(path)])
    switching = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    switching.executescript("BEGIN EXCLUSIVE; CREATE TABLE passing (x)")
    threading.Timer(0.2, switching.close).start()
    with Index(path) as copy:
        assert len(copy) == 300
        assert copy.add(["later"], ["late"]).added == 1
        copy.check()


def test_an_index_that_is_deleted_during_a_change_is_no_success(index):
    def texts():
        yield "lost"
        index.path.unlink()

    with pytest.raises(StorageError, match="removed"):
        index.add(texts(), ["a"])


@pytest.mark.parametrize("change", [lambda i: i.add(["a"], ["b"]), lambda i: i.forget(["a"])])
def test_an_index_that_is_deleted_while_a_writer_waits_is_not_remade(index, change, monkeypatch):
    lock = locks.exclusive

    def delete_then_lock(*arguments):
        index.path.unlink()
        return lock(*arguments)

    monkeypatch.setattr(locks, "exclusive", delete_then_lock)
    with pytest.raises(MissingIndexError):
        change(index)
    assert not index.path.exists()


def test_an_open_index_works_in_a_forked_child_and_outlives_it():
    with Index() as index:
        index.add(*made_up(0, 300))
        queries = made_up(1, 100)[0]
        expected = list(index.classify_many(queries))

        def child():
            assert list(index.classify_many(queries)) == expected
            index.add(["from the child"], ["child"])
            index.close()

        forked = FORK.Process(target=child)
        forked.start()
        forked.join(60)
        assert forked.exitcode == 0
        assert index.classify("child").label == "child"


def test_a_child_forked_in_the_middle_of_a_read_loses_no_write(index):
    reading, turn = index.documents(), FORK.Event()
    next(reading)
    forked = FORK.Process(target=lambda: (turn.wait(60), index.add(["child"], ["child"])))
    forked.start()
    list(reading)
    index.close()
    index.add(["parent"], ["parent"])
    turn.set()
    forked.join(60)
    index.close()
    assert {"child", "parent"} < index.info().labels.keys()


def test_a_child_forked_in_the_middle_of_a_change_is_refused(index):
    def child():
        with pytest.raises(StorageError, match="spawn"):
            index.add(["child"], ["child"])

    def texts():
        yield "parent"
        forked = FORK.Process(target=child)
        forked.start()
        forked.join(60)
        assert forked.exitcode == 0

    assert index.add(texts(), ["parent"]).added == 1
    index.check()


def test_a_copy_of_the_one_file_is_the_whole_index(index, tmp_path):
    index.add(["just added"], ["new"])
    subprocess.run(["cp", index.path, tmp_path / "copy.db"], check=True)
    with Index(tmp_path / "copy.db") as copy:
        assert copy.classify("added").label == "new"


def test_a_backup_copied_over_an_idle_index_is_noticed(index, tmp_path):
    with Index(tmp_path / "backup.db") as backup:
        backup.add(*made_up(1, 3000, words=3000))
    index.add(["since"], ["lost"])
    assert len(index) == 301
    subprocess.run(["cp", backup.path, index.path], check=True)
    index.add(["later"], ["kept"])
    assert len(index) == 3001
    index.check()


@pytest.fixture
def public():
    """A folder that another user can reach, as pytest's own are not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


def test_a_read_only_folder(index, public):
    index.classify("w1")
    index.close()
    path = Path(shutil.copy(index.path, public))
    path.chmod(0o644)
    public.chmod(0o555)
    ours, theirs = FORK.Pipe()

    def child():
        if os.geteuid() == 0:  # root may write anywhere
            os.setuid(NOBODY)
        with Index(path) as reader:
            with pytest.raises(StorageError, match="read-only"):
                reader.add(["x"], ["a"])
            theirs.send([reader.classify("w0 w3 later").label, os.listdir(public)])
            theirs.recv()
            theirs.send(reader.classify("later").label)

    forked = FORK.Process(target=child)
    forked.start()
    assert ours.poll(60) and ours.recv() == ["a", ["index.db"]]
    public.chmod(0o755)
    create(path, "later")
    public.chmod(0o555)
    ours.send(None)
    assert ours.poll(60) and ours.recv() == "later"
    forked.join()


def test_a_read_only_install_with_nowhere_to_cache(public):
    shutil.copytree(ROOT / "textknn", public / "textknn", ignore=shutil.ignore_patterns("__py*"))
    subprocess.run(["chmod", "-R", "a+rX,a-w", public], check=True)
    program = (
        "import numpy, textknn.engine.kernels.hashtable as h; "
        "print(len(h.factorize(numpy.uint64([5, 7, 5]))[0]), h.__file__)"
    )
    as_anyone = [shutil.which("setpriv"), "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    environment = {"HOME": str(public), "PYTHONPATH": str(public)}
    command = [*as_anyone, sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, cwd=public, capture_output=True, text=True)
    assert not list(public.rglob("textknn.engine.kernels.*"))
    assert done.stdout.startswith(f"2 {public}"), done.stderr


def test_an_index_that_appears_while_it_is_opened_is_not_taken_for_read_only(tmp_path, monkeypatch):
    path, built, access = tmp_path / "index.db", tmp_path / "built.db", os.access
    with Index(built) as index:
        index.add(["a"], ["b"])

    def then_appear(*arguments):
        result = access(*arguments)
        if built.exists():
            built.rename(path)
        return result

    with Index(path) as index:
        monkeypatch.setattr(os, "access", then_appear)
        with pytest.raises(MissingIndexError):
            len(index)
        then_appear(path, os.F_OK)
        with index._runtime.snapshot() as searcher:
            assert not searcher.connection.immutable
