from functools import cached_property
from typing import Annotated

import mlbench
from mlbench import Array, InputError, Positive, Range
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._flat import FlatManifold


@mlbench.manifold
class Box(FlatManifold):
    """Sample a solid box of any dimension; the unit cube by default.

    Give `dimension` for a cube of side 1, or `sides`, a list of lengths. Coordinates are the points
    themselves, geodesics are straight, and the spectrum is Σ (πkᵢ/sideᵢ)² over all kᵢ ≥ 0.

    Cost: O(dimension) for each point and each geodesic.
    Reference: Courant and Hilbert 1953, for the spectrum.
    """

    dimension: Annotated[int, Range(at_least=1, at_most=1000)] | None = None
    sides: list[Positive] | None = None

    def __post_init__(self) -> None:
        if self.sides is not None and (not self.sides or self.dimension not in (None, len(self.sides))):
            raise InputError(
                f"manifold.sides={self.sides} must contain one length for each dimension. "
                "Give either `sides`, with at least one length, or `dimension`."
            )

    @cached_property
    def bounds(self) -> Bounds:
        return [(0, side) for side in self.sides or [1] * (self.dimension or 3)]

    def embed(self, coordinates: Array) -> Array:
        return coordinates
