"""The inverted index: immutable segments, term counts and the manifest that lists them."""
