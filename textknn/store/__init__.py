"""The index file. All SQL is here; docs/format.md describes what it reads and writes."""
