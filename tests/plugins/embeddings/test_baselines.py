"""metric_mds, phate and pacmap, against scikit-learn and direct calls of their packages."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.manifold import MDS
from sklearn.neighbors import kneighbors_graph

import mlbench
from mlbench.geometry.linalg.metric_stress import minimize_stress

POINTS = mlbench.sample("sphere", n=100, cap_degrees=100).points


def compute_stress(coordinates, targets, power=0):
    weights = targets**-power
    return np.sqrt(weights @ (pdist(coordinates) - targets) ** 2 / (weights @ targets**2))


@pytest.mark.parametrize("distance", ["euclidean", "manhattan", "cosine", "precomputed"])
def test_metric_mds_stress_is_at_most_scikit_learns(distance):
    targets = pdist(POINTS, {"manhattan": "cityblock", "precomputed": "chebyshev"}.get(distance, distance))
    data = mlbench.Dataset.of(squareform(targets) if distance == "precomputed" else POINTS, distance=distance)
    result = mlbench.embed(data, "metric_mds")
    reference = MDS(metric="precomputed", init="classical_mds", n_init=1).fit_transform(squareform(targets))
    stress = compute_stress(result.coordinates, targets)
    assert result.chosen == {"embedding.stress": pytest.approx(stress)}
    assert stress <= compute_stress(reference, targets)


@pytest.mark.parametrize("power", [0, 1, 2])
def test_metric_mds_reaches_a_minimum_of_weighted_graph_stress(power):
    targets = squareform(dijkstra(kneighbors_graph(POINTS, 8, mode="distance"), directed=False), checks=False)
    result = mlbench.embed(POINTS, "metric_mds", distance="graph", weight_power=power, neighbors={"k": 8})
    stress = compute_stress(result.coordinates, targets, power)
    assert result.chosen["embedding.stress"] == pytest.approx(stress)
    for step in np.random.default_rng(0).normal(scale=1e-4, size=(20, 100, 2)):
        assert compute_stress(result.coordinates + step, targets, power) > stress


def test_metric_mds_weights_duplicate_rows():
    points = np.vstack([POINTS, *[POINTS[:10]] * 5])
    result = mlbench.embed(points, "metric_mds")
    assert result.chosen["embedding.stress"] == pytest.approx(
        compute_stress(result.coordinates, pdist(points))
    )


def test_metric_mds_reports_the_iteration_limit_and_missing_distances():
    with pytest.warns(UserWarning, match="iterations=2"):
        mlbench.embed(POINTS, "metric_mds", iterations=2)
    graph = mlbench.Dataset.of(kneighbors_graph(POINTS, 15, mode="distance"), distance="precomputed")
    assert mlbench.embed(graph, "metric_mds", distance="graph").chosen["embedding.stress"] < 0.15
    for method in ("metric_mds", "phate"):
        with pytest.raises(mlbench.InputError, match="neighbour graph"):
            mlbench.embed(graph, method)


@pytest.mark.xdist_group("compiles")
@pytest.mark.filterwarnings("ignore:phate")
class TestPackages:
    @pytest.mark.parametrize(("method", "class_name"), [("phate", "PHATE"), ("pacmap", "PaCMAP")])
    def test_defaults_match_the_package(self, method, class_name, monkeypatch, capfd):
        estimator, models = getattr(__import__(method), class_name), []
        monkeypatch.setattr(
            f"{method}.{class_name}", lambda **options: models.append(estimator(**options)) or models[-1]
        )
        mlbench.embed(POINTS, method)
        assert capfd.readouterr() == ("", "")
        defaults = estimator()
        changed = {
            key for key, value in models[0].get_params().items() if np.any(value != getattr(defaults, key))
        }
        assert changed <= {"random_state", "verbose", "pair_neighbors", "pair_MN", "pair_FP"}

    @pytest.mark.parametrize("method", ["phate", "pacmap"])
    @pytest.mark.parametrize("distance", ["manhattan", "cosine", "correlation"])
    def test_embedding_follows_the_datas_distance(self, method, distance):
        rng = np.random.default_rng(0)
        points = np.column_stack([POINTS[:, :2], np.full(100, 3)]) @ np.linalg.qr(rng.normal(size=(8, 3))).Q.T
        if distance != "manhattan":
            points *= rng.uniform(1, 10, (100, 1))
        data = mlbench.Dataset.of(sparse.csr_array(points), distance=distance)
        assert mlbench.score(data, mlbench.embed(data, method), "neighborhood")["trustworthiness"] > 0.9

    def test_precomputed_distances_are_used_or_rejected(self):
        data = mlbench.Dataset.of(cdist(POINTS, POINTS), distance="precomputed")
        actual, expected = (pdist(mlbench.embed(source, "phate").coordinates) for source in (data, POINTS))
        assert np.corrcoef(actual, expected)[0, 1] > 0.99
        with pytest.raises(mlbench.InputError, match="needs the points' features"):
            mlbench.embed(data, "pacmap")

    @pytest.mark.parametrize(
        ("method", "message"), [("phate", "needs 7 points"), ("pacmap", "needs 42 points")]
    )
    def test_too_few_points_are_rejected(self, method, message):
        with pytest.raises(mlbench.InputError, match=message):
            mlbench.embed(POINTS[:6], method)


def test_metric_mds_in_several_blocks_recovers_a_flat_sample():
    points = np.random.default_rng(0).random((1100, 2))
    targets = squareform(pdist(points))
    initial = points + np.random.default_rng(1).normal(0, 0.02, points.shape)
    coordinates, stress, _ = minimize_stress(targets, 1 - np.eye(1100), initial, 100)
    assert stress < 1e-5
    assert np.allclose(pdist(coordinates), pdist(points), atol=1e-4)
