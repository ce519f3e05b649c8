"""Overrides and study files, expanded into trial requests. The only importer of Hydra."""
