import math

import numpy as np

import mlbench
from mlbench import Array, Dataset, Denoised, InputError, Manifold, Score
from mlbench.core.lift import FourierLift
from mlbench.core.manifold import Sampling
from mlbench.geometry.surfaces.projection import project_onto_manifold
from mlbench_plugins.metrics._memory import estimate_denoising_memory
lazy from mlbench.geometry.neighbors.search import query_knn_for_points

_MAX_ROWS = 5000


@mlbench.metric(
    scores={
        "noisy_distance": Score(0, math.inf, None),
        "denoised_distance": Score(0, math.inf, "lower"),
        "recovery_error": Score(0, math.inf, "lower"),
        "tangent_angle": Score(0, 90, "lower"),
    },
    memory=estimate_denoising_memory,
)
def denoising(data: Dataset, denoised: Denoised) -> dict[str, float]:
    """Measure how close the denoised points are to the clean manifold.

    `noisy_distance` and `denoised_distance` are the root-mean-square distance to the nearest point of the
    manifold itself, before and after, in the data's units. Mapping all points to one point of it would
    score 0, so `recovery_error` is the same measure to each point's own clean origin; noise along the
    manifold cannot be removed, and keeps that near noise x √d at best. `tangent_angle` is the mean, in
    degrees, of the largest principal angle between the estimated tangent space and the true one at the
    nearest point; it is absent if the denoiser gives no tangents of the manifold's dimension.

    Cost: O(n); the scores use 5,000 rows at most.
    Reference: Genovese, Perone-Pacifico, Verdinelli and Wasserman 2012, for manifold estimation in noise.
    """
    manifold, clean, true_coordinates = data.manifold, data.clean, data.coordinates
    if manifold is None or clean is None or true_coordinates is None:
        return {}
    # The rows of a sample are in random order.
    before, after, origins = (
        data.points[:_MAX_ROWS],
        denoised.points[:_MAX_ROWS],
        true_coordinates[:_MAX_ROWS],
    )
    if data.lift is not None:
        manifold, clean = _LiftedManifold(manifold, data.lift), data.lift_points(clean[:_MAX_ROWS])
    projections, distances = _project_points(manifold, data.rotation, after, origins)
    scores = {
        "noisy_distance": _compute_rms(_project_points(manifold, data.rotation, before, origins)[1]),
        "denoised_distance": _compute_rms(distances),
        "recovery_error": _compute_rms(
            np.linalg.norm(after - _lift_to_ambient(clean[:_MAX_ROWS], data.rotation), axis=1)
        ),
    }
    if denoised.tangents is not None:
        tangents = np.asarray(denoised.tangents)
        if tangents.ndim != 3 or tangents.shape[:2] != data.points.shape or not np.isfinite(tangents).all():
            raise InputError(
                f"The denoiser's tangents, of shape {tangents.shape}, must be finite and n x D x d."
            )
        if tangents.shape[2] == manifold.intrinsic_dim:
            true_tangents = _lift_to_ambient(manifold.jacobian(projections).mT, data.rotation).mT
            scores["tangent_angle"] = float(
                _compute_largest_angles(true_tangents, tangents[:_MAX_ROWS]).mean()
            )
    return scores


class _LiftedManifold(Manifold):
    """The image of `base` under `lift`, with the members that a projection needs."""

    def __init__(self, base: Manifold, lift: FourierLift) -> None:
        self.base, self.lift, self.bounds = base, lift, base.bounds

    def embed(self, coordinates: Array) -> Array:
        return self.lift.map_points(self.base.embed(coordinates))

    def jacobian(self, coordinates: Array) -> Array:
        points, columns = self.base.embed(coordinates), np.unstack(self.base.jacobian(coordinates), axis=2)
        return np.stack([self.lift.push_forward(points, column) for column in columns], axis=2)

    def confine(self, coordinates: Array) -> Array:
        return self.base.confine(coordinates)

    def contains(self, coordinates: Array) -> Array:
        return self.base.contains(coordinates)

    def sample(self, n: int, sampling: Sampling, rng: np.random.Generator) -> Array:
        return self.base.sample(n, sampling, rng)


def _project_points(
    manifold: Manifold, rotation: Array | None, points: Array, origins: Array
) -> tuple[Array, Array]:
    targets = points if rotation is None else points @ rotation.T
    # Noise can move a point nearer to another fold than to the fold of its origin.
    candidates = np.vstack([origins, manifold.sample(_MAX_ROWS, "uniform", np.random.default_rng(0))])
    closest = candidates[query_knn_for_points(manifold.points_at(candidates), targets, 1)[0][:, 0]]
    projections, distances = project_onto_manifold(manifold, targets, closest)
    return projections, np.hypot(
        distances, np.linalg.norm(points - _lift_to_ambient(targets, rotation), axis=1)
    )


def _lift_to_ambient(vectors: Array, rotation: Array | None) -> Array:
    return vectors if rotation is None else vectors @ rotation


def _compute_largest_angles(first: Array, second: Array) -> Array:
    first, second = np.linalg.qr(first).Q, np.linalg.qr(second).Q
    sines = np.linalg.svd(second - first @ (first.mT @ second), compute_uv=False)[:, 0]
    return np.degrees(np.arcsin(sines.clip(0, 1)))


def _compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
