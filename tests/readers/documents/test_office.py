import gzip
import io
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from email.message import EmailMessage
from types import SimpleNamespace

import office_files as files
import psutil
import pytest
from programs import program
from reading import pairs, texts, write

from textknn import Index
from textknn.common import limits
from textknn.common.budget import Budget
from textknn.common.errors import InputError, UsageError
from textknn.readers import read
from textknn.readers.documents import extraction
from textknn.readers.documents.mail import message_text

TEXT = "Invoice 42 for the café *not bold* [no link] & more\nSecond line_with_marks # 1"


def workers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "worker.py" in " ".join(child.cmdline())]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.fixture
def extracted(monkeypatch):
    """The files that have been sent to a worker."""
    sent, extract = [], extraction.ExtractorPool.extract
    spy = lambda pool, file, *rest: sent.append(file) or extract(pool, file, *rest)  # noqa: E731
    monkeypatch.setattr(extraction.ExtractorPool, "extract", spy)
    return sent


def test_every_format_gives_its_plain_text_wherever_it_lies(tmp_path):
    made = {}
    for kind, writer in files.WRITERS.items():
        data = writer(TEXT)
        made[f"{kind}/named.{kind}"] = made[f"{kind}/nameless"] = data
        made[f"{kind}/misnamed.txt"] = data
        made[f"{kind}/packed.{kind}.gz"] = gzip.compress(data)
        made[f"{kind}/archive.zip"] = files.zipped({f"inner.{kind}": data})
    reader = read(write(tmp_path, made))
    assert pairs(reader) == [(TEXT, kind) for kind in sorted(files.WRITERS) for _ in range(5)]
    assert reader.summary() == []


@pytest.mark.parametrize("kind", ["pdf", "docx"])
def test_a_document_on_standard_input(monkeypatch, kind):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(files.WRITERS[kind](TEXT))))
    assert [[d.text for d in burst] for burst in read("-", labelled=False).bursts()] == [[TEXT]]


def test_links_tables_and_styles_leave_only_their_words(tmp_path):
    run = "<w:r><w:t>{}</w:t></w:r>".format
    cell = "<w:tc><w:p>{}</w:p></w:tc>".format
    body = (
        f"<w:p><w:r><w:rPr><w:b/></w:rPr><w:t>In</w:t></w:r>{run('voice')}</w:p>"
        f'<w:p><w:hyperlink r:id="r0">{run("Pay here")}</w:hyperlink></w:p>'
        f"<w:tbl><w:tr>{cell(run('Total'))}{cell(run('Nine'))}</w:tr></w:tbl>"
    )
    made = {
        "a.docx": files.docx_of_markup(body),
        "b.pdf": files.pdf_of_pages([files.printed(["a broken inter-", "national word"])]),
        "c.doc": b"<html><p>Saved as a web page",
    }
    assert texts(write(tmp_path, made)) == [
        "Invoice\nPay here\nTotal\tNine",
        "a broken international word",
        "Saved as a web page",
    ]


def test_a_large_file_is_opened_by_the_worker(tmp_path, extracted):
    write(tmp_path, {"big.pdf": files.pdf_of_pages([files.printed(["big"])], [bytes(2**21)])})
    assert texts(tmp_path) == ["big"]
    assert extracted == [str(tmp_path / "big.pdf")]


def test_order_is_kept_and_every_thread_has_a_worker(tmp_path):
    kinds = [files.pdf, files.docx, str.encode]
    words = [f"word{n} " * (3_000 if n % 7 == 0 else 1) + "end" for n in range(60)]
    write(tmp_path, {f"{n:02}": kinds[n % 3](text) for n, text in enumerate(words)})
    before, found, most = len(workers()), [], 0
    for document in read(tmp_path, labelled=False, threads=3, memory="8GB"):
        found.append(document.text.split())
        most = max(most, len(workers()) - before)
    assert found == [text.split() for text in words]
    assert (most, len(workers())) == (3, before)


