"""Built-in refinements, one per module."""
