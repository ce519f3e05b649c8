"""Neighbour, rank and pair queries under each distance that a dataset can have."""
