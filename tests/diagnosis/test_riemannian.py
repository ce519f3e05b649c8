import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlbench
from mlbench.core.graph import Graph
from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.riemannian.dual_metric import DualMetric, compute_pseudo_inverse
from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods


@given(d=st.integers(1, 3), extra=st.sampled_from([0, 1, 40]), seed=st.integers(0, 99))
def test_a_linear_map_has_its_exact_metric(d, extra, seed):
    rng = np.random.default_rng(seed)
    points, linear = rng.random((80, d)), rng.normal(size=(d, d + extra))
    lifted = points @ np.linalg.qr(rng.normal(size=(5, d))).Q.T
    result = mlbench.riemannian_metric(lifted, points @ linear + 3, d)
    assert np.allclose(result.dual, linear.T @ linear)
    assert np.allclose(linear @ result.metric @ linear.T, np.eye(d), atol=1e-6)
    assert np.allclose(result.stretches, np.linalg.svdvals(linear))
    assert result.path_length([0, 1, 2]) == pytest.approx(
        np.linalg.norm(np.diff(points[:3], axis=0), axis=1).sum()
    )


def test_inside_a_grid_it_is_the_plain_laplacian_estimator():
    grid = np.indices((15, 15)).reshape(2, -1).T.astype(float)
    neighborhoods, curved = (
        TangentNeighborhoods.from_graph(grid, Graph.from_neighbors(*query_knn(grid, 8)).matrix, 2),
        np.sin(grid / 3),
    )
    inside = np.abs(grid - 7).max(axis=1) < 4
    steps = curved[None] - curved[:, None]
    plain = np.einsum(
        "ij,ija,ijb->iab", neighborhoods.build_edge_matrix(neighborhoods.weights).toarray(), steps, steps
    )
    np.testing.assert_allclose(
        DualMetric(neighborhoods).compute_matrices(curved)[inside], plain[inside], atol=1e-14
    )


def test_a_lost_direction_has_no_length():
    np.testing.assert_allclose(compute_pseudo_inverse(np.diag([4.0, 0.0])[None], 2)[0], np.diag([0.25, 0.0]))


@pytest.mark.parametrize("method", ["isomap", "ltsa", "diffusion_maps"])
def test_corrected_lengths_on_a_hemisphere_are_within_five_per_cent(method):
    data = mlbench.sample("sphere", n=2000, cap_degrees=90)
    result = mlbench.embed(data, method)
    scores = mlbench.score(data, result, ["riemannian"])
    assert scores["corrected_geodesic_error"] < 0.05
    assert scores["metric_distortion"] > 0.2

    pole, rim = np.argmax(data.points[:, 2]), np.argsort(data.points[:, 2])[:20]
    lengths = mlbench.riemannian_metric(data.points, result.coordinates).geodesic(pole, rim)
    assert np.median(lengths) == pytest.approx(np.pi / 2, rel=0.05)


@pytest.mark.parametrize(
    ("stretch", "distortion"), [([5, 5], 0), ([1, 0], 0.5**0.5), ([2, 1], (9 / 34) ** 0.5), ([0, 0], 1)]
)
def test_distortion_of_a_stretched_chart(stretch, distortion):
    data = mlbench.sample("swiss_roll", n=500, noise=0.5)
    scores = mlbench.score(data, data.chart * stretch, ["riemannian"])
    assert scores["metric_distortion"] == pytest.approx(distortion, abs=1e-9)
    assert (scores["corrected_geodesic_error"] < 0.02) == all(stretch)


def test_jitter_is_distortion(square):
    jittered = square + np.random.default_rng(1).normal(scale=0.05, size=square.shape)
    assert list(scores := mlbench.score(square, jittered, ["riemannian"])) == ["metric_distortion"]
    assert scores["metric_distortion"] > 0.3


def test_duplicates_share_a_metric_and_components_are_infinitely_apart(square):
    points = np.vstack([square, square[:50], square + 50])
    result = mlbench.riemannian_metric(points, points**2, 2)
    assert np.array_equal(result.metric[:50], result.metric[300:350])
    assert result.geodesic(3, [303, 400]).tolist() == [0, np.inf]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mlbench.riemannian_metric(x, x[:10]), "10 rows for 300"),
        (lambda x: mlbench.riemannian_metric(x, x, 3), "exceeds"),
        (lambda x: mlbench.riemannian_metric(x, x, 1.5), "an integer"),
        (lambda x: mlbench.riemannian_metric(x, x, k=300), "Change `k`"),
        (lambda x: mlbench.riemannian_metric(x[:3], x[:3], 2), "more points"),
        (lambda x: mlbench.riemannian_metric(x, x).geodesic(0, 300), "below 300"),
        (lambda x: mlbench.riemannian_metric(x, x).path_length(0), "one list"),
    ],
)
def test_riemannian_metric_rejects_invalid_input(square, call, message):
    with pytest.raises(mlbench.InputError, match=message):
        call(square)
