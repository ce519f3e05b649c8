"""The kernel and the measurements that only the studies of published results need."""

import numpy as np

import mlbench
from mlbench import Affinity, Array, Dataset, Graph, Positive, Score


@mlbench.kernel
def median_width(graph: Graph, *, share: Positive = 1 / 3) -> Array:
    """Weight edges by a Gaussian whose h is `share` times the median edge length."""
    bandwidth = share * np.median(graph.distances)
    mlbench.record(bandwidth=bandwidth)
    return np.exp(-((graph.distances / bandwidth) ** 2))


@mlbench.metric(scores={"estimated_aspect": Score(0, np.inf, None)})
def eigenvalue_aspect(coordinates: Array, affinity: Affinity) -> dict[str, float]:
    """Compute √(log μ₂ / log μ₁) from the random walk's eigenvalues for the two coordinates, at alpha=0."""
    degrees = affinity.matrix.sum(axis=1)
    first, second = (y @ (affinity.matrix @ y) / (y @ (degrees * y)) for y in coordinates.T[:2])
    return {"estimated_aspect": np.sqrt(np.log(second) / np.log(first))}


@mlbench.metric(scores={"radius_spread": Score(0, np.inf, "lower")})
def roundness(coordinates: Array) -> dict[str, float]:
    """Compute the coefficient of variation of the distance from the best-fitting circle's centre."""
    design = np.column_stack([2 * coordinates, np.ones(len(coordinates))])
    center = np.linalg.lstsq(design, (coordinates**2).sum(axis=1))[0][:-1]
    radii = np.linalg.norm(coordinates - center, axis=1)
    return {"radius_spread": radii.std() / radii.mean()}


@mlbench.metric(scores={"corrected_length": Score(0, np.inf, None)})
def quarter_circle(data: Dataset, coordinates: Array) -> dict[str, float]:
    """Compute the mean corrected length of 50 shortest paths between points that lie π/2 apart."""
    starts = np.arange(50)
    true = data.geodesic(starts[:, None], np.arange(len(coordinates)))
    ends = np.abs(true - np.pi / 2).argmin(axis=1)
    return {"corrected_length": mlbench.riemannian_metric(data, coordinates).geodesic(starts, ends).mean()}
