"""What every kernel is built from.

A kernel may use compiled functions from its own package and from this one. Its cache is named
after the contents of both, since numba would check its own file alone.
"""
