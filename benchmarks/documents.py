"""Indexing and filing an archive of PDF, Word, OpenDocument and RTF files.

python benchmarks/documents.py CORPORA [--archive N] [--inbox N] [--peer PYTHON] [--keep FOLDER]

The files are written from posts of CORPORA/20ng. PYTHON is an interpreter that has scikit-learn and
markitdown[pdf,docx]. markitdown cannot read OpenDocument, and passes RTF through unconverted, so
the peer's time is a lower bound. With --keep, the archive is written to FOLDER once, and reused.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from measure import MB, TEXTKNN, command, header, row

import corpora
import textknn

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from office_files import WRITERS

KINDS = ("pdf", "docx", "odt", "rtf")
MEMORY_MB = 512
_PEER = """
import sys
from contextlib import suppress
from pathlib import Path
from markitdown import MarkItDown
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

converter, texts, labels = MarkItDown(), [], []
for path in sorted(Path(sys.argv[1]).glob("*/*")):
    with suppress(Exception):
        texts.append(converter.convert(path).text_content)
        labels.append(path.parent.name)
make_pipeline(TfidfVectorizer(), KNeighborsClassifier(metric="cosine")).fit(texts, labels)
"""

Posts = list[tuple[str, str]]


def sample(part: corpora.Part, size: int) -> Posts:
    return random.Random(0).sample(list(zip(*part, strict=True)), size)


def write_files(folder: Path, posts: Posts, by_label: bool) -> dict[str, str]:
    """Returns the right label for each file's name."""
    labels = {}
    for number, (text, label) in enumerate(posts):
        kind = KINDS[number % len(KINDS)]
        path = folder / (label if by_label else "") / f"{folder.name}{number}.{kind}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(WRITERS[kind](text))
        labels[path.name] = label
    return labels


def plain_accuracy(archive: Posts, inbox: Posts) -> float:
    with textknn.Index() as index:
        index.add(*zip(*archive, strict=True))
        answers = index.classify_many(text for text, _ in inbox)
        return sum(a.label == post[1] for a, post in zip(answers, inbox, strict=True)) / len(inbox)


def peak_of_all_processes(*arguments: object) -> float:
    """The largest sum of resident megabytes over a command and its children, sampled."""
    peak = 0
    with psutil.Popen([*TEXTKNN, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed")
    return peak / MB


def seconds_in_process(archive: Path, db: Path) -> float:
    start = time.perf_counter()
    with textknn.Index(db) as index:
        index.add_documents(textknn.read(archive))
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--archive", type=int, default=1_000)
    parser.add_argument("--inbox", type=int, default=300)
    parser.add_argument("--peer")
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    corpus = corpora.load(given.corpora / "20ng")
    old, new = sample(corpus.train, given.archive), sample(corpus.test, given.inbox)
    with tempfile.TemporaryDirectory() as work:
        archive, inbox, db = (Path(work, name) for name in ("archive", "inbox", "index.db"))
        kept = (given.keep or Path(work, "kept")) / str(given.archive) / "archive"
        if not kept.exists():
            write_files(kept, old, by_label=True)
        shutil.copytree(kept, archive)
        truth = write_files(inbox, new, by_label=False)
        plain = plain_accuracy(old, new)  # This also compiles the kernels.

        header("Documents", "Measured", "Target")
        options = ("--memory", f"{MEMORY_MB}MB", "--quiet")
        peak = peak_of_all_processes("index", archive, "--db", db.with_stem("peak"), *options)
        row("peak MB of all processes", f"{peak:.0f}", f"under {MEMORY_MB}")
        first, second = (command("index", archive, "--db", db, *options).seconds for _ in range(2))
        row("index, seconds", f"{first:.2f}", "")
        row("second run, share of the first", f"{second / first:.2f}", "under 0.10")
        first_call, second_call = (seconds_in_process(archive, db.with_stem("b")) for _ in range(2))
        row("the same without starting Python", f"{second_call / first_call:.2f}", "")
        if given.peer:
            peer = command(_PEER, archive, program=[given.peer, "-c"]).seconds
            row("times as fast as markitdown and scikit-learn", f"{peer / first:.1f}", "15 or more")

        command("file", inbox, "--to", archive, "--db", db, "--min-confidence", 0, "--quiet")
        right = sum((archive / label / name).exists() for name, label in truth.items())
        row("filed rightly, %", f"{100 * right / len(new):.1f}", f"within 1 of {100 * plain:.1f}")
        row("left in the inbox", sum(path.name in truth for path in inbox.iterdir()), 0)


if __name__ == "__main__":
    main()
