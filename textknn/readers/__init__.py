"""Streaming readers for folders, archives, tables and mail. docs/sources.md is their manual."""

from textknn.readers.formats import FORMATS
from textknn.readers.reader import Reader, read

__all__ = ["FORMATS", "Reader", "read"]
