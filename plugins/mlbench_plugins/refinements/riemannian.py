import numpy as np

import mlbench
from mlbench import Array, Count, Graph, InputError
from mlbench.runtime.parallel import limit_blas_threads
from mlbench_plugins.refinements._memory import estimate_riemannian_memory
from mlbench_plugins.refinements._setup import build_tangent_neighborhoods
lazy from mlbench.geometry.linalg.jacobi import compute_eigh_descending
lazy from mlbench.geometry.linalg.lbfgs import PreconditionedLbfgs
lazy from mlbench.geometry.linalg.pca import subtract_mean
lazy from mlbench.geometry.riemannian.dual_metric import DualMetric, fit_isometry_scale


@mlbench.refinement(
    search_space={"neighbors.k": "tag(log,int(interval(5,50)))"},
    departures=[
        "The loss uses the Frobenius norm, not the spectral norm.",
        "The optimiser is preconditioned L-BFGS.",
        "The dual metric is corrected for the anisotropy of each sampled neighbourhood, so that it is "
        "exact for a linear map.",
    ],
    memory=estimate_riemannian_memory,
)
def riemannian(
    points: Array, graph: Graph, coordinates: Array, intrinsic_dim: int, *, iterations: Count = 100
) -> Array:
    """Move the points by Riemannian relaxation until the embedding's dual metric is the identity.

    From the embedding at its best scale, it minimises Σᵢ ‖Hᵢ - UᵢUᵢᵀ‖², where Hᵢ is the dual Riemannian
    metric at point i and Uᵢ holds its `intrinsic_dim` leading eigenvectors, for at most `iterations` steps.
    An isometry is unchanged. It is local: a folded or collapsed start stays folded, where `isometric`
    recovers.

    Cost: one sparse factorisation, then O(n k dim²) and one solve per step.
    Reference: McQueen, Meilă and Perrault-Joncas, 2016.
    """
    start, dim = subtract_mean(coordinates), coordinates.shape[1]
    if not start.any():
        raise InputError(
            "The embedding is a single point, which has no metric to relax. Use refinement=isometric."
        )
    neighborhoods = build_tangent_neighborhoods(points, graph, intrinsic_dim, dim)
    metric, target = DualMetric(neighborhoods), np.arange(dim) < intrinsic_dim

    def compute_loss(y: Array) -> tuple[float, Array]:
        dual, edge_steps = metric.compute_matrices_and_steps(y)
        if dim == intrinsic_dim:  # UUᵀ is the identity
            errors = dual - np.eye(dim)
            return float(np.vdot(errors, errors)) / 4, metric.compute_gradient(edge_steps, errors)
        values, axes = compute_eigh_descending(dual)
        errors = values - target
        return float(np.sum(errors**2)) / 4, metric.compute_gradient(
            edge_steps, (axes * errors[:, None]) @ axes.mT
        )

    with limit_blas_threads():
        start = start * np.sqrt(fit_isometry_scale(*metric.measure_embedding(start)[:2])[0])
        relaxed, final_loss, steps = PreconditionedLbfgs(neighborhoods.build_laplacian()).minimize(
            compute_loss, start, iterations, 1e-6
        )
    mlbench.record(iterations=steps, distortion=np.sqrt(4 * final_loss / (neighborhoods.n * intrinsic_dim)))
    return relaxed
