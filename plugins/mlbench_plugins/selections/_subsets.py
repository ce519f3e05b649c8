"""Sets of candidate eigenvectors, as rows of ascending column indices, and their tangent-space scores."""

import itertools
import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from mlbench import Array, InputError
lazy from mlbench.geometry.linalg.jacobi import compute_eigh_descending
lazy from mlbench.geometry.local.local_pca import fit_patch_pca

CONDITION_TOLERANCE = 0.85  # fraction of the best condition that counts as equivalent
# A bound on σ_d/σ₁ of a set's gradients, times d. Plain cosines, one for each direction, have about 1.
FULL_RANK_CONDITION = 0.5
_MAX_SETS = 20_000
_BEAM_WIDTH = 4


def compute_frames(patch_values: Array, intrinsic_dim: int) -> tuple[Array, Array]:
    """Return U and each vector's gradient in that basis (mean square 1), both points x candidates x d.

    `patch_values` contains the candidates on each neighbourhood. Their covariance there is H, up to a factor.
    """
    pca = fit_patch_pca(patch_values, min(intrinsic_dim, *patch_values.shape[1:]), frames=True)
    assert pca.tangents is not None
    gradients = pca.tangents * np.sqrt(pca.variances[:, None, : pca.tangents.shape[2]])
    rms_norms = np.sqrt(np.sum(gradients**2, axis=2).mean(axis=0))
    return pca.tangents, gradients / np.maximum(rms_norms, 1e-150)[:, None]


def enumerate_sets(count: int, fixed_count: int, dim: int) -> Array:
    """Return every set of `dim` among `count` vectors that contains the first `fixed_count`."""
    if math.comb(count - fixed_count, dim - fixed_count) > _MAX_SETS:
        raise InputError(
            f"There are too many sets of {dim} among {count} eigenvectors to enumerate. "
            "Use selection.search=greedy."
        )
    return np.array(
        [
            (*range(fixed_count), *rest)
            for rest in itertools.combinations(range(fixed_count, count), dim - fixed_count)
        ]
    )


def search_sets_greedily(
    gradients: Array, eigenvalues: Array, fixed_count: int, dim: int, rank: int
) -> Array:
    """Extend by one vector at a time the best-conditioned sets, and the smoothest of those nearly as good."""
    sets = np.arange(fixed_count)[None]
    for size in range(fixed_count, dim):
        medians = compute_condition_quantiles(gradients[: len(gradients) // 2], sets, min(size, rank))[0]
        smoothest = np.lexsort((eigenvalues[sets].sum(axis=1), medians < CONDITION_TOLERANCE * medians.max()))
        beam = sets[np.union1d(smoothest[:_BEAM_WIDTH], np.argsort(-medians, kind="stable")[:_BEAM_WIDTH])]
        extended = [
            sorted([*subset, k]) for subset in beam for k in range(gradients.shape[1]) if k not in subset
        ]
        sets = np.unique(extended, axis=0)
    return sets


def compute_condition_quantiles(gradients: Array, sets: Array, rank: int) -> Array:
    """Return the median and upper quartile over points of σ_rank/σ₁ of each set's gradients: 2 x sets."""
    quantiles = []
    for grams in _iterate_gram_matrices(gradients, sets):
        squared_values = compute_eigh_descending(grams.reshape(-1, *grams.shape[2:]))[0].reshape(
            grams.shape[:3]
        )
        ratios = np.sort(squared_values[:, :, rank - 1] / np.maximum(squared_values[:, :, 0], 1e-300), axis=1)
        quantiles.append(ratios[:, [len(gradients) // 2, 3 * len(gradients) // 4]])
    return np.sqrt(np.abs(np.vstack(quantiles).T))


def compute_log_volumes(tangents: Array, sets: Array) -> Array:
    """Return Rᵢ(S) as an array of sets x points."""
    squared_values = []
    for grams in _iterate_gram_matrices(tangents, sets):
        lengths = np.sqrt(np.maximum(np.einsum("...ii->...i", grams), 1e-150))
        squared_values.append(np.linalg.det(grams / lengths[..., None] / lengths[..., None, :]))
    return 0.5 * np.log(np.maximum(np.vstack(squared_values), 1e-16))


def _iterate_gram_matrices(columns: Array, sets: Array) -> Iterator[Array]:
    """Yield BᵀB per set and point, in batches; B is the set's rows of `columns` (points x candidates x d)."""
    by_vector = np.ascontiguousarray(columns.transpose(1, 0, 2))
    for batch in np.array_split(sets, min(len(sets), 1 + len(sets) * columns.shape[2] ** 2 // 256)):
        yield reduce(np.add, (by_vector[k, :, :, None] * by_vector[k, :, None, :] for k in batch.T))
