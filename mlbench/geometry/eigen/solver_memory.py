"""Predict the eigensolver's route and peak memory before its operator exists.

The model is a graph on n points that fill a cube of `graph_dim` dimensions, and an n x n operator with a mean
of `row_entry_count` entries in a row. The solvers check the true sizes before they allocate.
"""

# Costs in block products. `routing` imports them from here, since planning must not import numba.
MIN_ESTIMATED_COST = 40  # of a factorization, below which filtering is not tried before an ordering
LANCZOS_COST = 300  # for each 8 vectors: the ordering, the triangular solves and the orthogonalization
# Fitted to this model:
_SEPARATOR_CUBES_PER_ENTRY = 190
_PRODUCTS_PER_DIAMETER = {2: 35, 4: 90}  # by the operator's differential order
_SCHUR_MARGIN = 1.5  # near a tie, the factor is assumed, because it is larger


def estimate_factor_memory(n: int, row_entry_count: float, graph_dim: int) -> float:
    """Return the peak bytes of a sparse Cholesky factorization."""
    return 25 * _estimate_separator_size(n, row_entry_count, graph_dim) ** 2 + 30 * n * row_entry_count


def estimate_solver_memory(
    n: int, row_entry_count: float, eigenvector_count: int, graph_dim: int, order: int = 2
) -> tuple[float, float]:
    """Return the bytes of the cheapest route, and of the likely one.

    `order` is that of the differential operator that the matrix approximates: 2 for a Laplacian, and 4 for
    an alignment of patches.
    """
    entry_count = n * row_entry_count
    minimum = 20 * entry_count + 32 * n * eigenvector_count
    if n < 130 + 8 * eigenvector_count:
        return minimum, 32 * n**2 + 40 * entry_count
    separator_size = _estimate_separator_size(n, row_entry_count, graph_dim)
    factorization_cost = separator_size**3 / (_SEPARATOR_CUBES_PER_ENTRY * entry_count)
    filtering_cost = _PRODUCTS_PER_DIAMETER[order] * (n / separator_size) ** (order / 2)
    if factorization_cost > max(MIN_ESTIMATED_COST, filtering_cost - LANCZOS_COST):
        return minimum, 50 * entry_count + n * (48 * max(8, 1.5 * eigenvector_count) + 256)
    factor_bytes = estimate_factor_memory(n, row_entry_count, graph_dim)
    return minimum, factor_bytes + _estimate_lanczos_memory(n, row_entry_count, eigenvector_count)


def estimate_root_solver_memory(
    n: int, row_entry_count: float, eigenvector_count: int, graph_dim: int, root_row_entry_count: float
) -> float:
    """Return the likely bytes for an operator RᵀR, such as LLE's, on which filtering does not converge.

    The solver factorizes the operator, or a dense Schur complement on a quarter of the rows of R.
    """
    schur_flops = 50 * n**2 * root_row_entry_count + n**3 / 96
    if _estimate_separator_size(n, row_entry_count, graph_dim) ** 3 > _SCHUR_MARGIN * schur_flops:
        factor_bytes = 8 * (n / 4) ** 2
    else:
        factor_bytes = estimate_factor_memory(n, row_entry_count, graph_dim)
    return factor_bytes + _estimate_lanczos_memory(n, row_entry_count, eigenvector_count)


def _estimate_lanczos_memory(n: int, row_entry_count: float, eigenvector_count: int) -> float:
    """Return the bytes of the operator with its scaled copy, and of the Lanczos basis at a restart."""
    capacity = 3 * eigenvector_count + 64 * max(1, eigenvector_count // 40)
    return n * (30 * row_entry_count + 12 * min(capacity, n))


def _estimate_separator_size(n: int, row_entry_count: float, graph_dim: int) -> float:
    """Return the number of points in a slab, one edge thick, that cuts the cube in two."""
    return float(n * min(row_entry_count / n, 1) ** (1 / graph_dim))
