import numpy as np
import pytest

import mlbench
from mlbench.geometry.distances import features
from mlbench.geometry.distances.dimension import estimate_data_dimension
from mlbench.geometry.distances.features import EuclideanDistances
from mlbench.geometry.distances.neighbor_cache import query_cached_knn
from mlbench.pipeline.execute import evaluate_stages
from mlbench.pipeline.settings import Settings, bind_metrics, bind_plugin, bind_scalars
from mlbench.pipeline.stages import Stage, build_pipeline
from mlbench_plugins.metrics import neighborhood

METRICS = ["geodesic", "neighborhood"]


@pytest.fixture
def points():
    return np.random.default_rng(0).normal(size=(200, 5))


@pytest.fixture
def data_searches(monkeypatch):
    """Collect the k of each search of five-column points."""
    searches, query_knn = [], EuclideanDistances.query_knn

    def record_search(self, k, rows=None):
        if self.matrix.shape[1] == 5:
            searches.append(k)
        return query_knn(self, k, rows)

    monkeypatch.setattr(EuclideanDistances, "query_knn", record_search)
    return searches


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("max_exact_points", [20_000, 100])
def test_metrics_share_one_search(monkeypatch, points, data_searches, distance, max_exact_points):
    monkeypatch.setattr(neighborhood, "MAX_EXACT_POINTS", max_exact_points)
    monkeypatch.setattr(neighborhood, "SAMPLED_ROWS", 50)
    data, coordinates = mlbench.Dataset.of(points, distance=distance), points[:, :2]
    scores = mlbench.score(data, coordinates, METRICS)
    assert data_searches == [12]
    first, second = (mlbench.score(data, coordinates, [metric]) for metric in METRICS)
    assert scores == first | second


@pytest.mark.parametrize(("denoise", "expected"), [(None, [12]), ("local_pca", [12, 12])])
def test_metrics_reuse_the_graph_search_of_the_observed_points(points, data_searches, denoise, expected):
    specs = dict.fromkeys(["neighbors", "kernel", "selection", "refinement"])
    specs |= {"embedding": "isomap", "denoise": denoise}
    groups = {kind: bind_plugin(kind, spec) for kind, spec in specs.items()}
    settings = Settings(groups, bind_scalars({"intrinsic_dim": 2}), bind_metrics(METRICS))
    pipeline = build_pipeline(settings, Stage("given"))
    values, _ = evaluate_stages(
        list(pipeline.metrics.values())[::-1], {pipeline.sample: mlbench.Dataset.of(points)}
    )
    assert data_searches == expected
    scores = values[pipeline.metrics["geodesic"]] | values[pipeline.metrics["neighborhood"]]
    assert scores == mlbench.score(points, values[pipeline.embedding], METRICS)


def test_metrics_share_one_index(monkeypatch, points):
    shapes, create_index = [], features.NeighborIndex

    def record_index(matrix):
        shapes.append(matrix.shape)
        return create_index(matrix)

    monkeypatch.setattr(features, "NeighborIndex", record_index)
    mlbench.score(points, points[:, :2], METRICS)
    assert shapes == [(200, 5), (200, 2)]


def test_cache_does_not_outlive_a_call(points):
    data, coordinates = mlbench.Dataset.of(points), points[:, :2].copy()
    mlbench.score(data, coordinates, METRICS)
    points[:, 0] *= 10
    assert mlbench.score(data, coordinates, METRICS) == mlbench.score(
        data.points.copy(), coordinates, METRICS
    )


@pytest.mark.parametrize("distance", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("outlier_scale", [1, 100])
def test_dimension_estimate_is_independent_of_cache(distance, outlier_scale):
    points = np.random.default_rng(0).normal(size=(400, 12))
    points[0] *= outlier_scale
    data = mlbench.Dataset.of(points, distance=distance)
    expected = estimate_data_dimension(data.distances)
    query_cached_knn(data.distances)
    assert estimate_data_dimension(data.distances) == expected
