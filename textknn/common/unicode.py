"""Making a string safe to encode."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def without_surrogates(text: str) -> str:
    """Half of a surrogate pair is no character, and cannot be encoded."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
