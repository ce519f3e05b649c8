"""Connectivity and shortest paths."""
