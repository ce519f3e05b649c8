"""Patch construction and the alignment operator of LTSA, Hessian LLE and modified LLE."""

import numpy as np
lazy from scipy import sparse

import mlbench
from mlbench import Array, Distances, Graph, Operator
lazy from mlbench.geometry.distances.dispatch import get_euclidean_points, require_all_pairs
lazy from mlbench.geometry.distances.layout import compute_patch_layouts
lazy from mlbench.geometry.local.patches import Patches

PATCH_GROWTH_DEPARTURE = (
    "Where groups of patches share too few points to be aligned, a patch is enlarged (grown_patches counts "
    "these)."
)


def build_tangent_patches(graph: Graph, intrinsic_dim: int, min_neighbors: int) -> Patches:
    """Build one patch per point from its neighbours; the median degree must be at least `min_neighbors`."""
    median_degree = int(np.median(np.diff(graph.indptr)))
    if median_degree < min_neighbors:
        raise mlbench.InputError(
            f"With intrinsic_dim={intrinsic_dim} this method needs at least {min_neighbors} neighbours per "
            f"point, but the median is {median_degree}. Raise {get_neighborhood_key(graph)}, or lower "
            "intrinsic_dim."
        )
    patches, extended_count = Patches.from_neighbors(graph.indices, graph.indptr).extend_until_connected(
        intrinsic_dim + 1
    )
    mlbench.record(grown_patches=extended_count)
    return patches


def gather_patch_points(distances: Distances, patches: Patches, label: str) -> tuple[Array, Patches]:
    """Return coordinates, and `patches` as indices into them, for fits within each patch.

    Without dense Euclidean points, each patch gets its own coordinates from the Gram matrix of its distances.
    """
    if (points := get_euclidean_points(distances)) is not None:
        return points, patches
    require_all_pairs(distances, label)
    coordinates = compute_patch_layouts(distances.chordal, patches.members, patches.indptr)
    return coordinates, Patches(np.arange(len(coordinates), dtype=np.int32), patches.indptr)


def build_alignment_operator(
    matrix: sparse.csr_array, distances: Distances, graph: Graph, intrinsic_dim: int
) -> Operator:
    """Wrap `matrix` as an operator whose null space may contain only the coordinates of a flat chart."""
    key = get_neighborhood_key(graph)
    remedy = f"Change {key} (usually it is too small), or check intrinsic_dim={intrinsic_dim}."
    return Operator(matrix, nullity=intrinsic_dim, guide=get_euclidean_points(distances), remedy=remedy)


def get_neighborhood_key(graph: Graph) -> str:
    """Return the config key that sets the neighbourhood size of `graph`."""
    return "neighbors.k" if graph.radius is None else "neighbors.radius"
