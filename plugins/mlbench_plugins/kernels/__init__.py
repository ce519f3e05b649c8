"""Built-in kernels, one per module."""
