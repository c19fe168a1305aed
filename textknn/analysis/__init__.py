"""Text to term counts."""
