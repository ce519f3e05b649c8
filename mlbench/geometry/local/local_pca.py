"""Compute the principal components of many small neighbourhoods in batches."""

from dataclasses import dataclass

import numpy as np

from mlbench.geometry.linalg.jacobi import compute_eigh_descending
from mlbench.geometry.local.batching import run_in_batches
from mlbench.validation import Array


@dataclass(frozen=True, eq=False)
class LocalPCA:
    """Hold the `dim` leading principal components of m neighbourhoods in R^D."""

    variances: Array  # m x min(D, max list length): all variances, descending, padded with zeros
    coordinates: Array  # indices.shape + (dim,): each listed point, relative to its neighbourhood's centre
    tangents: Array | None = None  # m x D x dim, orthonormal columns


def fit_local_pca(
    points: Array,
    indices: Array,
    dim: int,
    *,
    indptr: Array | None = None,
    weights: Array | None = None,
    frames: bool = False,
    about_first: bool = False,
    order: Array | None = None,
) -> LocalPCA:
    """Compute the PCA of `points[indices[i]]` for each neighbour list i. `points` is n x D.

    `indices` is m x k, or flat with `indptr` for lists of unequal length. A list contains its query point
    only if the caller inserted it: see `prepend_self_indices`. `weights` has the shape of `indices` and any
    scale. The centre is the weighted mean or, with `about_first`, the list's first point. `frames` adds
    `tangents` to the result. An empty list, or one of zero weight, gives zeros. With `dim` 0,
    only the variances are computed. The lists are visited in `order`, which affects only speed.
    """
    if indptr is None:
        indptr = np.arange(len(indices) + 1) * indices.shape[1]
    list_count, ambient_dim = len(indptr) - 1, points.shape[1]
    members = indices.ravel()
    flat_weights = None if weights is None else weights.ravel()
    variances = np.zeros((list_count, min(ambient_dim, np.diff(indptr).max(initial=0))))
    coordinates = np.zeros((len(members), dim))
    tangents = np.zeros((list_count if frames else 0, dim, ambient_dim)).mT  # each vector is contiguous

    def fit_batch(rows: Array, positions: Array) -> None:
        batch = fit_patch_pca(
            points.take(members[positions], axis=0),
            dim,
            None if flat_weights is None else flat_weights[positions],
            frames,
            about_first,
        )
        variances[rows, : batch.variances.shape[1]] = batch.variances
        coordinates[positions] = batch.coordinates
        if frames:
            tangents[rows] = batch.tangents

    run_in_batches(fit_batch, indptr, ambient_dim, order)
    coordinates = coordinates.reshape(*indices.shape, dim)
    return LocalPCA(variances, coordinates, tangents if frames else None)


def fit_patch_pca(
    patches: Array, dim: int, weights: Array | None = None, frames: bool = False, about_first: bool = False
) -> LocalPCA:
    """Compute `fit_local_pca` for an m x k x D array of gathered points, with optional m x k `weights`."""
    patch_count, patch_size, ambient_dim = patches.shape
    if weights is None:
        fractions = np.full((patch_count, patch_size), 1 / patch_size)
    else:
        totals = weights.sum(axis=1, keepdims=True)
        fractions = weights / np.where(totals > 0, totals, 1)
    sqrt_weights = np.sqrt(fractions)[:, :, None]
    if ambient_dim <= max(patch_size, dim):
        # Subtracting a member first avoids cancellation for data far from the origin.
        offsets = patches - patches[:, :1]
        means = offsets[:, :1].copy() if about_first else fractions[:, None] @ offsets
        offsets -= means
        variances, axes = compute_eigh_descending((offsets * fractions[:, :, None]).mT @ offsets)
        variances, tangents = np.maximum(variances[:, :patch_size], 0), axes[:, :, :dim]
        return LocalPCA(variances, offsets @ tangents, tangents if frames else None)
    # The Gram matrix is centred in place of the wide offsets, whose origin is the heaviest member.
    origins = patches[:, 0] if about_first else patches[np.arange(patch_count), fractions.argmax(axis=1)]
    offsets = patches - origins[:, None]
    gram = offsets @ offsets.mT
    mean_weights = fractions[:, None] * (not about_first)
    gram -= mean_weights @ gram
    gram -= gram @ mean_weights.mT
    weighted_gram = gram * sqrt_weights * sqrt_weights.mT
    if not dim and not frames:
        return LocalPCA(np.linalg.eigvalsh(weighted_gram)[:, ::-1].clip(0), offsets[:, :, :0])
    variances, axes = compute_eigh_descending(weighted_gram)
    coefficients, singular_values = (
        np.zeros((patch_count, patch_size, dim)),
        np.full((patch_count, dim), np.inf),
    )
    nonzero_variances = np.where(variances > 1e-14 * variances[:, :1], variances, np.inf)
    singular_values[:, :patch_size] = np.sqrt(nonzero_variances[:, :dim])
    coefficients[:, :, :patch_size] = (axes * sqrt_weights)[:, :, :dim]
    coefficients /= singular_values[:, None]
    variances, coordinates = np.maximum(variances, 0), gram @ coefficients
    if not frames:
        return LocalPCA(variances, coordinates)
    coefficients -= mean_weights.mT * coefficients.sum(axis=1, keepdims=True)
    vectors = np.concatenate([mean_weights, coefficients.mT], axis=1) @ offsets
    means, tangents = vectors[:, :1], vectors[:, 1:].mT
    # QR restores orthonormality, or completes the basis, where a direction has little or no variance.
    is_thin = np.isinf(singular_values[:, -1]) | (singular_values[:, -1] < 0.03 * singular_values[:, 0])
    if is_thin.any():
        tangents[is_thin] = np.linalg.qr(tangents[is_thin]).Q
        coordinates[is_thin] = (offsets[is_thin] - means[is_thin]) @ tangents[is_thin]
    return LocalPCA(variances, coordinates, tangents)


def prepend_self_indices(indices: Array, indptr: Array) -> tuple[Array, Array]:
    """Insert index i at the start of each flat neighbour list i, and return the new indices and indptr."""
    rows = np.arange(len(indptr) - 1, dtype=indices.dtype)
    return np.insert(indices, indptr[:-1], rows), indptr + np.arange(len(indptr))
