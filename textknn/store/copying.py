"""Filling a new index file with texts that are already tokenised."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from textknn.facts import Facts
from textknn.store.file import IndexFile
from textknn.store.segments import Numbered
from textknn.texts import Texts


def copy_texts(file: IndexFile, source: Facts, pieces: Iterable[Texts]) -> None:
    """Store some of another index's texts, under its settings and its numbers for the labels.

    The copy can search and vote, but has no documents: each text counts as one.
    """
    with file.writing(create=True) as writer:
        manifest, book = writer.manifest, writer.book
        manifest.profile = dataclasses.replace(source.profile, calibration={}, calibrated_on=0)
        # The book hands out the lowest free number, so gaps are held by names that no label has.
        names = [name or "\0" * number for number, name in enumerate(source.names)]
        for name in names[1:]:
            book.number(name)
        ends: list[float] = []

        def numbered() -> Iterator[Numbered]:
            for texts in pieces:
                if count := len(texts.keys):
                    ends.extend((texts.targets.values.min(), texts.targets.values.max()))
                    manifest.next_serial += count
                    yield Numbered(manifest.next_serial - np.arange(count, 0, -1), texts)

        writer.inverted.add(numbered())
        writer.inverted.settle()
        for number, entry in book.entries.items():
            entry.spellings[names[number]] = entry.texts
        book.save(writer.connection)
        manifest.labels_checksum = book.checksum
        manifest.documents = manifest.texts
        manifest.multi_label_documents = int(source.multi_label)
        if source.profile.regression and ends:
            manifest.value_range = float(min(ends)), float(max(ends))
        writer.changed = True
        writer.commit()
