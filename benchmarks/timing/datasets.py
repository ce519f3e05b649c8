"""The generated inputs of the benchmarks."""

import numpy as np
from scipy.spatial import cKDTree

import mlbench

SEED = 7
BRANCH_COUNT = 5


def sample_cells(n, column_count, seed=SEED):
    """Sample noisy points (n x `column_count`) along curved branches that start at one root.

    Like the principal components of single-cell counts, the noise fills every column with a power-law
    spectrum, and its scale varies between points.
    """
    rng = np.random.default_rng(seed)
    ranks = np.arange(1, column_count + 1)
    branches, times = rng.integers(BRANCH_COUNT, size=n), rng.random(n)
    powers = times[:, None] ** np.arange(1, 4)
    points = rng.normal(size=(n, column_count)) * 2.5 * ranks**-0.3 * rng.lognormal(0, 0.2, (n, 1))
    for branch in range(BRANCH_COUNT):
        coefficients = rng.normal(size=(3, column_count)) * 8 * ranks**-0.8
        points[branches == branch] += powers[branches == branch] @ coefficients
    return points @ np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]


def sample_points(n, manifold="swiss_roll", **parameters):
    return {"points": mlbench.sample(manifold, n=n, seed=SEED, **parameters).points}


def sample_box(n, dimension):
    """Sample a box with unequal sides, so that the leading directions are not tied."""
    return sample_points(n, "box", sides=list(np.linspace(2, 1, dimension)))


def sample_and_embed(n, method="landmark_isomap", **parameters):
    data = sample_points(n, **parameters)
    return data | {"coordinates": mlbench.embed(data["points"], method, intrinsic_dim=2).coordinates}


def compute_candidates(n):
    data = sample_points(n, "strip", aspect=4.5)
    spectrum = mlbench.embed(data["points"], "diffusion_maps", dim=20, scaling="none", intrinsic_dim=2)
    distances, indices = cKDTree(data["points"]).query(data["points"], range(2, 14))
    lists = {"indices": indices.astype(np.int32), "distances": distances}
    return data | lists | {"eigenvectors": spectrum.coordinates, "eigenvalues": spectrum.eigenvalues}
