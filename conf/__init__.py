"""The default settings and the shipped studies."""
