"""Sentence embeddings: finding a model, checking that it is the index's own, and running it."""

from textknn.embeddings.embedder import Embedder, EmbeddingModel, embedder_for

__all__ = ["Embedder", "EmbeddingModel", "embedder_for"]
