"""Sentence embeddings: finding a model, checking that it is the index's own, and running it."""

from textknn.engine.embeddings.embedder import Embedder, EmbeddingModel, Prompted, embedder_for

__all__ = ["Embedder", "EmbeddingModel", "Prompted", "embedder_for"]
