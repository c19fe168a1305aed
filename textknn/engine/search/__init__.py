"""Finding the stored texts nearest to a batch of queries."""
