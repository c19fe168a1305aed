"""Copies of an index: of its whole file, or of some of its texts."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from textknn.errors import StorageError
from textknn.indexer.file import IndexFile
from textknn.model.stats import IndexStats
from textknn.model.vectors import VectorBatch
from textknn.segments.segment import NumberedBatch
from textknn.storage.connection import Connection
from textknn.storage.database import Database, create_private


def _overwrite(source: Path, target: Database) -> None:
    """Through SQLite, since opening a live index as a plain file would drop its locks."""
    with (
        contextlib.closing(Database(source)) as database,
        database.reading() as old,
        contextlib.closing(Connection(target.path, target.name)) as new,
        new.translated(),
    ):
        old.sqlite.backup(new.sqlite)


@contextlib.contextmanager
def _temporary_path() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        yield Path(folder, "index.db")


def copy_to_new_file(source: Path, path: str | os.PathLike[str]) -> None:
    """A file that is there already is refused, and a copy that fails is removed."""
    target = Database(path)
    try:
        create_private(target.path)
    except FileExistsError:
        raise StorageError(
            f"{target.name} exists already: remove it, or choose another name"
        ) from None
    except OSError as error:
        raise StorageError(f"{target.name} cannot be created: {error.strerror}") from error
    try:
        _overwrite(source, target)
    except BaseException:
        target.path.unlink()
        raise


def to_bytes(source: Path) -> bytes:
    """By way of a file, since SQLite's own serialisation stops at 2 GB."""
    with _temporary_path() as copy:
        copy_to_new_file(source, copy)
        return copy.read_bytes()


def from_bytes(data: bytes, target: Path) -> None:
    """Replace all that an index file holds with what `to_bytes` gave."""
    with _temporary_path() as copy:
        copy.write_bytes(data)
        _overwrite(copy, Database(target))


def copy_texts(file: IndexFile, source: IndexStats, batches: Iterable[VectorBatch]) -> None:
    """Store some of another index's texts, under its settings and its numbers for the labels.

    The copy can search and vote, but has no documents: each text counts as one.
    """
    with file.writing(create=True) as writer:
        manifest, label_dictionary = writer.manifest, writer.label_dictionary
        manifest.settings = dataclasses.replace(source.settings, calibration={}, calibrated_on=0)
        # The book hands out the lowest free number, so gaps are held by names that no label has.
        names = [name or "\0" * number for number, name in enumerate(source.names)]
        for name in names[1:]:
            label_dictionary.number(name)
        ends: list[float] = []

        def numbered() -> Iterator[NumberedBatch]:
            for texts in batches:
                if count := len(texts.hashes):
                    ends.extend((texts.targets.values.min(), texts.targets.values.max()))
                    manifest.next_text_id += count
                    yield NumberedBatch(manifest.next_text_id - np.arange(count, 0, -1), texts)

        writer.inverted.add(numbered())
        writer.inverted.flush()
        for number, entry in label_dictionary.entries.items():
            entry.spellings[names[number]] = entry.texts
        label_dictionary.save(writer.connection)
        manifest.labels_checksum = label_dictionary.checksum
        manifest.documents = manifest.texts
        manifest.multi_label_documents = int(source.multi_label)
        if source.settings.regression and ends:
            manifest.value_range = float(min(ends)), float(max(ends))
        writer.changed = True
        writer.commit()
