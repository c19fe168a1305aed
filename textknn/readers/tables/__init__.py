"""Formats with one document in each row."""
