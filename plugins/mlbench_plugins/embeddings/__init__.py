"""Built-in embeddings, one per module."""
