"""Estimators on neighbourhoods: tangents, smoothing, dimension and bandwidth."""
