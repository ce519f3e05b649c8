"""`neighbors.k=auto`, and the decorator options that constrain it."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlbench
from mlbench.geometry.graphs import short_circuits
from mlbench.geometry.neighbors.search import query_knn
from mlbench.report.analysis.aggregate import summarize_studies
from mlbench.store.store import Store
from mlbench.store.summaries import load_study_trials
from mlbench.study.prepare import prepare_study


def select_k(points, neighbors=None, intrinsic_dim=None, **options):
    """Return the k of the graph that an embedding with these decorator options receives."""

    @mlbench.embedding(**options)
    def list_lengths(graph):
        return np.diff(graph.indptr)[:, None]

    result = mlbench.embed(points, "list_lengths", 1, neighbors=neighbors, intrinsic_dim=intrinsic_dim)
    k = int(result.coordinates.max())
    assert result.chosen.get("neighbors.k", k) == k
    return k


def render_rotating_blobs(seed, frame_count=72):
    """Return images of five blobs on a turntable, which form one ring in row order."""
    rng = np.random.default_rng(seed)
    x, y = np.meshgrid(*2 * [np.linspace(-1, 1, 24)])
    images = np.zeros((frame_count, 24, 24))
    for radius, phase, height, width in rng.uniform([0.3, 0, -0.7, 0.08], [0.8, 6.28, 0.7, 0.2], (5, 4)):
        angles = phase + 2 * np.pi * np.arange(frame_count)[:, None, None] / frame_count
        squares = (x - radius * np.cos(angles)) ** 2 + (y - height - 0.08 * np.sin(angles)) ** 2
        images += (1 + 0.25 * np.sin(angles)) * np.exp(-squares / width**2)
    return images.reshape(frame_count, -1)


@pytest.mark.parametrize("sampling", ["uniform", "skewed", "grid"])
@pytest.mark.parametrize("manifold", ["strip", "swiss_roll", "cylinder"])
def test_auto_k_is_12_on_a_well_sampled_surface(manifold, sampling):
    assert select_k(mlbench.sample(manifold, 2000, sampling=sampling)) == 12


def test_auto_k_lets_isomap_unroll_sparse_swiss_rolls():
    unrolled_count = 0
    for seed in range(20):
        data = mlbench.sample("swiss_roll", 600, seed)
        coordinates = mlbench.embed(data, "isomap").coordinates
        unrolled_count += abs(np.corrcoef(coordinates[:, 0], data.chart[:, 0])[0, 1]) > 0.99
    assert unrolled_count >= 18


@pytest.mark.parametrize("method", ["isomap", "diffusion_maps"])
@pytest.mark.parametrize("seed", range(3))
def test_auto_k_keeps_a_ring_of_images_in_order(method, seed):
    coordinates = mlbench.embed(render_rotating_blobs(seed), method, intrinsic_dim=1).coordinates
    steps = np.diff(np.argsort(np.arctan2(*coordinates.T))) % 72
    assert set(steps) in ({1}, {71})


@pytest.mark.parametrize("noise", [0, 0.01])
def test_auto_k_closes_the_gaps_of_a_circle(noise):
    assert {select_k(mlbench.sample("circle", 2000, seed, noise=noise)) for seed in range(5)} == {40}


@pytest.mark.parametrize(("point_count", "turns"), [(300, 3), (1000, 10), (6000, 50)])
def test_auto_k_stops_before_the_next_turn_of_a_helix(point_count, turns):
    data = mlbench.sample("helix", point_count, turns=turns, sampling="grid")
    indices, distances = query_knn(data.points, 40)
    is_short_circuit = data.geodesic(np.arange(point_count)[:, None], indices) > 3 * distances
    assert select_k(data) == is_short_circuit.any(axis=0).argmax()


def test_cell_test_finds_one_short_circuit_in_a_large_sample():
    points = np.random.default_rng(0).random((25_000, 2))
    indices, distances = query_knn(points, 12)
    assert short_circuits._are_all_edges_local(indices)
    indices[points[:, 0].argmin(), 10] = points[:, 0].argmax()
    assert short_circuits.limit_k_to_short_circuit(indices, distances, is_curve=False) == 10


@settings(max_examples=10)
@given(seed=st.integers(0, 99), scale=st.sampled_from([1e-6, 1e6]))
def test_auto_k_ignores_units_and_row_order(seed, scale):
    points = mlbench.sample("swiss_roll", 600, seed).points
    assert select_k(scale * np.random.default_rng(seed).permutation(points)) == select_k(points)


@pytest.mark.parametrize("point_count", [2, 3, 8, 13])
def test_auto_k_is_below_the_number_of_points(point_count):
    assert select_k(np.random.default_rng(0).normal(size=(point_count, 5))) == point_count - 1


def test_given_k_overrides_the_data_and_the_method():
    assert select_k(mlbench.sample("swiss_roll", 400), {"k": 15}, default_k=30, local_degree=2) == 15


def test_auto_k_does_not_join_a_distant_cluster_to_a_curve():
    circle = mlbench.sample("circle", 1000).points
    points = np.vstack([circle, 50 + circle[:20] / 100])
    with pytest.raises(mlbench.InputError, match="2 components, of 1,000 and 20 points"):
        select_k(points)
    assert select_k(points, allow_disconnected=True) == 19


@pytest.mark.parametrize(
    ("options", "intrinsic_dim", "expected"),
    [
        ({"local_degree": 1}, 4, 12),
        ({"local_degree": 1}, 6, 18),
        ({"local_degree": 2}, 5, 20),
        ({"local_degree": 2}, None, 27),
        ({"default_k": 50}, None, 50),
        ({"default_k": lambda parameters: 900}, None, 598),
    ],
)
def test_auto_k_meets_the_methods_requirements(options, intrinsic_dim, expected):
    points = np.random.default_rng(0).random((600, 6))
    assert select_k(points, intrinsic_dim=intrinsic_dim, **options) == expected


@pytest.mark.parametrize(("method", "dim"), [("hessian_lle", 4), ("ltsa", 12), ("modified_lle", 12)])
def test_patch_methods_recover_a_box_that_12_neighbors_cannot_span(method, dim):
    points = np.random.default_rng(0).random((200, dim))
    coordinates = mlbench.embed(points, method, dim, intrinsic_dim=dim).coordinates
    centered = points - points.mean(axis=0)
    assert coordinates @ np.linalg.lstsq(coordinates, centered)[0] == pytest.approx(centered, abs=0.05)


@pytest.mark.parametrize(("override", "expected_count"), [("neighbors.k=auto", 3), ("neighbors.k=20", 2)])
def test_methods_with_equal_requirements_share_a_graph_stage(override, expected_count):
    (trials,) = prepare_study(
        ["embedding=isomap,ltsa,modified_lle,hessian_lle,tsne", override]
    ).iterate_batches()
    graph_keys = {node.key for trial in trials for node in trial.nodes if node.stage.kind == "neighbors"}
    assert len(graph_keys) == expected_count


def test_frame_holds_the_used_k_and_tables_group_seeds_as_auto(tmp_path):
    arguments = [
        "manifold=swiss_roll",
        "n=600",
        "embedding=isomap",
        "metrics=[geodesic]",
        "seed=range(4)",
        "jobs=1",
    ]
    frame = mlbench.run(*arguments, results=tmp_path)
    expected = [select_k(mlbench.sample("swiss_roll", 600, seed)) for seed in frame["seed"]]
    assert list(frame["neighbors.k"]) == expected
    assert len(set(expected)) > 1
    with closing(Store(tmp_path)) as store:
        (study,) = summarize_studies(load_study_trials(store, None), None)
    assert [(setting.label, setting.ok_count) for setting in study.boards[0].settings] == [("isomap", 4)]


@pytest.mark.parametrize(
    "options", [{"local_degree": -1}, {"local_degree": 1.5}, {"default_k": 0}, {"default_k": "9"}]
)
def test_decorator_rejects_an_invalid_requirement(options):
    with pytest.raises(mlbench.InputError, match=next(iter(options))):
        select_k(np.eye(5), **options)
