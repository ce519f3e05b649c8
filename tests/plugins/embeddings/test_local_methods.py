import numpy as np
import pytest
from scipy.spatial import cKDTree
from sklearn.manifold import LocallyLinearEmbedding

import mlbench
from mlbench.geometry.local.patches import Patches
from mlbench_plugins.embeddings.hessian_lle import _assemble_hessian_matrix

ALIGNING = ["ltsa", "hessian_lle", "modified_lle"]
EXACT = ["ltsa", "hessian_lle"]
ALL = [*ALIGNING, "lle", "diffusion_maps", "laplacian_eigenmaps"]


def compute_affine_error(coordinates, target):
    design = np.column_stack([coordinates, np.ones(len(target))])
    fit = design @ np.linalg.lstsq(design, target)[0]
    return np.linalg.norm(fit - target) / np.linalg.norm(target - target.mean(axis=0))


@pytest.mark.parametrize(("ambient_dim", "noise"), [(None, 0), (20, 0.05)])
@pytest.mark.parametrize(
    ("method", "sklearn_method", "tolerance"),
    [("lle", "standard", 1e-6), ("modified_lle", "modified", 1e-6), ("ltsa", "ltsa", 1e-2)],
)
def test_local_method_matches_scikit_learn(method, sklearn_method, tolerance, ambient_dim, noise):
    data = mlbench.sample("swiss_roll", 1500, ambient_dim=ambient_dim, noise=noise)
    oracle = LocallyLinearEmbedding(n_neighbors=12, method=sklearn_method, tol=1e-12, random_state=0)
    assert (
        compute_affine_error(mlbench.embed(data, method).coordinates, oracle.fit_transform(data.points))
        < tolerance
    )


@pytest.mark.parametrize("method", EXACT)
def test_ragged_patches_give_the_papers_matrix(method):
    points = mlbench.sample("sphere", 250, cap_degrees=50).points
    matrix = np.zeros((250, 250))
    for patch in cKDTree(points).query_ball_point(points, 0.3):
        u, v = np.linalg.svd(points[patch] - points[patch].mean(axis=0))[0].T[:2]
        basis = np.linalg.qr(np.column_stack([np.ones(len(u)), u, v, u * u, u * v, v * v]), "complete").Q
        columns = basis[:, 3:] if method == "ltsa" else basis[:, 3:6]
        matrix[np.ix_(patch, patch)] += columns @ columns.T
    values = np.linalg.eigvalsh(matrix)
    stages = {"intrinsic_dim": 2, "neighbors": {"name": "radius", "radius": 0.3}}
    exact = {"reg": 0} if method == "hessian_lle" else {}
    assert mlbench.embed(points, method, 5, **stages, **exact).eigenvalues == pytest.approx(
        values[1:6], rel=1e-6
    )


def test_hessian_form_matches_its_definition_on_patches_that_its_basis_spans_or_not():
    rng, n, reg = np.random.default_rng(0), 60, 0.1
    points = rng.random((n, 2))
    points[1] = points[0]  # a patch with both is not spanned at any size
    lists = [cKDTree(points).query(point, 5 + index % 3)[1] for index, point in enumerate(points)]
    patches = Patches(np.concatenate(lists).astype(np.int32), np.cumsum([0, *map(len, lists)]))
    expected = np.zeros((n, n))
    for patch in lists:
        u, v = (points[patch] - points[patch].mean(axis=0)).T
        design = np.column_stack([np.ones(len(u)), u, v, u * u, u * v, v * v])
        affine, quadratic = (design[:, :r] @ np.linalg.pinv(design[:, :r], 1e-12) for r in (3, 6))
        expected[np.ix_(patch, patch)] += quadratic - affine + reg * (np.eye(len(u)) - quadratic)
    basis = patches.compute_polynomial_basis(patches.fit_pca(points, 2), is_quadratic=True)
    assert abs(_assemble_hessian_matrix(patches, basis, 3, reg).toarray() - expected).max() < 1e-8


def test_hessian_lle_unrolls_a_roll_with_a_hole_and_is_not_ltsa():
    data = mlbench.sample("swiss_roll", 2000, hole=0.3)
    hessian, ltsa = (mlbench.embed(data, method).coordinates for method in ("hessian_lle", "ltsa"))
    assert compute_affine_error(hessian, data.coordinates) < 0.01
    assert compute_affine_error(hessian, ltsa) > 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_hessian_lle_recovers_the_chart_of_a_roll_with_a_hole_up_to_a_rigid_motion(seed):
    data = mlbench.sample("swiss_roll", 2000, hole=0.5, seed=seed)
    result = mlbench.embed(data, "hessian_lle")
    assert mlbench.score(data, result, ["chart"])["chart_error"] < 0.07
    principal_stds = np.linalg.svd(data.chart - data.chart.mean(axis=0), compute_uv=False) / np.sqrt(2000)
    assert result.coordinates.std(axis=0) == pytest.approx(principal_stds, rel=0.03)


def test_hessian_lle_scaling_is_a_linear_map_of_the_unit_variance_vectors():
    data = mlbench.sample("s_curve", 500)
    scaled, unscaled = (
        mlbench.embed(data, "hessian_lle", 3, scaling=s).coordinates for s in ("isometric", "none")
    )
    assert np.cov(unscaled.T, bias=True) == pytest.approx(np.eye(3), abs=1e-6)
    assert compute_affine_error(scaled[:, :2], unscaled[:, :2]) < 1e-6
    assert scaled[:, 2] == pytest.approx(unscaled[:, 2] * scaled[:, 1].std())


def test_hessian_lle_is_robust_to_near_duplicate():
    data = mlbench.sample("swiss_roll", 1500)
    coordinates = mlbench.embed(np.vstack([data.points, data.points[0] + 1e-9]), "hessian_lle").coordinates
    assert compute_affine_error(coordinates[:-1], data.coordinates) < 0.01