BAD = {
    "cut.docx": (files.docx(TEXT)[:300], "damaged"),
    "cut.pdf": (files.pdf(TEXT)[:200], "damaged"),
    "empty.pdf": (b"", "empty"),
    "locked.docx": (files.compound_file({"EncryptedPackage": b"x"}), "encrypted"),
    "locked.pdf": (files.encrypted_pdf(), "encrypted"),
    "page.pdf": (b"<html>Please sign in", "not the kind of document"),
    "page.docx": (b"<html>Please sign in", "not the kind of document"),
    "old.doc": (files.compound_file({"WordDocument": b"\xdc\xa5" + bytes(99)}), "a Word 6"),
    "plan.vsd": (files.compound_file({"VisioDocument": b"x"}), "a kind of office file"),
    "page.xps": (files.zipped({"[Content_Types].xml": "<a>b</a>"}), "an XPS"),
    "letter.pages": (files.zipped({"Index/Document.iwa": "", "a.txt": "id"}), "an Apple Pages"),
    "talk.key": (files.zipped({"Index/Document.iwa": "", "a.txt": "id"}), "an Apple Pages"),
    "link.gdoc": (b'{"": "Leave this file as it is", "doc_id": "1"}', "a shortcut"),
    "photo.heic": (b"\0\0\0\x18ftypheic\0\0\0\0", "a HEIC"),
    "scan.pdf": (files.scanned_pdf("words"), "a scan"),
}


def test_bad_files_are_skipped_counted_and_named(tmp_path):
    write(tmp_path, {name: data for name, (data, _) in BAD.items()} | {"z.pdf": files.pdf(TEXT)})
    for sources in [tmp_path], sorted(tmp_path.iterdir()):
        reader = read(*sources, label="x")
        assert (pairs(reader), reader.skipped) == ([(TEXT, "x")], len(BAD))
        for name, (_, reason) in BAD.items():
            assert any(f"({reason}" in line and name in line for line in reader.summary())
    with pytest.raises(InputError, match=r"locked\.pdf: encrypted"):
        texts(tmp_path / "locked.pdf")


@pytest.mark.parametrize("fault", ["seconds", "memory", "crashed", "over 0 MB"])
def test_a_file_that_takes_its_worker_down_costs_only_itself(tmp_path, monkeypatch, fault):
    write(tmp_path, {"a.pdf": files.endless_pdf(), "b.pdf": files.pdf("after")})
    others = workers()

    def crash():
        is_swelling = lambda w: w not in others and w.memory_info().rss > 70e6  # noqa: E731
        wait_until(lambda: list(filter(is_swelling, workers())))[0].send_signal(signal.SIGKILL)

    if fault == "seconds":
        # Only the first file gets the short limit, so a busy machine cannot fail the second.
        extract, usual = extraction.ExtractorPool.extract, limits.EXTRACTION_SECONDS

        def hurried(pool, file, *rest):
            monkeypatch.setattr(limits, "EXTRACTION_SECONDS", 0.3 if len(file) > 999 else usual)
            return extract(pool, file, *rest)

        monkeypatch.setattr(extraction.ExtractorPool, "extract", hurried)
    elif fault == "crashed":
        threading.Thread(target=crash, daemon=True).start()
    elif fault != "memory":
        monkeypatch.setattr(limits, "EXTRACTED_FILE_BYTES", 999)
    memory, threads = ("256MB", 2) if fault == "memory" else ("4GB", 1)
    reader = read(tmp_path, label="x", memory=memory, threads=threads)
    assert pairs(reader) == [("after", "x")]
    (line,) = reader.summary()
    assert fault in line.split(":")[0] and line.endswith("a.pdf")
    assert reader.report.unread == {str(tmp_path): {"a.pdf"}}
    assert workers() == others


def test_time_in_which_a_worker_does_not_run_is_not_counted(monkeypatch):
    with closing(extraction.ExtractorPool(Budget.of("4GB", 1))) as pool:
        others = workers()
        pool.extract(files.pdf("first"), "pdf", ocr=False)
        (worker,) = set(workers()) - set(others)
        monkeypatch.setattr(limits, "EXTRACTION_SECONDS", 0.3)
        worker.suspend()  # It gets no processor time, as on a very busy machine.
        threading.Timer(1, worker.resume).start()
        assert pool.extract(files.pdf("sound"), "pdf", ocr=False) == {"text": "sound"}

        monkeypatch.setattr(extraction, "_STALLED_SECONDS", 0.2)
        worker.suspend()
        with pytest.raises(InputError, match="stalled"):
            pool.extract(files.pdf("sound"), "pdf", ocr=False)


