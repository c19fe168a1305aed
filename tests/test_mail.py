import email.message
import email.policy
import os
import re
import shutil
import subprocess
import tracemalloc

import pytest
from helpers import COMMAND, invoke, process
from hypothesis import given
from hypothesis import strategies as st
from mailboxes import HAM, SPAM, grown_index, learn
from services import client_for, examples, like_the_repository, run_shell, served

from textknn import Index, mail

ENVELOPE = b"From ann@example.com Mon Jan  5 10:00:00 2026\n"
MIXED = b"Subject: cheap lunch\n\npills meeting\n"
VERDICT = mail.Verdict("ham", 0.9999)
HEADER = b"X-TextKNN: ham; confidence=0.999\n"


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    return grown_index(tmp_path_factory.mktemp("mail") / "mail.db")


@pytest.mark.parametrize("envelope", [b"", ENVELOPE])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_forged_headers_go_and_all_else_stays(envelope, newline):
    honest = [b"To: b\xff\n", b"X-TextKNN-Note: x\n", b"\nX-TextKNN: quoted\n\nFrom me\0"]
    forged = [b"x-textknn: ham\n", b"X-TEXTKNN : ham;\n\tconfidence=1\n more\n", b"X-TextKNN:\n"]
    message = b"".join(line for pair in zip(forged, honest, strict=True) for line in pair)
    expected = envelope + b"".join([HEADER, *honest]).replace(b"\n", newline)
    stamped = mail.stamp(envelope + message.replace(b"\n", newline), VERDICT)
    assert stamped == expected
    assert mail.stamp(stamped, VERDICT) == expected


def test_a_stray_return_hides_no_forgery():
    assert mail.stamp(b"A: b\n\r\nX-TextKNN: x\n\nc", VERDICT) == HEADER + b"A: b\n\r\n\nc"


@given(st.lists(st.sampled_from([b"\n", b"\r", b" ", b"From ", b"A: b", b"\xff"])).map(b"".join))
def test_any_bytes_survive(message):
    assert re.subn(rb"X-TextKNN: .*\n", b"", mail.stamp(message, VERDICT)) == (message, 1)


@pytest.mark.parametrize(
    "label", ["spam; x", "a\r\nBcc: b@example.com", "Müll", "迷惑" * 400, "=?utf-8?q?a?=", "unsure"]
)
def test_a_label_stays_text(label):
    stamped = mail.stamp(SPAM, mail.Verdict(label, 1))
    parsed = email.message_from_bytes(stamped, policy=email.policy.default)
    assert parsed.keys() == ["X-TextKNN", "From", "Subject"]
    assert parsed["X-TextKNN"] == f"{label} ; confidence=1.000"
    assert stamped.isascii()
    assert max(map(len, stamped.splitlines())) < 100


def test_a_young_index_is_unsure_and_says_why():
    with Index() as index:
        learn(index, "spam", range(mail.MIN_MESSAGES))
        assert mail.judge(index, SPAM) == (None, 0, "young index: it needs two labels, and has 1")
        learn(index, "ham", range(1, mail.MIN_MESSAGES))
        assert b"and one has 499" in mail.judge(index, SPAM).header()
        learn(index, "ham", [0])
        assert mail.judge(index, SPAM).label == "spam"


@pytest.mark.parametrize(
    ("message", "verdict", "status"),
    [(SPAM, b"spam", 0), (HAM, b"ham", 1), (MIXED, b"unsure", 2), (b"", b"unsure", 2)],
)
def test_verdicts(grown, message, verdict, status):
    filtered = invoke("filter", "--db", grown, input=message)
    header, _, rest = filtered.stdout_bytes.partition(b"\n")
    assert (filtered.exit_code, rest) == (0, message)
    assert header.startswith(b"X-TextKNN: %b; confidence=0." % verdict)
    checked = invoke("filter", "--db", grown, "--check", "Spam", input=message)
    assert (checked.exit_code, checked.output) == (status, "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--db", "missing.db"], "no index"),
        (["--db", "junk.db"], "junk.db"),
        (["--db", "numbers.db"], "estimates numbers"),
        (["--bogus"], "--bogus"),
        (["--min-confidence", "7"], "--min-confidence"),
        (["--memory", "lots"], "memory"),
        (["--db"], "--db"),
        (["stray"], "stray"),
    ],
)
def test_any_failure_passes_the_message_on(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk.db").write_bytes(b"junk" * 999)
    with Index("numbers.db", regression=True) as index:
        index.add(["one"], [1])
    message = b"X-TextKNN: ham\n" + HAM
    for check, expected in [([], (75, message)), (["--check=spam"], (3, b""))]:
        result = invoke("filter", *check, *options, input=message)
        assert (result.exit_code, result.stdout_bytes) == expected
        assert cause in result.stderr
        assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("start", [b"", b"X-TextKNN: spam\n"])
def test_many_folded_lines_take_little_memory(start):
    message = start + b" \n" * 500_000 + b"\nbody"
    tracemalloc.start()
    try:
        mail.stamp(message, VERDICT)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(message)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [[], ["--min-messages", 10**6], ["--min-confidence", 1]])
