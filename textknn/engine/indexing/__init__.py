"""Changing an index: adding, updating and deleting documents in one transaction."""
