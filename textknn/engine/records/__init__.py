"""The records that the layers pass between them: documents, labels, vectors and results."""
