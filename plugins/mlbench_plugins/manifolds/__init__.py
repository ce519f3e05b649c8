"""Built-in manifolds, one per module."""
