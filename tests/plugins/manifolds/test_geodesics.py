import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special
from scipy.sparse.csgraph import shortest_path

import mlbench
from mlbench.core.plugins import registry
from mlbench.geometry.surfaces.torus import _compute_carlson_integrals

size, fraction = st.floats(0.2, 20), st.floats(0.05, 0.9)
hole = st.just(0) | fraction | st.lists(fraction, min_size=2, max_size=2)
EXACT = {
    "strip": {"aspect": size, "hole": hole},
    "swiss_roll": {"start": st.floats(0, 10), "turns": st.floats(0.2, 4), "height": size, "hole": hole},
    "s_curve": {"height": size, "hole": hole},
    "torus": {"major_radius": st.floats(-5, 4).map(lambda power: 2 + 10**power), "minor_radius": st.just(2)},
    "flat_torus": {"major_radius": size, "minor_radius": size},
    "circle": {"radius": size},
    "helix": {"radius": size, "pitch": size, "turns": size},
    "spiral": {"start": st.floats(0, 10), "turns": st.floats(0.2, 4)},
    "cylinder": {"radius": size, "height": size},
    "sphere": {"radius": size, "cap_degrees": st.floats(5, 180)},
    "box": {"sides": st.lists(size, min_size=1, max_size=6)},
}


def create_manifold(name, **parameters):
    return registry.find_plugin("manifold", name).bind(parameters)()


def compute_distance(manifold, start, end):
    return manifold.geodesic(np.array([start], dtype=float), np.array([end], dtype=float))[0]


@pytest.mark.parametrize("name", EXACT)
@given(drawn=st.data())
def test_geodesics_are_a_metric_that_agrees_with_short_chords(name, drawn):
    manifold = create_manifold(name, **drawn.draw(st.fixed_dictionaries(EXACT[name])))
    rng = np.random.default_rng(0)
    points = manifold.sample(24, "parameter", rng)
    start, end = np.repeat(points, 24, axis=0), np.tile(points, (24, 1))
    table = manifold.geodesic(start, end).reshape(24, 24)
    tolerance = 1e-9 * table.max()
    assert np.array_equal(table, table.T)
    assert not table.diagonal().any()
    assert (table[:, None] <= table[:, :, None] + table + tolerance).all()
    assert (
        table.ravel() + tolerance >= np.linalg.norm(manifold.embed(start) - manifold.embed(end), axis=1)
    ).all()
    assert (table.ravel() <= manifold.geodesic_bound(start, end) + tolerance).all()

    near = manifold.confine(points + 2e-5 * rng.normal(size=points.shape) * np.ptp(manifold.box, axis=1))
    chords = np.linalg.norm(manifold.embed(points) - manifold.embed(near), axis=1)
    assert manifold.geodesic(points, near) == pytest.approx(chords, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "parameters", "start", "end", "expected"),
    [
        ("strip", {}, (0, 0), (4.5, 1), math.hypot(4.5, 1)),
        ("strip", {"aspect": 4, "hole": 0.5}, (0, 0.5), (4, 0.5), 2 + 2 * math.hypot(1, 0.25)),
        ("strip", {"aspect": 4, "hole": 0.5}, (0, 0.5), (2, 0.8), math.hypot(1, 0.25) + math.hypot(1, 0.05)),
        ("strip", {"aspect": 4, "hole": 0.5}, (1, 0.25), (3, 0.75), 2.5),
        ("strip", {"aspect": 4, "hole": 0.5}, (0, 0.25), (4, 0.25), 4),
        ("strip", {"aspect": 4, "hole": 0.5}, (1.5, 0.25), (1.5, 0.75), 1.5),
        ("flat_torus", {}, (0.1, 0.2), (math.tau - 0.2, 1.2), math.hypot(0.3, 3)),
        ("circle", {"radius": 2}, (0.5,), (6,), 2 * (math.tau - 5.5)),
        ("cylinder", {"radius": 2}, (0, 0), (5, 3), math.hypot(2 * (math.tau - 5), 3)),
        ("sphere", {"radius": 2}, (0, 0), (math.pi, 1), math.tau),
        ("sphere", {"cap_degrees": 90}, (math.pi / 2, 0), (math.pi / 2, 2), 2),
        ("sphere", {"cap_degrees": 150}, (5 * math.pi / 6, 0), (5 * math.pi / 6, 3), 1.5),
        ("torus", {}, (0, 0), (0, 1), 4),
        ("torus", {}, (math.pi, 0), (math.pi, 3), 6),
        ("torus", {}, (1, 2), (6, 2), math.tau - 5),
        ("torus", {}, (2, 2), (4, 2), 2),
    ],
)
def test_geodesics_match_closed_forms(name, parameters, start, end, expected):
    assert compute_distance(create_manifold(name, **parameters), start, end) == pytest.approx(
        expected, rel=1e-9
    )


