"""Decodes the parts of a mail, whose declared character set may be loosely named or wrong."""

import codecs

import webencodings

from textknn.common.unicode import without_surrogates
from textknn.readers.decoding import detect, is_plain_ascii

# The codecs that together cover what a browser accepts under a name, where one does not.
_CODECS = {
    "gbk": ("gb18030",),
    "big5": ("cp950", "big5hkscs"),
    "euc-jp": ("euc_jp", "euc_jis_2004"),
    "iso-2022-jp": ("iso2022_jp_ext", "iso2022_jp_2004"),
    # This name is the default of many programs, whatever they send. Valid UTF-8 is no accident.
    "windows-1252": ("utf-8", "cp1252"),
}
_UNDECLARED = ("", "ascii", "us-ascii")


def _codecs(charset: str) -> tuple[str, ...]:
    if charset in _UNDECLARED:
        return ()
    try:
        found = webencodings.lookup(charset) or webencodings.lookup(codecs.lookup(charset).name)
        # Browsers refuse some character sets that mail uses, and leave byte order marks to callers.
        if found and found.name not in ("replacement", "x-user-defined") and charset != "utf-16":
            return _CODECS.get(found.name, (found.codec_info.name,))
        b" ".decode(charset, "replace")
    except (LookupError, ValueError):
        return ()  # Spam names character sets that do not exist.
    return (charset,)


def decode_declared(data: bytes, charset: str | None) -> str:
    """Never fails, because mail is delivered whatever its bytes are.

    The declared character set is used if it explains nearly all of the bytes, and else chardet's.
    """
    # A language may follow the name, as in "utf-8*en".
    names = _codecs((charset or "").partition("*")[0].strip().lower())
    texts = [without_surrogates(data.decode(name, "replace")) for name in names]
    if texts:
        text = min(texts, key=_faults)
        non_ascii = len(text) - len(text.encode("ascii", "ignore"))
        if 4 * _faults(text) <= non_ascii:
            return text
    encoding = "ascii" if is_plain_ascii(data) else detect(data)
    return data.decode(encoding or (names[-1] if names else "ascii"), "replace")


def _faults(text: str) -> int:
    """Counts undecodable bytes, and the escapes of ISO 2022 text read in another charset."""
    return text.count("\ufffd") + text.count("\x1b$")
