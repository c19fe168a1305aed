"""The hashes in a `Stamp`. An index compares them to tell that a file is unchanged."""

import functools
import os
from collections.abc import Iterable

import xxhash

# Raise this when a change to textknn gives any file another text. Indexes then extract their files
# again. tests/readers/documents/test_extractor_version.py fails until it is raised.
EXTRACTOR_VERSION = 1

# The packages whose upgrade can change the text of each kind of file. Mail and office files can
# hold any other kind, and plain text is read every time.
_ANY = "chardet selectolax tinycss2 pypdfium2 firecrawl-anydoc office-oxide"
_LIBRARIES = {
    "html": "chardet selectolax tinycss2",
    "pdf": "pypdfium2",
    "mail": _ANY,
    "office": _ANY,
}


def hash_of(chunks: Iterable[bytes]) -> int:
    state = xxhash.xxh3_64()
    for chunk in chunks:
        state.update(chunk)
    return state.intdigest()


@functools.lru_cache(maxsize=256)
def version_of(kind: str, *choices: object) -> int:
    """A hash of what reads this kind of file, and of the options and label given to it."""
    languages = os.environ.get("TEXTKNN_OCR_LANGUAGES")
    return hash_of([ascii((kind, _versions(kind), choices, languages)).encode()])


@functools.cache
def _versions(kind: str) -> object:
    if kind == "text":
        return None
    from importlib import metadata

    names = _LIBRARIES.get(kind, "").split()
    installed = (next(iter(metadata.distributions(name=name)), None) for name in names)
    return EXTRACTOR_VERSION, [package and package.version for package in installed]
