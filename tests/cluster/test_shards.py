"""Shards against the single file, on a real scheduler with two worker processes."""

# ruff: noqa: B023 (`same` calls its lambda at once)

import json
import logging
import os
import pickle
import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import COMMAND, invoke, json_lines, made_up, outcome, write_jsonl

import textknn
from textknn import DamagedIndexError, Document, Index, InputError, StorageError, UsageError
from textknn.cluster import ShardedIndex, classify_column

distributed = pytest.importorskip("distributed")

TEXTS, LABELS = made_up(0, 1500, words=40, longest=5)  # short, so full of ties and copies
QUERIES = [*made_up(1, 120, words=45)[0], *TEXTS[:5], "", "unheard"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def pair(client, tmp_path):
    """Opens a single file and shards with the same settings."""
    opened = []

    def open_both(shards=3, **settings):
        opened.append(Index(tmp_path / "one.db", **settings))
        opened.append(ShardedIndex(tmp_path / "many", shards=shards, client=client, **settings))
        return opened

    yield open_both
    for index in opened:
        index.close()


@pytest.fixture
def filled(pair):
    both = pair()
    for index in both:
        index.add(TEXTS, LABELS)
    return both


def contents(index):
    return sorted(map(repr, index.documents())), index.info().labels, index.stats.texts


def same(both, act):
    one, many = map(act, both)
    assert one == many
    return one


def shard_files(index):
    return sorted(index.path.glob("*.db"))


@pytest.mark.parametrize("shards", [1, 3, 8])
def test_shards_answer_as_one_file(pair, shards):
    both = pair(shards)
    same(both, lambda index: index.add(TEXTS, LABELS))
    for choices in ({}, {"vote": "majority", "metric": "manhattan", "k": 7}):
        same(both, lambda index: outcome(index, QUERIES, **choices))
    same(both, lambda i: [a.record(3) for a in i.classify_many(QUERIES[:20], explain=True)])
    same(both, lambda index: index.classify(QUERIES[0]))
    same(both, lambda index: sorted(index.postings("w7")))
    same(both, contents)
    assert len(shard_files(both[1])) == shards


@pytest.mark.parametrize(
    ("label", "settings"),
    [
        (lambda n: ["Ab", "aB", "ab", "c", f"rare{n % 40}"][n % 5], {"analyzer": "pairs"}),
        (lambda n: ["a", "b", "c"][: 1 + n % 3], {"keep_text": False}),
        (lambda n: n / 7 - 1e9 * (n % 2), {"regression": True}),
        (lambda n: n % 5 * 3, {"ordinal": True}),
    ],
)
def test_labels_and_numbers_add_up_exactly(pair, label, settings):
    both = pair(**settings)
    same(both, lambda index: index.add(TEXTS[:300], map(label, range(300))))
    same(both, lambda index: outcome(index, QUERIES))
    same(both, lambda index: index.forget(label=label(3)))
    same(both, lambda index: outcome(index, QUERIES))


@pytest.mark.parametrize("seed", range(2))
def test_any_series_of_changes_does_what_it_does_to_one_file(pair, seed):
    both, rng = pair(), random.Random(seed)
    texts, ids = [f"w{n} w{n % 3}" for n in range(14)], [f"id{n}" for n in range(14)]
    runs, moved = [], 0
    for step in range(14):
        names = rng.sample([*ids, *[None] * 8], 12)
        runs.append(
            [
                Document(rng.choice(texts), rng.choice("abA"), name, rng.choice(["/x", "/y", None]))
                for name in names
            ]
        )
        options = rng.choice([{}, {}, {"sync": True}, {"replace": False}, {"dry_run": True}])
        run = rng.choice(runs[-2:])
        moved += same(both, lambda index: index.add_documents(run, **options)).replaced
        which = rng.choice([{"ids": ids[step:][:3]}, {"texts": texts[step:][:2]}, {"label": "b"}])
        if step % 3 == 1:
            same(both, lambda index: index.relabel(to="c", **which))
        elif step % 3 == 2:
            same(both, lambda index: index.forget(**which))
        same(both, contents)
    assert moved > 10
    same(both, lambda index: outcome(index, texts))
    both[1].check()


def test_a_correction_follows_its_id_to_another_shard_and_survives_a_rerun(pair):
    both = pair(8)
    first = [Document(f"old {n}", "a", str(n), "/x") for n in range(8)]
    second = [Document(f"new {n}", "b", str(n), "/y") for n in range(8)]
    for index in both:
        index.add_documents(first)
        assert index.add_documents(second).replaced == 8
        index.relabel(ids=["3"], to="c")
        assert index.add_documents(second).unchanged == 8
        assert index.add_documents(second[1:], sync=True).removed == 0  # /x still holds it
        assert index.info().labels == {"b": 7, "c": 1}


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


def test_a_change_rewrites_only_its_shards_and_settings_are_kept(filled):
    before = set(shard_files(filled[1]))
    key = filled[0].neighbors(TEXTS[0])[0].id
    assert same(filled, lambda index: index.forget(ids=[key, "nobody"])) > 0
    assert len(set(shard_files(filled[1])) - before) == 1
    same(filled, lambda index: index.configure(k=5, vote="weighted"))
    with pickle.loads(pickle.dumps(filled[1])) as again:
        same([filled[0], again], lambda index: list(index.classify_many(QUERIES)))


def test_workers_read_sources_as_the_reader_does(pair, tmp_path, monkeypatch):
    monkeypatch.setattr("textknn.readers.splits._LEAST_BYTES", 4000)
    monkeypatch.chdir(tmp_path)  # which the workers are not in
    write_jsonl(tmp_path / "rows.jsonl", [*TEXTS[:900], "", *TEXTS[900:]], [*LABELS, "a"])
    (tmp_path / "table.csv").write_text('text,label\n"two\nlines",a\nw1 w2,b\n')
    for number in range(20):
        (tmp_path / "docs" / LABELS[number]).mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / LABELS[number] / f"{number}.txt").write_text(f"file {number}")
    (tmp_path / "docs" / ".git").mkdir()
    both = pair()

    def read(index):
        reader = textknn.read("rows.jsonl", "table.csv", "docs")
        changes = index.add_documents(reader, sync=True)
        return changes, [line.replace(f"{tmp_path}/", "") for line in reader.summary()]

    assert same(both, read)[0].skipped == 2
    same(both, contents)
    (tmp_path / "docs" / LABELS[0] / "0.txt").unlink()
    assert same(both, read)[0].removed == 1
    with open("rows.jsonl", "a") as rows:
        rows.write("{broken\n")
    with pytest.raises(InputError, match=r"^rows\.jsonl:1502 is not valid JSON"):
        read(both[1])


