"""The readers: memory on large files, and indexing time by format.

python benchmarks/reading.py CORPUS WORK_FOLDER [--megabytes 2048] [--files 100000]
"""

import argparse
import csv
import shutil
import statistics
import sys
from collections.abc import Iterable
from itertools import chain, repeat
from pathlib import Path

from measure import MB, command, header, row, write_rows

import corpora

_READ = "import sys, textknn; sum(1 for _ in textknn.read(sys.argv[1], labelled=False))"
_FIT = (
    "import sys; from sklearn.datasets import load_files;"
    "from sklearn.pipeline import make_pipeline;"
    "from sklearn.feature_extraction.text import TfidfVectorizer as T;"
    "from sklearn.neighbors import KNeighborsClassifier as K;"
    "files = load_files(sys.argv[1], encoding='utf-8');"
    "make_pipeline(T(), K(metric='cosine')).fit(files.data, files.target)"
)
_PYTHON = [sys.executable, "-c"]


def write_csv(path: Path, texts: Iterable[str], labels: Iterable[str]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(chain([("text", "label")], zip(texts, labels, strict=True)))


def write_mbox(path: Path, texts: Iterable[str], labels: Iterable[str]) -> None:
    with path.open("w") as file:
        for text, label in zip(texts, labels, strict=True):
            file.write("From a@example.com Mon Jan  1 00:00:00 2024\nFrom: a@example.com\n")
            body = text.replace("\nFrom ", "\n>From ")
            file.write(f"To: b@example.com\nSubject: {label}\n\n {body}\n\n")


def write_parquet(path: Path, texts: Iterable[str], labels: Iterable[str]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"text": texts, "label": labels}), path)


def index_seconds(source: Path, db: Path) -> float:
    times = []
    for _ in range(3):
        db.unlink(missing_ok=True)
        times.append(command("index", source, "--db", db, "--threads", 2, "--quiet").seconds)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("corpus")
    parser.add_argument("work", type=Path)
    parser.add_argument("--megabytes", type=int, default=2048)
    parser.add_argument("--files", type=int, default=100_000)
    given = parser.parse_args()
    (texts, labels), work = corpora.load(given.corpus).train, given.work / "reading"
    work.mkdir(parents=True)
    times = -(-given.megabytes * MB // sum(map(len, texts)))

    header("Reading", "File MB", "Peak MB", "Larger file MB", "Peak MB", "MB/s")
    for name, write in {"jsonl": write_rows, "csv": write_csv, "mbox": write_mbox}.items():
        cells, path = [], work / f"large.{name}"
        for count in (1, times):
            write(path, *(chain.from_iterable(repeat(part, count)) for part in (texts, labels)))
            cost, size = command(_READ, path, program=_PYTHON), path.stat().st_size / MB
            cells += [f"{size:,.0f}", f"{cost.megabytes:.0f}"]
        row(name, *cells, f"{size / cost.seconds:.0f}")
        path.unlink()

    header("Indexing, whole process", "Seconds")
    for name, write in {"jsonl": write_rows, "csv": write_csv, "parquet": write_parquet}.items():
        write(work / f"train.{name}", texts, labels)
        row(name, f"{index_seconds(work / f'train.{name}', work / 'index.db'):.2f}")
    for number, (text, label) in enumerate(zip(texts[: given.files], labels, strict=False)):
        (work / "folder" / label).mkdir(parents=True, exist_ok=True)
        (work / "folder" / label / f"{number}.txt").write_text(text)
    row(
        f"a folder of {number + 1:,} files",
        f"{index_seconds(work / 'folder', work / 'index.db'):.2f}",
    )
    fit = command(_FIT, work / "folder", program=_PYTHON)
    row("the same by scikit-learn's load_files and fit", f"{fit.seconds:.2f}")
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
