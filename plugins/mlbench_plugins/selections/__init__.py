"""Built-in selections, one per module."""
