"""Judging an index: scores, baselines, tuning, the audit of its labels, and the report."""
