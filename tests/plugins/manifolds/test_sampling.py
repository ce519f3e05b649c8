import math

import numpy as np
import pytest
from scipy import stats

import mlbench
from mlbench.core.plugins import registry

NAMES = [plugin.name for plugin in registry.load_plugins("manifold") if not plugin.needs_argument]


def has_distribution(values, cumulative):
    return stats.kstest(values, cumulative).pvalue > 1e-3


@pytest.mark.parametrize("sampling", ["uniform", "parameter", "grid", "skewed"])
@pytest.mark.parametrize("name", NAMES)
def test_every_mode_gives_n_distinct_points_of_the_manifold(name, sampling):
    data = mlbench.sample(name, n=503, sampling=sampling)
    low, high = data.manifold.box.T
    assert len(np.unique(data.points.round(9), axis=0)) == 503
    assert ((data.coordinates >= low) & (data.coordinates <= high)).all()
    assert len(data.coordinate_names) == data.coordinates.shape[1] == data.manifold.intrinsic_dim
    assert np.array_equal(data.points, mlbench.sample(name, n=503, sampling=sampling).points)


@pytest.mark.parametrize("name", NAMES)
def test_area_element_matches_jacobian(name):
    data = mlbench.sample(name, n=50)
    ratios = data.manifold.area_element(data.coordinates) / mlbench.Manifold.area_element(
        data.manifold, data.coordinates
    )
    assert ratios == pytest.approx(ratios[0], rel=1e-6)


def test_uniform_is_by_area_and_parameter_is_not():
    theta = mlbench.sample("torus", n=20_000, major_radius=1.5).coordinates[:, 0]
    assert has_distribution(theta, lambda t: (t + np.sin(t) / 1.5) / math.tau)
    theta = mlbench.sample("torus", n=20_000, major_radius=1.5, sampling="parameter").coordinates[:, 0]
    assert has_distribution(theta, lambda t: t / math.tau)
    assert has_distribution(mlbench.sample("sphere", n=20_000, cap_degrees=90).points[:, 2], lambda z: z)


def test_the_roll_is_uniform_in_arc_length_or_in_its_angle():
    data = mlbench.sample("swiss_roll", n=20_000)
    assert has_distribution(data.coordinates[:, 0], lambda s: s / 89.373275)
    points = mlbench.sample("swiss_roll", n=20_000, sampling="parameter").points
    assert has_distribution(
        np.hypot(points[:, 0], points[:, 2]), lambda t: (t - 1.5 * math.pi) / (3 * math.pi)
    )


def test_surface_is_sampled_uniformly_by_area():
    class Paraboloid(mlbench.Surface):
        bounds = ((0, 2), (0, math.tau))
        periodic = (False, True)

        def formula(self, r, angle):
            return r * np.cos(angle), r * np.sin(angle), r**2

    r = Paraboloid().sample(20_000, "uniform", np.random.default_rng(0))[:, 0]
    assert has_distribution(r, lambda r: ((1 + 4 * r**2) ** 1.5 - 1) / (17**1.5 - 1))
    grid = Paraboloid().embed(Paraboloid().sample(400, "grid", None))
    assert len(np.unique(grid.round(9), axis=0)) == 400


def test_skewed_density_rises_one_to_five():
    x, y = mlbench.sample("strip", n=20_000, aspect=1, sampling="skewed").coordinates.T
    assert has_distribution(x, lambda x: (x + 2 * x**2) / 3)
    assert has_distribution(y, lambda y: y)


@pytest.mark.parametrize(("columns", "rows"), [(81, 41), (81, 39), (15, 15), (5, 30)])
def test_a_grid_that_fits_is_complete(columns, rows):
    points = mlbench.sample(
        "strip", n=columns * rows, aspect=(columns - 1) / (rows - 1), sampling="grid"
    ).points
    units = points * (rows - 1)
    assert units == pytest.approx(units.round(), abs=1e-10)
    assert set(map(tuple, units.round())) == set(np.ndindex(columns, rows))


