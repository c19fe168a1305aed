"""The recipes of docs/mail.md, run by the real programs under their default limits."""

import contextlib
import grp
import os
import pwd
import shlex
import shutil
import smtplib
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from helpers import COMMAND
from mailboxes import HAM, SPAM, grown_index
from programs import program
from services import examples, running, served, wait_for_socket

from textknn import Index

# Dovecot will not deliver as root. Under root, the socket's group is therefore put to real use.
ME = pwd.getpwuid(os.geteuid())
RECIPIENT = pwd.getpwnam("nobody") if ME.pw_uid == 0 else ME
GROUP = grp.getgrgid(RECIPIENT.pw_gid).gr_name
# Delivery programs clear the environment, and without these the kernels would be compiled again.
KEPT = [
    f"{name}={os.environ[name]}" for name in os.environ.keys() & {"NUMBA_CACHE_DIR", "PYTHONPATH"}
]
TEXTKNN = shlex.join([shutil.which("env"), f"HOME={Path.home()}", *KEPT, *COMMAND])


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    return grown_index(tmp_path_factory.mktemp("mail") / "mail.db")


@pytest.fixture
def folder():
    """A folder that the recipient can enter, unlike pytest's, with a home and the docs' script."""
    program("curl")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in "cur", "new", "tmp":
            (folder / "home/Maildir" / part).mkdir(parents=True)
        (folder / "filters").mkdir()
        (folder / "filters/textknn").write_text(recipe("wrapper", folder))
        for path in folder, *folder.rglob("*"):
            path.chmod(0o755)
        yield folder


def recipe(language, folder):
    text = examples("mail.md", language)
    for documented, real in [
        ("/usr/local/lib/mail-filters", f"{folder}/filters"),
        ("/run/textknn/filter.sock", f"{folder}/filter.sock"),
        ("/usr/local/bin/textknn", TEXTKNN),
        ("/var/lib/textknn", f"{folder}/home"),
        ("user = textknn", f"user = {ME.pw_name}"),
        ("user = vmail", f"user = {RECIPIENT.pw_name}"),
    ]:
        text = text.replace(documented, real)
    return text


def rules(language, folder, resident):
    text, command = recipe(language, folder), recipe("command", folder).strip()
    return text if resident else text.replace(f"{folder}/filters/textknn", command)


@contextlib.contextmanager
def procmail(folder, resident):
    start = f"HOME={folder}/home\nDEFAULT={folder}/home/Maildir/\n"
    (folder / "rc").write_text(start + rules("procmail", folder, resident))
    command = [program("procmail"), "-m", folder / "rc"]
    yield lambda message: subprocess.run(command, input=message, check=True, timeout=180)


@contextlib.contextmanager
def maildrop(folder, resident):
    start = f'HOME="{folder}/home"\nDEFAULT="{folder}/home/Maildir/"\n'
    (folder / "rc").write_text(start + rules("maildrop", folder, resident))
    (folder / "rc").chmod(0o600)
    command = [program("maildrop"), folder / "rc"]
    yield lambda message: subprocess.run(command, input=message, check=True, timeout=180)


def dovecot_settings(version, folder):
    """Just enough for delivery over LMTP with Sieve. It listens on no port."""
    user = f"uid={RECIPIENT.pw_uid} gid={RECIPIENT.pw_gid} home={folder}/home"
    storage = {
        "2.3": f"""
            mail_location = maildir:~/Maildir
            passdb {{\n driver = static\n args = nopassword=y\n }}
            userdb {{\n driver = static\n args = {user}\n }}
            plugin {{\n sieve = file:{folder}/home/rules.sieve\n }}
            """,
        "2.4": f"""dovecot_config_version = 2.4.0
            dovecot_storage_version = 2.4.0
            mail_driver = maildir
            mail_path = ~/Maildir
            passdb static {{\n password = unused\n }}
            userdb static {{\n fields {{\n{chr(10).join(user.split())}\n }}\n }}
            sieve_script personal {{\n path = {folder}/home/rules.sieve\n }}
            """,
    }
    unprivileged = f"""
        default_internal_user = {ME.pw_name}
        default_login_user = {ME.pw_name}
        default_internal_group = {GROUP}
        service anvil {{\n chroot =\n }}
        """
    return f"""{storage[version]}{unprivileged if ME.pw_uid else ""}
        base_dir = {folder}/run
        state_dir = {folder}/state
        log_path = /dev/stderr
        protocols = lmtp
        ssl = no
        protocol lmtp {{\n mail_plugins = sieve\n }}
        """


