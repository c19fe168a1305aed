"""The folder of shards: its files, its locks, and damage to it."""

import errno
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import invoke
from sharding import QUERIES, TEXTS, shard_files

import textknn
from textknn import DamagedIndexError, InputError, StorageError, UsageError
from textknn.cluster import ShardedIndex
from textknn.cluster.folder import ShardFolder


def test_a_failed_run_changes_nothing(filled):
    _, index = filled
    before = sorted(index.path.iterdir())
    for other in range(4):  # in the same shard or not
        with pytest.raises(InputError, match=r"^the id 'x' is given twice"):
            index.add(["one", f"other {other}"], ["a", "b"], ids=["x", "x"])
    with pytest.raises(UsageError, match="has 3 shards"):
        ShardedIndex(index.path, shards=4).add(["one"], ["a"])
    with pytest.raises(UsageError, match="analyzer=words"):
        ShardedIndex(index.path, analyzer="chars").add(["one"], ["a"])
    assert sorted(index.path.iterdir()) == before


def test_a_report_cannot_replace_a_file_of_the_index(filled):
    folder = filled[1].path
    for file in (folder / "manifest.json", shard_files(filled[1])[0]):
        assert invoke("evaluate", "--db", folder, "--report", file).exit_code == 2
    filled[1].check()


def test_files_are_private_and_safe_on_a_network(filled):
    folder = filled[1].path
    filled[1].forget(TEXTS[:1])  # so that one shard is a rewritten one
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}
    assert {path.read_bytes()[18] for path in shard_files(filled[1])} == {1}  # 2 would be WAL


def test_one_shard_s_file_is_refused(filled, tmp_path):
    folder, link = filled[1].path, tmp_path / "link.db"
    link.symlink_to(shard_files(filled[1])[0])
    for path in (shard_files(filled[1])[0], link):
        for command in (["classify", "--text", "w1"], ["forget", "--label", "a"]):
            result = invoke(*command, "--db", path)
            assert result.exit_code == 1
            assert f"name its folder, {folder}" in result.stderr
    filled[1].check()
    assert json.loads((folder / "manifest.json").read_text())["textknn_shards"] == 3


@pytest.mark.parametrize("harm", ["missing", "cut", "swapped", "overwritten", "manifest"])
def test_a_missing_or_damaged_shard_is_an_error(filled, harm):
    index, (file, other, _) = filled[1], shard_files(filled[1])
    if harm == "missing":
        file.unlink()
    elif harm == "cut":
        os.truncate(file, file.stat().st_size // 2)
    elif harm == "swapped":
        shutil.copyfile(other, file)
    elif harm == "overwritten":
        data = file.read_bytes()
        file.write_bytes(data[: len(data) // 2].ljust(len(data), b"\x55"))
    else:
        manifest = json.loads((index.path / "manifest.json").read_text())
        del manifest["shards"][0]
        (index.path / "manifest.json").write_text(json.dumps(manifest))
    for act in (index.check, lambda: list(index.neighbors_many(QUERIES))):
        with pytest.raises(DamagedIndexError, match=r"^[^\n]*many is (missing|damaged)[^\n]*$"):
            act()


def test_compact_waits_for_readers_and_leaves_no_trace(pair):
    _, index = pair()
    index.add(["w1 private", "w1 w2"], ["a", "b"], ids=["top-secret", "plain"])

    def traces():
        return [path for path in index.path.rglob("*") if b"top-secret" in path.read_bytes()]

    with index._runtime.snapshot() as earlier:
        index.forget(ids=["top-secret"])
        with pytest.raises(StorageError, match="still being read"):
            index.compact(wait=0)
        assert traces()
        assert len(list(earlier.documents())) == 2
    index.compact()
    assert not traces()
    assert len(shard_files(index)) == 3
    assert len(index) == 1


def test_runs_at_once_all_take_effect(client, tmp_path):
    def run(name):
        with ShardedIndex(tmp_path / "many", shards=2, client=client) as index:
            index.add([f"{name} {n}" for n in range(9)], [name] * 9)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, "abc"))
    assert ShardedIndex(tmp_path / "many").info().labels == dict.fromkeys("abc", 9)


def test_where_locks_do_not_hold_an_overtaken_run_fails(pair, monkeypatch):
    _, index = pair()
    index.add(["w1"], ["first"])
    monkeypatch.setattr("portalocker.lock", lambda *_: None)
    commit = index._runtime._folder.commit

    def overtaken(*state):
        monkeypatch.setattr(index._runtime._folder, "commit", commit)
        other = threading.Thread(target=index.add, args=(["w2"], ["quick"]))
        other.start()
        other.join()
        commit(*state)

    monkeypatch.setattr(index._runtime._folder, "commit", overtaken)
    with pytest.raises(StorageError, match="overtook"):
        index.add(["w3"], ["slow"])
    assert index.info().labels == {"first": 1, "quick": 1}


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_first_run_that_stops_while_it_commits_can_be_repeated(pair, monkeypatch, is_killed):
    _, index = pair()

    def fail(_):
        raise OSError(errno.EIO, "the disk failed")

    with monkeypatch.context() as patch:
        patch.setattr("textknn.cluster.folder.fsync_path", fail)  # The shards are in place by then.
        if is_killed:
            patch.setattr(ShardFolder, "_delete_run", lambda *_: None)
        with pytest.raises(StorageError, match="the disk failed"):
            index.add(["w1"], ["a"])
    assert len(shard_files(index)) == 3 * is_killed
    index.add(["w2"], ["b"])
    assert (index.info().labels, len(shard_files(index))) == ({"b": 1}, 3)
    (index.path / "manifest.json").unlink()
    with pytest.raises(DamagedIndexError, match="no manifest"):
        index.add(["w3"], ["c"])
    assert len(shard_files(index)) == 3


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StorageError, match="holds other files"):
        ShardedIndex(tmp_path, shards=2).add(["w1"], ["a"])
    with pytest.raises(UsageError, match="is a file"):
        ShardedIndex(tmp_path / "notes.txt", shards=2).add(["w1"], ["a"])
    with pytest.raises(textknn.MissingIndexError, match="`shards=N`"):
        ShardedIndex(tmp_path / "new").add(["w1"], ["a"])
    assert os.listdir(tmp_path) == ["notes.txt"]
