"""The minimum and expected peak bytes of the refinements, which benchmarks/memory_plans.py verifies."""

from mlbench.geometry.eigen.solver_memory import estimate_factor_memory


def estimate_riemannian_memory(
    n: int, column_count: int, neighbor_count: float, graph_dim: int, intrinsic_dim: int, dim: int
) -> tuple[float, float]:
    """Count the tangent frames, the edges' steps, the dual metrics and the Laplacian's factor."""
    frame_bytes = 8 * n * column_count * intrinsic_dim
    edge_bytes = n * neighbor_count * (100 + 20 * intrinsic_dim + 30 * dim)
    factor_bytes = estimate_factor_memory(n, 1.2 * neighbor_count + 1, graph_dim)
    return frame_bytes, frame_bytes + 16 * n * column_count + edge_bytes + 40 * n * dim**2 + factor_bytes


def estimate_isometric_memory(
    n: int, column_count: int, neighbor_count: float, graph_dim: int, intrinsic_dim: int, dim: int
) -> tuple[float, float]:
    """Add the connection Laplacian and its factor, which have a d x d block for each scalar entry."""
    minimum, expected = estimate_riemannian_memory(
        n, column_count, neighbor_count, graph_dim, intrinsic_dim, dim
    )
    row_entry_count = 1.2 * neighbor_count + 1
    scalar_bytes = estimate_factor_memory(n, row_entry_count, graph_dim) + 20 * n * row_entry_count
    return minimum, expected + intrinsic_dim**2 * scalar_bytes