@contextlib.contextmanager
def dovecot(folder, resident):
    daemon = program("dovecot")
    version = subprocess.check_output([daemon, "--version"], text=True)[:3]
    settings = dovecot_settings(version, folder) + recipe(f"dovecot-{version}", folder)
    if not resident:
        (folder / "filters/textknn").unlink()
        first, _, service = recipe("dovecot", folder).partition("\n")
        settings += (
            f"plugin {{\n{first}\n}}\n{service}" if version == "2.3" else f"{first}\n{service}"
        )
        _, path, mode = examples("mail.md", "tmpfiles").split()
        Path(path.replace("/run/dovecot", f"{folder}/run")).mkdir(int(mode, 8), parents=True)
    (folder / "dovecot.conf").write_text(settings)
    (folder / "home/rules.sieve").write_text(recipe("sieve", folder))
    for path in folder / "home", *folder.glob("home/Maildir/**"):
        os.chown(path, RECIPIENT.pw_uid, RECIPIENT.pw_gid)

    def deliver(message):
        with smtplib.LMTP(f"{folder}/run/lmtp", local_hostname="localhost", timeout=180) as lmtp:
            lmtp.sendmail("a@example.com", "b@example.com", message.replace(b"\n", b"\r\n"))

    with running([daemon, "-F", "-c", folder / "dovecot.conf"]) as process:
        wait_for_socket(folder / "run/lmtp", process)
        yield deliver


def delivered(folder, message):
    """The folder that the one new message is in, and its verdict. The rest must be unchanged."""
    (file,) = folder.glob("home/Maildir/**/new/*")
    added, found, rest = file.read_bytes().partition(message)
    file.unlink()
    assert found and not rest.strip()
    verdicts = [line.split()[1] for line in added.splitlines() if line.startswith(b"X-TextKNN")]
    return file.parent.parent.name, *verdicts


@contextlib.contextmanager
def faulty_service(path, reply):
    """A stand-in that sends this much of a reply. It hangs up, or with no reply, stays silent."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        path.chmod(0o666)
        listener.listen()
        listener.settimeout(60)

        def answer():
            with listener.accept()[0] as line:
                line.recv(2**16)
                line.sendall(reply)
                while not reply and line.recv(2**16):
                    pass

        thread = threading.Thread(target=answer)
        thread.start()
        yield
        thread.join()
    path.unlink()


@pytest.mark.parametrize("agent", [procmail, maildrop, dovecot])
def test_through_the_socket(agent, folder, grown, trials):
    path, script = folder / "filter.sock", folder / "filters/textknn"
    unfiltered, padding = ("Maildir",), b"-" * 72 + b"\n"
    with agent(folder, resident=True) as deliver, Index(shutil.copy(grown, folder)) as index:

        def outcome(message, forged=b""):
            deliver(forged + message)
            return delivered(folder, message)

        with served(index, socket=path, socket_group=GROUP, max_body="2MB"):
            assert outcome(SPAM, b"X-TextKNN: ham; confidence=1\n") == (".Junk", b"spam;")
            assert outcome(HAM, b"X-TextKNN: spam; confidence=1\n") == ("Maildir", b"ham;")
            assert outcome(SPAM + padding * 20_000) == (".Junk", b"spam;")
            assert outcome(SPAM + padding * 40_000) == unfiltered  # Too large.
            index.path.unlink()
            assert outcome(SPAM) == unfiltered
        assert outcome(SPAM) == unfiltered  # The service is down.
        with faulty_service(path, b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nCut: short\n"):
            assert outcome(SPAM) == unfiltered
        script.write_text(script.read_text().replace("max-time 8", f"max-time {trials(0.5, 8)}"))
        with faulty_service(path, b""):
            assert outcome(SPAM) == unfiltered


@pytest.mark.parametrize("agent", [procmail, maildrop, dovecot])
def test_without_the_service(agent, folder, grown):
    with Index(grown) as index:
        index.classify("prize")  # As the docs say: compile the search before the first delivery.
    with agent(folder, resident=False) as deliver:
        deliver(SPAM)
        assert delivered(folder, SPAM) == ("Maildir",)  # There is no index yet.
        shutil.copy(grown, folder / "home")
        deliver(SPAM)
        assert delivered(folder, SPAM) == (".Junk", b"spam;")
