import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import splu

from mlbench.core.spectral import graph_laplacian
from mlbench.geometry.linalg.cholesky import Cholesky, NotPositiveDefiniteError
from mlbench.geometry.linalg.ordering import has_symmetric_pattern, order_by_minimum_degree


def build_grid_laplacian(side):
    path = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return graph_laplacian(sparse.kronsum(path, path, format="csr"))[0]


@given(st.integers(1, 150), st.sampled_from([0, 0.005, 0.02, 0.1, 1]), st.integers(1, 9), st.integers(0, 99))
def test_cholesky_matches_dense_solver(n, density, columns, seed):
    rng = np.random.default_rng(seed)
    half = sparse.random_array((n, n), density=density, rng=rng)
    laplacian, _ = graph_laplacian((half + half.T).tocsr())
    right = rng.standard_normal((n, columns))
    expected = np.linalg.solve(laplacian.toarray() + 0.5 * np.eye(n), right)
    factor = Cholesky(laplacian, 0.5)
    assert factor.solve(right) == pytest.approx(expected, abs=1e-10)
    assert factor.solve(right[:, 0]) == pytest.approx(expected[:, 0], abs=1e-10)


def test_cholesky_sums_duplicate_entries():
    matrix = sparse.csr_array(([2.0, 0.5, 0.5, 1.0, 1.0, 2.0], [0, 1, 1, 0, 1, 1], [0, 3, 6]))
    assert Cholesky(matrix).solve(np.array([3.0, 4.0])) == pytest.approx([1, 1])


def test_cholesky_raises_for_indefinite_matrix():
    with pytest.raises(NotPositiveDefiniteError):
        Cholesky(build_grid_laplacian(10), -0.5)


def test_ordering_fill_is_at_most_superlu_minimum_degree():
    plane, line = build_grid_laplacian(16), build_grid_laplacian(16)[:16, :16]
    matrix = sparse.kronsum(plane, line, format="csr")
    plan = order_by_minimum_degree(matrix)
    assert np.array_equal(np.sort(plan.order), np.arange(16**3))
    entry_count = splu(matrix[plan.order][:, plan.order].tocsc(), "NATURAL", diag_pivot_thresh=0).L.nnz
    assert entry_count <= splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0).L.nnz
    assert entry_count <= plan.entry_count


def test_cholesky_accepts_asymmetric_explicit_zero():
    assert has_symmetric_pattern(build_grid_laplacian(5))
    asymmetric = sparse.csr_array(([1.0, 0.0, 2.0], [0, 1, 1], [0, 2, 3]))
    assert not has_symmetric_pattern(asymmetric)
    assert Cholesky(asymmetric).solve(np.ones(2)) == pytest.approx([1, 0.5])
