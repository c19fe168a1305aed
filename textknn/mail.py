"""A mail filter: classifies a message cautiously, and writes the verdict into a header.

The command line reads this module's defaults at start-up, so its heavy imports are delayed.
"""

import math
import re
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple, Unpack

from textknn.common.display import UNSURE
from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions
from textknn.engine.records.labels import label_key

if TYPE_CHECKING:
    from textknn.index.base import BaseIndex

HEADER = "X-TextKNN"
MIN_CONFIDENCE = 0.99
MIN_MESSAGES = 500

# The new header goes after an mbox's `From ` line, and after indented lines, which would join it.
# The repeats are possessive (`*+`), or `re` would keep a backtracking frame for every line.
_PREAMBLE = re.compile(rb"(?:From (?! *:).*\n)?(?:[ \t].*\n)*+")
_HEADERS_END = re.compile(rb"\A\r?\n|(?<=\n)\n|(?<=\r\n)\r\n|\Z")
_OWN_HEADER = re.compile(rb"^%b[ \t]*:.*(?:\n[ \t].*)*+\n?" % HEADER.encode(), re.I | re.M)
_PLAIN_LABEL = re.compile(r"[\w.+/&'-][\w.+/&' -]{0,199}", re.ASCII)
_ENCODED_WORD_CHARACTERS = 60


class Verdict(NamedTuple):
    """The filter's answer for one message.

    Attributes:
        label: None when unsure.
        confidence: The confidence in the likeliest label, even if the verdict is unsure.
        reason: Why it is unsure.
    """

    label: str | None
    confidence: float
    reason: str | None = None

    def header(self, newline: str = "\n") -> bytes:
        """The header line, in ASCII. A label that could be misread in a header is encoded."""
        name = UNSURE if self.label is None else self.label
        if not _PLAIN_LABEL.fullmatch(name) or label_key(self.label or "") == UNSURE:
            from email.charset import Charset

            words = Charset("utf-8").header_encode_lines(name, repeat(_ENCODED_WORD_CHARACTERS))
            name = f"{newline} ".join(map(str, words)) + " "
        # Rounded down, so that a confidence under the threshold never shows as reaching it.
        fields = [name, f"confidence={math.floor(self.confidence * 1000) / 1000:.3f}"]
        if self.reason:
            fields.append(f'reason="{self.reason}"')
        return f"{HEADER}: {'; '.join(fields)}{newline}".encode("ascii")


def _why_too_young(index: "BaseIndex", min_messages: int) -> str | None:
    """The reason names no label, since a recipe with a loose pattern would match that name."""
    stats = index._runtime.stats
    if stats.settings.regression:
        raise UsageError("this index estimates numbers: filter mail with one that holds labels")
    sizes = [label.texts for label in stats.labels.values()]
    if len(sizes) < 2:
        return f"young index: it needs two labels, and has {len(sizes)}"
    if min(sizes) < min_messages:
        return f"young index: each label needs {min_messages} messages, and one has {min(sizes)}"
    return None


def text_of(index: "BaseIndex", message: bytes) -> str:
    """A message's text, read in the way that the index's own messages were."""
    from textknn.readers.documents.mail import message_text

    reading = index._runtime.stats.settings.reading
    return message_text(message, bool(reading.get("attachments")), bool(reading.get("ocr")))


def judge(
    index: "BaseIndex",
    message: bytes,
    *,
    min_messages: int = MIN_MESSAGES,
    **options: Unpack[QueryOptions],
) -> Verdict:
    """Classify a message, preferring unsure to a mistake.

    Args:
        index: What has been learned.
        message: Its bytes, with or without an mbox's `From ` line.
        min_messages: The verdict is unsure until the index has two labels, and this many
            different messages under each of its labels.
        **options: As for `classify`, except that `min_confidence` is by default `MIN_CONFIDENCE`,
            or the stored one if that is higher.
    """
    min_confidence = index._runtime.stats.config(options).min_confidence
    if options.get("min_confidence") is None:
        min_confidence = options["min_confidence"] = max(min_confidence, MIN_CONFIDENCE)
    if reason := _why_too_young(index, min_messages):
        return Verdict(None, 0.0, reason)
    answer = index.classify(text_of(index, message), **options)
    if answer.label is not None:
        return Verdict(answer.label, answer.confidence)
    reason = f"confidence under {min_confidence:g}" if answer.scores else "no known word"
    return Verdict(None, answer.confidence, reason)


def has_label(index: "BaseIndex", verdict: Verdict, label: str) -> bool | None:
    """Whether the verdict is this label, however it is spelled. None when it is unsure."""
    if verdict.label is None and _why_too_young(index, 0):
        return None  # The label may not have been taught yet.
    if label_key(label) not in map(label_key, index.info().labels):
        raise UsageError(f"the index has no label {label!r}: `textknn info` lists those it has")
    return None if verdict.label is None else label_key(verdict.label) == label_key(label)


def stamp(message: bytes, verdict: Verdict) -> bytes:
    """The message with the verdict as its first header, in place of any that it came with."""
    start = next(_PREAMBLE.finditer(message)).end()  # Both patterns match any message.
    rest = memoryview(message)[start:]
    end = next(_HEADERS_END.finditer(rest)).start()
    newline = "\r\n" if message.endswith(b"\r\n", start, message.find(b"\n", start) + 1) else "\n"
    headers = _OWN_HEADER.sub(b"", rest[:end])
    return b"".join([message[:start], verdict.header(newline), headers, rest[end:]])
