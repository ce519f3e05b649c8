import math
from functools import cached_property
from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, InputError, Range
from mlbench.core.manifold import Bounds
from mlbench_plugins.manifolds._flat import FlatManifold

# In units of `sigma`. With it and sigma ≥ 1.5, truncation and aliasing change lengths by less than 1e-7.
_MARGIN = 4.5

PixelCount = Annotated[int, Range(at_least=15, at_most=128)]


@mlbench.manifold
class BlobImages(FlatManifold):
    """Sample images of a Gaussian blob whose centre moves over a rectangle.

    A point is an image of `height` rows and `width` columns, flattened by rows, with norm 1. Coordinates are
    the centre (x, y) in pixels, which stays 4.5 `sigma` from the border. The manifold is flat to 1e-7, and a
    shift of one pixel has length 1/(√2 sigma). Blobs that do not overlap are all √2 apart, so only short
    chords are informative.

    Cost: O(width x height) for each point; O(1) for each geodesic.
    Reference: Donoho and Grimes 2005.
    """

    width: PixelCount = 32
    height: PixelCount = 24
    sigma: Annotated[float, Range(at_least=1.5)] = 1.5

    coordinate_names = ("x", "y")

    def __post_init__(self) -> None:
        if min(self.width, self.height) < (min_size := math.floor(2 * _MARGIN * self.sigma) + 2):
            raise InputError(
                f"A blob with manifold.sigma={self.sigma:g} cannot move in {self.width} x {self.height} "
                f"pixels. Give manifold.width and manifold.height of at least {min_size}, or lower sigma."
            )

    @cached_property
    def bounds(self) -> Bounds:
        margin = _MARGIN * self.sigma
        return [(margin, size - 1 - margin) for size in (self.width, self.height)]

    @cached_property
    def native_dim(self) -> int:
        return self.width * self.height

    @cached_property
    def scales(self) -> Array:
        return np.full(2, 1 / (math.sqrt(2) * self.sigma))

    def embed(self, coordinates: Array) -> Array:
        columns, rows = (
            np.exp(-0.5 * ((np.arange(size) - centers[:, None]) / self.sigma) ** 2)
            for size, centers in zip((self.width, self.height), coordinates.T, strict=True)
        )
        images = rows[:, :, None] * (columns[:, None] / (math.sqrt(math.pi) * self.sigma))
        return images.reshape(len(coordinates), self.width * self.height)