def test_an_index_inside_its_source_is_not_read(client, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "note.txt").write_text("w1")
    with ShardedIndex(tmp_path / "many", shards=2, client=client) as index:
        for _ in range(2):
            index.add_documents(textknn.read(tmp_path))
        assert index.info().labels == {"a": 1}


def test_commands_take_the_folder(client, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", TEXTS[:400], LABELS[:400])
    asked = write_jsonl(tmp_path / "asked.jsonl", TEXTS[-80:], LABELS[-80:])
    one = ["--db", tmp_path / "one.db"]
    many = ["--db", tmp_path / "many", "--scheduler", client.scheduler.address]
    assert invoke("index", source, *one).exit_code == 0
    assert invoke("index", source, *many, "--shards", 3).exit_code == 0
    for command in (
        ["classify", asked],
        ["neighbors", asked],
        ["evaluate", asked],
        ["evaluate"],
        ["evaluate", "--folds", 2],
        ["index", asked],
        ["forget", "--label", "b"],
        ["check"],
    ):
        ours, theirs = (json_lines(invoke(*command, *db, "--json")) for db in (many, one))
        if command[0] == "evaluate":
            ours, theirs = ([r[0]["accuracy"], r[0]["macro_f1"]] for r in (ours, theirs))
            theirs = pytest.approx(theirs, rel=1e-12)
        assert ours == theirs != [], command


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
    with Index(shard_files(filled[1])[0]) as shard:
        shard.check()
        assert 0 < len(shard) < len(TEXTS)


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

    with index.snapshot() as earlier:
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
    commit = index._folder.commit

    def overtaken(*state):
        monkeypatch.setattr(index._folder, "commit", commit)
        other = threading.Thread(target=index.add, args=(["w2"], ["quick"]))
        other.start()
        other.join()
        commit(*state)

    monkeypatch.setattr(index._folder, "commit", overtaken)
    with pytest.raises(StorageError, match="overtook"):
        index.add(["w3"], ["slow"])
    assert index.info().labels == {"first": 1, "quick": 1}


def test_a_data_frame_column_is_labelled(filled):
    import dask.dataframe
    import pandas

    frame = pandas.DataFrame({"text": [*QUERIES, None]}, range(5, 6 + len(QUERIES)))
    column = dask.dataframe.from_pandas(frame, npartitions=3)["text"]
    expected = list(filled[0].classify_many([*QUERIES, ""], k=9))
    for index in filled:
        found = classify_column(index, column, k=9).compute()
        assert list(found.index) == list(frame.index)
        assert list(found["label"].fillna("")) == [answer.label or "" for answer in expected]
        assert list(found["confidence"]) == [answer.confidence for answer in expected]


def test_a_persisted_column_is_not_reused_after_a_correction(filled):
    import dask.dataframe
    import pandas

    column = dask.dataframe.from_pandas(pandas.DataFrame({"text": TEXTS[:1]}), 1)["text"]
    for index in filled:
        before = classify_column(index, column).persist()
        assert list(before.compute()["label"]) != ["corrected"]
        index.relabel(texts=TEXTS[:1], to="corrected")
        assert list(classify_column(index, column).persist().compute()["label"]) == ["corrected"]


class Killer(distributed.WorkerPlugin):
    """Kills a process, once, when a task of some kind has done its work and not yet said so."""

    name = "killer"

    def __init__(self, task, marker, victim=None):
        self.task, self.marker, self.victim = task, marker, victim

    def transition(self, key, start, finish, **_):
        if (start, finish) == ("executing", "memory") and key.startswith(self.task):
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(self.victim or os.getpid(), signal.SIGKILL)


def test_killing_workers_changes_no_result(client, pair, tmp_path):
    both = pair()
    source = write_jsonl(tmp_path / "rows.jsonl", TEXTS, LABELS)
    for task, act in {
        "route_part": lambda index: index.add_documents(textknn.read(source)),
        "build_shard": lambda index: index.add(QUERIES, ["d"] * len(QUERIES)),
        "search_shards": lambda index: list(index.classify_many(TEXTS[:200], vote="weighted")),
    }.items():
        client.register_plugin(Killer(task, tmp_path / task))
        same(both, act)
        assert (tmp_path / task).exists()
        client.wait_for_workers(2, timeout=60)
    client.unregister_worker_plugin("killer")
    same(both, contents)
    assert len(shard_files(both[1])) == 3


def test_killing_the_client_leaves_the_earlier_state(client, filled, tmp_path):
    index, more = filled[1], write_jsonl(tmp_path / "more.jsonl", QUERIES, "d" * len(QUERIES))
    place = ["--db", index.path, "--scheduler", client.scheduler.address]
    with subprocess.Popen([*COMMAND, "index", "-", *place], stdin=subprocess.PIPE) as run:
        client.register_plugin(Killer("build_shard", tmp_path / "killed", run.pid))
        run.communicate(more.read_bytes(), timeout=60)
    client.unregister_worker_plugin("killer")
    assert run.returncode == -signal.SIGKILL
    same(filled, contents)
    same(filled, lambda index: index.add_documents(textknn.read(more)))
    assert not list(index.path.glob("run-*"))


def test_a_local_cluster_admits_only_its_own_client_and_ends(tmp_path):
    import psutil

    def listening():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        found = (c for process in family for c in process.net_connections())
        return {c.laddr for c in found if c.status == psutil.CONN_LISTEN}

    without_a_key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    without_a_key.check_hostname, without_a_key.verify_mode = False, ssl.CERT_NONE
    before = listening()
    with ShardedIndex(tmp_path / "many", shards=2, threads=1) as index:
        index.add(["w1", "w2"], ["a", "b"])
        ports = listening() - before
        assert [address.ip for address in ports] == ["127.0.0.1"] * 3  # scheduler, nanny, worker
        for address in ports:
            with (
                pytest.raises(ssl.SSLError, match=r"CERTIFICATE_REQUIRED|EOF"),
                socket.create_connection(address, timeout=30) as plain,
                without_a_key.wrap_socket(plain, suppress_ragged_eofs=False) as connection,
            ):
                connection.recv(1)
    assert listening() <= before


def test_a_scheduler_that_is_not_there_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("textknn.cluster.pool._CONNECT_SECONDS", 0.2)
    source = write_jsonl(tmp_path / "rows.jsonl", ["w1"], "a")
    with socket.socket() as ours:  # bound, so nobody else's, but not listening
        ours.bind(("127.0.0.1", 0))
        place = ["--db", tmp_path / "many", "--scheduler", f"127.0.0.1:{ours.getsockname()[1]}"]
        result = invoke("index", source, "--shards", 2, *place)
    assert result.exit_code == 1
    assert result.stderr.startswith("textknn: no Dask scheduler answers")
    assert not (tmp_path / "many").exists()


def test_few_texts_need_no_dask_and_more_name_the_extra(filled, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with ShardedIndex(filled[1].path) as index:
        same([filled[0], index], lambda index: outcome(index, QUERIES[:9]))
        with pytest.raises(textknn.MissingExtraError, match=r"\[dask\]"):
            list(index.classify_many(QUERIES))


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StorageError, match="holds other files"):
        ShardedIndex(tmp_path, shards=2).add(["w1"], ["a"])
    with pytest.raises(UsageError, match="is a file"):
        ShardedIndex(tmp_path / "notes.txt", shards=2).add(["w1"], ["a"])
    with pytest.raises(textknn.MissingIndexError, match="`shards=N`"):
        ShardedIndex(tmp_path / "new").add(["w1"], ["a"])
    assert os.listdir(tmp_path) == ["notes.txt"]
