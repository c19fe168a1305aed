"""Shards on a real scheduler with two worker processes."""

# ruff: noqa: B023 (`same` calls its lambda at once)

import contextlib
import os
import pickle
import re
import shlex
import signal
import socket
import ssl
import subprocess
import sys

import distributed
import pytest
from helpers import COMMAND, ROOT, invoke, json_lines, outcome, write_jsonl
from services import examples, like_the_repository
from sharding import LABELS, QUERIES, TEXTS, by_spelling, contents, same, shard_files

import textknn
from textknn import InputError
from textknn.cluster import ShardedIndex, classify_column
from textknn.cluster.folder import ShardFolder


def documented_commands(address="SCHEDULER:8786", shared="/mnt"):
    """The commands in docs/shards.md as lists of words, for a small cluster on this machine."""
    script = on_this_machine(examples("shards.md", "sh"), address, shared).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in script.splitlines() if line]


def on_this_machine(example, address, shared):
    port = address.rpartition(":")[2]
    for old, new in [("8786", port), ("SCHEDULER|WORKER", "127.0.0.1"), ("/mnt", str(shared))]:
        example = re.sub(old, new, example)
    return re.sub(r"(?<=nworkers )8|(?<=shards[ =])64", "2", example)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A scheduler and two workers, started as the manual says."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    folder = tmp_path_factory.mktemp("cluster")
    # The workers import this folder's modules to unpickle the tests' plugin and embedding function.
    paths = [str(ROOT / "tests"), os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    variables["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"  # It only costs time.
    with contextlib.ExitStack() as stack, open(folder / "log", "wb") as log:
        for command in documented_commands(address, folder):
            if command[0] == "dask":
                server = subprocess.Popen(
                    [sys.executable, "-m", *command], stderr=log, env=variables, cwd=folder
                )
                stack.enter_context(server)
                stack.callback(server.terminate)
        client = stack.enter_context(distributed.Client(address, timeout=120))
        client.wait_for_workers(2, timeout=120)
        yield client


def test_the_manual_s_examples_for_a_cluster(client, tmp_path):
    import pandas

    (tmp_path / "data" / "new").mkdir(parents=True)
    write_jsonl(tmp_path / "data" / "huge.jsonl", TEXTS[:99], LABELS[:99])
    pandas.DataFrame({"text": TEXTS[:20]}).to_parquet(tmp_path / "data" / "new" / "1.parquet")
    address = client.scheduler.address
    assert invoke(*documented_commands(address, tmp_path)[-1][1:]).exit_code == 0
    exec(on_this_machine(examples("shards.md", "python"), address, tmp_path), {})
    expected = ShardedIndex(tmp_path / "shards", client=False).classify_many(TEXTS[:20])
    labelled = pandas.read_parquet(tmp_path / "data" / "labelled")
    assert list(labelled["label"]) == [answer.label for answer in expected]


def test_workers_answer_as_one_file(filled):
    for options in ({}, {"vote": "majority", "metric": "manhattan", "k": 7}):
        same(filled, lambda index: outcome(index, QUERIES, **options))
    same(filled, lambda i: [a.record(3) for a in i.classify_many(QUERIES[:20], explain=True)])
    same(filled, lambda index: index.classify(QUERIES[0]))
    with pickle.loads(pickle.dumps(filled[1])) as again:
        same([filled[0], again], lambda index: list(index.classify_many(QUERIES)))


def test_workers_embed(pair):
    import dask.dataframe
    import pandas

    both, queries = pair(embeddings=by_spelling), [*QUERIES, "1111"]
    same(both, lambda index: index.add(TEXTS[:200], LABELS[:200]))
    answers = same(both, lambda index: list(index.classify_many(queries)))
    column = dask.dataframe.from_pandas(pandas.Series(queries), 1)
    found = classify_column(both[1], column).compute()
    assert list(found["confidence"]) == [answer.confidence for answer in answers]


def test_workers_need_not_reach_the_sources(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which the workers are not in
    write_jsonl(tmp_path / "rows.jsonl", [*TEXTS[:400], "", *TEXTS[400:]], [*LABELS, "a"])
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
    with pytest.raises(InputError, match=r"^rows\.jsonl:602 is not valid JSON"):
        read(both[1])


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
        if (
            start in ("executing", "long-running")
            and finish == "memory"
            and key.startswith(self.task)
        ):
            try:
                self.marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(self.victim or os.getpid(), signal.SIGKILL)


def test_killing_workers_changes_no_result(client, pair, tmp_path, trials):
    both = pair()
    source = write_jsonl(tmp_path / "rows.jsonl", TEXTS, LABELS)
    steps = {
        "build_shard": lambda index: index.add_documents(textknn.read(source)),
        "search_shards": lambda index: list(index.classify_many(TEXTS[:200], vote="weighted")),
    }
    killed = trials(["search_shards"], [*steps, "answer_batch"])
    steps["answer_batch"] = steps["search_shards"]
    for task, act in steps.items():
        if task in killed:
            client.wait_for_workers(2, timeout=60)
            client.register_plugin(Killer(task, tmp_path / task))
        same(both, act)
        assert (tmp_path / task).exists() == (task in killed)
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


def test_a_local_cluster_admits_only_its_own_client_and_ends(tmp_path, monkeypatch):
    import psutil

    others = psutil.Process().children()  # The other tests' cluster may be restarting a worker.

    def listening():
        family = [psutil.Process(), *set(psutil.Process().children()).difference(others)]
        found = (c for process in family for c in process.net_connections())
        return {c.laddr for c in found if c.status == psutil.CONN_LISTEN}

    without_a_key = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    without_a_key.check_hostname, without_a_key.verify_mode = False, ssl.CERT_NONE
    before, ports, commit = listening(), set(), ShardFolder.commit

    def knock_and_commit(*arguments):
        ports.update(listening() - before)
        for address in ports:
            with (
                pytest.raises(ssl.SSLError, match=r"CERTIFICATE_REQUIRED|EOF"),
                socket.create_connection(address, timeout=30) as plain,
                without_a_key.wrap_socket(plain, suppress_ragged_eofs=False) as connection,
            ):
                connection.recv(1)
        commit(*arguments)

    monkeypatch.setattr(ShardFolder, "commit", knock_and_commit)
    monkeypatch.chdir(like_the_repository(tmp_path))
    _, classified = (invoke(*command[1:]) for command in documented_commands()[:2])
    assert classified.stdout.startswith("cooking")
    assert [address.ip for address in ports] == ["127.0.0.1"] * 3  # scheduler, nanny and worker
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
