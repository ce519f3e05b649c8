import numpy as np

from mlbench.core.graph import Graph
from mlbench.geometry.neighbors.search import query_knn
from mlbench.geometry.riemannian import dual_metric
from mlbench.geometry.riemannian.tangent_frames import TangentNeighborhoods


def test_unrolled_kernels_equal_the_general_ones(monkeypatch):
    points = np.random.default_rng(0).random((150, 2))
    coordinates, graph = np.sin(points @ [[2, 1], [-1, 3]]), Graph.from_neighbors(*query_knn(points, 8))
    metric = dual_metric.DualMetric(TangentNeighborhoods.from_graph(points, graph.matrix, 2))
    expected_dual, expected_steps = metric.compute_matrices_and_steps(coordinates)
    expected_gradient = metric.compute_gradient(expected_steps, expected_dual)
    monkeypatch.setattr(dual_metric, "_MIN_UNROLLED_EDGES", 0)
    monkeypatch.setattr(dual_metric, "_BLOCK_SIZE", 64)
    dual, steps = metric.compute_matrices_and_steps(coordinates)
    assert np.array_equal(dual, expected_dual)
    assert np.array_equal(metric.compute_gradient(steps, dual), expected_gradient)