@pytest.mark.parametrize("n", [200, 777, 2000])
@pytest.mark.parametrize("hole", [0, 0.5])
def test_any_other_grid_is_square_and_reaches_the_edges(n, hole):
    data = mlbench.sample("swiss_roll", n=n, hole=hole, sampling="grid")
    x, y = (np.unique(column) for column in data.coordinates.T)
    spacing = x[1] - x[0]
    assert np.concatenate([np.diff(x), np.diff(y)]) == pytest.approx(spacing)
    assert np.abs([[x[0], x[-1]], [y[0], y[-1]]] - data.manifold.box).max() < 1.5 * spacing


def test_a_ring_grid_closes_evenly():
    angles = np.sort(mlbench.sample("circle", n=12, sampling="grid").coordinates[:, 0])
    assert angles == pytest.approx(np.arange(12) * math.tau / 12)


def test_hole_spans_given_fraction_of_each_side():
    x, y = (mlbench.sample("strip", n=20_000, aspect=6, hole=[1 / 6, 1 / 3]).points - [3, 0.5]).T
    assert np.abs(x[np.abs(y) < 1 / 6]).min() == pytest.approx(0.5, abs=0.01)
    assert np.abs(y[np.abs(x) < 0.5]).min() == pytest.approx(1 / 6, abs=0.01)


def test_rotation_and_noise_preserve_coordinates():
    plain = mlbench.sample("torus", n=500)
    lifted = mlbench.sample("torus", n=500, ambient_dim=20, noise=0.1)
    assert np.array_equal(plain.coordinates, lifted.coordinates)
    assert lifted.rotation @ lifted.rotation.T == pytest.approx(np.eye(3))
    assert (lifted.points - plain.points @ lifted.rotation).std() == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize("ambient_dim", [None, 20])
def test_extra_dimensions_carry_their_own_noise(ambient_dim):
    data = mlbench.sample("stretched_torus", n=4000, extra_dims=10, noise=0.1, ambient_dim=ambient_dim)
    unrotated = data.points if ambient_dim is None else data.points @ data.rotation.T
    assert (unrotated - data.clean).std(axis=0) == pytest.approx([0.1] * 3 + [0.5] * 10, rel=0.05)


def test_manifolds_declare_default_dim():
    expected = {"strip": 2, "torus": 3, "flat_torus": 4, "circle": 2, "helix": 1, "sphere": 3, "mobius": 3}
    assert {name: mlbench.sample(name, n=5).manifold.dim for name in expected} == expected
    assert mlbench.sample("sphere", n=5, cap_degrees=90).manifold.dim == 2
    assert mlbench.sample("box", n=5, dimension=7).manifold.dim == 7


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("torus", {"major_radius": 1}, "intersects itself"),
        ("stretched_torus", {"minor_radius": 4}, "intersects itself"),
        ("strip", {"hole": 1}, "hole"),
        ("strip", {"hole": [0.1, 0.2, 0.3]}, "not a rectangle"),
        ("swiss_roll", {"hole": [0.5, 0]}, "not a rectangle"),
        ("strip", {"hole": 0.9999999}, "smaller hole"),
        ("box", {"dimension": 2, "sides": [1, 2, 3]}, "one length for each"),
        ("box", {"sides": []}, "one length for each"),
        ("box", {"dimension": 30, "sampling": "grid"}, "too few"),
        ("strip", {"aspect": 1e4, "sampling": "grid"}, "too few"),
        ("mobius", {"width": 2}, "twice the radius"),
        ("flat_torus", {"ambient_dim": 3}, "at least 4"),
    ],
)
def test_manifold_rejects_inconsistent_parameters(name, settings, message):
    with pytest.raises(mlbench.InputError, match=message):
        mlbench.sample(name, n=100, **settings)


def test_invalid_manifold_class_error_names_the_cause():
    @mlbench.manifold
    class Unbounded(mlbench.Manifold):
        pass

    @mlbench.manifold
    class NegativeGeodesic(mlbench.Manifold):
        bounds = ((0, 1),)

        def embed(self, coordinates):
            return coordinates

        def geodesic(self, start, end):
            return (start - end)[:, 0]

    with pytest.raises(mlbench.InputError, match="needs `bounds`"):
        mlbench.sample("unbounded")
    with pytest.raises(mlbench.InputError, match="0 or more"):
        mlbench.sample("negative_geodesic").geodesic([0, 1], [1, 0])
