import functools

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.spatial import cKDTree

from mlbench import InputError, Operator
from mlbench.core.spectral import graph_laplacian
from mlbench.errors import MemoryLimitError
from mlbench.geometry.eigen import chebyshev, inverse_solver, routing
from mlbench.geometry.local.patches import Patches
from mlbench.runtime.parallel import limit_threads


def build_cycle(n):
    step = sparse.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))
    return step + step.T


def build_torus(sides):
    return functools.reduce(sparse.kronsum, map(build_cycle, sides)).tocsr()


def make_random_weights(n, dimension, k=8):
    rng = np.random.default_rng(0)
    points = rng.random((n, dimension))
    others = cKDTree(points).query(points, k + 1)[1][:, 1:]
    half = sparse.csr_array((rng.uniform(0.5, 1, n * k), others.ravel(), np.arange(n + 1) * k), (n, n))
    return half + half.T


def assert_solved(spectrum, matrix, mass, expected):
    count, vectors = len(spectrum.values), spectrum.vectors
    assert spectrum.values == pytest.approx(expected[:count], rel=1e-9)
    assert abs(matrix @ vectors - mass[:, None] * vectors * spectrum.values).max() < 1e-5
    with_constant = np.column_stack([np.ones(len(mass)), vectors])
    assert abs((with_constant.T * mass) @ with_constant / mass.sum() - np.eye(count + 1)).max() < 1e-9


@pytest.mark.parametrize(
    ("n", "count"), [(2, 1), (3, 2), (40, 39), (150, 2), (700, 2), (700, 20), (700, 699)]
)
def test_solve_matches_lapack_on_generalized_problem(n, count):
    matrix, mass = graph_laplacian(make_random_weights(n, 2, min(8, n - 1)))
    expected = linalg.eigvalsh(matrix.toarray(), np.diag(mass))[1:]
    assert_solved(Operator(matrix, mass).solve(count), matrix, mass, expected)


@pytest.mark.parametrize(
    ("sides", "count"), [((600,), 1), ((600,), 7), ((30, 30), 20), ((10, 10, 10), 19), ((54, 55), 320)]
)
def test_solve_finds_all_repeated_eigenvalues(sides, count):
    matrix, _ = graph_laplacian(build_torus(sides))
    cycle_eigenvalues = [2 - 2 * np.cos(2 * np.pi * np.arange(side) / side) for side in sides]
    expected = np.sort(functools.reduce(np.add.outer, cycle_eigenvalues).ravel())[1:]
    assert_solved(Operator(matrix).solve(count), matrix, np.ones(matrix.shape[0]), expected)


@pytest.mark.parametrize("n", [24, 600])
def test_degenerate_eigenvectors_are_independent_of_scale_and_count(n):
    matrix, _ = graph_laplacian(build_cycle(n))
    angles = 2 * np.pi * np.arange(n) / n
    expected = np.sqrt(2) * np.column_stack([np.cos(angles), np.sin(angles), np.cos(2 * angles)])
    for scale, count in [(1, 1), (1e-7, 3), (np.pi, 20)]:
        vectors = Operator(scale * matrix).solve(count).vectors[:, :3]
        assert abs(vectors - expected[:, :count]).max() < 1e-6


def test_solve_is_independent_of_thread_count():
    operator = Operator(*graph_laplacian(make_random_weights(1500, 2)))
    with limit_threads(1):
        single_threaded = operator.solve(5)
    with limit_threads(4):
        assert np.array_equal(operator.solve(5).vectors, single_threaded.vectors)


def test_solve_skips_ordering_in_high_dimension(monkeypatch):
    matrix, mass = graph_laplacian(make_random_weights(2000, 10))
    with monkeypatch.context() as patch:
        patch.delattr(routing, "order_by_minimum_degree")
        actual = Operator(matrix, mass).solve(3)
    monkeypatch.setattr(routing, "MIN_ESTIMATED_COST", np.inf)
    factored = Operator(matrix, mass).solve(3)
    assert_solved(actual, matrix, mass, factored.values)
    assert abs(actual.vectors - factored.vectors).max() < 1e-6


def test_solve_factorizes_if_filtering_is_slow(monkeypatch):
    operator = Operator(*graph_laplacian(make_random_weights(700, 2)))
    expected = operator.solve(2).vectors
    monkeypatch.setattr(routing, "_compute_filtering_budget", lambda *_: 20)
    assert np.array_equal(operator.solve(2).vectors, expected)


def test_solve_filters_if_factor_exceeds_memory(monkeypatch):
    matrix, mass = graph_laplacian(make_random_weights(700, 2))
    expected = Operator(matrix, mass).solve(2).values
    monkeypatch.setattr("mlbench.runtime.memory.get_memory_limit", lambda: 700_000)
    monkeypatch.delattr(inverse_solver, "Cholesky")
    assert_solved(Operator(matrix, mass).solve(2), matrix, mass, expected)


