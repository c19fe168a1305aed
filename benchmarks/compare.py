"""textknn beside its peers, in one run: from raw text to labels, on two threads.

    python benchmarks/compare.py FOLDER [NAME ...] [--chart docs/speed.svg]

Each system runs in a process of its own. It warms up on a small index, so that imports and
compilation are not counted; then it indexes a JSON Lines file and classifies the test texts.
The systems take turns at that, so that a slow moment of the machine does not fall on one alone.
"""

import argparse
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
_SECONDS_A_PASS = 4  # a system too slow for all test texts in this time gets only the first ones
_SECONDS_A_TURN = 0.3  # a quick system repeats its pass for this long
_SECONDS_OF_INDEXING = 6
_TURNS = 7


class Result(NamedTuple):
    index_seconds: float
    rate: float
    megabytes: float
    disk: int
    accuracy: float
    tested: int


def run(name: str, data: Path) -> Iterator[Result | None]:
    """Gives None after indexing and after each turn, and then the result."""

    def indexed(source: str) -> tuple[object, float]:
        system = SYSTEMS[name](Path(tempfile.mkdtemp(dir=data)))
        return system, seconds(lambda: system.index(data / source))

    texts, truth = map(list, zip(*rows(data / "test.jsonl"), strict=True))
    is_knn = SYSTEMS[name].is_knn  # the others are for context; fastText can train only once
    if is_knn:
        indexed("warm-up.jsonl")[0].classify(texts[:_PROBE])
    system, first = indexed("train.jsonl")
    system.classify(texts[:_PROBE])
    probe = seconds(lambda: system.classify(texts[_PROBE : 2 * _PROBE]))
    tested = min(len(texts), max(2 * _PROBE, int(_SECONDS_A_PASS * _PROBE / probe)))
    found, passes = [], []
    yield None
    for _ in range(_TURNS):
        before = len(passes)
        while sum(passes[before:]) < _SECONDS_A_TURN:
            del found[1:]
            passes.append(seconds(lambda: found.append(system.classify(texts[:tested]))))
        yield None
    megabytes, disk = peak_megabytes(), system.disk()
    builds = [first]
    while is_knn and len(builds) < 5 and sum(builds) < _SECONDS_OF_INDEXING:
        builds.append(indexed("train.jsonl")[1])
    right = sum(answer == label for answer, label in zip(found[0], truth, strict=False))
    rate = tested / statistics.median(passes)
    yield Result(statistics.median(builds), rate, megabytes, disk, right / tested, tested)


def compare(corpus: corpora.Corpus, names: list[str], limit: float) -> dict[str, Result]:
    print(f"\n### {corpus.name}")
    header("System", "Index, s", "Classify, docs/s", "Peak MB", "Disk MB", "Accuracy, %")
    results, unfinished = {}, False
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        data = Path(folder)
        write_rows(data / "train.jsonl", *corpus.train)
        write_rows(data / "test.jsonl", *corpus.test)
        write_rows(data / "warm-up.jsonl", *(part[:_WARM_UP] for part in corpus.train))
        runs = (steps_apart(run, name, data, limit=limit) for name in names)
        systems = [running.enter_context(closing(steps)) for steps in runs]
        for _ in range(_TURNS + 2):
            last = [next(steps, None) for steps in systems]
    for name, result in zip(names, last, strict=True):
        if result is None:
            row(name, f"over {limit:.0f}", "", "", "", "")
            unfinished |= SYSTEMS[name].is_knn
            continue
        results[name] = result
        some = f" (first {result.tested:,})" * (result.tested < len(corpus.test[0]))
        figures = f"{result.rate:,.0f}", f"{result.megabytes:,.0f}", f"{result.disk / MB:,.0f}"
        row(name, f"{result.index_seconds:.2f}", *figures, f"{100 * result.accuracy:.1f}{some}")
    if unfinished:  # It may be slow only at indexing, and still be the fastest at classifying.
        print("\nA k-NN system did not finish, so this corpus gets no ratio: raise --limit.")
    return {} if unfinished else results


def ratios(results: dict[str, dict[str, Result]]) -> dict[str, tuple[str, float, float]]:
    """For each corpus: the fastest k-NN peer, and our two votes' speeds as multiples of its."""
    table = {}
    for corpus, by_name in results.items():
        peers = [n for n in by_name if SYSTEMS[n].is_knn and not n.startswith("textknn")]
        if peers and {"textknn", "textknn-weighted"} <= by_name.keys():
            best = max(peers, key=lambda name: by_name[name].rate)
            ours = (by_name[n].rate / by_name[best].rate for n in ("textknn", "textknn-weighted"))
            table[corpus] = (best, *ours)
    return table


def draw(table: dict[str, tuple[str, float, float]], path: str) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    axes = Figure((7.5, 0.7 * len(table) + 1), layout="constrained").subplots()
    for column, name in ((1, "default vote, k = 64"), (2, "weighted vote, k = 15")):
        places = [place + 0.4 * column - 0.6 for place in range(len(table))]
        bars = axes.barh(places, [line[column] for line in table.values()], 0.38, label=name)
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
    given = parser.parse_args()
    results = {}
    for corpus in corpora.find(given.folder, given.names):
        if isinstance(corpus.train[1][0], str):  # the peers take one label a document
            results[corpus.name] = compare(corpus, given.systems, given.limit)
    if table := ratios(results):
        header("Corpus", "Fastest k-NN peer", "Default vote", "Weighted vote, k = 15")
        for name, (peer, *ours) in table.items():
            row(name, peer, *(f"{ratio:.1f}x" for ratio in ours))
        means = (statistics.geometric_mean(line[n] for line in table.values()) for n in (1, 2))
        row("Geometric mean", "", *(f"{mean:.1f}x" for mean in means))
        if given.chart:
            draw(table, given.chart)


if __name__ == "__main__":
    main()
