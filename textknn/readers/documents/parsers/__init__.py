"""What runs in the worker processes: the libraries that turn PDF and office files into text.

A worker loads this folder as a package of its own, because importing textknn would slow its start
and double its memory. So these modules import each other by relative names, and nothing else from
textknn. Each imports its library only when a file needs it.
"""
