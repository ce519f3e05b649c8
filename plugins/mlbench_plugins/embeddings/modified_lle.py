from typing import Annotated

import numpy as np

import mlbench
from mlbench import Array, Distances, Graph, Operator, Range
from mlbench_plugins.embeddings._alignment import (
    PATCH_GROWTH_DEPARTURE,
    build_alignment_operator,
    build_tangent_patches,
    gather_patch_points,
)
from mlbench_plugins.embeddings._memory import estimate_tangent_patch_memory
lazy from mlbench.geometry.local.local_pca import fit_local_pca
lazy from mlbench.geometry.local.patches import Patches


@mlbench.embedding(
    search_space={
        "neighbors.k": "tag(log,int(interval(5,50)))",
        "embedding.reg": "tag(log,interval(1e-6,1))",
    },
    spectral=True,
    local_degree=1,
    departures=["Each point keeps at least one weight vector.", PATCH_GROWTH_DEPARTURE],
    memory=estimate_tangent_patch_memory,
)
def modified_lle(
    distances: Distances,
    graph: Graph,
    intrinsic_dim: int,
    *,
    reg: Annotated[float, Range(at_least=1e-10)] = 1e-3,
) -> Operator:
    """Embed by LLE with several weight vectors per point, one per near-null direction of its neighbours.

    V holds the s lowest eigenvectors of the Gram matrix of a point's offsets to its neighbours: as many as
    keep their fraction of its trace below the median fraction outside `intrinsic_dim` directions. With LLE's
    weights w (see `lle` for `reg`) and a = ‖Vᵀ1‖/√s, the columns of (1 - a) w1ᵀ + VH each sum to 1, for a
    reflection H. The embedding keeps all of them, and has variance 1. It needs k > `intrinsic_dim`.

    Cost: O(n k² D), and a sparse eigenproblem: about O(n^1.5) on a surface.
    Reference: Zhang and Wang, 2006.
    """
    patches = build_tangent_patches(graph, intrinsic_dim, min_neighbors=intrinsic_dim + 1)
    points, local_patches = gather_patch_points(distances, patches, "embedding modified_lle")
    center_positions = patches.indptr[:-1]
    neighbor_mask = np.ones(len(patches.members))
    neighbor_mask[center_positions] = 0

    # VVᵀ = I - UUᵀ for the few leading eigenvectors U, so V itself is never formed.
    leading, ranks = _compute_leading_directions(points, local_patches, intrinsic_dim)
    basis = patches.orthonormalize_columns(np.column_stack([leading, neighbor_mask]), tolerance=1e-11)
    mean_axis = basis[:, -1]  # VH1/√s, which is the unit vector along VVᵀ1
    projection_norm = patches.repeat_per_member(np.add.reduceat(mean_axis, center_positions))  # ‖Vᵀ1‖
    sqrt_null_dim = patches.repeat_per_member(np.sqrt(patches.sizes - 1 - ranks))  # √s

    mean_residual = (sqrt_null_dim - projection_norm) * local_patches.compute_reconstruction_weights(
        points, reg
    ) + mean_axis
    mean_residual[center_positions] = -sqrt_null_dim[center_positions]
    factors = np.column_stack([mean_residual, basis])
    signs = np.repeat([1.0, -1.0], [1, basis.shape[1]])
    return build_alignment_operator(
        patches.assemble_matrix(factors, signs, diagonal=neighbor_mask), distances, graph, intrinsic_dim
    )


def _compute_leading_directions(points: Array, patches: Patches, dim: int) -> tuple[Array, Array]:
    """Return the Gram eigenvectors excluded from V (per member, zero-padded) and their count per patch."""
    initial_rank = min(dim + 2, points.shape[1])
    pca = fit_local_pca(points, patches.members, initial_rank, indptr=patches.indptr, about_first=True)
    values = pca.variances * (pca.variances > 1e-12 * pca.variances[:, :1])
    tail_fractions = np.cumsum(values[:, ::-1], axis=1)[:, ::-1]  # variance beyond each direction
    tail_fractions = np.pad(tail_fractions, [(0, 0), (0, dim)]) / np.where(
        tail_fractions[:, :1] > 0, tail_fractions[:, :1], 1
    )
    # The median is one point's fraction, so the comparison must tolerate rounding.
    leading_mask = (tail_fractions >= (1 - 1e-9) * np.median(tail_fractions[:, dim])) & (tail_fractions > 0)
    leading_mask[:, :dim] = tail_fractions[:, :dim] > 0
    ranks = np.minimum(leading_mask.sum(axis=1), patches.sizes - 2)
    max_rank = max(int(ranks.max()), 1)
    if max_rank > initial_rank:
        pca = fit_local_pca(points, patches.members, max_rank, indptr=patches.indptr, about_first=True)
    stds = np.sqrt(np.where(np.arange(max_rank) < ranks[:, None], pca.variances[:, :max_rank], np.inf))
    return pca.coordinates[:, :max_rank] / patches.repeat_per_member(stds), ranks
