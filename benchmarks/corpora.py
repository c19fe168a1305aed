"""Benchmark corpora: folders that hold train.jsonl and test.jsonl, plain or .xz.

Each line has a `text` and a `label`.
"""

import functools
import lzma
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

Part = tuple[list[str], list[Any]]  # texts and labels
TITLES = ":titles"  # after a corpus's name: only the first line of each text


@dataclass
class Corpus:
    folder: Path
    titles_only: bool = False

    @property
    def name(self) -> str:
        return self.folder.name + TITLES * self.titles_only

    def has(self, part: str) -> bool:
        return any(self.folder.glob(f"{part}.jsonl*"))

    def read(self, part: str) -> Part:
        plain = self.folder / f"{part}.jsonl"
        with plain.open("rb") if plain.exists() else lzma.open(f"{plain}.xz") as lines:
            rows = list(map(orjson.loads, lines))
        texts = [row["text"].split("\n")[0] if self.titles_only else row["text"] for row in rows]
        return texts, [row.get("label") for row in rows]

    @functools.cached_property
    def train(self) -> Part:
        return self.read("train")

    @functools.cached_property
    def test(self) -> Part:
        return self.read("test")


def load(path: str | Path) -> Corpus:
    return Corpus(Path(str(path).removesuffix(TITLES)), str(path).endswith(TITLES))


def find(folder: str | Path, names: Sequence[str] = ()) -> list[Corpus]:
    """The named corpora in a folder of them; without names, all."""
    if names:
        return [load(Path(folder, name)) for name in names]
    return [corpus for corpus in map(load, sorted(Path(folder).iterdir())) if corpus.has("train")]
