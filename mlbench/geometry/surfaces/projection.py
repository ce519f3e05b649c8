"""Project points onto a parametrised manifold."""

from typing import Protocol

import numpy as np

from mlbench.validation import Array

_MAX_ITERATIONS = 60


class ParametrizedManifold(Protocol):
    """Declare the methods of a manifold that the projection requires."""

    def embed(self, coordinates: Array) -> Array: ...
    def jacobian(self, coordinates: Array) -> Array: ...
    def confine(self, coordinates: Array) -> Array: ...
    def contains(self, coordinates: Array) -> Array: ...


def project_onto_manifold(
    manifold: ParametrizedManifold, targets: Array, initial_coordinates: Array
) -> tuple[Array, Array]:
    """Find the manifold's nearest point to each of `targets` (n x D), by local descent.

    Return its coordinates (n x d, like `initial_coordinates`) and its distance (n). Gauss-Newton steps
    alternate with steps in a single coordinate, which can move along a boundary.
    """
    coordinates = np.array(initial_coordinates)
    dim = coordinates.shape[1]
    distances = np.linalg.norm(manifold.embed(coordinates) - targets, axis=1)
    rows, step_sizes = np.arange(len(coordinates)), np.ones(len(coordinates))
    for _ in range(_MAX_ITERATIONS):
        start, previous_distances = coordinates[rows], distances[rows]
        jacobian = manifold.jacobian(start)
        metric = jacobian.mT @ jacobian
        metric += 1e-14 * np.trace(metric, axis1=1, axis2=2)[:, None, None] * np.eye(dim) + 1e-300
        descent_direction = jacobian.mT @ (targets[rows] - manifold.embed(start))[..., None]
        coordinate_steps = descent_direction[..., 0] / np.diagonal(metric, axis1=1, axis2=2)
        for step in (
            np.linalg.solve(metric, descent_direction)[..., 0],
            *(coordinate_steps * np.eye(dim)[:, None]),
        ):
            trial = manifold.confine(start + step_sizes[rows, None] * step)
            trial_distances = np.linalg.norm(manifold.embed(trial) - targets[rows], axis=1)
            is_better = (trial_distances < distances[rows]) & manifold.contains(trial)
            coordinates[rows[is_better]] = trial[is_better]
            distances[rows[is_better]] = trial_distances[is_better]
        is_stalled = distances[rows] >= previous_distances * (1 - 1e-9)
        step_sizes[rows[is_stalled]] /= 4
        rows = rows[step_sizes[rows] > 0.01]
        if not len(rows):
            break
    return coordinates, distances
