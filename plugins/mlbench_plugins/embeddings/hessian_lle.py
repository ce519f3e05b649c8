from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
lazy from scipy import sparse

import mlbench
from mlbench import Array, Auto, Distances, Graph, Operator, Range
from mlbench.core.spectral import Spectrum
from mlbench_plugins.embeddings._alignment import (
    PATCH_GROWTH_DEPARTURE,
    build_alignment_operator,
    build_tangent_patches,
    gather_patch_points,
)
from mlbench_plugins.embeddings._memory import estimate_hessian_memory
lazy from mlbench.geometry.local.patches import Patches

_MAX_RELATIVE_STRETCH = 4.0  # a patch's squared gradients over the median patch's; short circuits exceed it


def _list_departures(parameters: Mapping[str, Any]) -> list[str]:
    departures = [
        "The last step fits the basis of the null space to the tangent coordinates of all patches; the "
        "paper makes it orthonormal on one neighbourhood."
        if parameters["scaling"] == "isometric"
        else "The paper's last step, which makes the basis of the null space orthonormal on a "
        "neighbourhood, is omitted: coordinates have unit variance.",
        PATCH_GROWTH_DEPARTURE,
    ]
    if parameters["reg"] != 0:
        departures.append(
            "The residual of each patch's quadratic fit is penalised with the weight reg; the paper "
            "has reg=0."
        )
    return departures


@mlbench.embedding(
    search_space={"neighbors.k": "tag(log,int(interval(6,60)))"},
    spectral=True,
    local_degree=2,
    departures=_list_departures,
    memory=estimate_hessian_memory,
)
def hessian_lle(
    distances: Distances,
    graph: Graph,
    intrinsic_dim: int,
    *,
    reg: Annotated[float, Range(at_least=0, at_most=1)] | Auto = "auto",
    scaling: Literal["isometric", "none"] = "isometric",
) -> Operator:
    """Embed by Hessian eigenmaps: the functions with the smallest Hessian along the manifold.

    A patch is a point with its neighbours. Orthonormalise the constant, the patch's d = `intrinsic_dim`
    principal coordinates and their d(d + 1)/2 products, and keep the products' columns, Hᵢ. The embedding is
    the lowest eigenvectors of Σ HᵢHᵢᵀ. It needs k ≥ d(d + 3)/2.

    The null space fixes a flat chart only up to a linear map. `scaling=isometric` chooses the map under which
    the first d coordinates have orthonormal gradients on the average patch, so that they are in the data's
    units; further coordinates get the variance of the d-th. With `scaling=none`, or fewer than d
    eigenvectors, each coordinate has variance 1.

    Points that lie in the same patches (near-duplicates, and many on a curve) can move against each other
    without changing any Hessian. `reg` prevents that by weighting the residual of the quadratic fit: 0 is the
    paper's matrix and 1 is LTSA. `auto` is 1e-4, and 1e-2 on a curve.

    Cost: O(n k² (D + d²)), and a sparse eigenproblem: about O(n^1.5) on a surface.
    Reference: Donoho and Grimes, 2003.
    """
    if reg == "auto":
        reg = 1e-2 if intrinsic_dim == 1 else 1e-4
    mlbench.record(reg=reg)
    product_count = intrinsic_dim * (intrinsic_dim + 1) // 2
    patches = build_tangent_patches(graph, intrinsic_dim, min_neighbors=intrinsic_dim + product_count)
    points, local_patches = gather_patch_points(distances, patches, "embedding hessian_lle")
    pca = local_patches.fit_pca(points, intrinsic_dim)
    basis = patches.compute_polynomial_basis(pca, is_quadratic=True)
    matrix = _assemble_hessian_matrix(patches, basis, 1 + intrinsic_dim, reg)
    operator = build_alignment_operator(matrix, distances, graph, intrinsic_dim)
    if scaling == "none":
        return operator
    tangent = pca.coordinates
    return replace(
        operator, finish=lambda spectrum: _scale_to_isometry(spectrum, tangent, patches, intrinsic_dim)
    )


def _assemble_hessian_matrix(
    patches: Patches, basis: Array, affine_count: int, reg: float
) -> sparse.csr_array:
    """Sum HHᵀ + `reg` (I - GGᵀ - HHᵀ), for the first `affine_count` columns G of `basis` and the others H."""
    # Where the basis spans the patch, as it does at the minimum k, the form is I - GGᵀ, of much lower rank.
    is_spanned = patches.sizes <= basis.shape[1]
    if is_spanned.any():
        ranks = np.add.reduceat(np.einsum("ij,ij->i", basis, basis), patches.indptr[:-1])
        is_spanned = ranks > patches.sizes - 0.5
    weights = np.where(is_spanned, 1.0, reg)
    signs: Array = (np.arange(basis.shape[1]) >= affine_count) - weights[:, None]
    return patches.assemble_matrix(basis, signs, diagonal=patches.repeat_per_member(weights))


def _scale_to_isometry(spectrum: Spectrum, tangent: Array, patches: Patches, intrinsic_dim: int) -> Spectrum:
    """Rotate and scale the first `intrinsic_dim` vectors so that their mean dual metric is the identity."""
    if len(spectrum.values) < intrinsic_dim:
        return spectrum
    chart, starts = spectrum.vectors[:, :intrinsic_dim], patches.indptr[:-1]
    # Principal coordinates are centred and uncorrelated, so each slope is a regression on one of them.
    square_sums = np.add.reduceat(tangent**2, starts)
    square_sums[square_sums <= 1e-12 * square_sums[:, :1]] = np.inf
    shape = (len(chart), len(chart))
    products = [
        sparse.csr_array((column, patches.members, patches.indptr), shape) @ chart for column in tangent.T
    ]
    slopes = np.stack(products, axis=2) / square_sums[:, None]
    stretches = np.sum(slopes**2, axis=(1, 2))
    slopes = slopes[stretches <= _MAX_RELATIVE_STRETCH * np.median(stretches)]
    squared_slopes, axes = np.linalg.eigh(np.mean(slopes @ slopes.mT, axis=0))
    if squared_slopes[0] <= 1e-12 * squared_slopes[-1]:
        raise mlbench.InputError(
            f"The eigenvectors vary in fewer than intrinsic_dim={intrinsic_dim} directions on most patches, "
            "so they cannot be scaled to an isometry. Lower intrinsic_dim, or set embedding.scaling=none."
        )
    if squared_slopes[0] > (1 - 1e-6) * squared_slopes[-1]:
        axes = np.eye(intrinsic_dim)  # rounding errors would determine the rotation
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(intrinsic_dim)])
    scales = np.pad(squared_slopes**-0.5, (0, len(spectrum.values) - intrinsic_dim), mode="edge")
    vectors = np.hstack([chart @ axes, spectrum.vectors[:, intrinsic_dim:]])
    return replace(spectrum, vectors=vectors, scales=scales)
