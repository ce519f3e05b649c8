"""Align tangent neighbourhoods rigidly: compute the strain energy and globally consistent rotations."""

import numpy as np
from scipy import sparse

from mlbench.geometry.linalg.cholesky import Cholesky
from mlbench.geometry.linalg.jacobi import compute_nearest_rotations
from mlbench.geometry.riemannian.edge_products import compute_edge_products
from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods
from mlbench.validation import Array

_MAX_INVERSE_ITERATIONS = 30
_MAX_FIELD_DIM = 16


class Strain:
    """Evaluate Σ weight · ‖yⱼ - yᵢ - Rᵢᵀ step‖² over all edges, with optimal rotations or reflections Rᵢ."""

    def __init__(self, neighborhoods: TangentNeighborhoods) -> None:
        n, d = neighborhoods.n, neighborhoods.intrinsic_dim
        self._neighborhoods = neighborhoods
        self.laplacian = neighborhoods.build_laplacian()
        # `_moments @ y` stacks each point's d x m matrix Σ weight · step (yⱼ - yᵢ)ᵀ.
        blocks = (neighborhoods.steps * neighborhoods.weights[:, None])[:, :, None]
        target_terms = sparse.bsr_array(
            (blocks, neighborhoods.targets, neighborhoods.indptr), shape=(n * d, n)
        ).tocsr()
        source_terms = sparse.csr_array(
            (target_terms.sum(axis=1), np.arange(n * d) // d, np.arange(n * d + 1))
        )
        self._moments = target_terms - source_terms
        self._constant_term = float(np.sum(blocks[:, :, 0] * neighborhoods.steps))

    def __call__(self, coordinates: Array) -> tuple[float, Array]:
        """Return the energy of `coordinates` (n x m) and its gradient (n x m)."""
        moments = self._compute_moments(coordinates)
        rotations, laplacian_product = compute_nearest_rotations(moments), self.laplacian @ coordinates
        energy = (
            np.vdot(coordinates, laplacian_product) - 2 * np.vdot(rotations, moments) + self._constant_term
        )
        return float(energy), 2 * (laplacian_product - self.compute_right_hand_side(rotations))

    def fit_rotations(self, coordinates: Array) -> Array:
        """Fit each point's optimal rotation (n x d x m) to `coordinates` (n x m)."""
        return compute_nearest_rotations(self._compute_moments(coordinates))

    def compute_right_hand_side(self, rotations: Array) -> Array:
        """Compute the right-hand side b (n x m) of L y = b, which gives the optimal y for `rotations`."""
        return self._moments.T @ rotations.reshape(-1, rotations.shape[2])

    def _compute_moments(self, coordinates: Array) -> Array:
        return (self._moments @ coordinates).reshape(
            self._neighborhoods.n, self._neighborhoods.intrinsic_dim, -1
        )


def compute_transports(neighborhoods: TangentNeighborhoods) -> Array:
    """Compute each edge's rotation (edges x d x d) from its target's tangent frame to its source's."""
    frames, reverse_edges = neighborhoods.frames.mT, neighborhoods.reverse_edges
    # The transport of an edge's reverse is the transpose, so only one direction is computed.
    is_forward = np.arange(len(reverse_edges)) <= reverse_edges
    indptr = np.concatenate([[0], np.cumsum(is_forward)])[neighborhoods.indptr]
    forward_transports = compute_nearest_rotations(
        compute_edge_products(frames, frames, indptr, neighborhoods.targets[is_forward], neighborhoods.order)
    )
    transports = np.empty((len(reverse_edges), *forward_transports.shape[1:]))
    transports[reverse_edges[is_forward]], transports[is_forward] = forward_transports.mT, forward_transports
    return transports


def compute_synchronized_rotations(neighborhoods: TangentNeighborhoods, transports: Array) -> Array:
    """Compute rotations (n x d x d) that align neighbouring tangent frames, without an embedding.

    They come from the d lowest eigenvectors of the connection Laplacian (Singer and Wu 2012), which is
    singular exactly when the manifold unrolls. An eigenproblem has no local minima, which would be folds.
    `transports` is the result of `compute_transports`.
    """
    n, d = neighborhoods.n, neighborhoods.intrinsic_dim
    edge_weights = np.minimum(neighborhoods.weights, neighborhoods.weights[neighborhoods.reverse_edges])
    degrees = np.repeat(neighborhoods.build_edge_matrix(edge_weights).sum(axis=1), d)
    connection = sparse.bsr_array(
        (transports * edge_weights[:, None, None], neighborhoods.targets, neighborhoods.indptr),
        shape=(n * d, n * d),
    )
    factor = Cholesky((sparse.diags_array(degrees * (1 + 1e-12)) - connection.tocsr()).tocsr())

    # Random ambient vectors make the start independent of the choice of each tangent frame.
    rng, frames = np.random.default_rng(0), neighborhoods.frames.mT
    if frames.shape[2] > (field_dim := max(_MAX_FIELD_DIM, d)):
        frames = frames.reshape(n * d, -1) @ rng.standard_normal((frames.shape[2], field_dim))
    fields = frames.reshape(n, d, -1) @ rng.standard_normal((n, frames.shape[-1], d))
    fields = np.linalg.qr(fields.reshape(n * d, d)).Q
    for _ in range(_MAX_INVERSE_ITERATIONS):
        previous_fields, fields = fields, np.linalg.qr(factor.solve(degrees[:, None] * fields)).Q
        if np.linalg.norm(fields - previous_fields @ (previous_fields.T @ fields)) < 1e-6:
            break
    return compute_nearest_rotations(fields.reshape(n, d, d))
