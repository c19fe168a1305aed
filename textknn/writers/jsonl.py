"""JSON Lines, for files and for standard output."""

import json
import re
from typing import Any

import orjson

# JSON allows these characters unescaped, but a terminal would obey them.
_UNSAFE = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def json_line(record: Any) -> bytes:
    """One line of UTF-8 JSON, with its newline. A value that JSON lacks is written as a string."""
    try:
        options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
        line = orjson.dumps(record, default=str, option=options)
        if line.isascii() and b"\x7f" not in line:
            return line
        text = line.decode()
    except orjson.JSONEncodeError:  # It refuses integers of over 64 bits, and very deep nesting.
        text = json.dumps(record, default=str, ensure_ascii=False) + "\n"
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
