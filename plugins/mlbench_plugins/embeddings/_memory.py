"""The minimum and expected peak bytes of the embeddings, which benchmarks/memory_plans.py verifies."""

import math

from mlbench.geometry.eigen.solver_memory import estimate_root_solver_memory, estimate_solver_memory
lazy from mlbench.geometry.linalg.packed_symmetric import estimate_packed_bytes

_BYTES_PER_ENTRY = 12  # of a CSR matrix
_PHATE_LANDMARK_COUNT = 2000  # the library's default


def estimate_pca_memory(n: int, data_bytes: int, dim: int) -> tuple[float, float]:
    return 8 * n * dim, 1.2 * data_bytes + 32 * n * dim


def estimate_scaling_memory(n: int, dim: int, data_bytes: int) -> tuple[float, float]:
    """Count the packed squared distances, and the basis of the iteration for their eigenvectors."""
    basis_bytes = min(160 * n * max(32, 3 * dim), 24 * n**2)
    return 4 * n**2, estimate_packed_bytes(n) + basis_bytes + data_bytes


def estimate_classical_mds_memory(n: int, dim: int, data_bytes: int, distance: str) -> tuple[float, float]:
    if distance == "euclidean":
        return estimate_pca_memory(n, data_bytes, dim)
    # The method checks this matrix itself, after its check that all distances are available.
    return 0, estimate_scaling_memory(n, dim, data_bytes)[1]


def estimate_metric_mds_memory(n: int, dim: int, data_bytes: int) -> tuple[float, float]:
    """Add the dense targets and weights to the memory of the initial scaling."""
    minimum, expected = estimate_scaling_memory(n, dim, data_bytes)
    return minimum + 16 * n**2, expected + 17 * n**2


def estimate_landmark_memory(n: int, neighbor_count: float, landmarks: int) -> tuple[float, float]:
    """Count the symmetric graph and the landmarks' distances, which the method checks itself."""
    landmark_count = min(landmarks, n)
    return 0, 8 * landmark_count * (n + 2 * landmark_count) + 70 * n * neighbor_count


def estimate_lle_memory(
    n: int, neighbor_count: float, graph_dim: int, eigenvector_count: int
) -> tuple[float, float]:
    row_entry_count = _estimate_row_entry_count(n, neighbor_count, graph_dim)
    solver_bytes = estimate_root_solver_memory(
        n, row_entry_count, eigenvector_count, graph_dim, neighbor_count + 1
    )
    return _BYTES_PER_ENTRY * n * row_entry_count, solver_bytes + 24 * n * neighbor_count


def estimate_tangent_patch_memory(
    n: int, neighbor_count: float, graph_dim: int, eigenvector_count: int, intrinsic_dim: int
) -> tuple[float, float]:
    return _estimate_patch_memory(n, neighbor_count, graph_dim, eigenvector_count, intrinsic_dim + 1)


def estimate_hessian_memory(
    n: int, neighbor_count: float, graph_dim: int, eigenvector_count: int, intrinsic_dim: int
) -> tuple[float, float]:
    basis_size = math.comb(intrinsic_dim + 2, 2)
    return _estimate_patch_memory(n, neighbor_count, graph_dim, eigenvector_count, basis_size)


def estimate_tsne_memory(n: int, neighbor_count: float, data_bytes: int) -> tuple[float, float]:
    return 40 * n * neighbor_count, 90 * n * neighbor_count + data_bytes


def estimate_umap_memory(n: int, neighbor_count: float, data_bytes: int) -> tuple[float, float]:
    return 40 * n * neighbor_count, 200 * n * neighbor_count + 2 * data_bytes


def estimate_pacmap_memory(
    n: int, column_count: int, near_count: int, mid_near_ratio: float, further_ratio: float
) -> tuple[float, float]:
    pair_bytes = 8 * n * near_count * (1 + mid_near_ratio + further_ratio)
    return pair_bytes, pair_bytes + 30 * n * (near_count + 50) + 16 * n * column_count


def estimate_phate_memory(n: int, column_count: int, knn: int) -> tuple[float, float]:
    """Count the dense operator on the landmarks, and each point's kernel and principal components."""
    operator_bytes = 60 * min(n, _PHATE_LANDMARK_COUNT) ** 2
    return operator_bytes / 2, operator_bytes + 8 * n * (500 + 100 * knn + 3 * column_count)


def _estimate_patch_memory(
    n: int, neighbor_count: float, graph_dim: int, eigenvector_count: int, basis_size: int
) -> tuple[float, float]:
    """Count `basis_size` values for each member of a patch, and the operator that joins its members."""
    row_entry_count = _estimate_row_entry_count(n, neighbor_count, graph_dim)
    expected = estimate_solver_memory(n, row_entry_count, eigenvector_count, graph_dim, order=4)[1]
    basis_bytes = 8 * n * (neighbor_count + 1) * min(basis_size, neighbor_count + 1)
    return basis_bytes + _BYTES_PER_ENTRY * n * row_entry_count, expected + 3 * basis_bytes


def _estimate_row_entry_count(n: int, neighbor_count: float, graph_dim: int) -> float:
    """Return the mean number of points that share a patch with a point."""
    # Two points share a patch within twice its radius: 2^d times its volume, which a small k fills sparsely.
    sparse_overlap = (1 + graph_dim) * (neighbor_count / 12) ** (graph_dim / (graph_dim + 10))
    overlap = max(1, min(sparse_overlap, 2 ** min(graph_dim, 20), neighbor_count))
    return min((neighbor_count + 1) * overlap, n)
