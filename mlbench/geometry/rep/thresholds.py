"""The scores above which an embedding is marked. Tables import this module, so it must not load numba."""

OVERLAP_THRESHOLD = 0.05
TEAR_THRESHOLD = 0.01
