"""Aggregation over seeds, ranks, qualifiers and statistical tests."""
