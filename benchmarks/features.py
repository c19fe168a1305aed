"""Each of the other features, as a whole process, on one corpus.

python benchmarks/features.py CORPUS [--judge] [--grid]
"""

import argparse
import tempfile
from pathlib import Path

from measure import command, header, row, seconds, write_rows

import corpora
import textknn
from textknn.common.settings import NORMS

_EXPLAINED = 1_000
_GRID_FOLDS = 5


def against_grid_search(corpus: corpora.Corpus, db: Path) -> None:
    """scikit-learn gets only the values of k that `tune` tried, not its votes and weightings."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import Pipeline

    with textknn.Index(db, threads=2) as index:
        ks = sorted({trial.k for trial in textknn.tune(index, dry_run=True).trials})
        ours = seconds(lambda: textknn.tune(index, dry_run=True))
    steps = [("words", TfidfVectorizer()), ("knn", KNeighborsClassifier(metric="cosine"))]
    search = GridSearchCV(
        Pipeline(steps), {"knn__n_neighbors": ks}, cv=_GRID_FOLDS, n_jobs=2, refit=False
    )
    theirs = seconds(lambda: search.fit(*corpus.train))
    print(f"\n{len(ks)} values of k: tune {ours:.1f} s, GridSearchCV {theirs:.0f} s", end=", ")
    print(f"{theirs / ours:.0f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("corpus")
    parser.add_argument("--judge", action="store_true", help="also evaluate, tune and audit")
    parser.add_argument("--grid", action="store_true", help="also tune beside GridSearchCV")
    given = parser.parse_args()
    corpus = corpora.load(given.corpus)
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "TRAIN": write_rows(Path(folder, "train.jsonl"), *corpus.train),
            "TEST": write_rows(Path(folder, "test.jsonl"), *corpus.test),
            "SOME": write_rows(Path(folder, "some.jsonl"), *(p[:_EXPLAINED] for p in corpus.test)),
        }

        def step(line: str, db: str = "words") -> None:
            words = [files.get(word, word) for word in line.split()]
            cost = command(*words, "--db", Path(folder, db), "--threads", 2, "--quiet")
            row(f"`{line}`", f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB")

        header("Command", corpus.name)
        for line in "index TRAIN", "index TRAIN", "classify TEST", "classify TEST --vote weighted":
            step(line)
        for metric in "euclidean", "manhattan":
            for norm in NORMS:
                step(f"classify TEST --metric {metric} --norm {norm}")
        for analyzer in "pairs", "chars":
            step(f"index TRAIN --analyzer {analyzer}", analyzer)
            step("classify TEST", analyzer)
        for line in "neighbors SOME", "classify SOME --explain", "evaluate TEST", "export", "check":
            step(line)
        if given.judge:
            for line in "evaluate", "evaluate --folds 5", "tune --dry-run", "audit":
                step(line)
        if given.grid:
            against_grid_search(corpus, Path(folder, "words"))
        step("forget TRAIN")


if __name__ == "__main__":
    main()
