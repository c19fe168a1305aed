"""The docs' examples, and real servers."""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import threading
import time
from types import SimpleNamespace

import httpx
from helpers import COMMAND, CORPORA, ROOT

from textknn.server import Server

TOKEN = "s3cret-for-tests"
SIGNED = {"Authorization": f"Bearer {TOKEN}"}


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    found = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no {language} example"
    return found


def examples(page, language):
    return "\n".join(blocks(page, language))


def like_the_repository(folder):
    """Make a folder in which examples can run, and write files, as in the repository's root."""
    (folder / "corpora").symlink_to(CORPORA)
    return folder


def run_shell(script, folder, **variables):
    script = f'textknn() {{ {shlex.join(COMMAND)} "$@"; }}\n{script}'
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def client_for(url="http://localhost", path=None, **options):
    """An HTTP client for a server's address or, given its path, for its Unix socket."""
    transport = httpx.HTTPTransport(uds=path and str(path), verify=False)
    return httpx.Client(base_url=url, transport=transport, trust_env=False, timeout=120, **options)


def wait_for_socket(path, process):
    """Wait until a program that was just started listens on its Unix socket."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline and process.poll() is None:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                return
        time.sleep(0.02)
    raise AssertionError(f"{process.args} did not start")


@contextlib.contextmanager
def running(command, **options):
    """Another program, which is stopped and waited for at the end."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def served(index, session=None, **options):
    """A `Server` on a thread of this process, which spares loading the kernels again."""
    options = ({} if "socket" in options else {"port": 0}) | {"token": TOKEN} | options
    with Server(index, **options) as server:
        ready = threading.Event()
        thread = threading.Thread(target=server.run, args=(ready.set, session))
        thread.start()
        while not ready.wait(0.1):
            assert thread.is_alive()
        try:
            yield server
        finally:
            server.stop()
            thread.join()


@contextlib.contextmanager
def serving(*arguments, token="", stop=signal.SIGTERM):
    """`textknn serve` or `label` as a process, which must stop cleanly. Its `log` is set then."""
    command = [*COMMAND, *map(str, arguments)]
    environment = os.environ | {"TEXTKNN_TOKEN": token}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            while not (line := process.stderr.readline()).startswith(("serving ", "labelling ")):
                assert line, lines
                lines.append(line)
            link = line.partition(" at ")[2].split()[0]
            server = SimpleNamespace(line=line, link=link, url=link.partition("/#")[0].rstrip("/"))
            server.process = process
            yield server
            process.send_signal(stop)
            server.log = process.communicate(timeout=60)[1].splitlines()
            assert process.returncode == 0
        finally:
            process.kill()
