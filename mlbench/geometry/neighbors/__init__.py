"""Exact neighbour search, neighbour ranks and pair sampling."""
