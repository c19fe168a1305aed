"""The hashes in a `Stamp`. An index compares them to tell that a file is unchanged."""

import functools
import os
from collections.abc import Iterable

import xxhash

# The packages whose upgrade can change the text of each kind of file.
_LIBRARIES = {
    "text": "",
    "html": "chardet selectolax tinycss2",
    "mail": "chardet selectolax tinycss2 pypdfium2 firecrawl-anydoc",
    "office": "chardet selectolax tinycss2 pypdfium2 firecrawl-anydoc python-oxmsg",
    "pdf": "pypdfium2",
    "image": "",
}


def hash_of(chunks: Iterable[bytes]) -> int:
    state = xxhash.xxh3_64()
    for chunk in chunks:
        state.update(chunk)
    return state.intdigest()


@functools.lru_cache(maxsize=256)
def version_of(kind: str, *choices: object) -> int:
    """A hash of the code that reads this kind of file, and of the options and label given to it."""
    languages = os.environ.get("TEXTKNN_OCR_LANGUAGES")
    return hash_of([ascii((kind, _code_version(kind), choices, languages)).encode()])


@functools.cache
def _code_version(kind: str) -> object:
    """The readers' source, which changes between releases too, and their libraries' versions."""
    if kind == "text":
        return None  # Plain text is read every time.
    from importlib import metadata, resources

    files = sorted(resources.files("textknn.readers.documents").iterdir(), key=str)
    source = hash_of(file.read_bytes() for file in files if file.name.endswith(".py"))
    installed = (next(iter(metadata.distributions(name=n)), None) for n in _LIBRARIES[kind].split())
    return source, [package and package.version for package in installed]
