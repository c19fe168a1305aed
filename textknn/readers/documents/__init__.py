"""Formats in which a file or a message is one document."""
