"""What a trial's method requires of a search that selects its own k."""

import math
from dataclasses import dataclass

DEFAULT_K = 12
CURVE_K = 40  # the automatic k of a curve, whose gaps DEFAULT_K neighbours would not span
# Data on which the automatic k is below this is a curve, where no method needs more.
UNCONSTRAINED_K = 3
# A higher requirement comes from a dimension at which local fits are too costly to start by default.
_MAX_REQUIRED_K = 100
_NEIGHBORS_PER_DIMENSION = 3


@dataclass(frozen=True)
class NeighborRequirements:
    """The constraints on `neighbors.k=auto`. A search receives them as its input `requirements`."""

    min_k: int = 1
    default_k: int | None = None  # the method's own k, which is used whatever the data


def compute_min_k(local_degree: int, intrinsic_dim: int) -> int:
    """Return the k that a polynomial fit of `local_degree` in `intrinsic_dim` tangent coordinates needs.

    With its point, a neighbourhood must determine the coefficients and overdetermine the tangent space.
    Above 4 dimensions, `DEFAULT_K` neighbours give a noisy tangent space, and 3 for each dimension are used.
    """
    coefficient_count = math.comb(intrinsic_dim + local_degree, local_degree)
    tangent_k = _NEIGHBORS_PER_DIMENSION * intrinsic_dim
    min_k = max(coefficient_count - 1, tangent_k if tangent_k > DEFAULT_K else intrinsic_dim + 1)
    return min(min_k, _MAX_REQUIRED_K)