@pytest.mark.parametrize("method", EXACT)
def test_alignment_recovers_helix_arc_length(method):
    data = mlbench.sample("helix", 1000)
    assert (
        compute_affine_error(
            mlbench.embed(data, method, 1, neighbors={"k": 20}).coordinates, data.coordinates
        )
        < 0.01
    )


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize(
    "sample", [{"n": 100}, {"n": 1500}, {"n": 1500, "sampling": "grid"}, {"n": 1500, "ambient_dim": 30}]
)
@pytest.mark.parametrize("dim", [2, 5])
def test_alignment_recovers_strip_chart_long_side_first(method, sample, dim):
    data = mlbench.sample("strip", aspect=2.5, **sample)
    result = mlbench.embed(data, method, dim)
    assert compute_affine_error(result.coordinates[:, :2], data.coordinates) < 1e-7
    assert compute_affine_error(result.coordinates[:, :1], data.coordinates[:, :1]) < 0.1
    assert abs(result.coordinates.mean(axis=0)).max() < 1e-10
    assert (result.eigenvalues > 0).tolist() == [False, False, True, True, True][:dim]


@pytest.mark.parametrize("method", EXACT)
def test_alignment_finds_null_space_larger_than_first_block(method):
    points = np.random.default_rng(0).random((600, 5))
    result = mlbench.embed(points, method, 5, intrinsic_dim=5, neighbors={"k": 25})
    assert compute_affine_error(result.coordinates, points) < 1e-7


@pytest.mark.parametrize("method", EXACT)
def test_alignment_is_robust_to_outlier(square, method):
    points = np.vstack([square * [1.5, 1], [3, 3]])
    assert compute_affine_error(mlbench.embed(points, method).coordinates, points) < 1e-7


@pytest.mark.parametrize("method", EXACT)
def test_alignment_is_rigid_across_bridge(square, method):
    points = square + 50 * (np.arange(300) < 150)[:, None]
    result = mlbench.embed(points, method, neighbors={"connect": True})
    assert compute_affine_error(points, result.coordinates) < 1e-4
    assert result.chosen["embedding.grown_patches"] > 0


@pytest.mark.parametrize("method", EXACT)
def test_alignment_recovers_chart_on_mutual_graph(square, method):
    neighbors = {"k": 8, "symmetrize": "mutual", "connect": True}
    assert compute_affine_error(mlbench.embed(square, method, neighbors=neighbors).coordinates, square) < 1e-6


@pytest.mark.parametrize(("method", "k"), [("ltsa", 2), ("modified_lle", 2), ("hessian_lle", 4)])
def test_alignment_rejects_too_few_neighbors(square, method, k):
    with pytest.raises(mlbench.InputError, match=rf"at least {k + 1} neighbours.*neighbors\.k"):
        mlbench.embed(square, method, intrinsic_dim=2, neighbors={"k": k, "connect": True})


def test_lle_rejects_undetermined_null_space():
    points = np.random.default_rng(0).random((2000, 2))
    with pytest.raises(mlbench.InputError, match=r"arbitrary.*neighbors\.k"):
        mlbench.embed(points, "lle", neighbors={"k": 3, "connect": True})


@pytest.mark.parametrize("method", ALIGNING)
def test_patches_follow_intrinsic_dim_and_not_dim(method):
    data = mlbench.sample("torus", 600)
    two, four = (mlbench.embed(data, method, dim).coordinates for dim in (2, 4))
    assert four[:, :2] == pytest.approx(two, abs=1e-5)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("shape", ["ring", "grid", "cap"])
def test_embedding_is_equivariant_to_scale_and_translation(method, shape):
    angles = 2 * np.pi * np.arange(300) / 300
    points, intrinsic_dim = {
        "ring": (np.column_stack([np.cos(angles), np.sin(angles)]), 1),
        "grid": (np.indices((18, 18)).reshape(2, -1).T / 7, 2),
        "cap": (mlbench.sample("sphere", 300, cap_degrees=60).points, 2),
    }[shape]

    def embed(points):
        return mlbench.embed(points, method, intrinsic_dim=intrinsic_dim).coordinates

    expected = embed(points)
    assert np.array_equal(embed(points), expected)
    for scale, offset in [(1e-6, 0), (1e6, 1e8)]:
        unit = scale if method in ("diffusion_maps", "hessian_lle") else 1
        assert abs(embed(points * scale + offset) / unit - expected).max() < 1e-5


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("n", [7, 8, 13])
def test_small_sample_yields_all_eigenvectors(method, n):
    points = np.random.default_rng(n).random((n, 2))
    result = mlbench.embed(points, method, n - 1, intrinsic_dim=2, neighbors={"k": 5})
    assert np.linalg.matrix_rank(np.column_stack([np.ones(n), result.coordinates])) == n


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("ambient", [2, 5, 40])
def test_points_that_nearly_coincide_are_embedded_together(method, ambient):
    points = np.random.default_rng(3).random((100, 2)) @ np.eye(2, ambient)
    points[:20] = points[0] + 1e-11 * points[:20]
    coordinates = mlbench.embed(points, method, intrinsic_dim=2, neighbors={"k": 30}).coordinates
    assert np.ptp(coordinates[:20], axis=0).max() < 0.1 * np.ptp(coordinates)
    assert np.ptp(coordinates) > 0.3


@pytest.mark.parametrize("method", ALL)
def test_equal_rows_get_equal_coordinates(square, method):
    coordinates = mlbench.embed(np.vstack([square, square[:50]]), method).coordinates
    assert np.array_equal(coordinates[300:], coordinates[:50])
    assert compute_affine_error(coordinates[:300], square) < 0.3
