"""Guesses a table's layout from its first rows: the dialect, the header, the width and the columns.

Every heuristic about tables is here. The readers outside this package take a layout and follow it.
"""
