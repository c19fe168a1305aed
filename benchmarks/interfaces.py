"""The same work through each interface, and the labelling commands, on few and on many texts.

    python benchmarks/interfaces.py CORPUS [--sizes 1000 50000]

Each size is the number of texts that are indexed, and also the number of other texts that are
classified. A command is a whole process. A library call is timed in a process that is warmed up.
"""

import argparse
import contextlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import polars as pl
from measure import command, header, median_seconds, row, write_rows

import corpora
import textknn
from textknn.sklearn import TextKNNClassifier

_COMMANDS = (
    "classify new.jsonl",
    "classify new.csv -o out.csv",
    "classify new.csv -o out.xlsx",
    "classify new.sqlite -o out.csv",
    "rebuild",
    "tune --precision 0.9 --dry-run",
    "keywords",
    "pick new.csv -n 100 -o picks.csv",
    "discover new.csv",
)


def write_table(path: Path, frame: pd.DataFrame) -> None:
    if path.suffix == ".sqlite":
        with contextlib.closing(sqlite3.connect(path)) as connection:
            frame.to_sql("rows", connection, index=False)
    elif path.suffix == ".xlsx":
        pl.from_pandas(frame).write_excel(path)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        write_rows(path, frame["text"], frame["label"])


def command_times(known: pd.DataFrame, new: pd.DataFrame) -> Iterator[tuple[str, float]]:
    flags = "--db", "index.db", "--threads", 2, "--quiet"
    for suffix in "csv", "xlsx", "parquet", "sqlite", "jsonl":
        write_table(Path(f"known.{suffix}"), known)
        Path("index.db").unlink(missing_ok=True)
        yield f"`index known.{suffix}`", command("index", f"known.{suffix}", *flags).seconds
    for suffix in "csv", "sqlite", "jsonl":
        write_table(Path(f"new.{suffix}"), new if suffix == "jsonl" else new[["text"]])
    for line in _COMMANDS:
        yield f"`{line}`", command(*line.split(), *flags).seconds
        Path("out.csv").unlink(missing_ok=True)


def library_times(known: pd.DataFrame, new: pd.DataFrame) -> Iterator[tuple[str, float]]:
    texts, in_polars = new["text"].tolist(), pl.from_pandas(new)
    estimator = TextKNNClassifier(threads=2).fit(known["text"], known["label"])
    with textknn.Index("index.db", threads=2) as index:
        calls = {
            "`classify_many`": lambda: [answer.label for answer in index.classify_many(texts)],
            "`classify_frame`, pandas": lambda: textknn.classify_frame(index, new, "text"),
            "`classify_frame`, polars": lambda: textknn.classify_frame(index, in_polars, "text"),
            "The estimator's `predict`": lambda: estimator.predict(new["text"]),
        }
        index.classify(texts[0])
        for name, call in calls.items():
            yield name, median_seconds(call, repeats=3 if len(texts) < 10_000 else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("corpus")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000, 50_000])
    given = parser.parse_args()
    texts, labels = corpora.load(given.corpus).train
    frame = pd.DataFrame({"text": texts, "label": labels}).sample(frac=1, random_state=0)
    columns = []
    for size in given.sizes:
        known, new = frame[:size], frame[size : 2 * size]
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            columns.append(dict([*command_times(known, new), *library_times(known, new)]))
    header("Seconds", *(f"{size:,} texts" for size in given.sizes))
    for name in columns[0]:
        row(name, *(f"{times[name]:.2f}" for times in columns))


if __name__ == "__main__":
    main()
