"""Indexing as a whole process, beside tantivy. Both read one JSON Lines file, on two threads.

python benchmarks/indexing.py CORPORA [--corpus arxiv] [--repeats 3]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from measure import Cost, command, header, row, write_rows

import corpora

THREADS = 2
# The same schema as in systems.py, in a program that imports nothing else.
_TANTIVY = f"""
import sys, orjson, tantivy
schema = tantivy.SchemaBuilder()
schema.add_text_field("text", stored=False, index_option="freq")
schema.add_integer_field("label", fast=True)
writer, codes = tantivy.Index(schema.build(), path=sys.argv[2]).writer(256_000_000, {THREADS}), {{}}
for line in open(sys.argv[1], "rb"):
    row = orjson.loads(line)
    label = codes.setdefault(row["label"], len(codes))
    writer.add_document(tantivy.Document(text=row["text"], label=label))
writer.commit()
writer.wait_merging_threads()
"""
TARGETS = {"tantivy": None, "textknn --no-text": 1.2, "textknn": 1.0}


def run(system: str, source: Path) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        if system == "tantivy":
            return command(source, folder, program=[sys.executable, "-c", _TANTIVY])
        flags = "--db", Path(folder, "index.db"), "--threads", THREADS, "--quiet"
        return command("index", source, *flags, *system.split()[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("corpora")
    parser.add_argument("--corpus", default="arxiv")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    (corpus,) = corpora.find(given.corpora, [given.corpus])
    with tempfile.TemporaryDirectory() as folder:
        source = write_rows(Path(folder, "train.jsonl"), *corpus.train)
        # The systems take turns, so that a slow moment of the machine does not fall on one alone.
        rounds = [{name: run(name, source) for name in TARGETS} for _ in range(given.repeats)]
    seconds = {name: statistics.median(costs[name].seconds for costs in rounds) for name in TARGETS}
    header(f"Indexing {corpus.name}", "Seconds", "Peak MB", "Speed over tantivy's", "Target")
    for name, target in TARGETS.items():
        peak, speed = max(c[name].megabytes for c in rounds), seconds["tantivy"] / seconds[name]
        row(
            name,
            f"{seconds[name]:.2f}",
            f"{peak:.0f}",
            f"{speed:.2f}x",
            f"{target}x" if target else "",
        )


if __name__ == "__main__":
    main()
