from functools import cached_property

import mlbench
from mlbench import Array, Positive
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._flat import Hole, Rectangle


@mlbench.manifold
class Strip(Rectangle):
    """Sample the rectangle [0, aspect] x [0, 1].

    Coordinates are (x, y). `hole` removes a centred rectangle with that fraction of each side, or with a list
    of two fractions, one for each. Geodesics are straight, or bend at the hole's corners. Without a hole the
    spectrum is (πi/aspect)² + (πj)², so the first two eigenvectors both run along the strip once aspect > 2.

    Cost: O(1) for each point and each geodesic.
    Reference: Goldberg, Zakai, Kushnir and Ritov 2008.
    """

    aspect: Positive = 4.5
    hole: Hole = 0.0

    coordinate_names = ("x", "y")

    @cached_property
    def bounds(self) -> Bounds:
        return (0, self.aspect), (0, 1)

    def embed(self, coordinates: Array) -> Array:
        return coordinates
