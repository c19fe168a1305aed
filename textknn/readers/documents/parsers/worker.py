"""The process that turns PDF and office files into text. `extraction.py` starts and watches it.

A request is a pickled `(file, format name, ocr, seconds, characters)`: a path or a file's bytes,
how to read it, and the limits.
A reply is one line of JSON, which unlike a pickle is safe to parse whatever a file has done here.
"""

import json
import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from .replies import DAMAGED, RefusedError, Reply


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    # Libraries may print, and that must not reach the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        file, format_name, ocr, seconds, characters = requests.get()
        _end_after(seconds + 5)
        reply = _answer(file, format_name, ocr)
        _end_after(0)
        if len(reply.get("text", "")) > characters:
            reply = {"error": f"over {characters // 2**20} MB of text"}
        replies.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
        replies.flush()
        del file, reply


def _end_after(processor_seconds: float) -> None:
    """Ends a parser that loops while holding the GIL, after the parent has been killed."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, processor_seconds)


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """Ends this process and any tesseract as soon as the parent has gone, even in mid-file."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        kill_with_children(os.getpid())


def kill_with_children(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                member.kill()


def _answer(file: str | bytes, format_name: str, ocr: bool) -> Reply:
    try:
        if format_name == "pdf":
            from .pdf import read_pdf

            return read_pdf(file, ocr)
        data = Path(file).read_bytes() if isinstance(file, str) else file
        if format_name == "image":
            from .ocr import read_image

            return read_image(data)
        from .office import read_office

        return read_office(data)
    except RefusedError as error:
        return {"error": str(error)}
    except ImportError as error:
        return {"error": f"needs the package {error.name}; install textknn again"}
    except BaseException as error:  # A panic in a Rust parser is not an Exception.
        if isinstance(error, OSError) and error.filename:
            return {"error": f"cannot be opened: {error.strerror}"}
        return {"error": DAMAGED}
