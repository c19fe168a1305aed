"""What every kernel is built from.

numba checks a cached kernel against its own file alone. So whatever a kernel uses from another
file lives in this package, whose contents name the cache folder.
"""
