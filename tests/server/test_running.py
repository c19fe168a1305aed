import grp
import os
import re
import shlex
import signal
import socket
import stat
import subprocess
import sys
import time

import pytest
from helpers import invoke
from programs import program
from services import client_for, examples, served, serving

from textknn import Index
from textknn.cli.services import serve
from textknn.server import Server


def test_a_process_logs_writes_and_refusals_and_stops_cleanly(tmp_path):
    path, db = tmp_path / "s", tmp_path / "new.db"
    with serving("serve", "--db", db, "--create", "--socket", path) as server:
        token = server.line.split()[-1]
        signed = {"Authorization": f"Bearer {token}"}
        document = {"text": "private text", "label": "private label", "id": "private id"}
        with client_for(path=path) as client:
            client.post("/add", json={"documents": [document]}, headers=signed)
            client.post("/classify", json={"text": "private"})
            client.post("/forget", json={"label": "private"}, headers={"Authorization": "Bearer x"})
            client.post("/forget", json={"ids": ["private id"]}, headers=signed)

        body = b'{"documents": [{"text": "last", "label": "a"}]}'
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(str(path))
            line.sendall(
                b"POST /add HTTP/1.1\r\nAuthorization: Bearer %b\r\nContent-Length: %d\r\n"
                b"Host: localhost\r\nExpect: 100-continue\r\n\r\n" % (token.encode(), len(body))
            )
            assert b"100 Continue" in line.recv(999)
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            line.sendall(body)
            assert line.recv(999).startswith(b"HTTP/1.1 200")
        server.process.wait(60)
    assert server.log == [
        "/add from the socket: 1 added",
        "refused /forget from the socket: the token is wrong",
        "/forget from the socket: 1 forgotten",
        "/add from the socket: 1 added",
    ]
    assert not path.exists()
    with Index(db) as index:
        assert index.info().labels == {"a": 1}


@pytest.mark.parametrize("with_group", [False, True])
def test_the_socket_has_its_mode_before_anyone_can_connect(
    index, tmp_path, monkeypatch, with_group
):
    path, listen, seen = tmp_path / "s", socket.socket.listen, []
    group = grp.getgrnam("mail") if os.geteuid() == 0 else grp.getgrgid(os.getegid())
    monkeypatch.setattr(socket.socket, "listen", lambda s: (seen.append(path.stat()), listen(s)))
    with Server(index, socket=path, socket_group=group.gr_name if with_group else None) as server:
        assert server.url is None
    expected = (0o660, group.gr_gid) if with_group else (0o600, os.getegid())
    assert [(stat.S_IMODE(status.st_mode), status.st_gid) for status in seen] == [expected]


def test_a_stale_socket_is_replaced_and_nothing_else(index, tmp_path):
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(tmp_path / "s"))
    (tmp_path / "notes").write_text("keep")
    with served(index, socket=tmp_path / "s"), client_for(path=tmp_path / "s") as client:
        for options, cause in [
            ([tmp_path / "s"], "already listens"),
            ([tmp_path / "notes"], "is not a socket"),
            ([tmp_path / "none" / "s"], "No such file"),
            ([tmp_path / ("s" * 200)], "too long"),
            ([tmp_path / "t", "--socket-group", "no-such-group"], "no group"),
        ]:
            result = invoke("serve", "--db", index.path, "--socket", *options)
            assert result.exit_code and cause in result.stderr
        assert client.get("/health").is_success
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes", "keep")]


def test_a_server_that_stops_leaves_its_successors_socket(index, tmp_path):
    with Server(index, socket=tmp_path / "s"):
        (tmp_path / "s").unlink()
        successor = Server(index, socket=tmp_path / "s")
    with successor:
        assert (tmp_path / "s").is_socket()


def test_systemd_is_told_once_the_socket_answers(index, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(60)
        with served(index, socket=tmp_path / "s"), client_for(path=tmp_path / "s") as client:
            assert manager.recv(99) == b"READY=1"
            assert client.get("/health").is_success


def test_the_systemd_unit(tmp_path):
    unit = examples("http.md", "systemd")
    # The unit makes all else read-only, so the caches must be in the folder that it is given.
    assert "Type=notify" in unit and "HF_HOME=/var/cache/textknn/" in unit
    command = shlex.split(re.search("ExecStart=(.*)", unit.replace("\\\n", ""))[1])
    assert serve.make_context("serve", command[2:]).params["socket_group"] == "vmail"
    (tmp_path / "textknn.service").write_text(unit.replace(command[0], sys.executable))
    check = [program("systemd-analyze"), "verify", tmp_path / "textknn.service"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert (done.returncode, "textknn" in done.stderr) == (0, False), done.stderr