def test_a_nearly_full_process_leaves_enough_for_ordinary_files_only():
    used = 1_000 * 2**20
    pool = extraction.ExtractorPool(Budget(used + 2**20, 2))
    pool._parent = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=used))
    heavy = files.pdf_of_pages([files.printed(["word"]) + b" " * 2**26])
    with closing(pool):
        with pytest.raises(InputError, match="needs more memory"):
            pool.extract(heavy, "pdf", ocr=False)
        for kind in "pdf", "docx":
            assert pool.extract(files.WRITERS[kind]("after"), kind, ocr=False) == {"text": "after"}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_outlives_a_script_with_no_main_guard(tmp_path, stop):
    script = b"import sys, textknn\nlist(textknn.read(sys.argv[1], label='x', memory='4GB'))"
    write(tmp_path, {"a.pdf": files.endless_pdf(), "script.py": script})
    command = [sys.executable, tmp_path / "script.py", tmp_path / "a.pdf"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=restore) as process:
        (worker,) = wait_until(
            lambda: [w for w in workers(process.pid) if w.memory_info().rss > 60e6]
        )
        process.send_signal(stop)

    def has_ended():
        try:
            assert worker.memory_info().rss < 1e9
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)


def test_scans_are_read_only_with_ocr(tmp_path, monkeypatch):
    write(tmp_path, {"a.pdf": files.scanned_pdf("The yearly water bill", "typed page")})
    files.picture("A parking fine").save(tmp_path / "b.png")
    reader = read(tmp_path, labelled=False)
    assert [document.text for document in reader] == ["typed page"]
    assert all("scan" in line and "`ocr=True`" in line for line in reader.summary())
    assert len(reader.summary()) == 2
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="tesseract"):
        patch.setenv("PATH", str(tmp_path))
        read(tmp_path, ocr=True)
    program("tesseract")
    assert texts(tmp_path, ocr=True, memory="4GB") == [
        "The yearly water bill\n\ntyped page",
        "A parking fine",
    ]


def mail_with(attachments):
    message = EmailMessage()
    message["From"] = "ann@example.org"
    message.set_content("Please see attached")
    for name, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return bytes(message)


def test_attachments_are_read_on_request_and_else_counted(tmp_path):
    attached = {
        "a.pdf": files.pdf("water bill"),
        "b.pdf": files.encrypted_pdf(),
        "c.msg": files.msg("forwarded", "Fwd", "Bob", ("d.rtf", files.rtf("parking fine"))),
        "e.txt": b"some notes",
        "logo.png": b"\x89PNG\r\n",
    }
    raw = mail_with(attached)
    reader = read(write(tmp_path, {"m.eml": raw}), labelled=False)
    start = ["ann@example.org", "Please see attached"]
    assert [document.text.split("\n") for document in reader] == [[*start, *attached]]
    assert reader.summary()[0].startswith("left out 4 (attached document, which `attachments=True`")

    reader = read(tmp_path, labelled=False, attachments=True)
    (document,) = reader
    assert document.text.split("\n") == [
        *(*start, "a.pdf", "water bill", "b.pdf", "c.msg", "Fwd", "Bob", "forwarded"),
        *("d.rtf", "parking fine", "e.txt", "some notes", "logo.png"),
    ]
    assert reader.summary() == [f"left out 1 (attached document: encrypted): {tmp_path}/m.eml"]
    assert message_text(raw, attachments=True) == document.text


def test_the_index_remembers_attachments(tmp_path):
    made = {"bill/1": "water bill", "fine/1": "parking fine"}
    write(tmp_path / "archive", {n: mail_with({"x.rtf": files.rtf(t)}) for n, t in made.items()})
    write(tmp_path, {"new.eml": mail_with({"x.rtf": files.rtf("another parking fine")})})
    with Index() as index:
        index.add_documents(read(tmp_path / "archive", attachments=True))
        reader = read(tmp_path / "new.eml", labelled=False)
        index._runtime.prepare_reader(reader)
        assert [index.classify(document.text).label for document in reader] == ["fine"]


def test_only_changed_files_are_extracted_again(tmp_path, extracted):
    made = {
        "a/1.pdf": files.pdf("one two three four"),
        "b/2.zip": files.zipped({"2": files.rtf("five")}),
    }
    write(tmp_path, made)
    with Index() as index:
        assert index.add_documents(read(tmp_path)).added == len(extracted) == 2
        index.relabel(to="c", texts=["one two three four"])
        assert index.add_documents(read(tmp_path), sync=True).unchanged == len(extracted) == 2
        os.utime(
            write(tmp_path, {"a/1.pdf": files.pdf("one two three four six")}) / "a/1.pdf", (0, 0)
        )
        index.add_documents(read(tmp_path), sync=True)
        assert len(extracted) == 3
        assert sorted(pairs(index.documents())) == [("five", "b"), ("one two three four six", "c")]
        index.add_documents(read(tmp_path, label="d"))
        assert len(extracted) == 5
