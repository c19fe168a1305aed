"""Temporary files through which one stage of a change passes data to the next, as in a shuffle.

A spill file is a series of blocks, each with a topic and addressed to a shard. After them comes a
table of (topic, shard, start, size, checksum), and then the offset of that table.
"""

import array
import enum
import marshal
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from textknn.cluster.folder import random_name
from textknn.errors import StorageError
from textknn.storage.connection import checksum
from textknn.storage.locks import open_private


class Topic(enum.IntEnum):
    """What a block holds."""

    ROWS = 0  # A batch of documents to add.
    IDS = 1  # The ids among those, each with its file and row.
    UNCHANGED = 2  # The source and stamp of each file that was not read again.
    NEW_FILES = 3  # A batch of files that their own shard does not know. All shards read shard 0's.
    OLD_FILES = 4  # Where one of those is from, with the shard and number of its old document.
    MOVES = 5  # A shard, and the numbers of documents that leave it.
    SELECTED = 6  # The numbers of documents to forget or relabel.


def write_spill(run: Path, blocks: Iterable[tuple[Topic, int, Any]]) -> str:
    """Write blocks to a file, and return its name, which is random: a task may run twice."""
    name, table = f"{random_name()}.spill", array.array("q")
    with open(run / name, "xb", opener=open_private) as file:
        for topic, shard, block in blocks:
            data = marshal.dumps(block)
            table.extend((topic, shard, file.tell(), len(data), checksum(data)))
            file.write(data)
        end = file.tell()
        file.write(np.array([*table, end], "<i8").tobytes())
    return name


def read_spills(run: Path, names: Iterable[str], topic: Topic, shard: int) -> Iterator[Any]:
    """A shard's blocks on one topic, file by file, in the order in which they were written."""
    for name in names:
        with open(run / name, "rb") as file:
            file.seek(-8, os.SEEK_END)
            file.seek(int.from_bytes(file.read(8), "little"))
            table = np.frombuffer(file.read(), "<i8")[:-1].reshape(-1, 5)
            is_wanted = (table[:, 0] == topic) & (table[:, 1] == shard)
            for start, size, expected in table[is_wanted, 2:].tolist():
                file.seek(start)
                data = file.read(size)
                if checksum(data) != expected:
                    raise StorageError(f"{run / name} fails its checksum: check the disk")
                yield marshal.loads(data)
