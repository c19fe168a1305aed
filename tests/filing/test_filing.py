"""Filing never loses, overwrites or misplaces a file."""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import CORPORA, ROOT, invoke, json_lines

from textknn import Index
from textknn.common.errors import StorageError, UsageError
from textknn.filing import file_documents, undo_filing
from textknn.filing.names import folder_name
from textknn.readers.placements import RECORD

TAX, CAR = "tax return income", "car engine repair"


def write(path, text):
    """A file that was saved some time ago."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    os.utime(path, (1e9, 1e9))


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != RECORD)
    return {str(path.relative_to(folder)): path.read_text(errors="replace") for path in files}


def reasons(results):
    return {os.path.basename(result.source): result.reason for result in results}


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Index("textknn.db") as index:
        index.add([TAX, CAR], ["tax", "Personal/Car"])
        yield index


@pytest.fixture(params=["same file system", "another file system"])
def archive(request, tmp_path):
    if request.param == "same file system":
        yield tmp_path / "archive"
        return
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("there is no second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder) / "archive"


def file_all(index, sources="inbox", to="archive", **options):
    return file_documents(index, sources, to, min_confidence=0, **options)


def test_files_move_to_their_folders_and_back(index, archive):
    inbox = {"a.txt": TAX, "sub/a.txt": TAX + " again", "b.txt": CAR, "odd.txt": "zzz"}
    for name, text in inbox.items():
        write(f"inbox/{name}", text)
    os.chmod("inbox/b.txt", 0o640)
    write(archive / "Tax/a.txt", "already here")
    planned = file_all(index, to=archive, recursive=True, dry_run=True)
    assert tree("inbox") == inbox and os.listdir(archive) == ["Tax"]
    assert file_all(index, to=archive, recursive=True) == planned
    assert tree("inbox") == {"odd.txt": "zzz"}
    assert tree(archive) == {
        "Tax/a.txt": "already here",
        "Tax/a (2).txt": TAX,
        "Tax/a (3).txt": TAX + " again",
        "Personal/Car/b.txt": CAR,
    }
    moved = (archive / "Personal/Car/b.txt").stat()
    assert (moved.st_mode & 0o777, moved.st_mtime) == (0o640, 1e9)

    assert reasons(file_all(index, to=archive)) == {"odd.txt": "unsure", "sub": "a folder"}
    assert len(undo_filing(index, dry_run=True)) == 3 and len(tree(archive)) == 4
    undo_filing(index)
    assert tree("inbox") == inbox and os.listdir(archive) == ["Tax"]
    with pytest.raises(UsageError, match="no run to undo"):
        undo_filing(index)


def test_undo_overwrites_nothing_and_leaves_what_has_changed(index):
    for name in "abc":
        write(f"inbox/{name}", TAX)
    file_all(index)
    write("inbox/a", "a new scan")
    write("archive/tax/b", "edited")
    os.rename("archive/tax/c", "archive/c")
    with pytest.raises(UsageError, match="no run"):
        undo_filing(index, "elsewhere")
    expected = {"a": None, "b": "changed since it was filed", "c": "no longer there"}
    assert reasons(undo_filing(index, "archive")) == expected
    assert tree("inbox") == {"a": "a new scan", "a (2)": TAX}
    assert tree("archive") == {"tax/b": "edited", "c": TAX}


def test_a_copy_is_made_once_and_undone_only_while_the_original_exists(index, archive):
    for name in "abc":
        write(f"inbox/{name}", TAX)
    file_all(index, to=archive, copy=True)
    (archive / "tax/c").rename(archive / "corrected")
    assert set(reasons(file_all(index, to=archive, copy=True)).values()) == {"already copied"}
    assert len(tree("inbox")) == len(tree(archive)) == 3
    os.remove("inbox/b")
    undo_filing(index)
    assert tree(archive).keys() == {"tax/b", "corrected"}


def test_the_summary_says_how_to_file_more(index):
    for name, text in {"a": "tax car", "b": "zzz", "c.pdf": ""}.items():
        write(f"inbox/{name}", text)
    result = invoke("file", "inbox", "--to", "archive")
    assert "left: empty" in result.stdout
    assert "0 files moved; 2 left as unsure; 1 left for the reasons listed" in result.stderr
    assert "--min-confidence: 0 files 1 more" in result.stderr
    result = invoke("file", "inbox", "--to", "archive", "--min-confidence", 0)
    assert "1 file moved" in result.stderr and "--min-confidence" not in result.stderr


def test_the_threshold_is_the_given_one_else_the_stored_one_else_cautious(index):
    write("inbox/a", "tax car")

    def moves(**options):
        (result,) = file_documents(index, "inbox", "archive", dry_run=True, **options)
        assert {label for label, _ in result.guesses} == {"tax", "Personal/Car"}
        return result.destination is not None

    assert not moves() and moves(min_confidence=0.1)
    index.configure(min_confidence=0.1)
    assert moves(min_confidence=None) and not moves(min_confidence=0.9)
    index.configure(min_confidence=0)  # This removes the threshold.
    assert not moves() and moves(min_confidence=0)


LABELS = [
    "..",
    "../../up",
    "a/../../b",
    "/",
    ".",
    "C:\\x\\..\\y",
    "NUL",
    "com1.txt",
    ".git",
    "a\nb\x1b",
]
LABELS += ["~", "end.", "é" * 900, "é" * 899 + "x", "a/" * 100]


def test_no_label_leads_out_of_the_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = [*LABELS, str(tmp_path / "absolute")]
    texts = [f"word{number}" for number in range(len(labels))]
    for text in texts:
        write(f"inbox/{text}", text)
    write("deep/down/archive/.git/config", "mine")
    with Index() as index:
        index.add(texts, labels)
        results = file_all(index, to="deep/down/archive")
    assert all(result.destination for result in results)
    assert len(tree(".")) == len(tree("deep/down/archive")) == len(labels) + 1
    assert os.listdir("deep/down/archive/.git") == ["config"]
    assert [folder_name(name) for name in ("NUL", "com1.txt", "a:b.")] == [
        "_NUL",
        "_com1.txt",
        "a_b_",
    ]


def test_links_are_not_followed_out_of_the_target_or_the_inbox(index):
    write("inbox/a", TAX)
    write("inbox/b", CAR)
    write("outside/c", CAR)
    os.mkdir("archive")
    os.symlink("../outside", "archive/tax")
    os.symlink("../outside", "inbox/folder")
    os.symlink("../outside/c", "inbox/link")
    os.makedirs("archive/Personal/Car")
    os.symlink("../../../outside/new", "archive/Personal/Car/b")
    result = invoke("file", "inbox", "--to", "archive", "--min-confidence", 0)
    assert result.exit_code == 1 and "leads out of the target" in result.stdout
    assert tree("outside") == {"c": CAR} and sorted(os.listdir("inbox")) == ["a", "folder", "link"]
    assert Path("archive/Personal/Car/b (2)").read_text() == CAR


def test_odd_file_names_and_a_file_in_the_way(index):
    names = ["x" * 251 + ".txt", os.fsdecode(b"caf\xe9\n.txt")]
    for name in names:
        write(f"inbox/{name}", TAX)
        write(f"archive/tax/{name}", "mine")
    write("inbox/car", CAR)
    write("archive/Personal", "not a folder")
    result = invoke("file", "inbox", "--to", "archive", "--min-confidence", 0, "--json")
    assert [row["failed"] for row in json_lines(result)] == [False, True, False]
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1] == "textknn: 1 file could not be moved: see the list"
    assert sorted(tree("archive/tax").values()) == ["mine", "mine", TAX, TAX]
    undo_filing(index)
    assert tree("inbox").keys() == {*names, "car"}


def test_only_whole_readable_finished_documents_are_moved(index):
    write("inbox/rows.csv", f"text\n{TAX}\n{CAR}\n")
    write("inbox/broken.pdf", b"%PDF-1.4 tax")
    for name in ".hidden", "scan.part", "open.txt", "grows.txt", "ready.txt":
        write(f"inbox/{name}", TAX)

    def append(_):
        with open("inbox/grows.txt", "a") as file:
            file.write(" more")

    with open("inbox/open.txt", "a"):
        found = reasons(file_all(index, progress=append))
    assert tree("archive").keys() == {"tax/ready.txt"} and ".hidden" not in found
    assert found["scan.part"] == found["grows.txt"] == "still being written"
    assert "not one document" in found["rows.csv"] and found["broken.pdf"]


@pytest.mark.parametrize("inbox, to", [(".", "archive"), (".", "."), ("archive/inbox", "archive")])
def test_the_target_and_the_source_may_hold_each_other(index, inbox, to):
    write(f"{inbox}/a", TAX)
    assert reasons(file_all(index, inbox, to)) == {"a": None}
    assert file_all(index, inbox, to) == []
    assert Path(to, "tax/a").read_text() == TAX and len(index) == 2


def test_files_that_cannot_be_read_or_removed_stay_as_they_are(index, archive):
    for name in "inbox/secret", "inbox/locked/a", "inbox/b":
        write(name, TAX)
    archive.mkdir()
    with tempfile.TemporaryDirectory() as folder, Index(f"{folder}/i.db") as own:
        own.add([TAX], ["tax"])
        shutil.move("inbox", folder)
        target = archive if archive.is_relative_to("/dev/shm") else Path(folder, "archive")
        for path in folder, f"{folder}/inbox", archive, archive.parent:
            os.chmod(path, 0o777)
        os.chmod(f"{folder}/inbox/secret", 0)
        os.chmod(f"{folder}/inbox/locked", 0o555)
        file_all(own, f"{folder}/inbox/b", target, dry_run=True)  # Imports all that it needs.
        user = os.geteuid()
        os.seteuid(user or 65_534)  # Permissions do not apply to root.
        try:
            results = file_all(own, f"{folder}/inbox", target, recursive=True)
        finally:
            os.seteuid(user)
            os.chmod(f"{folder}/inbox/locked", 0o755)
        assert [(r.destination is None, r.failed) for r in results] == [
            (False, False),
            (True, False),
            (True, True),
        ]
        assert tree(target) == {"tax/b": TAX} and os.path.exists(f"{folder}/inbox/locked/a")


def test_several_labels_and_numbers(index):
    index.add(["garden shed"], [["home", "tax"]])
    write("inbox/a", "garden shed")
    (result,) = file_all(index)
    assert tree("archive") == {f"{result.label}/a": "garden shed"}
    with Index(regression=True) as numbers:
        numbers.add([TAX], [1.5])
        with pytest.raises(UsageError, match="regression"):
            file_all(numbers)


def test_no_folder_is_broken_up_unless_asked_and_then_no_checkout_or_saved_page(index):
    kept = ["code/.git/HEAD", "code/README", "page.html", "page_files/style.txt"]
    kept += ["deep/Seite.htm", "deep/Seite-Dateien/a.txt"]
    for name in *kept, "deep/a.txt", "alone.html":
        write(f"inbox/{name}", TAX)
    result = invoke("file", "inbox", "--to", "archive", "--min-confidence", 0)
    assert tree("archive").keys() == {"tax/alone.html"} and "--recursive" in result.stderr
    file_all(index, recursive=True)
    assert tree("inbox").keys() == set(kept)
    assert reasons(file_all(index, sorted(Path("inbox").iterdir()))) == {
        "code": "a checkout",
        **dict.fromkeys(["page.html", "page_files"], "part of a saved web page"),
        **dict.fromkeys(["Seite.htm", "Seite-Dateien"], "part of a saved web page"),
    }


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("room", [0, 100, 2_000])
def test_a_full_disk_moves_only_what_is_listed_and_can_be_undone(index, archive, room):
    import resource

    for number in range(20):
        write(f"inbox/{number}", TAX)
    before, limits = tree("inbox"), resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    try:
        results = file_all(index, to=archive, progress=fill_the_disk)
        filed = tree(archive)
        undone = undo_filing(index) if filed else []
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    moved = [result for result in results if result.destination]
    assert len(moved) == len(filed) == len(undone) == 20 - sum(r.failed for r in results)
    assert (0 < len(moved) < 20) == (room == 2_000) and tree("inbox") == before


@pytest.mark.parametrize("drives", [1, 2])
def test_windows_leaves_no_second_copy_of_an_open_or_read_only_file(index, monkeypatch, drives):
    for name in "open", "read-only":
        write(f"inbox/{name}", TAX)
    os.chmod("inbox/read-only", 0o444)
    opened, unlink, rename = os.stat("inbox/open"), os.unlink, os.rename

    def refuse_if_open(path):
        if os.path.samestat(os.stat(path), opened):
            raise PermissionError(errno.EACCES, "used by another process")

    def windows_unlink(path):
        refuse_if_open(path)
        if not os.stat(path).st_mode & 0o200:
            raise PermissionError(errno.EACCES, "access is denied")
        unlink(path)

    def windows_rename(source, target):
        if drives == 2 and os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, "another drive")
        refuse_if_open(source)
        rename(source, target)

    monkeypatch.setattr("textknn.writers.files.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "unlink", windows_unlink)
    monkeypatch.setattr(os, "rename", windows_rename)
    for _ in range(2):
        assert [Path(result.source).name for result in file_all(index) if result.failed] == ["open"]
    assert tree("archive").keys() == {"tax/read-only"} and tree("inbox").keys() == {"open"}


def test_two_runs_do_not_overlap(index):
    write("inbox/a", TAX)
    with pytest.raises(StorageError, match="another run"):
        file_all(index, journal="journal", progress=lambda _: file_all(index, journal="journal"))
    assert reasons(file_all(index, journal="journal")) == {"a": None}


# Forks a filing run for each line of input, which kills itself at the given file operation.
KILLED = """
import os, signal, sys, textknn
from textknn.filing import file_documents, inbox, undo_filing
inbox._open_for_writing = list
with textknn.Index("textknn.db", threads=1) as index:
    index.classify("tax")
