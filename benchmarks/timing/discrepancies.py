"""Measures of how far two sides' results differ. Each takes the input, our result and the peer's."""

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree, procrustes

import mlbench


def compute_procrustes_error(data, ours, reference):
    return np.sqrt(procrustes(ours, reference)[2])


def compute_affine_error(data, ours, reference):
    ours, reference = (np.linalg.qr(array - array.mean(axis=0))[0] for array in (ours, reference))
    return np.linalg.norm(ours - reference @ (reference.T @ ours)) / np.linalg.norm(ours)


def compute_max_difference(data, ours, reference):
    return np.abs(ours - reference).max()


def compute_neighbor_error(data, ours, reference):
    return 1 - (ours[:, :, None] == reference[:, None, :]).any(axis=2).mean()


def compute_trustworthiness_loss(data, ours, reference):
    our_scores, peer_scores = (
        mlbench.score(data["points"], array, ["neighborhood"]) for array in (ours, reference)
    )
    return max(peer_scores["trustworthiness"] - our_scores["trustworthiness"], 0)


def compute_eigen_residual(data, ours, reference, k, alpha):
    """Return the maximum ‖Lv - λDv‖ / λ‖Dv‖ of both sides, on an independently built operator."""
    n = len(ours)
    distances, indices = cKDTree(data["points"]).query(data["points"], range(2, k + 2))
    kernel = np.exp(-((distances / np.median(distances[:, -1])) ** 2))
    weights = sparse.csr_array((kernel.ravel(), indices.ravel(), np.arange(n + 1) * k), shape=(n, n))
    weights = weights.maximum(weights.T)
    scale = sparse.diags_array(weights.sum(axis=1) ** -alpha)
    weights, vectors = scale @ weights @ scale, np.hstack([ours, reference])
    weighted = weights.sum(axis=1)[:, None] * vectors
    laplacian_product = weighted - weights @ vectors
    values = (vectors * laplacian_product).sum(axis=0) / (vectors * weighted).sum(axis=0)
    return np.max(
        np.linalg.norm(laplacian_product - values * weighted, axis=0)
        / np.linalg.norm(values * weighted, axis=0)
    )


def skip_comparison(data, ours, reference):
    return 0.0
