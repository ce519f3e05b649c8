"""Input validation and tangent neighbourhoods for the refinements."""

import mlbench
from mlbench import Array, Graph, InputError
lazy from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods


def build_tangent_neighborhoods(
    points: Array, graph: Graph, intrinsic_dim: int, dim: int
) -> TangentNeighborhoods:
    """Build the neighbourhoods whose edge lengths a refinement preserves; requires dim >= intrinsic_dim."""
    if dim < intrinsic_dim:
        raise InputError(
            f"No embedding in dim={dim} keeps the local distances of {intrinsic_dim}-dimensional data, so "
            f"the refinement has no target. Raise `dim` to {intrinsic_dim}, or set `intrinsic_dim` "
            "if the data's is lower."
        )
    neighborhoods = TangentNeighborhoods.from_graph(points, graph.matrix, intrinsic_dim)
    mlbench.record(smoothing=neighborhoods.smoothing_iterations)
    return neighborhoods
