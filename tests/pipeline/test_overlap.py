import threading

import numpy as np
import pytest

import mlbench
from mlbench.geometry.distances.features import EuclideanDistances
from mlbench.pipeline import execute, overlap
from mlbench.runtime.parallel import limit_threads
from mlbench_plugins.embeddings import diffusion_maps
from mlbench_plugins.metrics import neighborhood


@pytest.fixture
def points():
    return np.random.default_rng(0).normal(size=(300, 5))


@pytest.fixture
def background_stages(monkeypatch):
    """Enable the overlap on small data, and collect the stages that run on another thread."""
    names, execute_stage = [], execute.execute_stage

    def record_stage(stage, *args, **options):
        if threading.current_thread() is not threading.main_thread():
            names.append(stage.bound_plugin.plugin.name if stage.bound_plugin else stage.kind)
        return execute_stage(stage, *args, **options)

    monkeypatch.setattr(execute, "execute_stage", record_stage)
    monkeypatch.setattr(overlap, "_MIN_POINTS", 0)
    monkeypatch.setattr(neighborhood, "_MIN_CONCURRENT_POINTS", 0)
    with limit_threads(2):
        yield names


def test_scores_equal_serial_scores_and_share_one_search(monkeypatch, points, background_stages):
    with limit_threads(1):
        expected = mlbench.score(points, points[:, :2])
    assert background_stages == []
    searched, query_knn = [], EuclideanDistances.query_knn

    def record_search(self, k, rows=None):
        searched.append(np.shares_memory(self.matrix, points) and k == 12)
        return query_knn(self, k, rows)

    monkeypatch.setattr(EuclideanDistances, "query_knn", record_search)
    assert list(mlbench.score(points, points[:, :2]).items()) == list(expected.items())
    assert set(background_stages) >= {"true_distances", "data_neighbors", "dimension", "neighborhood"}
    assert sum(searched) == 1


def test_embedding_equals_serial_embedding(monkeypatch, points, background_stages):
    fit_patches, threads = diffusion_maps.fit_interior_patches, []

    def record_thread(*args):
        threads.append(threading.current_thread())
        return fit_patches(*args)

    monkeypatch.setattr(diffusion_maps, "_CONCURRENT_POINT_COUNTS", range(1000))
    monkeypatch.setattr(diffusion_maps, "fit_interior_patches", record_thread)
    with limit_threads(1):
        expected = mlbench.embed(points, "diffusion_maps")
    actual = mlbench.embed(points, "diffusion_maps")
    assert background_stages == ["dimension"]
    assert [thread is threading.main_thread() for thread in threads] == [True, False]
    assert np.array_equal(actual.coordinates, expected.coordinates)
    assert list(actual.chosen.items()) == list(expected.chosen.items())


def test_background_error_reaches_caller(monkeypatch, points, background_stages):
    def raise_error(distances):
        raise mlbench.InputError("estimate failed")

    monkeypatch.setattr(execute, "estimate_data_dimension", raise_error)
    with pytest.raises(mlbench.InputError, match="estimate failed"):
        mlbench.score(points, points[:, :2])
    assert "dimension" in background_stages


def test_manifold_methods_stay_on_calling_thread(background_stages):
    data = mlbench.sample("strip", n=100)
    mlbench.score(data, data.points)
    assert background_stages == []
