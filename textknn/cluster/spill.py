"""Temporary files through which one stage of a change passes data to the next, as in a shuffle.

A spill file is a series of blocks, each addressed to a numbered section, such as a shard. After
them comes a table of (section, start, size, checksum), and then the offset of that table.
"""

import array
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


def write_spill(run: Path, blocks: Iterable[tuple[int, Any]]) -> str:
    """Write (section, block) pairs to a new file, since Dask may run a task twice, and name it."""
    name, table = f"{random_name()}.spill", array.array("q")
    with open(run / name, "xb", opener=open_private) as file:
        for section, block in blocks:
            data = marshal.dumps(block)
            table.extend((section, file.tell(), len(data), checksum(data)))
            file.write(data)
        end = file.tell()
        file.write(np.array([*table, end], "<i8").tobytes())
    return name


def read_spills(run: Path, names: Iterable[str], section: int) -> Iterator[Any]:
    """One section's blocks, file by file, in the order in which they were written."""
    for name in names:
        with open(run / name, "rb") as file:
            file.seek(-8, os.SEEK_END)
            file.seek(int.from_bytes(file.read(8), "little"))
            table = np.frombuffer(file.read(), "<i8")[:-1].reshape(-1, 4)
            for _, start, size, expected in table[table[:, 0] == section].tolist():
                file.seek(start)
                data = file.read(size)
                if checksum(data) != expected:
                    raise StorageError(f"{run / name} fails its checksum: check the disk")
                yield marshal.loads(data)
