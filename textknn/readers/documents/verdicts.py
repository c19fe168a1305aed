"""What the mail filter's header says about who put a message where it is.

A nightly run that learned the folders which the filter fills would learn the filter's mistakes, and
above all the spam that it was unsure of and so delivered to the inbox.
"""

import contextlib
import re
from email.errors import HeaderParseError
from email.header import decode_header, make_header

from textknn.common.display import UNSURE
from textknn.engine.records.labels import label_key

_VERDICT = re.compile(rb"^X-TextKNN:((?:[^;\n]|\n[ \t])*); confidence=(.*)", re.I | re.M)
_MAILDIR_FOLDER = re.compile(r"(?:^|/)\.[^/]+/(?:cur|new)/[^/]+\Z")
_JUNK = ("spam", "junk")


def mail_provenance(message: bytes, label: str, path: str) -> str | None:
    """The provenance of the label that a message is read under, in the file with this path."""
    found = _VERDICT.search(message, 0, message.find(b"\n\n") + 1 or len(message))
    if not found or b"young index" in found[2]:  # A young index has moved no mail.
        return None
    verdict = found[1].decode("ascii", "replace").strip()
    if verdict == UNSURE:  # It was delivered to the inbox, so a person has put it anywhere else.
        is_moved = label_key(label) in _JUNK or _MAILDIR_FOLDER.search(path.replace("\\", "/"))
        return "hard" if is_moved else "answer"
    with contextlib.suppress(HeaderParseError, LookupError, UnicodeError):
        verdict = str(make_header(decode_header(verdict)))
    return "answer" if label_key(verdict) == label_key(label) else "correction"