@pytest.mark.parametrize("n", [100, 700])
def test_solve_raises_if_every_solver_exceeds_memory(n, monkeypatch):
    monkeypatch.setattr("mlbench.runtime.memory.get_memory_limit", lambda: 1000)
    with pytest.raises(MemoryLimitError, match="fewer points"):
        Operator(*graph_laplacian(make_random_weights(n, 2))).solve(2)


@pytest.fixture
def filtering_only(monkeypatch):
    monkeypatch.setattr(routing, "_compute_filtering_budget", lambda *_: 20_000)
    monkeypatch.delattr(routing, "order_by_minimum_degree")


@pytest.mark.usefixtures("filtering_only")
class TestFiltering:
    @pytest.mark.parametrize(("sides", "count"), [((10, 10, 10), 2), ((10, 10, 10), 19), ((4,) * 5, 1)])
    def test_finds_all_repeated_eigenvalues(self, sides, count):
        test_solve_finds_all_repeated_eigenvalues(sides, count)

    def test_aligns_repeated_eigenvalues_like_factorization(self, monkeypatch):
        operator = Operator(graph_laplacian(build_torus((4,) * 5))[0])
        actual = operator.solve(2).vectors
        monkeypatch.undo()
        monkeypatch.setattr(routing, "MIN_ESTIMATED_COST", np.inf)
        assert abs(actual - operator.solve(2).vectors).max() < 1e-6

    def test_limits_null_space_to_declared_nullity(self):
        test_solve_limits_null_space_to_declared_nullity(100)

    def test_is_accurate_at_low_mass_rows(self):
        test_solve_is_accurate_at_low_mass_rows(700)

    def test_is_independent_of_thread_count(self, monkeypatch):
        monkeypatch.setattr("mlbench.geometry.linalg.block_product._MIN_ENTRIES_PER_THREAD", 1000)
        test_solve_is_independent_of_thread_count()

    def test_finds_eigenvalues_below_exact_initial_vectors(self):
        matrix, _ = graph_laplacian(make_random_weights(600, 5))
        values, vectors = linalg.eigh(matrix.toarray())
        spectrum = Operator(matrix, nullity=5, guide=vectors[:, 2:7]).solve(2)
        assert_solved(spectrum, matrix, np.ones(600), values[1:])

    def test_finds_null_vector_beyond_exact_initial_vectors(self):
        matrix, _ = graph_laplacian(sparse.block_diag([make_random_weights(200, 5)] * 4, format="csr"))
        indicators = np.repeat(np.eye(4), 200, axis=0)[:, :2]
        with pytest.raises(InputError, match="3 or more eigenvalues are zero"):
            Operator(matrix, nullity=2, guide=indicators).solve(2)

    def test_widens_block_beyond_weakly_connected_clusters(self):
        links = 1e-7 * np.random.default_rng(0).uniform(0.5, 1, 800)
        chain = sparse.diags_array([links[:-40], links[:-40]], offsets=[-40, 40])
        matrix, mass = graph_laplacian((sparse.block_diag([make_random_weights(40, 5)] * 20) + chain).tocsr())
        expected = linalg.eigvalsh(matrix.toarray(), np.diag(mass))[1:3]
        assert Operator(matrix, mass).solve(2).values == pytest.approx(expected, rel=1e-4, abs=0)

    def test_recovers_from_low_upper_bound(self, monkeypatch):
        monkeypatch.setattr(chebyshev, "_estimate_largest_eigenvalue", lambda *_: 0.0)
        test_solve_matches_lapack_on_generalized_problem(700, 2)

    def test_rejects_indefinite_matrix(self):
        weights = make_random_weights(700, 5).tolil()
        weights[0, 699] = weights[699, 0] = -0.9 * min(weights[[0]].sum(), weights[[699]].sum())
        with pytest.raises(InputError, match="negative eigenvalue"):
            Operator(graph_laplacian(weights.tocsr())[0]).solve(2)


def make_reconstruction_root(n, seed=0):
    points = np.random.default_rng(seed).random((n, 10))
    patches = Patches(cKDTree(points).query(points, 13)[1].ravel(), np.arange(n + 1) * 13)
    weights = patches.compute_reconstruction_weights(points, 1e-3)
    return sparse.eye_array(n) - sparse.csr_array((weights, patches.members, patches.indptr), (n, n))


