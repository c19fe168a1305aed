"""A first `index` and `classify` of the sample, as whole processes with an empty kernel cache.

python benchmarks/first_run.py [--repeats 3]
"""

import argparse
import os
import tempfile
from pathlib import Path

from measure import command, header, row

SAMPLE = Path(__file__).parents[1] / "corpora"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--repeats", type=int, default=3)
    header("Index, s", "Classify, s", "Together, s", "Largest process, MB")
    for _ in range(parser.parse_args().repeats):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["NUMBA_CACHE_DIR"] = folder
            options = "--db", Path(folder, "index.db"), "--quiet"
            first = command("index", SAMPLE / "spam", *options)
            second = command("classify", SAMPLE / "unlabelled/spam/prize.txt", *options)
        seconds = first.seconds, second.seconds, first.seconds + second.seconds
        row(*(f"{each:.1f}" for each in seconds), f"{first.megabytes:.0f}")


if __name__ == "__main__":
    main()
