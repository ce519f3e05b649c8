import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group
from sklearn.manifold import trustworthiness

import mlbench
from mlbench.geometry.neighbors.search import query_knn
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.settings import Settings, bind_metrics, bind_plugin, bind_scalars
from mlbench.pipeline.stages import Stage, build_pipeline
from mlbench_plugins.metrics import neighborhood, rnx

GRID = np.indices((15, 15)).reshape(2, -1).T / 10


def rank_matrix(points):
    distances = cdist(points, points) - np.eye(len(points))
    return np.argsort(np.argsort(distances, kind="stable"))


@pytest.mark.parametrize("k", [1, 5, 12, 40])
@pytest.mark.parametrize("width, noise", [(3, 0), (100, 0.05), (100, 3)])
def test_neighborhood_equals_scikit_learn(k, width, noise):
    points = mlbench.sample("swiss_roll", n=600, ambient_dim=width, noise=noise).points
    flat = points[:, :2]
    assert mlbench.score(points, flat, {"name": "neighborhood", "k": k}) == pytest.approx(
        {
            "trustworthiness": trustworthiness(points, flat, n_neighbors=k),
            "continuity": trustworthiness(flat, points, n_neighbors=k),
        },
        abs=1e-12,
    )


@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize("scale, offset", [(1, 0), (1e-6, 0), (7e5, 0), (1, 1e8)])
def test_neighborhood_scores_of_identical_grids_are_one(width, scale, offset):
    moved = GRID @ ortho_group.rvs(width, random_state=0)[:2] * scale + offset
    for pair in ((GRID, moved), (moved, GRID)):
        assert set(mlbench.score(*pair, ["neighborhood", "rnx"]).values()) == {1.0}


@pytest.mark.parametrize("levels", [1, 2])
def test_ties_do_not_inflate_neighborhood_scores(square, levels):
    for points in (square, square[np.argsort(square[:, 0])], GRID):
        tied = np.floor(points[:, :1] / (points.max() + 1e-9) * levels)
        scores = mlbench.score(points, tied, ["neighborhood", "rnx"])
        assert max(scores["trustworthiness"], scores["continuity"]) < {1: 0.6, 2: 0.83}[levels]
        assert scores["rnx_auc"] < {1: 0.05, 2: 0.15}[levels]


def test_rnx_orders_distances_that_differ_in_their_last_bits():
    x = np.random.default_rng(0).random((60, 1))
    ranks = np.unique(np.abs(x - x.T), return_inverse=True)[1]
    data = mlbench.Dataset.of((ranks > 0) + ranks * np.finfo(float).eps, distance="precomputed")
    assert mlbench.score(data, x, ["rnx"])["rnx_auc"] == pytest.approx(1, abs=1e-12)


def test_neighborhood_scores_reject_too_few_points(square):
    with pytest.raises(mlbench.InputError, match="k=5 needs more than 10 distinct points, and there are 7"):
        mlbench.score(square[:7], square[:7], {"name": "neighborhood", "k": 5})
    with pytest.raises(mlbench.InputError, match="there are 3"):
        mlbench.score(square[:3], square[:3], "rnx")


@pytest.mark.parametrize("width", [3, 30])
def test_rnx_follows_its_definition(width):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(150, width))
    tied = np.round(points[:, :2])
    max_ranks, n = np.maximum(rank_matrix(points), rank_matrix(tied)), len(points)
    sizes = np.arange(1, n - 1)
    overlaps = np.array([((max_ranks <= size).sum() - n) / (n * size) for size in sizes])
    expected = np.average(((n - 1) * overlaps - sizes) / (n - 1 - sizes), weights=1 / sizes)
    assert mlbench.score(points, tied, "rnx")["rnx_auc"] == pytest.approx(expected, abs=1e-12)


def test_sampled_rows_estimate_the_exact_scores(monkeypatch):
    points = mlbench.sample("swiss_roll", n=1500).points
    exact = mlbench.score(points, points[:, :2], ["neighborhood", "rnx"])
    monkeypatch.setattr(neighborhood, "MAX_EXACT_POINTS", 1000)
    monkeypatch.setattr(neighborhood, "SAMPLED_ROWS", 700)
    monkeypatch.setattr(rnx, "MAX_EXACT_POINTS", 1000)
    sampled = mlbench.score(points, points[:, :2], ["neighborhood", "rnx"])
    assert sampled != exact
    assert sampled == pytest.approx(exact, abs=0.01)


def score_graph(data, neighbors=None, denoise=None):
    specs = {"neighbors": neighbors, "denoise": denoise, "kernel": None, "embedding": "isomap"}
    groups = {kind: bind_plugin(kind, specs.get(kind)) for kind in (*specs, "selection", "refinement")}
    pipeline = build_pipeline(
        Settings(groups, bind_scalars({}), bind_metrics("graph")), Stage("given"), data.manifold
    )
    return evaluate_stages([pipeline.metrics["graph"]], {pipeline.sample: data})[0][pipeline.metrics["graph"]]


@pytest.mark.parametrize(
    "manifold, k, seeds",
    [
        ({"name": "swiss_roll"}, 16, 10),
        ({"name": "strip", "aspect": 30, "hole": 0.2}, 16, 1),
        ({"name": "torus", "major_radius": 1.2}, 12, 1),
    ],
)
def test_short_circuits_equal_a_brute_force_count(manifold, k, seeds):
    total = 0
    for seed in range(seeds):
        data = mlbench.sample(manifold, n=800, seed=seed, noise=0.15)
        near = rank_matrix(data.points) <= k
        i, j = np.nonzero(np.triu(near | near.T, 1))
        count = (data.geodesic(i, j) > 2 * np.linalg.norm(data.clean[i] - data.clean[j], axis=1)).sum()
        assert score_graph(data, {"k": k}) == {"short_circuits": count, "components": 1, "neighbor_recall": 1}
        total += count
    assert total > 0 or manifold["name"] == "torus"


@pytest.mark.parametrize("n", [300, 9000])
def test_recall_is_fraction_of_true_neighbors(n):
    @mlbench.neighbors
    def skip_nearest(points):
        return tuple(array[:, 3:] for array in query_knn(points, 15))

    data = mlbench.Dataset.of(np.random.default_rng(0).random((n, 2)))
    assert score_graph(data, "skip_nearest") == {"neighbor_recall": 0.75, "components": 1}


def test_recall_is_of_the_points_searched_and_ignores_bridges(square):
    mlbench.denoise(lambda points: points * [1, 0.1], name="squash")
    halves = square + 50 * (np.arange(300) < 140)[:, None]
    scores = score_graph(mlbench.Dataset.of(halves), {"connect": True}, "squash")
    assert scores == {"neighbor_recall": 1, "components": 2}