@pytest.mark.parametrize(("seed", "count"), [(0, 2), (1, 11)])
def test_schur_complement_matches_singular_vectors(seed, count, monkeypatch):
    root = sparse.diags_array(np.linspace(1, 2, 600)) @ make_reconstruction_root(600, seed)
    monkeypatch.setattr(routing, "estimate_schur_flops", lambda _: 0)
    monkeypatch.delattr(routing, "order_by_minimum_degree")
    operator = Operator(root.T @ root, root=root)
    with limit_threads(1):
        spectrum = operator.solve(count)
    _, singular_values, vectors = linalg.svd(root.toarray())
    assert spectrum.values == pytest.approx(singular_values[::-1][1 : count + 1] ** 2, rel=1e-7)
    assert abs(abs(spectrum.vectors.T) - abs(vectors[::-1][1 : count + 1]) * 600**0.5).max() < 1e-6
    with limit_threads(3):
        assert np.array_equal(operator.solve(count).vectors, spectrum.vectors)


def test_schur_complement_falls_back_on_cholesky_for_larger_null_space(monkeypatch):
    root = sparse.block_diag([make_reconstruction_root(200), make_reconstruction_root(250)], format="csr")
    expected = Operator(root.T @ root).solve(2)
    monkeypatch.setattr(routing, "estimate_schur_flops", lambda _: 0)
    actual = Operator(root.T @ root, root=root).solve(2)
    assert actual.values[0] == 0
    assert np.array_equal(actual.vectors, expected.vectors)


def test_solve_rejects_wrong_root():
    root = make_reconstruction_root(50)
    for wrong_root in root.T, root[1:], 1.0:
        with pytest.raises(InputError, match="root must be"):
            Operator(root.T @ root, root=wrong_root).solve(2)


def test_solve_raises_without_convergence(monkeypatch):
    monkeypatch.setattr(inverse_solver, "_MAX_STEPS", 2)
    with pytest.raises(InputError, match="did not converge"):
        Operator(*graph_laplacian(make_random_weights(700, 2))).solve(2)


@pytest.mark.parametrize("n", [100, 700])
def test_solve_is_accurate_at_low_mass_rows(n):
    weights = make_random_weights(n, 2)
    shrink = sparse.diags_array(np.where(np.arange(n) == 1, 1e-60, 1.0))
    weights = (shrink @ weights @ shrink).tocsr()
    matrix, mass = graph_laplacian(weights)
    spectrum = Operator(matrix, mass).solve(2)
    averages = weights @ spectrum.vectors / mass[:, None]
    assert averages == pytest.approx(spectrum.vectors * (1 - spectrum.values), abs=1e-5)


@pytest.mark.parametrize("size", [20, 300])
def test_solve_limits_null_space_to_declared_nullity(size):
    matrix, _ = graph_laplacian(
        sparse.block_diag([build_cycle(size + extra) for extra in range(4)], format="csr")
    )
    values = Operator(matrix).solve(4).values
    assert values == pytest.approx([0, 0, 0, 2 - 2 * np.cos(2 * np.pi / (size + 3))], rel=1e-9, abs=0)
    with pytest.raises(InputError, match="arbitrary"):
        Operator(matrix).solve(2)
    with pytest.raises(InputError, match=r"arbitrary.*Try this\.$"):
        Operator(matrix, nullity=2, remedy="Try this.").solve(4)


@pytest.mark.parametrize("n", [10, 300])
def test_solve_raises_for_complete_graph(n):
    with pytest.raises(InputError, match="all equal"):
        Operator(n * np.eye(n) - 1).solve(2)


@pytest.mark.parametrize("n", [30, 400])
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda matrix, mass: (-matrix, None), "negative eigenvalue"),
        (lambda matrix, mass: (0 * matrix, None), "arbitrary"),
        (lambda matrix, mass: (matrix * np.nan, None), "NaN"),
        (lambda matrix, mass: (matrix[1:], None), "square"),
        (lambda matrix, mass: (sparse.diags_array(1 / mass) @ matrix, None), "not symmetric"),
        (lambda matrix, mass: (matrix + sparse.diags_array(mass), None), "sum to zero"),
        (lambda matrix, mass: (matrix, mass[1:]), "mass"),
        (lambda matrix, mass: (matrix, 0 * mass), "mass"),
    ],
)
def test_solve_rejects_invalid_operator(n, corrupt, message):
    with pytest.raises(InputError, match=message):
        Operator(*corrupt(*graph_laplacian(make_random_weights(n, 2)))).solve(2)


def test_solve_accepts_asymmetric_explicit_zero():
    matrix = graph_laplacian(build_cycle(400))[0].tocoo()
    entries = np.append(matrix.data, 0), (np.append(matrix.row, 0), np.append(matrix.col, 200))
    assert Operator(sparse.coo_array(entries)).solve(2).values == pytest.approx(2 - 2 * np.cos(np.pi / 200))
