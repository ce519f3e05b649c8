"""Student's intervals and paired tests, and Holm's correction."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

SIGNIFICANCE_LEVEL = 0.05
# With fewer pairs, equal signs in all pairs have a probability of at least 1/8 under the null
# hypothesis, so a t test would depend entirely on its assumption of normal differences.
MIN_PAIRS = 5


class PairedTest(NamedTuple):
    difference: float  # the mean
    half_width: float  # of its 95% interval; NaN for one pair
    p_value: float  # two-sided; NaN for too few pairs
    identical: bool


def compute_half_width(std: float, count: int) -> float:
    """Return the half-width of the 95% interval of a mean of `count` values; NaN for one value."""
    return (
        float(stdtrit(count - 1, 1 - SIGNIFICANCE_LEVEL / 2)) * std / math.sqrt(count)
        if count > 1
        else math.nan
    )


def run_paired_test(differences: np.ndarray, tolerance: float) -> PairedTest:
    """Run the paired t test. Differences within `tolerance` count as zero, however consistent."""
    count = len(differences)
    identical = bool((np.abs(differences) <= tolerance).all())
    mean = 0.0 if identical else float(differences.mean())
    std = float(differences.std(ddof=1)) if count > 1 and not identical else 0.0
    if count < MIN_PAIRS:
        p_value = math.nan
    elif identical:
        p_value = 1.0
    elif std <= tolerance:
        # Without variation t is infinite, so use the sign test.
        p_value = 2.0 ** (1 - count)
    else:
        p_value = float(2 * stdtr(count - 1, -abs(mean) / std * math.sqrt(count)))
    return PairedTest(mean, compute_half_width(std, count), p_value, identical)


def adjust_holm(p_values: Sequence[float], test_count: int) -> np.ndarray:
    """Return Holm-adjusted `p_values` in a family of `test_count` whose other members have p = 1."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(
        np.asarray(p_values)[order] * (test_count - np.arange(len(order)))
    )
    return adjusted.clip(max=1)
