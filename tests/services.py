"""The docs' examples, and a real server."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from types import SimpleNamespace

from helpers import COMMAND, CORPORA, ROOT


def examples(page, language):
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no {language} example"
    return "\n".join(blocks)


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


@contextlib.contextmanager
def serving(db, *options, token=""):
    """`textknn serve` on a free loopback port. It must stop cleanly, having logged nothing."""
    command = [*COMMAND, "serve", "--db", str(db), "--port", "0", *options]
    with subprocess.Popen(
        command,
        env=os.environ | {"TEXTKNN_TOKEN": token},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            line = process.stdout.readline()
            found = re.search(r"(http://127\.0\.0\.1:(\d+))\S*", line)
            assert found, line
            yield SimpleNamespace(db=db, link=found[0], url=found[1], port=int(found[2]))
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == ""
            assert process.returncode == 0
        finally:
            process.kill()
