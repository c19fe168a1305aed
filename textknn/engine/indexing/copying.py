"""Copies of an index: of its whole file, or of some of its texts."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from textknn.common.errors import StorageError
from textknn.engine.indexing.index_file import IndexFile
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.segments.segment import NumberedBatch
from textknn.engine.storage.connection import Connection
from textknn.engine.storage.database import Database


def _overwrite(source: Path, target: Database) -> None:
    """Copy through SQLite, since opening a live index as a plain file would drop its locks."""
    with (
        contextlib.closing(Database(source)) as database,
        database.reading() as old,
        contextlib.closing(Connection(target.path, target.name)) as new,
        new.translated(),
    ):
        old.sqlite.backup(new.sqlite)


def copy_to_new_file(source: Path, path: str | os.PathLike[str]) -> None:
    """Copy an index. An existing file is refused, and a copy that fails is removed."""
    target = Database(path)
    if not target.create():
        raise StorageError(f"{target.name} exists already: remove it, or choose another name")
    try:
        _overwrite(source, target)
    except BaseException:
        target.path.unlink()
        raise


def to_bytes(source: Path) -> bytes:
    """A whole index as bytes. It goes by way of a file, as SQLite serialises at most 2 GB."""
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        copy = Path(folder, "index.db")
        copy_to_new_file(source, copy)
        return copy.read_bytes()


def from_bytes(data: bytes, target: Path) -> None:
    """Replace all that an index file holds with what `to_bytes` gave."""
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        copy = Path(folder, "index.db")
        copy.write_bytes(data)
        _overwrite(copy, Database(target))


def copy_texts(file: IndexFile, source: IndexStats, batches: Iterable[VectorBatch]) -> None:
    """Store some of another index's texts, under its settings and its numbers for the labels.

    The copy can search and vote, but has no documents: each text counts as one.
    """
    with file.writing(create=True) as writer:
        manifest, labels = writer.manifest, writer.label_dictionary
        vars(writer.settings).update(vars(source.settings), calibration={}, calibrated_on=0)
        for number, label in source.labels.items():
            labels.assign(label.name, number)
        extremes: list[float] = []

        def numbered() -> Iterator[NumberedBatch]:
            for texts in batches:
                if count := len(texts.hashes):
                    extremes.extend(np.sort(texts.targets.values)[[0, -1]].tolist())
                    manifest.next_text_id += count
                    yield NumberedBatch(manifest.next_text_id - np.arange(count, 0, -1), texts)

        writer.own_texts.inverted.add(numbered())
        for number, entry in labels.entries.items():
            entry.spellings[source.labels[number].name] = entry.texts
        manifest.documents, manifest.multi_label_documents = manifest.texts, int(source.multi_label)
        writer.changed = True
        writer.flush()
        if source.settings.regression and extremes:
            manifest.value_range = min(extremes), max(extremes)
        writer.commit()
