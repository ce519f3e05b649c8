import numpy as np
import pytest

from mlbench.geometry.linalg.jacobi import compute_eigh_descending, compute_nearest_rotations
from mlbench.geometry.local.local_pca import fit_local_pca, prepend_self_indices
from mlbench.runtime.parallel import limit_threads


@pytest.mark.parametrize("ambient", [2, 3, 9, 60])
@pytest.mark.parametrize("frames", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_local_pca_matches_svd_on_ragged_lists(ambient, frames, weighted):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((80, ambient))
    lists = [rng.permutation(80)[:size] for size in rng.integers(4, 20, 30)]
    indices, indptr = np.concatenate(lists), np.cumsum([0, *map(len, lists)])
    weights = rng.random(len(indices)) if weighted else None
    order = rng.permutation(30) if weighted else None
    result = fit_local_pca(points, indices, 2, indptr=indptr, weights=weights, frames=frames, order=order)
    for row, members in enumerate(lists):
        positions = slice(indptr[row], indptr[row + 1])
        fractions = (
            weights[positions] / weights[positions].sum()
            if weighted
            else np.full(len(members), 1 / len(members))
        )
        offsets = points[members] - fractions @ points[members]
        _, singular, axes = np.linalg.svd(offsets * np.sqrt(fractions)[:, None], full_matrices=False)
        assert result.variances[row, : len(singular)] == pytest.approx(singular**2, abs=1e-12)
        assert abs(result.coordinates[positions]) == pytest.approx(abs(offsets @ axes[:2].T), abs=1e-9)
        if frames:
            assert result.coordinates[positions] == pytest.approx(offsets @ result.tangents[row], abs=1e-9)


@pytest.mark.parametrize("ambient", [3, 40])
@pytest.mark.parametrize("size", [1, 2, 6])
def test_local_pca_returns_orthonormal_frame_for_collinear_points(ambient, size):
    points = np.arange(6.0)[:, None] * np.ones(ambient) + 1e8
    indices = np.arange(size)[None]
    tangents = fit_local_pca(points, indices, 2, frames=True).tangents[0]
    assert tangents.T @ tangents == pytest.approx(np.eye(2))
    assert fit_local_pca(points, indices, 2).coordinates[0, :, 1] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("order", [1, 2, 3, 6, 7])
def test_jacobi_eigensolver_matches_lapack(order):
    matrices = np.random.default_rng(1).standard_normal((50, order, order))
    matrices = matrices + matrices.mT
    matrices[0], matrices[1] = 0, np.eye(order)
    values, vectors = compute_eigh_descending(matrices)
    assert values == pytest.approx(np.linalg.eigvalsh(matrices)[:, ::-1], abs=1e-12)
    assert (vectors * values[:, None]) @ vectors.mT == pytest.approx(matrices, abs=1e-12)


def test_local_pca_is_independent_of_thread_count():
    rng = np.random.default_rng(2)
    points, indices = rng.random((500, 3)), rng.integers(0, 500, (5000, 12))
    with limit_threads(1):
        single_threaded = fit_local_pca(points, indices, 2).coordinates
    with limit_threads(3):
        assert np.array_equal(fit_local_pca(points, indices, 2).coordinates, single_threaded)


def test_prepend_self_indices_handles_empty_lists():
    indices, indptr = prepend_self_indices(np.array([1, 2, 0]), np.array([0, 2, 2, 3]))
    assert (indices.tolist(), indptr.tolist()) == ([0, 1, 2, 1, 2, 0], [0, 3, 4, 6])


@pytest.mark.parametrize("shape", [(1, 3), (2, 2), (3, 5), (8, 8)])
def test_nearest_rotations_match_the_svd(shape):
    matrices = np.random.default_rng(0).standard_normal((20, *shape))
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    assert compute_nearest_rotations(matrices) == pytest.approx(left @ right, abs=1e-9)
    assert not compute_nearest_rotations(0 * matrices).any()
