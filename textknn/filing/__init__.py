"""Moves files into their labels' folders, and back. docs/filing.md is the manual."""

from textknn.filing.filer import DEFAULT_MIN_CONFIDENCE, file_documents, undo_filing
from textknn.filing.inbox import Filed

__all__ = ["DEFAULT_MIN_CONFIDENCE", "Filed", "file_documents", "undo_filing"]
