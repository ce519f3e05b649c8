"""Compute differences of periodic coordinates."""

import math

import numpy as np

from mlbench.validation import Array


def compute_circular_distance(difference: Array, period: float = math.tau) -> Array:
    """Return the absolute value of `difference` modulo `period`, from 0 to half the period."""
    return np.abs(difference - period * np.rint(difference / period))