def test_checking_for_an_unknown_label_is_a_failure(grown, options):
    result = invoke("filter", "--db", grown, "--check", "spma", *options, input=SPAM)
    assert result.exit_code == 3
    assert "no label 'spma'" in result.stderr


def test_a_broken_installation_passes_the_message_on(grown, tmp_path):
    (tmp_path / "numba.py").write_text("raise RuntimeError('broken')")
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = process("filter", "--db", grown, input=HAM, text=False, env=variables)
    assert (done.returncode, done.stdout) == (75, HAM)


def test_a_closed_pipe_is_a_failure(grown):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*COMMAND, "filter", "--db", grown]
    done = subprocess.run(command, input=HAM, stdout=writing, stderr=subprocess.PIPE, timeout=180)
    os.close(writing)
    assert (done.returncode, done.stderr.count(b"\n")) == (75, 1)


def test_a_filtered_message_corrects_its_original(grown, tmp_path):
    db = shutil.copy(grown, tmp_path)
    message = SPAM
    for label in ("ham", "spam", "ham"):
        invoke("index", "-", "--label", label, "--db", db, input=message)
        message = invoke("filter", "--db", db, input=ENVELOPE + SPAM).stdout_bytes
        assert message == ENVELOPE + f"X-TextKNN: {label}; confidence=1.000\n".encode() + SPAM
        with Index(db) as index:
            assert len(index) == 2 * mail.MIN_MESSAGES + 1


def test_only_a_stricter_stored_threshold_replaces_the_default(grown, tmp_path):
    with Index(shutil.copy(grown, tmp_path)) as index:
        index.configure(min_confidence=0.1)
        assert mail.judge(index, MIXED).reason == "confidence under 0.99"
        index.configure(min_confidence=1)
        assert mail.judge(index, SPAM).reason == "confidence under 1"
        assert mail.judge(index, SPAM, min_confidence=0.5).label == "spam"


@pytest.mark.parametrize(("flags", "verdict"), [(["--attachments"], "spam"), ([], None)])
def test_attachments_are_read_if_the_index_was_built_so(tmp_path, flags, verdict):
    def with_attachment(words):
        message = email.message.EmailMessage()
        message.add_attachment(rb"{\rtf1 %b}" % words, "application", "rtf", filename="a.rtf")
        return message.as_bytes()

    for label, words in ("spam", b"casino prize"), ("ham", b"meeting agenda"):
        (tmp_path / "mail" / label).mkdir(parents=True)
        (tmp_path / "mail" / label / "1.eml").write_bytes(b"Subject: x\n" + with_attachment(words))
    assert invoke("index", tmp_path / "mail", *flags, "--db", tmp_path / "db").exit_code == 0
    with Index(tmp_path / "db") as index:
        judged = mail.judge(index, with_attachment(b"casino"), min_messages=1, min_confidence=0.51)
        assert judged.label == verdict


def test_the_service_and_the_command_agree(grown):
    options = {"k": 3, "vote": "majority", "min_confidence": 0.3}
    flags = ["-k", 3, "--vote", "majority", "--min-confidence", 0.3]
    with Index(grown) as index, served(index) as server, client_for(server.url) as client:
        for message in SPAM, ENVELOPE + HAM, MIXED, b"", b"X-TextKNN: ham\r\n\r\n\0" + HAM * 9999:
            for params, arguments in ({}, []), (options, flags):
                expected = invoke("filter", "--db", grown, *arguments, input=message).stdout_bytes
                assert client.post("/filter", content=message, params=params).content == expected
        young = client.post("/filter?min_messages=501", content=SPAM)
        assert b"young index" in young.content


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    shown = run_shell(examples("mail.md", "sh"), like_the_repository(tmp_path))
    assert shown.startswith("X-TextKNN: spam; confidence=0.")
    monkeypatch.chdir(tmp_path)
    exec(examples("mail.md", "python"), {})
