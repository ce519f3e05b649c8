"""Built-in neighbour searches, one per module."""
