"""Measuring an index: evaluation, tuning, and the audit of its labels."""
