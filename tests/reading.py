"""What the readers' tests share."""

import pytest

from textknn.readers import read


def reader_fixture(usual_name):
    """A fixture that saves a content as a file, and reads that."""

    @pytest.fixture
    def reader(tmp_path):
        def make(content, name=usual_name, **options):
            path = tmp_path / name
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            return read(path, **options)

        return make

    return reader


def pairs(documents):
    return [(document.text, document.label) for document in documents]


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def texts(*sources, **options):
    return [document.text for document in read(*sources, labelled=False, **options)]
