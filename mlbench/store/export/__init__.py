"""Stored results as frames, files and manifests."""
