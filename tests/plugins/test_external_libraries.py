"""The plugins that call pynndescent, openTSNE and umap-learn. In one file, so that one process compiles."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from stage_outputs import capture_stage_outputs

import mlbench
from mlbench.geometry.neighbors.search import query_knn, refine_candidates
from mlbench.runtime.parallel import limit_threads

RAGGED = {"k": 8, "symmetrize": "mutual", "connect": True}
METHODS = [{"name": "tsne", "iterations": 50}, {"name": "umap"}]

# One process pays for these libraries' compilation, not each.
pytestmark = pytest.mark.xdist_group("compiles")


@pytest.fixture(autouse=True)
def one_thread():
    with limit_threads(1):
        yield


def test_refine_candidates_drops_self_and_fills_missing_entries(square):
    exact = query_knn(square, 5)
    candidates = np.column_stack([exact[0][:, ::-1], np.arange(300)])
    candidates[::2] = candidates[::2, ::-1]
    candidates[7, :3] = -1
    assert all(
        np.array_equal(a, b) for a, b in zip(refine_candidates(square, candidates, 5), exact, strict=True)
    )


def test_nndescent_finds_nearly_all_neighbours_in_any_units_and_repeats():
    points = np.random.default_rng(0).random((400, 6))
    exact = query_knn(points, 12)[0]
    for moved in (points + 1e8, points * 1e-30, points):
        graph = capture_stage_outputs(moved, "nndescent")[0]
        assert (graph.indices.reshape(400, 12, 1) == exact[:, None]).any(axis=2).mean() > 0.98
    assert np.allclose(graph.distances, cdist(points, points)[graph.sources, graph.indices], rtol=1e-12)
    assert np.array_equal(capture_stage_outputs(points, "nndescent")[0].indices, graph.indices)
    with pytest.raises(mlbench.InputError, match="threads=9999"):
        capture_stage_outputs(points, {"name": "nndescent", "threads": 9999})


def test_tsne_affinities_match_opentsne(square):
    from openTSNE.affinity import PerplexityBasedNN

    from mlbench_plugins.embeddings.tsne import _compute_joint_probabilities

    actual = _compute_joint_probabilities(capture_stage_outputs(square, {"k": 30})[0], 10)
    assert (
        abs(actual - PerplexityBasedNN(square, perplexity=10, method="exact").P).max() < 1e-4 * actual.max()
    )


@pytest.mark.parametrize(("parameters", "perplexity", "k"), [({}, 30, 90), ({"perplexity": 50}, 50, 150)])
def test_tsne_defaults_match_opentsne(square, parameters, perplexity, k):
    chosen = mlbench.embed(square, "tsne", iterations=1, **parameters).chosen
    assert (chosen.get("embedding.perplexity", perplexity), chosen["neighbors.k"]) == (perplexity, k)


@pytest.mark.parametrize("method", METHODS, ids=["tsne", "umap"])
def test_layouts_keep_neighbours_in_any_units_and_follow_the_seed(square, method):
    points = square[:150]
    first = mlbench.embed(points, method).coordinates
    assert np.array_equal(mlbench.embed(points, method).coordinates, first)
    others = [
        mlbench.embed(points, method, seed=1),
        mlbench.embed(points * 1e-6, method),
        mlbench.embed(points + 1e8, method),
        mlbench.embed(points, method, neighbors=RAGGED),
    ]
    assert not np.array_equal(others[0].coordinates, first)
    assert all(
        min(mlbench.score(points, result, "neighborhood").values()) > 0.93 for result in (first, *others)
    )


@pytest.mark.parametrize("method", METHODS, ids=["tsne", "umap"])
def test_layouts_follow_the_shared_graph_and_not_the_points(method):
    points = np.random.default_rng(0).random((150, 4))
    mlbench.neighbors(lambda points: query_knn(points[:, 2:], 12), name="last_columns")
    layout = mlbench.embed(points, method, neighbors="last_columns")
    assert mlbench.score(points[:, 2:], layout, "neighborhood")["trustworthiness"] > 0.9


def test_tsne_and_umap_reject_unsupported_parameters(square):
    with pytest.raises(mlbench.InputError, match="at most 3 dimensions"):
        mlbench.embed(square, "tsne", dim=4)
    with pytest.raises(mlbench.InputError, match=r"neighbors.k=90"):
        mlbench.embed(square, "tsne", perplexity=30, neighbors={"k": 12})
    with pytest.raises(mlbench.InputError, match="there are 13"):
        mlbench.embed(square[:13], "umap", neighbors={"k": 12})
