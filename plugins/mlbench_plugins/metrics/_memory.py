"""The minimum and expected peak bytes of the metrics, which benchmarks/memory_plans.py verifies."""

MAX_ALL_PAIRS_POINTS = 10_000  # of a file whose geodesics are the shortest paths between all pairs


def estimate_truth_memory(n: int, data_bytes: int, has_manifold: bool) -> tuple[float, float]:
    """Count the sampled and nearest pairs and, for a small file, the shortest paths between all pairs."""
    has_all_pairs = not has_manifold and n <= MAX_ALL_PAIRS_POINTS
    return 0, 1300 * n + data_bytes + 4 * n**2 * has_all_pairs


def estimate_geodesic_memory(n: int, dim: int, has_manifold: bool) -> tuple[float, float]:
    pair_count = (4 if has_manifold else 8) * n
    return 0, pair_count * (150 + 8 * min(dim, 32))


def estimate_neighborhood_memory(n: int, k: int) -> tuple[float, float]:
    return 0, 60 * min(n, 20_000) * min(k, n)


def estimate_labels_memory(n: int, k: int) -> tuple[float, float]:
    return 0, 50 * min(n, 10_000) * min(k, n)


def estimate_denoising_memory(n: int, column_count: int, intrinsic_dim: int) -> tuple[float, float]:
    """Count the copies of the sampled rows' tangent frames that their angles need."""
    return 0, 40 * min(n, 5000) * column_count * (intrinsic_dim + 1)


def estimate_riemannian_memory(
    n: int, data_bytes: int, intrinsic_dim: int, has_manifold: bool
) -> tuple[float, float]:
    """Count the metric's own graph and, unless it uses a manifold's few columns, the tangent frames."""
    edge_count = n * 10 * max(intrinsic_dim, 2)
    return 0, edge_count * (50 + 20 * intrinsic_dim) + (0 if has_manifold else intrinsic_dim + 2) * data_bytes
