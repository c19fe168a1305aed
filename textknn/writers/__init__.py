"""Output files: created privately and whole, with users' text kept as text."""
