import io

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import mlbench
from mlbench.core.plugins import registry
from mlbench.geometry.neighbors.search import query_knn
from mlbench.pipeline.settings import bind_plugin, bind_scalars
from mlbench.pipeline.stages import build_sample_stage
from mlbench.store.arrays import read_value, write_value
from mlbench.study.planning.plan import compute_trial_id
from mlbench_plugins.metrics.denoising import denoising
from mlbench_plugins.metrics.graph import graph_health

NAMES = [plugin.name for plugin in registry.load_plugins("manifold") if not plugin.needs_argument]


def differentiate(function, coordinates, step=1e-5):
    steps = step * np.eye(coordinates.shape[1])
    return np.stack([function(coordinates + h) - function(coordinates - h) for h in steps], axis=2) / (
        2 * step
    )


@pytest.mark.parametrize("name", NAMES)
def test_fourier_lift_is_an_isometry(name):
    base = mlbench.sample(name, n=20)
    p, embed = base.points.shape[1], base.manifold.embed
    jacobian = differentiate(embed, base.coordinates)
    expected = jacobian.mT @ jacobian
    for dim in (p + 1, 2 * p + 63) if p > 100 else (p + 1, p + 2, 2 * p, 2 * p + 1, 2 * p + 2, 64, 65):
        data = mlbench.sample(name, n=20, ambient_dim=dim, lift="fourier")
        assert data.points.shape == (20, dim) and np.array_equal(data.coordinates, base.coordinates)
        assert np.array_equal(data.points, data.lift_points(base.points))
        jacobian = differentiate(lambda u, data=data: data.lift_points(embed(u)), base.coordinates)
        assert np.abs(jacobian.mT @ jacobian - expected).max() < 1e-7 * expected.max()
        assert (pdist(data.points) / pdist(base.points)).min() < 0.999


@pytest.mark.parametrize("dim", [3, 4, 5, 6, 7])
def test_lift_derivatives_match_finite_differences(dim):
    data = mlbench.sample("strip", n=20, ambient_dim=dim, lift="fourier")
    jacobian = differentiate(data.lift_points, data.clean)
    assert np.allclose(data.lift.push_forward(data.clean, data.clean), np.matvec(jacobian, data.clean))
    assert np.allclose(data.lift.pull_back(data.clean, data.points), np.vecmat(data.points, jacobian))


@pytest.mark.parametrize("dim", [3, 4, 5])
def test_low_dimensional_lift_does_not_wrap(dim):
    data = mlbench.sample("strip", n=1000, ambient_dim=dim, lift="fourier", lift_scale=0.1)
    assert (pdist(data.points) / pdist(data.clean)).min() > 0.05


def test_chords_follow_the_gaussian_kernel_of_lift_scale():
    data = mlbench.sample("strip", n=100, ambient_dim=4000, lift="fourier", lift_scale=0.3)
    length = 0.3 * np.sqrt(data.clean.var(axis=0).sum())
    expected = length * np.sqrt(2 - 2 * np.exp(-0.5 * (pdist(data.clean) / length) ** 2))
    assert pdist(data.points) == pytest.approx(expected, rel=0.05)


def test_denoising_scores_use_the_lifted_manifold():
    data = mlbench.sample("circle", n=300, ambient_dim=12, lift="fourier", noise=0.02)
    curve = data.lift_points(data.manifold.embed(np.linspace(0, 2 * np.pi, 20_000)[:, None]))
    tangents = differentiate(lambda u: data.lift_points(data.manifold.embed(u)), data.coordinates)
    scores = denoising(data, mlbench.Denoised(data.lift_points(data.clean), tangents))
    expected = np.sqrt(np.mean(cdist(data.points, curve).min(axis=1) ** 2))
    assert scores["noisy_distance"] == pytest.approx(expected, rel=1e-4)
    assert max(scores[name] for name in ("denoised_distance", "recovery_error", "tangent_angle")) < 1e-5


def test_short_circuits_use_the_lifted_chords():
    data = mlbench.sample("strip", n=200, ambient_dim=6, lift="fourier", lift_scale=0.05)
    chords, lengths = cdist(data.points, data.points), cdist(data.clean, data.clean)
    is_edge = chords <= np.sort(chords)[:, [12]]
    expected = np.sum((is_edge | is_edge.T) & (lengths > 2 * chords)) // 2
    graph = mlbench.Graph.from_neighbors(*query_knn(data.points, 12))
    assert graph_health(data, graph, data.distances)["short_circuits"] == expected > 0


def test_noise_scales_follow_the_lifted_axes():
    data = mlbench.sample("stretched_torus", n=2000, extra_dims=1, noise=0.1, ambient_dim=16, lift="fourier")
    native_noise = data.lift.pull_back(data.clean, data.points - data.lift_points(data.clean))
    assert native_noise.std(axis=0) == pytest.approx([0.1, 0.1, 0.1, 0.5], rel=0.06)


def test_lift_is_stored_with_its_dataset():
    data, file = mlbench.sample("strip", n=20, ambient_dim=9, lift="fourier"), io.BytesIO()
    write_value(file, data)
    assert np.array_equal(read_value(io.BytesIO(file.getvalue())).lift_points(data.clean), data.points)


def test_default_lift_does_not_change_trial_ids():
    scalars = bind_scalars({"ambient_dim": 9, "lift_scale": 2})
    config = build_sample_stage(bind_plugin("manifold", "strip"), scalars).values
    expected = {"n": 2000, "seed": 0, "sampling": "uniform", "noise": 0.0, "ambient_dim": 9}
    assert compute_trial_id(config) == compute_trial_id(expected)
    assert compute_trial_id(config | {"lift": "fourier"}) != compute_trial_id(expected)


@pytest.mark.parametrize(("dim", "message"), [(None, "needs `ambient_dim`"), (3, "at least 4")])
def test_fourier_lift_requires_a_larger_dimension(dim, message):
    with pytest.raises(mlbench.InputError, match=message):
        mlbench.sample("sphere", n=20, ambient_dim=dim, lift="fourier")