for line in sys.stdin:
    action, left = line.split()[0], int(line.split()[1])
    def count(event, arguments):
        global left
        if event.startswith(("os.", "shutil.", "ctypes.", "open")) and left and (
            left < 1000 or "pending" in str(arguments)
        ):
            left = left % 1000 - 1
            left or os.kill(os.getpid(), signal.SIGKILL)
    if not (child := os.fork()):
        with textknn.Index("textknn.db", threads=1) as index:
            sys.addaudithook(count)
            if action == "undo":
                undo_filing(index)
            else:
                file_documents(index, "inbox", sys.argv[1], copy=action == "copy", min_confidence=0)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_step_loses_and_doubles_nothing(index, archive, trials):
    inbox = {"a": TAX, "b": CAR * 1_000}
    filed = {"tax/a": inbox["a"], "Personal/Car/b": inbox["b"]}
    for name, text in inbox.items():
        write(f"inbox/{name}", text)
    command = [sys.executable, "-c", KILLED, archive]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runner:
        for action in "move", "undo", "copy":
            for step in range(1, 200, trials(3 if action == "move" else 6, 1)):
                if action == "undo":
                    file_all(index, to=archive)
                print(action, 1000 + step, file=runner.stdin, flush=True)
                status = int(runner.stdout.readline())
                visible = [
                    t
                    for name, t in (tree("inbox") | tree(archive)).items()
                    if ".textknn" not in name
                ]
                assert set(visible) == set(inbox.values())
                if action != "copy" and archive.parent == Path.cwd() and sys.platform == "linux":
                    assert len(visible) == 2
                if action != "undo":
                    file_all(index, to=archive, copy=action == "copy")
                    assert tree(archive) == filed and tree("inbox") == (
                        inbox if action == "copy" else {}
                    )
                while list(Path(".textknn.db-filing").glob("*.jsonl")):
                    undo_filing(index)
                assert tree("inbox") == inbox and tree(archive) == {}
                if status != -signal.SIGKILL:
                    break
            assert status == 0 and step > 5


def test_the_walk_through_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpora").symlink_to(CORPORA)
    page = (ROOT / "docs/filing.md").read_text()
    page = re.sub(r"## One archive.*?\n## ", "", page, flags=re.DOTALL)  # See test_manifests.py.
    outputs = []
    for block in re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        for words in filter(
            None, (shlex.split(line, comments=True) for line in block.splitlines())
        ):
            if words[0] == "textknn":
                result = invoke(*words[1:])
                assert result.exit_code == 0, result.stderr
                outputs.append(result.stdout)
            else:
                subprocess.run(words, check=True)
    (shown,) = re.findall(r"^```text\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert outputs[1].split()[: len(shown.split())] == shown.split()
    exec(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[0], {})
    assert os.path.exists("archive/spam/prize.txt") and not os.path.exists("inbox/prize.txt")
