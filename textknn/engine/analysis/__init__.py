"""Turning text into bags of words."""

from typing import NamedTuple

ANALYZER_VERSION = 2


class Analysis(NamedTuple):
    """How an index turns text into terms.

    An index keeps the version that it was built with, so that its queries go on matching its terms.
    """

    analyzer: str = "words"
    version: int = ANALYZER_VERSION
