"""The return types of denoisers and embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlbench.core.transforms import Transform
from mlbench.validation import Array


@dataclass(frozen=True, eq=False)
class Denoised:
    """The result of a denoiser.

    Attributes:
        points: The denoised points, n x D.
        tangents: Orthonormal tangent bases, n x D x d, or None.
    """

    points: Array
    tangents: Array | None = None


@dataclass(frozen=True, eq=False)
class Embedding:
    """The result of an embedding method.

    Attributes:
        coordinates: The embedded points, n x dim.
        eigenvalues: The eigenvalue of every computed eigenvector, selected or not, or None.
        selected: The 1-based indices of the eigenvectors used, not counting the constant one, or None.
        laplace_beltrami: Whether `eigenvalues` estimate that operator's, in the data's units.
        chosen: Automatically chosen values by key, such as "kernel.bandwidth".
        axes: For a linear method, the D x dim matrix with coordinates = points @ axes + a constant.
        transform: The method's map from new preprocessed rows (m x D) to coordinates (m x dim), or None.
            It is not stored with a trial.
        test_coordinates: The coordinates of the rows that `test_fraction` held out, or None.
        map_name: The name of the map that gave `test_coordinates`, or None.
        seam: For a torn embedding, the two row indices of each graph edge that was cut (m x 2), or None.
    """

    coordinates: Array
    eigenvalues: Array | None = None
    selected: tuple[int, ...] | None = None
    laplace_beltrami: bool = False
    chosen: Mapping[str, Any] = field(default_factory=dict)
    axes: Array | None = None
    transform: Transform | None = None
    test_coordinates: Array | None = None
    map_name: str | None = None
    seam: Array | None = None
