"""Built-in denoisers, one per module."""
