"""The engine: from texts to bags of words, segments, neighbours and votes.

It knows no file format of the user's, and no command. `textknn.index` is its public face.
"""
