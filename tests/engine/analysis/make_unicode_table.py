"""Writes textknn/engine/analysis/unicode.json, the Unicode data of analyser version 2.

That file decides terms, so it must not change: a newer Unicode needs a new analyser version.
To reproduce it, install unicodedata2 18.0.0, and a `regex` with the same version of Unicode.
"""

import json
from itertools import groupby
from pathlib import Path

import regex
import unicodedata2
from regex import _regex

from textknn.engine.analysis import characters


def casefold(text):
    """Python may not know the newest capitals, so `regex` folds those."""
    return _regex.fold_case(regex.UNICODE | regex.IGNORECASE, text.casefold()).casefold()


if __name__ == "__main__":
    unicode = characters.InstalledUnicode(unicodedata2, casefold)
    everything = list(map(chr, range(characters.CODE_POINTS)))
    runs = [(ord(next(run)), kind) for kind, run in groupby(everything, unicode.kind)]
    table = {
        "source": f"Unicode Character Database {unicodedata2.unidata_version}, (c) Unicode, Inc., "
        "under the licence at https://www.unicode.org/license.txt",
        "starts": [start for start, _ in runs],
        "kinds": [kind for _, kind in runs],
        "folded": {each: unicode.fold(each) for each in everything if unicode.fold(each) != each},
    }
    lines = (f'"{k}":{json.dumps(v, separators=(",", ":"))}' for k, v in table.items())
    Path(characters.__file__).with_name("unicode.json").write_text("{" + ",\n".join(lines) + "}\n")
