import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.spatial import cKDTree

from mlbench import InputError, Operator
from mlbench.geometry.eigen import routing
from mlbench.geometry.eigen.two_level import build_coarse_space
from mlbench.geometry.local.patches import Patches
from mlbench.runtime.parallel import limit_threads

N, DIM = 500, 4


def build_alignment(points):
    patches = Patches(cKDTree(points).query(points, 13)[1].ravel().astype(np.int32), np.arange(N + 1) * 13)
    basis = patches.compute_polynomial_basis(patches.fit_pca(points, DIM), is_quadratic=False)
    return patches.assemble_matrix(basis, signs=-1.0, diagonal=1.0)


def sample_box(curvature=0.0, seed=0):
    chart = np.random.default_rng(seed).random((N, DIM)) * np.linspace(2, 1, DIM)
    return np.column_stack([chart, curvature * np.sin(2 * chart[:, 0] + chart[:, 1])])


@pytest.fixture(autouse=True)
def large_budget(monkeypatch):
    monkeypatch.setattr(routing, "_compute_filtering_budget", lambda *_: 20_000)


@pytest.fixture
def preconditioning_only(monkeypatch):
    monkeypatch.delattr(routing, "solve_by_filtering")


@pytest.mark.usefixtures("preconditioning_only")
@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 2), (2, 4)])
def test_curved_chart_matches_lapack_at_any_thread_count(seed, count):
    points = sample_box(0.3, seed)
    matrix = build_alignment(points)
    values, vectors = linalg.eigh(matrix.toarray(), subset_by_index=[1, count])
    operator = Operator(matrix, nullity=DIM, guide=points)
    with limit_threads(1):
        spectrum = operator.solve(count)
    assert spectrum.values == pytest.approx(values, rel=1e-8)
    assert abs(abs(spectrum.vectors) - abs(vectors) * N**0.5).max() < 1e-6
    with limit_threads(3):
        assert np.array_equal(operator.solve(count).vectors, spectrum.vectors)


@pytest.mark.usefixtures("preconditioning_only")
def test_flat_chart_gives_principal_coordinates():
    points = sample_box()
    spectrum = Operator(build_alignment(points), nullity=DIM, guide=points).solve(2)
    expected = np.linalg.svd(points - points.mean(axis=0), full_matrices=False).U[:, :2] * N**0.5
    assert not spectrum.values.any()
    assert abs(abs(spectrum.vectors) - abs(expected)).max() < 1e-9


@pytest.mark.parametrize("row", [0, 7, 300])
def test_finds_null_vector_on_one_point_beyond_exact_initial_vectors(row):
    points = sample_box()
    matrix = build_alignment(points).toarray()
    # The Schur complement leaves the point unconstrained, and keeps the affine null vectors.
    matrix -= np.outer(matrix[row], matrix[row]) / matrix[row, row]
    with pytest.raises(InputError, match="5 or more eigenvalues are zero"):
        Operator(sparse.csr_array(matrix), nullity=DIM, guide=points).solve(2)


def test_finds_eigenvalues_below_exact_initial_vectors():
    matrix = build_alignment(sample_box(0.3))
    values, vectors = linalg.eigh(matrix.toarray(), subset_by_index=[1, DIM + 1])
    spectrum = Operator(matrix, nullity=DIM, guide=vectors[:, 1:]).solve(2)
    assert spectrum.values == pytest.approx(values[:2], rel=1e-8)


def test_coarse_space_separates_folds_that_share_a_cell():
    sheet = sample_box()
    matrix = sparse.block_diag([build_alignment(sheet)] * 2, format="csr")
    points = np.vstack([sheet, sheet + np.eye(DIM + 1)[-1] * 1e-3])
    space = build_coarse_space(matrix, points - points.mean(axis=0), DIM, 20, np.arange(2 * N))
    first_sheet_coordinate = np.append(sheet[:, 0], np.zeros(N))[space.order]
    projection = space.basis @ (space.basis.T @ first_sheet_coordinate)
    assert abs(projection - first_sheet_coordinate).max() < 1e-12