def test_swiss_roll_geodesic_uses_arc_length():
    data = mlbench.sample("swiss_roll", n=10)
    x, y, z = data.points.T
    t = np.hypot(x, z)
    assert np.column_stack([x, z]) == pytest.approx(np.column_stack([t * np.cos(t), t * np.sin(t)]), abs=1e-9)
    for i in range(1, 10):
        arc = integrate.quad(lambda t: math.hypot(1, t), t[0], t[i])[0]
        assert data.geodesic(0, i) == pytest.approx(math.hypot(arc, y[i] - y[0]), rel=1e-9)


def test_geodesics_around_hole_match_visibility_graph():
    data = mlbench.sample("strip", n=40, aspect=2, hole=[0.4, 0.7])
    half = np.array([0.4, 0.35])
    nodes = np.vstack([data.points - [1, 0.5], half * [[1, 1], [1, -1], [-1, 1], [-1, -1]]])
    lines = np.linspace(nodes[:, None], nodes[None], 1000)
    clear = ~(np.abs(lines) < half - 1e-12).all(axis=3).any(axis=0)
    expected = shortest_path(np.linalg.norm(nodes[:, None] - nodes, axis=2) * clear)[:40, :40]
    assert data.geodesic(*np.ogrid[:40, :40]) == pytest.approx(expected, abs=1e-6)


def test_torus_geodesics_match_reference_values():
    rows = np.loadtxt(Path(__file__).parents[2] / "data/torus-geodesics.csv", delimiter=",", skiprows=1)
    for major, minor, *ends, expected in rows:
        torus = create_manifold("torus", major_radius=major, minor_radius=minor)
        assert compute_distance(torus, ends[:2], ends[2:]) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("major", [1.05, 3, 40])
def test_torus_distance_is_the_length_of_an_integrated_geodesic(major):
    def compute_derivative(_, state):
        theta, _, theta_speed, phi_speed = state
        radius = major + math.cos(theta)
        bend = math.sin(theta) * phi_speed
        return theta_speed, phi_speed, -radius * bend * phi_speed, 2 * bend * theta_speed / radius

    torus, rng = create_manifold("torus", major_radius=major), np.random.default_rng(0)
    # No geodesic stops being shortest before half of the shortest loop.
    length = 0.99 * math.pi * min(1, major - 1)
    for theta, heading in rng.uniform(0, math.tau, (15, 2)):
        start = theta, 0, math.cos(heading), math.sin(heading) / (major + math.cos(theta))
        end = integrate.solve_ivp(compute_derivative, (0, length), start, "DOP853", rtol=1e-12, atol=1e-13).y[
            :2, -1
        ]
        assert compute_distance(torus, start[:2], end) == pytest.approx(length, rel=1e-9)


@pytest.mark.parametrize("major", [1 + 1e-6, 1.5, 10, 1e5])
def test_the_torus_is_continuous_at_its_equators_and_antipodes(major):
    torus, rng = create_manifold("torus", major_radius=major), np.random.default_rng(0)
    singular_points = rng.integers(0, 5, (2, 2000, 2)) * math.pi / 2
    perturbed = singular_points + rng.normal(size=(2, 2000, 2)) * 10 ** rng.uniform(-17, -2, (2, 2000, 2))
    moved = torus.geodesic_bound(singular_points[0], perturbed[0]) + torus.geodesic_bound(
        singular_points[1], perturbed[1]
    )
    assert (
        np.abs(torus.geodesic(*perturbed) - torus.geodesic(*singular_points)) <= moved + 1e-9 * major
    ).all()


def test_carlson_integrals_match_scipy():
    for x, y, z, p in 10 ** np.random.default_rng(0).uniform(-4, 0, (200, 4)):
        expected = special.elliprf(x, y, z), special.elliprj(x, y, z, p)
        assert _compute_carlson_integrals(x, y, z, p) == pytest.approx(expected, rel=1e-11)


def test_geodesic_broadcasts_and_validates_indices():
    data = mlbench.sample("torus", n=10)
    assert data.geodesic(np.arange(3)[:, None], np.arange(5)).shape == (3, 5)
    assert isinstance(data.geodesic(1, 2), float)
    for rows in (10, 0.5):
        with pytest.raises(mlbench.InputError, match=r"row (numbers|indices)"):
            data.geodesic(0, rows)
