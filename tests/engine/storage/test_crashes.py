"""Kills, interrupts and full disks leave an index wholly before or wholly after."""

import contextlib
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest
from helpers import COMMAND, made_up, outcome, process, write_jsonl

from textknn import Index, MissingIndexError, StorageError

pytestmark = pytest.mark.usefixtures("small_calibration")

QUERIES = made_up(9, 5, words=3000)[0]
MORE = made_up(2, 6000, words=3000, longest=40)
CHANGES = {
    "index": lambda index: index.add(*MORE),
    "forget": lambda index: index.forget(label="a"),
    "compact": lambda index: index.compact(),
}


def state(path):
    with Index(path) as index:
        index.check()
        answers = list(index.classify_many(QUERIES))
        return index.info().labels, outcome(index, QUERIES), [a.confidence for a in answers]


def change(name, path):
    with Index(path) as index:
        CHANGES[name](index)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "index.db"
    with Index(path) as index:
        texts, labels = made_up(1, 6000, words=3000, longest=40)
        index.add(texts, labels)
        index.forget(texts[::5])
    return path


@pytest.fixture
def copy(original, tmp_path, monkeypatch):
    """The index alone in a folder, which is also where temporary files go."""
    folder = tmp_path / "place"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return shutil.copy(original, folder / "index.db")


@pytest.mark.parametrize("name", CHANGES)
def test_kill_at_random_moments(name, original, copy, trials, shrink):
    shrink(60_000)  # so that runs spill, and merge
    rng, before = random.Random(name), state(copy)

    def child():
        shutil.copy(original, copy)
        started = multiprocessing.get_context("fork").Process(target=change, args=(name, copy))
        started.start()
        return started

    change(name, copy)
    start = time.monotonic()
    child().join()
    seconds, after = time.monotonic() - start, state(copy)
    killed = 0
    while killed < trials(2, 34):
        victim = child()
        time.sleep(rng.uniform(0, seconds))
        victim.kill()
        victim.join()
        killed += victim.exitcode == -signal.SIGKILL
        assert state(copy) in (before, after)
        change(name, copy)
        assert state(copy) == after
        assert os.listdir(copy.parent) == ["index.db"]


def test_kill_during_the_first_run(copy, trials):
    rng, path = random.Random(0), copy.with_name("new.db")

    def build():
        with Index(path) as index:
            index.add([f"{text} {n}" for n in range(2) for text in MORE[0]], MORE[1] * 2)

    build()
    path.unlink()
    start = time.monotonic()
    build()
    seconds, whole = time.monotonic() - start, state(path)
    for _ in range(trials(2, 34)):
        path.unlink()
        victim = multiprocessing.get_context("fork").Process(target=build)
        victim.start()
        time.sleep(rng.uniform(0, seconds))
        victim.kill()
        victim.join()
        with contextlib.suppress(MissingIndexError):
            assert state(path) == whole
        build()
        assert state(path) == whole
        assert sorted(os.listdir(copy.parent)) == ["index.db", "new.db"]


def test_ctrl_c(copy, tmp_path):
    before = state(copy)
    rows = write_jsonl(tmp_path / "more.jsonl", *MORE).read_bytes()
    command = [*COMMAND, "index", "-", "--format", "jsonl", "--db", copy]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        run.stdin.write(rows * 20)  # returns once the run has taken nearly all of it
        run.send_signal(signal.SIGINT)
        _, said = run.communicate(timeout=60)
    assert (run.returncode, said.strip()) == (130, b"textknn: interrupted")
    assert os.listdir(copy.parent) == ["index.db"]
    assert state(copy) == before


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("name", CHANGES)
def test_a_full_disk(name, original, copy, small_disk, trials):
    before = state(copy)
    change(name, copy)
    after, failures = state(copy), 0
    path, ballast = small_disk / "index.db", small_disk / "ballast"
    for free in range(50_000, 4_000_000, trials(3_000_000, 100_000)):
        shutil.copy(original, path)
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - free))
        try:
            change(name, path)
        except StorageError as error:
            failures += 1
            assert "space" in str(error)
            assert state(path) == before
        ballast.unlink()
        assert state(path) in (before, after)
        change(name, path)
        assert state(path) == after
        assert os.listdir(small_disk) == ["index.db"]
    assert failures


def test_a_file_size_quota_is_one_line(copy, tmp_path):
    before, more = state(copy), write_jsonl(tmp_path / "more.jsonl", *MORE)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    failed = process("index", more, "--db", copy, preexec_fn=limit)
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert "space" in failed.stderr
    assert state(copy) == before
