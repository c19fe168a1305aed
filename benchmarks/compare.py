"""textknn beside its peers, in one run: from raw text to labels, on two threads.

    python benchmarks/compare.py FOLDER [NAME ...] [--chart docs/speed.svg]

Each system runs in a process of its own. It warms up on a small index, so that imports and
compilation are not counted; then it indexes a JSON Lines file and classifies the test texts.
The systems take turns at that, so that a slow moment of the machine does not fall on one alone.
With --keep, only classifying is timed, and a later run reuses the peers' models.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from measure import MB, header, peak_megabytes, row, seconds, steps_apart, write_rows
from systems import SYSTEMS, rows

import corpora

_WARM_UP = 2_000
_PROBE = 100
_SECONDS_A_TURN = 0.3  # a quick system repeats its pass for this long
_SECONDS_OF_INDEXING = 6
_OURS = {
    "textknn": "default vote",
    "textknn-fast": "--fast",
    "textknn-weighted": "weighted vote, k = 15",
}


class Result(NamedTuple):
    index_seconds: float
    rate: float
    megabytes: float
    disk: int
    accuracy: float
    tested: int


def run(name: str, corpus: str, data: Path, given: argparse.Namespace) -> Iterator[Result | None]:
    """Gives None after indexing and after each turn, and then the result."""

    def indexed(source: str) -> tuple[object, float]:
        system = SYSTEMS[name](Path(tempfile.mkdtemp(dir=data)))
        if given.keep:
            system.index_once(data / source, given.keep / f"{corpus}-{name}")
            return system, math.nan
        return system, seconds(lambda: system.index(data / source))

    texts, truth = map(list, zip(*rows(data / "test.jsonl"), strict=True))
    is_knn = SYSTEMS[name].is_knn  # the others are for context; fastText can train only once
    if is_knn and not given.keep:
        indexed("warm-up.jsonl")[0].classify(texts[:_PROBE])
    system, first = indexed("train.jsonl")
    system.classify(texts[:_PROBE])
    probe = seconds(lambda: system.classify(texts[_PROBE : 2 * _PROBE]))
    tested = min(len(texts), max(2 * _PROBE, int(given.pass_seconds * _PROBE / probe)))
    found, passes = [], []
    yield None
    for _ in range(given.turns):
        before = len(passes)
        while sum(passes[before:]) < _SECONDS_A_TURN:
            del found[1:]
            passes.append(seconds(lambda: found.append(system.classify(texts[:tested]))))
        yield None
    megabytes, disk = peak_megabytes(), 0 if given.keep else system.disk()
    builds = [first]
    while is_knn and len(builds) < 5 and sum(builds) < _SECONDS_OF_INDEXING:
        builds.append(indexed("train.jsonl")[1])
    right = sum(answer == label for answer, label in zip(found[0], truth, strict=False))
    rate = tested / statistics.median(passes)
    yield Result(statistics.median(builds), rate, megabytes, disk, right / tested, tested)


def compare(corpus: corpora.Corpus, given: argparse.Namespace) -> dict[str, Result]:
    names, limit = given.systems, given.limit
    print(f"\n### {corpus.name}")
    header("System", "Index, s", "Classify, docs/s", "Peak MB", "Disk MB", "Accuracy, %")
    results, unfinished = {}, False
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        data = Path(folder)
        write_rows(data / "train.jsonl", *corpus.train)
        write_rows(data / "test.jsonl", *corpus.test)
        write_rows(data / "warm-up.jsonl", *(part[:_WARM_UP] for part in corpus.train))
        runs = (steps_apart(run, name, corpus.name, data, given, limit=limit) for name in names)
        systems = [running.enter_context(closing(steps)) for steps in runs]
        for _ in range(given.turns + 2):
            last = [next(steps, None) for steps in systems]
    for name, result in zip(names, last, strict=True):
        if result is None:
            row(name, f"over {limit:.0f}", "", "", "", "")
            unfinished |= SYSTEMS[name].is_knn
            continue
        results[name] = result
        some = f" (first {result.tested:,})" * (result.tested < len(corpus.test[0]))
        figures = f"{result.rate:,.0f}", f"{result.megabytes:,.0f}", f"{result.disk / MB:,.0f}"
        indexing = "" if given.keep else f"{result.index_seconds:.2f}"
        row(name, indexing, *figures, f"{100 * result.accuracy:.1f}{some}")
    if unfinished:  # It may be slow only at indexing, and still be the fastest at classifying.
        print("\nA k-NN system did not finish, so this corpus gets no ratio: raise --limit.")
    return {} if unfinished else results


Ratios = dict[str, tuple[str, dict[str, float]]]


def ratios(results: dict[str, dict[str, Result]]) -> Ratios:
    """For each corpus: the fastest k-NN peer, and our speeds as multiples of its."""
    table = {}
    for corpus, by_name in results.items():
        if peers := [n for n in by_name if SYSTEMS[n].is_knn and not n.startswith("textknn")]:
            best = max(peers, key=lambda name: by_name[name].rate)
            ours = {_OURS[n]: by_name[n].rate / by_name[best].rate for n in _OURS if n in by_name}
            table[corpus] = best, ours
    return table


def draw(table: Ratios, path: str) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    axes = Figure((7.5, 0.7 * len(table) + 1), layout="constrained").subplots()
    names = next(iter(table.values()))[1]
    height = 0.8 / len(names)
    for number, name in enumerate(names):
        places = [place - 0.4 + height * (number + 0.5) for place in range(len(table))]
        bars = axes.barh(places, [ours[name] for _, ours in table.values()], height, label=name)
        axes.bar_label(bars, fmt=" %.1fx")
    axes.set_yticks(range(len(table)), [f"{name}\nvs {line[0]}" for name, line in table.items()])
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("documents classified a second, as a multiple of the fastest k-NN peer")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.legend()
    axes.figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", help=f"corpora; NAME{corpora.TITLES} takes first lines")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--limit", type=float, default=120, help="seconds for a system to index")
    parser.add_argument("--chart", help="a file to draw the ratios in")
    parser.add_argument("--keep", type=Path, help="a folder to keep the peers' models in")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument(
        "--pass-seconds", type=float, default=4, help="a slower system gets only the first texts"
    )
    given = parser.parse_args()
    results = {}
    for corpus in corpora.find(given.folder, given.names):
        if isinstance(corpus.train[1][0], str):  # the peers take one label a document
            results[corpus.name] = compare(corpus, given)
    if table := ratios(results):
        names = next(iter(table.values()))[1]
        header("Corpus", "Fastest k-NN peer", *names)
        for name, (peer, ours) in table.items():
            row(name, peer, *(f"{ratio:.1f}x" for ratio in ours.values()))
        means = (statistics.geometric_mean(ours[n] for _, ours in table.values()) for n in names)
        row("Geometric mean", "", *(f"{mean:.1f}x" for mean in means))
        if given.chart:
            draw(table, given.chart)


if __name__ == "__main__":
    main()
